"""A Kafka topic of JSON, Avro or Protobuf messages."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, get_args

from msgspec import to_builtins

from streamkpi.config.loading import expand, flattened
from streamkpi.config.schema import Config, KafkaClient, KafkaStart
from streamkpi.connectors.kafka import client
from streamkpi.connectors.kafka.client import Client, ClientError, Mark, Offsets, parse_url
from streamkpi.connectors.kafka.decoding import MessageDecoder
from streamkpi.connectors.kafka.messages import Messages
from streamkpi.connectors.kafka.offsets import OffsetReporter
from streamkpi.connectors.kafka.positions import (
    find_starts,
    find_truncations,
    key_of,
    lost_text,
    mark_key_of,
    position_of,
)
from streamkpi.connectors.kafka.registry import Registry
from streamkpi.errors import MissingExtra, SourceError, check_choice, near_miss
from streamkpi.ingest.source import FROM_THE_START, Batch, Positions, ReadRequest, Source
from streamkpi.times import now

_SECONDS_BETWEEN_PROBES = 2

log = logging.getLogger("streamkpi")


class _TopicChanged(Exception):
    pass


class KafkaSource(Source):
    """Every partition of kafka://HOST:PORT/TOPIC, those added later too.

    `client` is "kafka-python" or "confluent-kafka", and `options` go to it under its own names.
    `start`, "earliest" or "latest", applies only to a topic that the monitor's state has never
    read. With `until_end`, the source ends once it has read what the topic held at the start.
    `schema_registry` is an address, or a dict of the keys under [kafka.schema_registry].
    """

    is_topic = True
    has_worked = False  # these settings have connected before, so an outage is waited out
    _is_unavailable = False
    _marks: Mapping[int, Mark] = {}  # as `offsets`, but before any transaction markers

    def __init__(
        self,
        url: str,
        *,
        client: str = "kafka-python",
        options: Mapping[str, Any] | None = None,
        start: str = "earliest",
        until_end: bool = False,
        schema_registry: str | Mapping[str, Any] | None = None,
    ) -> None:
        self.servers, self.topic = parse_url(url)
        self._kind = _client_named(client)
        self.options = self._kind.checked(expand(flattened(options or {}), "kafka.options"))
        check_choice("kafka.start", start, get_args(KafkaStart))
        self._start, self.waits_for_more = start, not until_end
        self._registry = Registry(schema_registry) if schema_registry else None
        self._connected: Client | None = None
        self._reporter: OffsetReporter | None = None
        self.offsets: Offsets = {}  # the next to read in each partition
        self._ends: Offsets = {}
        self.identity: str | None = None
        # A time, and the end offsets then. Reaching them drains the topic up to that time.
        self._target: tuple[int, Offsets] | None = None
        self._probed_at = 0.0
        self._identity_key = f"kafka:{self.topic}"
        self.name = f"the topic {self.topic}"

    @property
    def group_option(self) -> str:
        return self._kind.GROUP

    @property
    def _client(self) -> Client:
        assert self._connected
        return self._connected

    def batches(self, request: ReadRequest) -> Iterator[Batch | None]:
        positions = dict(request.positions)  # a reconnection resumes from these
        for batch in self._read_with_reconnections(replace(request, positions=positions)):
            positions |= batch.positions if batch else {}
            yield batch

    def _read_with_reconnections(self, request: ReadRequest) -> Iterator[Batch | None]:
        yield from self._begin(request)
        try:
            while True:
                try:
                    yield from self._read(request)
                    return
                except (client.OffsetOutOfRange, client.BrokerUnavailable, _TopicChanged):
                    yield from self._reconnect(request)  # which finds any gap
        except ClientError as error:
            raise self._unreadable(error) from error

    def _begin(self, request: ReadRequest) -> Iterator[Batch]:
        while True:
            try:
                first = self.open(request)
            except SourceError as error:
                outages = client.BrokerUnavailable, client.Unreachable
                if not (self.has_worked and isinstance(error.__cause__ or error, outages)):
                    raise
                self._mark_unavailable()
                yield Batch(source=self.name, is_unavailable=True)
            else:
                self._mark_available()
                yield replace(first, is_unavailable=False)
                return

    def open(self, request: ReadRequest) -> Batch:
        """Connects, and checks that nothing after the request's positions is lost."""
        group = self.options.get(self._kind.GROUP, f"streamkpi-{request.config.unique_name}")
        if group and not self._reporter:
            self._reporter = OffsetReporter(group, partial(self._connect, group))
        # A partition has no leader for a moment during an election, which is no reason to fail.
        deadline = time.monotonic() + client.REQUEST_SECONDS
        while True:
            try:
                return self._connect_and_resume(request)
            except ClientError as error:
                if not isinstance(error, client.BrokerUnavailable) or time.monotonic() > deadline:
                    raise self._unreadable(error) from error
            time.sleep(client.POLL_SECONDS)

    def _reconnect(self, request: ReadRequest) -> Iterator[Batch]:
        """The settings worked before, so this waits for the brokers however long it takes."""
        outage = replace(self._batch([]), is_unavailable=True, drained_at=None)
        while True:
            try:
                resumed = self._connect_and_resume(request)
            except (client.BrokerUnavailable, client.Unreachable):
                self._mark_unavailable()
                yield outage
                time.sleep(client.POLL_SECONDS)
            else:
                self._mark_available()
                yield replace(resumed, is_unavailable=False)
                return

    def _connect_and_resume(self, request: ReadRequest) -> Batch:
        self._disconnect()
        self._connected = self._connect(None)
        if not (partitions := self._new_partitions()):
            advice = near_miss(self.topic, self._client.topics())
            advice = f": {advice}" if advice else ""
            raise SourceError(f"{self.name} does not exist, or may not be read{advice}")
        return self._resume(partitions, request)

    def _connect(self, group: str | None) -> Client:
        return self._kind(self.servers, self.topic, self.options | {self._kind.GROUP: group})

    def follow(self, request: ReadRequest) -> Batch | None:
        """For a topic that Spark reads: a batch that reports the lag, if there is an update."""
        if self._client.topic_id() != self.identity:
            raise SourceError(f"{self.name} was deleted while it was being read")
        offsets = {
            each: request.positions.get(self._key(each), at) for each, at in self.offsets.items()
        }
        has_moved, self.offsets = offsets != self.offsets, offsets
        self.acknowledge(request.positions)
        try:
            batch = self._probe(replace(request, positions={}))
            if not (batch or has_moved):
                return None
            checked = Batch() if self._is_unavailable else self._move_marks(request)
        except ClientError as error:
            raise self._unreadable(error) from error
        return replace(batch or self._batch([]), positions=checked.positions, gaps=checked.gaps)

    def _move_marks(self, request: ReadRequest) -> Batch:
        """Spark gives no epochs, so each offset that it reaches is marked with its leader's."""
        before = self._marks
        try:
            leaders = self._client.leader_epochs(self.offsets)
            truncated = find_truncations(self._client, before, leaders)
        except client.BrokerUnavailable:
            return Batch()
        self._marks = {each: Mark(at, leaders[each]) for each, at in self.offsets.items()}
        missed = [lost_text(self.topic, x, at, before[x].offset) for x, at in truncated.items()]
        marks = {mark_key_of(self.topic, x): [at.offset, *at] for x, at in self._marks.items()}
        changed = {key: mark for key, mark in marks.items() if request.positions.get(key) != mark}
        return Batch(positions=changed, gaps=_gaps(missed, request))

    def _unreadable(self, error: ClientError) -> SourceError:
        return SourceError(f"cannot read {self.name}: {error}")

    def acknowledge(self, positions: Positions) -> None:
        if self._reporter:
            saved = (each for each in self.offsets if self._key(each) in positions)
            self._reporter.report({each: positions[self._key(each)] for each in saved})

    def close(self) -> None:
        if self._reporter:
            self._reporter.close()
        self._reporter = None
        self._disconnect()

    def _disconnect(self) -> None:
        if self._connected:
            self._connected.close()
        self._connected = self._target = None
        self.offsets, self._marks, self._ends = {}, {}, {}

    def _read(self, request: ReadRequest) -> Iterator[Batch | None]:
        goal = dict(self._ends)
        decoder = MessageDecoder(request, self._registry, self.topic)
        while self.waits_for_more or not self._has_reached(goal):
            polled = self._client.poll()
            if self._client.topic_id() != self.identity:
                raise _TopicChanged
            self._ends = self._with_highwater(self._ends)
            for partition, messages in polled:
                self._mark_available()
                yield from self._decode(partition, messages, decoder)
            yield self._skip_markers()
            yield self._probe(request)

    def _resume(self, partitions: list[int], request: ReadRequest) -> Batch:
        prefix = f"{self._identity_key}:"
        saved = {
            key: at
            for key, at in request.positions.items()
            if key.startswith(prefix) and at is not None
        }
        known = request.positions.get(self._identity_key)
        self.identity = self._client.topic_id()
        if not (known and self.identity and known != self.identity):
            is_new = not saved and FROM_THE_START not in request.positions
            return self._assign(partitions, request, is_new and self._start == "latest")
        last_offsets = ", ".join(
            f"[{key.removeprefix(prefix)}] {at}" for key, at in saved.items() if type(at) is int
        )
        gap = request.gap(
            f"{self.name} was deleted and made again, or is on another cluster. Whatever the "
            f"old one held from these offsets on was not read: {last_offsets}",
            "read the new one from its beginning",
        )
        batch = self._assign(partitions, replace(request, positions={}), from_end=False)
        return replace(batch, positions={**dict.fromkeys(saved), **batch.positions}, gaps=(gap,))

    def _new_partitions(self) -> list[int]:
        return sorted(set(self._client.partitions()) - self.offsets.keys())

    def _assign(self, partitions: list[int], request: ReadRequest, from_end: bool) -> Batch:
        """Adds partitions. The batch holds their first offsets, so that a restart skips nothing."""
        seen_at = now()
        saved = {key: at for key, at in request.positions.items() if at is not None}
        offsets, marks, ends, missed = find_starts(
            self._client, self.topic, partitions, saved, from_end=from_end
        )
        gaps = _gaps(missed, request)
        self._target = None if self.offsets else (seen_at, ends)
        self._ends |= ends
        self.offsets |= offsets
        self._marks = {**self._marks, **marks}
        self._client.assign(self._marks)
        self._probed_at = time.monotonic()
        log.info("Reading %d partitions of %s", len(self.offsets), self.name)
        return self._batch(partitions, Batch(gaps=gaps))

    def _decode(
        self, partition: int, messages: Messages, decoder: MessageDecoder
    ) -> Iterator[Batch | None]:
        """The offset advances only after decoding, however long the registry is unavailable."""
        for step in decoder.decode_with_retries(messages, f"{self.topic}[{partition}]"):
            if isinstance(step, Batch):
                yield self._batch([partition], self._passed(partition, messages, step))
            else:
                yield replace(self._batch([]), is_unavailable=True) if step else None

    def _passed(self, partition: int, messages: Messages, content: Batch) -> Batch:
        """Moves the partition's offset past the messages, of which this is the batch."""
        mark = Mark(int(messages.offsets[-1]) + 1, int(messages.leader_epochs[-1]))
        self._marks, self.offsets[partition] = {**self._marks, partition: mark}, mark.offset
        rewind = partial(self._rewound, partition, messages)
        return replace(content, partition=self._key(partition), rewind=rewind)

    def _rewound(
        self, partition: int, messages: Messages, positions: Positions, record: int
    ) -> Positions:
        records = messages.without_tombstones()
        mark = Mark(int(records.offsets[record]), int(records.leader_epochs[record]))
        return {**positions, **position_of(self.topic, partition, mark.offset, mark)}

    def _skip_markers(self) -> Batch | None:
        """Transaction markers and aborted records take offsets, but are never delivered."""
        moved = []
        for partition, offset in self.offsets.items():
            if offset < self._ends[partition] and (at := self._client.position(partition)) > offset:
                self.offsets[partition] = at
                moved.append(partition)
        return self._batch(moved) if moved else None

    def _probe(self, request: ReadRequest) -> Batch | None:
        """Finds new partitions and end offsets, and tells an idle topic from a broker outage."""
        try:
            if not self._is_unavailable and (partitions := self._new_partitions()):
                return self._assign(partitions, request, from_end=False)
            if time.monotonic() - self._probed_at < _SECONDS_BETWEEN_PROBES:
                return None
            seen_at = now()
            ends = self._client.end_offsets(self.offsets, client.PROBE_SECONDS)
        except client.BrokerUnavailable:
            self._mark_unavailable()
        else:
            self._mark_available()
            self._ends = self._with_highwater(ends)
            # An open transaction hides what follows it, so this goes up to the high watermark.
            self._target = self._target or (seen_at, dict(self._ends))
        self._probed_at = time.monotonic()
        return self._batch([])

    def _with_highwater(self, ends: Offsets) -> Offsets:
        return {each: max(end, self._client.highwater(each)) for each, end in ends.items()}

    def _mark_unavailable(self) -> None:
        if not self._is_unavailable:
            log.warning("Kafka does not answer for %s. Retrying.", self.name)
        self._is_unavailable = True

    def _mark_available(self) -> None:
        if self._is_unavailable:
            log.warning("Kafka answers again for %s.", self.name)
        self._is_unavailable = False

    def _has_reached(self, ends: Offsets) -> bool:
        return all(self.offsets[partition] >= end for partition, end in ends.items())

    def _drained_at(self) -> int | None:
        if not (self._target and self._has_reached(self._target[1])):
            return None
        seen_at, self._target = self._target[0], None
        return seen_at

    def _key(self, partition: int) -> str:
        return key_of(self.topic, partition)

    def _batch(self, moved: list[int], content: Batch | None = None) -> Batch:
        """Adds the topic's status, and the positions of the `moved` partitions, to a batch."""
        offsets, ends = self.offsets, self._ends
        positions: dict[str, Any] = {self._identity_key: self.identity} if moved else {}
        for each in moved:
            positions |= position_of(self.topic, each, offsets[each], self._marks[each])
        return replace(
            content or Batch(),
            source=self.name,
            positions=positions,
            behind=frozenset(self._key(each) for each in offsets if offsets[each] < ends[each]),
            done=sum(offsets.values()),
            total=sum(max(ends[each], offsets[each]) for each in offsets),
            unit="offsets",
            is_unavailable=self._is_unavailable,
            drained_at=self._drained_at(),
        )


def options_of(config: Config) -> dict[str, Any]:
    """The arguments of a source that the keys under [kafka] stand for."""
    kafka = config.kafka
    registry = to_builtins(kafka.schema_registry)
    return {
        "client": kafka.client,
        "options": kafka.options,
        "start": kafka.start,
        "schema_registry": registry,
    }


def _gaps(missed: list[str], request: ReadRequest) -> tuple[str, ...]:
    return (request.gap("; ".join(missed), "carry on without them"),) if missed else ()


def _client_named(name: str) -> type[Client]:
    check_choice("kafka.client", name, get_args(KafkaClient))
    if name == "kafka-python":
        from streamkpi.connectors.kafka.kafka_python import KafkaPython

        return KafkaPython
    if not find_spec("confluent_kafka"):
        raise MissingExtra("confluent-kafka", "fast")
    from streamkpi.connectors.kafka.confluent import Confluent

    return Confluent
