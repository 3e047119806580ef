"""Takes each partition's fetch from kafka-python whole, and reads it in compiled code."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from kafka.consumer.fetcher import Fetcher
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords
from numpy.typing import NDArray

from streamkpi.connectors.formats.record_batches import RecordBatches, UnreadableBatch
from streamkpi.connectors.kafka.client import ClientError
from streamkpi.connectors.kafka.messages import Messages

_FIRST_GUESS = 8  # how many times larger data is once decompressed


class WholeFetch:
    """Stands in for the private `Fetcher.PartitionRecords`, on our own consumer only.

    So connections, logins, leaders and positions stay the client's. `poll` returns this object in
    place of the records, with the batches' headers and checksums verified. `read` does the rest.
    """

    def __init__(
        self,
        subscription: Any,
        offset: int,
        partition: Any,
        records: Any,
        *,
        check_crcs: bool,
        isolation_level: int,
        aborted_transactions: list[Any] | None,
        on_drain: Callable[["WholeFetch"], None],
        **_: Any,
    ) -> None:
        self.topic_partition, self.next_fetch_offset = partition, offset
        # A fetch with no batches says nothing new, and must not erase what detects truncation.
        self.leader_epoch = subscription.assignment[partition].position.leader_epoch
        self._data = bytes(records._buffer)  # noqa: SLF001
        self.bytes_read = len(self._data)
        is_committed_only = isolation_level == IsolationLevel.READ_COMMITTED
        aborted = aborted_transactions if aborted_transactions and is_committed_only else []
        self._aborted = [(each.first_offset, each.producer_id) for each in aborted]
        self._check_crcs, self._on_drain, self._is_drained = check_crcs, on_drain, False
        self._legacy: list[Any] = []

    def __bool__(self) -> bool:
        return not self._is_drained

    def drain(self) -> None:
        if not self._is_drained:
            self._is_drained = True
            self._on_drain(self)

    def take(self, most: int | None = None) -> list["WholeFetch"]:
        self.drain()
        offset = self.next_fetch_offset
        try:
            self._batches = batches = RecordBatches(
                self._data, offset, self._aborted, self._check_crcs
            )
        except UnreadableBatch as error:
            raise self._unreadable(offset, error) from None
        if batches.legacy_size:  # from before Kafka 0.11, and left to the client
            records = MemoryRecords(self._data[: batches.legacy_size])
            legacy = Fetcher.PartitionRecords(
                offset, self.topic_partition, records, check_crcs=self._check_crcs
            )
            try:
                self._legacy = legacy.take()
            except Exception as error:  # it raises whatever it runs into
                raise self._unreadable(offset, error) from None
            self.next_fetch_offset = self._legacy[-1].offset + 1 if self._legacy else offset
            self.leader_epoch = -1
        elif batches.next_offset > offset:
            self.next_fetch_offset, self.leader_epoch = batches.next_offset, batches.leader_epoch
        return [self]

    def read(self, most_records: int, most_bytes: int) -> Iterator[Messages]:
        """The messages, in pieces that decompress to at most `most_bytes` for each codec."""
        if self._legacy:
            rows = ((x.offset, x.timestamp, None, x.key, x.value, None) for x in self._legacy)
            yield Messages.of(*zip(*rows, strict=True))
        first, batches = 0, self._batches
        while first < len(batches):
            end = batches.end_of_run(first, most_records)
            try:
                messages = Messages(*batches.read(first, end, partial(_decompress, most_bytes)))
            except UnreadableBatch as error:
                if end == first + 1:
                    raise self._unreadable(batches.first_offset(first), error) from None
                # Fewer batches may fit. If one is damaged, this narrows down to it.
                most_records //= 4
                continue
            first = end
            if len(messages):
                yield messages

    def _unreadable(self, offset: int, cause: Exception) -> ClientError:
        topic, partition = self.topic_partition
        return ClientError(f"the record batch at {topic}[{partition}] offset {offset}: {cause}")


def _decompress(most_bytes: int, codec: str, data: NDArray[np.uint8]) -> Any:
    try:
        if codec == "snappy":
            size = sum((byte & 127) << 7 * place for place, byte in enumerate(data[:5].tolist()))
            if size <= most_bytes:
                return pa.decompress(data, size, codec)
        else:
            stream = pa.CompressedInputStream(pa.BufferReader(data), codec)
            pieces, left = [], most_bytes + 1
            while left and (piece := stream.read_buffer(min(_FIRST_GUESS * len(data), left))):
                pieces.append(piece)
                left -= len(piece)
            if left:
                return pieces[0] if len(pieces) == 1 else b"".join(pieces)
    except (OSError, pa.ArrowInvalid) as error:
        raise UnreadableBatch(f"its {codec} data is malformed ({error})") from None
    raise UnreadableBatch(
        f"it is over {most_bytes:,} bytes once decompressed. To read it, raise "
        "kafka.options.receive_message_max_bytes"
    )
