"""A Kafka topic of JSON or Avro messages."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError, OffsetOutOfRangeError

from streamkpi.connectors.kafka_client import (
    OffsetReporter,
    checked_options,
    connect,
    parse_url,
    topic_id,
)
from streamkpi.connectors.messages import MessageDecoder
from streamkpi.connectors.registry import Registry, RegistryAway
from streamkpi.errors import SourceError, check_choice, near_miss
from streamkpi.monitor.config import KAFKA_STARTS
from streamkpi.monitor.config_file import expand
from streamkpi.monitor.source import Batch, Positions, Request, Source
from streamkpi.monitor.times import now

__all__ = ["KafkaSource"]

_POLL_MS = 200
_REQUEST_MS = 10_000
_PROBE_MS = 2000
_SECONDS_BETWEEN_PROBES = 2
_LONGEST_PAUSE = 5

log = logging.getLogger("streamkpi")


class _TopicChanged(Exception):
    pass


class KafkaSource(Source):
    """Every partition of kafka://HOST:PORT/TOPIC, those added later too.

    `options` go to kafka-python under its own names. `start`, "earliest" or "latest", applies only
    to a topic that the monitor's state has never read. With `until_end`, the source ends once it
    has read what the topic held at the start. `schema_registry` is an address, or a dict of the
    keys under [kafka.schema_registry].
    """

    _is_topic = True

    def __init__(
        self,
        url: str,
        *,
        options: Mapping[str, Any] | None = None,
        start: str = "earliest",
        until_end: bool = False,
        schema_registry: str | Mapping[str, Any] | None = None,
    ) -> None:
        self._servers, self._topic = parse_url(url)
        self._options = checked_options(expand(dict(options or {}), "kafka.options"))
        check_choice("kafka.start", start, KAFKA_STARTS)
        self._start, self._until_end = start, until_end
        self._registry = Registry(schema_registry) if schema_registry else None
        self._consumer: Any = None
        self._reporter: OffsetReporter | None = None
        self._offsets: dict[Any, int] = {}  # the next to read in each partition
        self._ends: dict[Any, int] = {}
        self._identity: str | None = None
        # Ends, and when they were seen. Once they are reached, the topic is drained up to then.
        self._target: tuple[int, dict[Any, int]] | None = None
        self._probed_at = 0.0
        self._is_away = False
        self._identity_key = f"kafka:{self._topic}"
        self.name = f"the topic {self._topic}"

    def _batches(self, request: Request) -> Iterator[Batch | None]:
        positions = dict(request.positions)
        while True:
            try:
                for batch in self._read(replace(request, positions=positions)):
                    positions |= batch.positions if batch else {}
                    yield batch
                return
            except (OffsetOutOfRangeError, _TopicChanged):
                self._disconnect()  # a fresh start finds out what is lost
            except KafkaError as error:
                raise self._unreadable(error) from error

    def _open(self, request: Request) -> Batch:
        """Connects, and checks that nothing after the request's positions is lost."""
        group = self._options.get("group_id", f"streamkpi-{request.config.name}")
        if group and not self._reporter:
            self._reporter = OffsetReporter(self._servers, self._options | {"group_id": group})
        self._consumer = connect(self._servers, self._options | {"group_id": None})
        try:
            if not (partitions := self._new_partitions()):
                advice = near_miss(self._topic, self._consumer.topics())
                advice = f": {advice}" if advice else ""
                raise SourceError(f"{self.name} does not exist, or may not be read{advice}")
            return self._begin(partitions, request)
        except KafkaError as error:
            raise self._unreadable(error) from error

    def _follow(self, request: Request) -> Batch | None:
        """For a topic that others read: how far behind they are, if that is news."""
        if topic_id(self._consumer, self._topic) != self._identity:
            raise SourceError(f"{self.name} was deleted while it was being read")
        offsets = {
            each: request.positions.get(_key(each), at) for each, at in self._offsets.items()
        }
        has_moved, self._offsets = offsets != self._offsets, offsets
        self._acknowledge(request.positions)
        try:
            batch = self._look_around(replace(request, positions={}))
        except KafkaError as error:
            raise self._unreadable(error) from error
        return replace(batch, positions={}) if batch else self._batch([]) if has_moved else None

    def _unreadable(self, error: KafkaError) -> SourceError:
        return SourceError(f"cannot read {self.name}: {error}")

    def _acknowledge(self, positions: Positions) -> None:
        if self._reporter:
            saved = (each for each in self._offsets if _key(each) in positions)
            self._reporter.report({partition: positions[_key(partition)] for partition in saved})

    def close(self) -> None:
        if self._reporter:
            self._reporter.close()
        self._reporter = None
        self._disconnect()

    def _disconnect(self) -> None:
        if self._consumer:
            self._consumer.close(autocommit=False, timeout_ms=1000)
        self._consumer = self._target = None
        self._offsets, self._ends = {}, {}

    def _read(self, request: Request) -> Iterator[Batch | None]:
        yield self._open(request)
        goal = dict(self._ends)
        decoder = MessageDecoder(request, self._registry)
        while not (self._until_end and self._has_reached(goal)):
            polled = self._consumer.poll(timeout_ms=_POLL_MS)
            if topic_id(self._consumer, self._topic) != self._identity:
                raise _TopicChanged
            for partition in self._ends:
                self._ends[partition] = max(self._ends[partition], self._highwater(partition))
            for partition, messages in polled.items():
                self._heard()
                yield from self._decode(partition, messages, decoder)
            yield self._pass_markers()
            yield self._look_around(request)

    def _begin(self, partitions: list[Any], request: Request) -> Batch:
        prefix = f"{self._identity_key}:"
        saved = {
            key: at
            for key, at in request.positions.items()
            if key.startswith(prefix) and at is not None
        }
        known = request.positions.get(self._identity_key)
        self._identity = topic_id(self._consumer, self._topic)
        if not (known and self._identity and known != self._identity):
            return self._take_on(partitions, request, not saved and self._start == "latest")
        stood = ", ".join(f"[{key.removeprefix(prefix)}] {at}" for key, at in saved.items())
        gap = request.gap(
            f"{self.name} was deleted and made again, or is on another cluster. Whatever the "
            f"old one held from these offsets on was not read: {stood}",
            "read the new one from its beginning",
        )
        batch = self._take_on(partitions, replace(request, positions={}), from_end=False)
        return replace(batch, positions={**dict.fromkeys(saved), **batch.positions}, gaps=(gap,))

    def _new_partitions(self) -> list[Any]:
        numbers = sorted(self._consumer.partitions_for_topic(self._topic))
        partitions = (TopicPartition(self._topic, number) for number in numbers)
        return [partition for partition in partitions if partition not in self._offsets]

    def _take_on(self, partitions: list[Any], request: Request, from_end: bool) -> Batch:
        """Starts on partitions. The batch saves where, so that a restart skips nothing."""
        seen_at = now()
        ends = self._consumer.end_offsets(partitions, timeout_ms=_REQUEST_MS)
        starts = ends if from_end else self._consumer.beginning_offsets(partitions, _REQUEST_MS)
        offsets, missed = {}, []
        for partition in partitions:
            first, end = starts[partition], ends[partition]
            offset = request.positions.get(_key(partition))
            offsets[partition] = first if offset is None else min(max(offset, first), end)
            if offset is not None and offset != offsets[partition]:
                missed.append(_missed(partition, offset, first, end))
        gaps = (request.gap("; ".join(missed), "carry on without them"),) if missed else ()
        self._target = None if self._offsets else (seen_at, ends)
        self._ends |= ends
        self._offsets |= offsets
        self._consumer.assign(list(self._offsets))
        for partition, offset in self._offsets.items():
            self._consumer.seek(partition, offset)
        self._probed_at = time.monotonic()
        log.info("Reading %d partitions of %s", len(self._offsets), self.name)
        return self._batch(partitions, gaps=gaps)

    def _decode(
        self, partition: Any, messages: list[Any], decoder: MessageDecoder
    ) -> Iterator[Batch | None]:
        """The offset moves only once the messages are decoded, however long a registry is away."""
        for step in decode_patiently(decoder, messages, f"{self._topic}[{partition.partition}]"):
            if isinstance(step, dict):
                self._offsets[partition] = messages[-1].offset + 1
                yield self._batch([partition], partition=_key(partition), **step)
            else:
                yield replace(self._batch([]), is_away=True) if step else None

    def _pass_markers(self) -> Batch | None:
        """Transaction markers and aborted records take offsets, but are never delivered."""
        moved = []
        for partition, offset in self._offsets.items():
            if offset < self._ends[partition]:
                position = self._consumer.position(partition, timeout_ms=0)
                if position is not None and position > offset:
                    self._offsets[partition] = position
                    moved.append(partition)
        return self._batch(moved) if moved else None

    def _look_around(self, request: Request) -> Batch | None:
        """Finds new partitions and ends, and tells a quiet topic from a broker that is away."""
        try:
            if not self._is_away and (partitions := self._new_partitions()):
                return self._take_on(partitions, request, from_end=False)
            if time.monotonic() - self._probed_at < _SECONDS_BETWEEN_PROBES:
                return None
            seen_at = now()
            ends = self._consumer.end_offsets(list(self._offsets), timeout_ms=_PROBE_MS)
        except KafkaError as error:
            if not error.retriable and not isinstance(error, KafkaTimeoutError):
                raise
            if not self._is_away:
                log.warning("Kafka does not answer for %s. Retrying.", self.name)
            self._is_away = True
        else:
            self._heard()
            self._ends = {each: max(ends[each], self._highwater(each)) for each in ends}
            # An open transaction hides what follows it, so this goes up to the high watermark.
            self._target = self._target or (seen_at, dict(self._ends))
        self._probed_at = time.monotonic()
        return self._batch([])

    def _heard(self) -> None:
        if self._is_away:
            log.warning("Kafka answers again for %s.", self.name)
        self._is_away = False

    def _has_reached(self, ends: Mapping[Any, int]) -> bool:
        return all(self._offsets[partition] >= end for partition, end in ends.items())

    def _drained_at(self) -> int | None:
        if not (self._target and self._has_reached(self._target[1])):
            return None
        seen_at, self._target = self._target[0], None
        return seen_at

    def _highwater(self, partition: Any) -> int:
        return int(self._consumer.highwater(partition) or 0)

    def _batch(self, moved: list[Any], **records: Any) -> Batch:
        offsets, ends = self._offsets, self._ends
        identity: dict[str, Any] = {self._identity_key: self._identity} if moved else {}
        return Batch(
            source=self.name,
            positions={_key(each): offsets[each] for each in moved} | identity,
            behind=frozenset(_key(each) for each in offsets if offsets[each] < ends[each]),
            done=sum(offsets.values()),
            total=sum(max(ends[each], offsets[each]) for each in offsets),
            unit="offsets",
            is_away=self._is_away,
            drained_at=self._drained_at(),
            **records,
        )


