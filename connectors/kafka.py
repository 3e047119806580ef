"""A Kafka topic of JSON messages."""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from kafka import TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError, OffsetOutOfRangeError

from streamkpi.connectors.json_records import JsonDecoder
from streamkpi.connectors.kafka_client import (
    OffsetReporter,
    checked_options,
    connect,
    parse_url,
    topic_id,
)
from streamkpi.errors import SourceError, near_miss
from streamkpi.monitor.config import KAFKA_STARTS, check_choice, expand
from streamkpi.monitor.source import Batch, Positions, Request, Source
from streamkpi.monitor.times import LATEST, NO_TIME

__all__ = ["KafkaSource"]

_POLL_MS = 200
_REQUEST_MS = 10_000
_PROBE_MS = 2000
_SECONDS_BETWEEN_PROBES = 5

log = logging.getLogger("streamkpi")


class KafkaSource(Source):
    """Every partition of kafka://HOST:PORT/TOPIC, those added later too.

    `options` go to kafka-python under its own names. `start`, "earliest" or "latest", applies only
    to a topic that the monitor's state has never read. With `until_end`, the source ends once it
    has read what the topic held at the start.
    """

    def __init__(
        self,
        url: str,
        *,
        options: Mapping[str, Any] | None = None,
        start: str = "earliest",
        until_end: bool = False,
    ) -> None:
        self._servers, self._topic = parse_url(url)
        self._options = checked_options(expand(dict(options or {}), "kafka.options"))
        check_choice("kafka.start", start, KAFKA_STARTS)
        self._start, self._until_end = start, until_end
        self._consumer: Any = None
        self._reporter: OffsetReporter | None = None
        self._offsets: dict[Any, int] = {}  # the next to read in each partition
        self._ends: dict[Any, int] = {}
        self._identity: str | None = None
        self._answered_at = 0.0
        self._is_away = False
        self._identity_key = f"kafka:{self._topic}"
        self.name = f"the topic {self._topic}"

    def _batches(self, request: Request) -> Iterator[Batch | None]:
        self._consumer = connect(self._servers, self._options | {"group_id": None})
        if group := self._options.get("group_id", f"streamkpi-{request.config.name}"):
            self._reporter = OffsetReporter(self._servers, self._options | {"group_id": group})
        try:
            yield from self._read(request)
        except OffsetOutOfRangeError as error:
            raise self._gap(next(iter(error.args[0]))) from None
        except KafkaError as error:
            raise SourceError(f"cannot read {self.name}: {error}") from error

    def _acknowledge(self, positions: Positions) -> None:
        if self._reporter:
            saved = (each for each in self._offsets if _key(each) in positions)
            self._reporter.report({partition: positions[_key(partition)] for partition in saved})

    def close(self) -> None:
        if self._reporter:
            self._reporter.close()
        if self._consumer:
            self._consumer.close(autocommit=False, timeout_ms=1000)
        self._consumer = self._reporter = None
        self._offsets, self._ends = {}, {}

    def _read(self, request: Request) -> Iterator[Batch | None]:
        if not (partitions := self._new_partitions()):
            advice = near_miss(self._topic, self._consumer.topics())
            advice = f": {advice}" if advice else ""
            raise SourceError(f"{self.name} does not exist, or may not be read{advice}")
        self._identity = request.positions.get(self._identity_key)
        self._check_identity()
        is_new = not any(_key(partition) in request.positions for partition in partitions)
        yield self._take_on(partitions, request.positions, is_new and self._start == "latest")
        goal = dict(self._ends)
        decoder = JsonDecoder(request.config)
        while not (self._until_end and all(self._offsets[each] >= goal[each] for each in goal)):
            polled = self._consumer.poll(timeout_ms=_POLL_MS)
            self._check_identity()
            for partition in self._ends:
                self._ends[partition] = max(self._ends[partition], self._highwater(partition))
            for partition, messages in polled.items():
                self._heard()
                yield self._decode(partition, messages, decoder)
            yield self._pass_markers()
            yield self._look_around(request.positions)

    def _check_identity(self) -> None:
        found = topic_id(self._consumer, self._topic)
        self._identity = self._identity or found
        if found and found != self._identity:
            raise SourceError(
                f"{self.name} is not the one that this state has read: it was deleted and made "
                "again, or is on another cluster. Its offsets do not apply, so start a new state"
            )

    def _new_partitions(self) -> list[Any]:
        numbers = sorted(self._consumer.partitions_for_topic(self._topic))
        partitions = (TopicPartition(self._topic, number) for number in numbers)
        return [partition for partition in partitions if partition not in self._offsets]

    def _take_on(self, partitions: list[Any], saved: Positions, from_end: bool) -> Batch:
        """Starts on partitions. The batch saves where, so that a restart skips nothing."""
        ends = self._consumer.end_offsets(partitions, timeout_ms=_REQUEST_MS)
        starts = ends if from_end else self._consumer.beginning_offsets(partitions, _REQUEST_MS)
        self._ends |= ends
        self._offsets |= {each: saved.get(_key(each), starts[each]) for each in partitions}
        self._consumer.assign(list(self._offsets))
        for partition, offset in self._offsets.items():
            self._consumer.seek(partition, offset)
        for partition in partitions:
            if self._offsets[partition] > ends[partition]:
                raise self._gap(partition)
        self._heard()
        log.info("Reading %d partitions of %s", len(self._offsets), self.name)
        return self._batch(partitions)

    def _decode(self, partition: Any, messages: list[Any], decoder: JsonDecoder) -> Batch:
        self._offsets[partition] = messages[-1].offset + 1
        # A tombstone deletes a key. It is no record.
        messages = [message for message in messages if message.value is not None]
        values = [message.value for message in messages]
        columns, unreadable = decoder.decode(values)
        millis = np.array([message.timestamp for message in messages], np.int64)
        return self._batch(
            [partition],
            partition=_key(partition),
            size=len(values),
            columns=columns,
            unreadable=unreadable,
            place=lambda row: f"{self._topic}[{partition.partition}] offset {messages[row].offset}",
            raw=values.__getitem__,
            arrival=np.where((millis >= 0) & (millis < LATEST // 1000), millis * 1000, NO_TIME),
        )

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

    def _look_around(self, saved: Positions) -> Batch | None:
        """Finds new partitions, and tells a quiet topic from a broker that is away."""
        try:
            if time.monotonic() - self._answered_at > _SECONDS_BETWEEN_PROBES:
                self._ends |= self._consumer.end_offsets(list(self._offsets), timeout_ms=_PROBE_MS)
                self._heard()
                return self._batch([])
            if not self._is_away and (partitions := self._new_partitions()):
                return self._take_on(partitions, saved, from_end=False)
        except KafkaTimeoutError:
            if not self._is_away:
                log.warning("Kafka does not answer for %s. Retrying.", self.name)
            self._is_away, self._answered_at = True, time.monotonic()
            return self._batch([])
        return None

    def _heard(self) -> None:
        if self._is_away:
            log.warning("Kafka answers again for %s.", self.name)
        self._is_away, self._answered_at = False, time.monotonic()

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
            **records,
        )

    def _gap(self, partition: Any) -> SourceError:
        place, offset = f"{self._topic}[{partition.partition}]", self._offsets[partition]
        first = self._consumer.beginning_offsets([partition], _REQUEST_MS)[partition]
        if offset < first:
            cause = f"Kafka deleted offsets {offset} to {first - 1} before they were read"
        else:
            cause = f"the state has read up to offset {offset}, which the partition does not have"
        return SourceError(f"{place}: {cause}. To carry on without them, start a new state")


def _key(partition: Any) -> str:
    return f"kafka:{partition.topic}:{partition.partition}"