def decode_patiently(
    decoder: MessageDecoder, messages: list[Any], partition: str
) -> Iterator[dict[str, Any] | RegistryAway | None]:
    """Last of all, a batch's records. Until then, each failed attempt, and None while it waits."""
    # A tombstone deletes a key. It is no record.
    messages = [message for message in messages if message.value is not None]

    def place(row: int) -> str:
        return f"{partition} offset {messages[row].offset}"

    for attempt in count():
        try:
            records = decoder.decode(messages, place)
            break
        except RegistryAway as away:
            if not attempt:
                log.warning("Pausing, since %s. Nothing is rejected.", away)
            yield away
            yield from _pause(min(0.25 * 2 ** min(attempt, 10), _LONGEST_PAUSE))
    if attempt:
        log.warning("The schema registry answers again.")
    yield records


def key_of(topic: str, partition: int) -> str:
    return f"kafka:{topic}:{partition}"


def _pause(seconds: float) -> Iterator[None]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.05)
        yield None


def _missed(partition: Any, offset: int, first: int, end: int) -> str:
    place = f"{partition.topic}[{partition.partition}]"
    if offset < first:
        return f"{place}: Kafka deleted offsets {offset} to {first - 1} before they were read"
    return f"{place}: Kafka has lost offsets {end} to {offset - 1}, which were read"


def _key(partition: Any) -> str:
    return key_of(partition.topic, partition.partition)
