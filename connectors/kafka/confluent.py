"""confluent-kafka, with safe defaults. It reads in C, on threads of its own."""

import gc
import re
import time
import uuid
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from operator import itemgetter, methodcaller
from typing import Any, ClassVar

import confluent_kafka
import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from streamkpi.config.loading import SECRET_OPTION
from streamkpi.connectors.kafka import client
from streamkpi.connectors.kafka.client import Client, Mark, Offsets
from streamkpi.connectors.kafka.messages import Headers, Messages
from streamkpi.errors import ConfigError

_DEFAULTS = {
    "client.id": "streamkpi",
    "isolation.level": "read_committed",
    "check.crcs": True,
    "fetch.wait.max.ms": 250,
    "fetch.queue.backoff.ms": 10,  # its default of a second starves a quick reader
    "queued.max.messages.kbytes": 16384,
    "reconnect.backoff.max.ms": 2000,
    "enable.metrics.push": False,
    "log_level": 0,  # it would write to standard error; the option `debug` still does
}
_NO_GROUP = "streamkpi"  # the library requires a name, though the reader joins no group
_METADATA_MAX_AGE_SECONDS = 3
_MAX_POLL_RECORDS = 40_000
_CHUNK = 250  # with so few messages alive at once, they never trigger the garbage collector
# For a name that is not UTF-8, the library sets an error but returns a broken list. The
# interpreter's optimised method call would miss that error, and this one raises it.
_headers_of = methodcaller("headers")

_OUT_OF_RANGE = {"_AUTO_OFFSET_RESET", "OFFSET_OUT_OF_RANGE", "_LOG_TRUNCATION"}
# The library gives the point of divergence only in its message.
_TRUNCATED = re.compile(r"(?:truncation detected|No epoch found).*broker end offset is (-?\d+)")
_RETRIABLE = {
    *("_TRANSPORT", "_RESOLVE", "_ALL_BROKERS_DOWN", "_TIMED_OUT", "_TIMED_OUT_QUEUE"),
    *("REQUEST_TIMED_OUT", "LEADER_NOT_AVAILABLE", "NOT_LEADER_FOR_PARTITION", "_NOENT"),
    *("OFFSET_NOT_AVAILABLE", "FENCED_LEADER_EPOCH", "UNKNOWN_LEADER_EPOCH", "_DESTROY_BROKER"),
    # The next metadata refresh shows whether the topic is gone.
    *("UNKNOWN_TOPIC_OR_PART", "UNKNOWN_TOPIC_ID", "_UNKNOWN_TOPIC", "_UNKNOWN_PARTITION"),
    "GROUP_AUTHORIZATION_FAILED",  # reading needs no group
}


def _client_error(error: KafkaError) -> client.ClientError:
    if error.name() in _OUT_OF_RANGE:
        return client.OffsetOutOfRange(error.str())
    is_retriable = error.retriable() or error.name() in _RETRIABLE
    return (client.BrokerUnavailable if is_retriable else client.ClientError)(error.str())


@contextmanager
def _client_errors() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise _client_error(error.args[0]) from error


class Confluent(Client):
    GROUP, SERVERS = "group.id", ("bootstrap.servers", "metadata.broker.list")
    FIXED: ClassVar = {
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
        "allow.auto.create.topics": False,
        "enable.partition.eof": True,
    }

    def __init__(self, servers: list[str], topic: str, options: Mapping[str, Any]) -> None:
        errors: deque[KafkaError] = deque(maxlen=100)
        address = {"bootstrap.servers": ",".join(servers)}
        settings = self._settings({**options, **address})
        self._topic, self._is_uncommitted = topic, "uncommitted" in settings["isolation.level"]
        self._partitions: list[int] = []
        self._topic_id: str | None = None
        self._positions: Offsets = {}
        self._admin = AdminClient(settings | {"error_cb": errors.append})
        timeout_ms = float(settings.get("socket.connection.setup.timeout.ms", 10_000))
        try:
            self._refresh_metadata(timeout_ms / 1000)
        except client.ClientError as failure:
            self._admin.poll(0)
            causes = [each.str() for each in errors if each.name() != "_ALL_BROKERS_DOWN"]
            cause = _masked(causes[0] if causes else failure, options)
            raise client.Unreachable.at(servers, cause) from None
        self._consumer = confluent_kafka.Consumer(settings)

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super().checked(options)
        try:
            confluent_kafka.Consumer(cls._settings(options)).close()
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if type(error) is KafkaException else error
            text = _masked(cause, options)
            raise ConfigError(f"kafka.options: confluent-kafka says: {text}") from None
        return dict(options)

    @_client_errors()
    def topics(self) -> Collection[str]:
        return set(self._admin.list_topics(timeout=client.REQUEST_SECONDS).topics)

    def partitions(self) -> Collection[int]:
        return self._partitions

    def topic_id(self) -> str | None:
        if time.monotonic() - self._refreshed_at > _METADATA_MAX_AGE_SECONDS:
            with suppress(client.BrokerUnavailable):
                self._refresh_metadata(client.PROBE_SECONDS)
        return self._topic_id

    def start_offsets(self, partitions: Collection[int]) -> Offsets:
        found = self._list_offsets(partitions, OffsetSpec.earliest(), client.REQUEST_SECONDS)
        return {each: at.offset for each, at in found.items()}

    def end_offsets(self, partitions: Collection[int], seconds: float) -> Offsets:
        found = self._list_offsets(partitions, OffsetSpec.latest(), seconds)
        return {each: at.offset for each, at in found.items()}

    def leader_epochs(self, partitions: Collection[int]) -> dict[int, int]:
        found = self._list_offsets(partitions, OffsetSpec.latest(), client.REQUEST_SECONDS)
        return {each: _epoch(at.leader_epoch) for each, at in found.items()}

    @_client_errors()
    def divergent_offsets(self, marks: Mapping[int, Mark]) -> Offsets:
        """The library validates a position before it fetches, so a first event settles each."""
        deadline, found = time.monotonic() + client.REQUEST_SECONDS, dict[int, int]()
        self.assign(marks)
        waiting = set(marks)
        while waiting:
            if time.monotonic() > deadline:
                raise client.BrokerUnavailable(client.NO_VALIDATION)
            event = self._consumer.poll(client.POLL_SECONDS)
            if event is None or (partition := event.partition()) not in waiting:
                continue
            if error := event.error():
                if error.name() in _RETRIABLE:
                    continue
                if match := _TRUNCATED.search(error.str()):
                    end = int(match[1])
                    found[partition] = end if end >= 0 else marks[partition].offset
            waiting.remove(partition)
            self._consumer.incremental_unassign([TopicPartition(self._topic, partition)])
            deadline = time.monotonic() + client.REQUEST_SECONDS
        return found

    @_client_errors()
    def assign(self, marks: Mapping[int, Mark]) -> None:
        self._consumer.assign(
            [
                TopicPartition(self._topic, partition, offset, leader_epoch=epoch)
                for partition, (offset, epoch) in marks.items()
            ]
        )
        self._positions = {}

    @_client_errors()
    def poll(self) -> Iterable[tuple[int, Messages]]:
        fields: list[list[Any]] = [[] for _ in range(7)]
        for chunk in self._chunks():
            for field, values in zip(fields, _fields_of(self._without_events(chunk)), strict=True):
                field += values
        if not fields[0]:
            return []
        # The consumer would read a recreated topic at the old offsets, so check the id.
        with suppress(client.BrokerUnavailable):
            self._refresh_metadata(client.PROBE_SECONDS)
        return Messages.of(*fields[1:]).by_partition(np.array(fields[0]))

    @_client_errors()
    def highwater(self, partition: int) -> int:
        named = TopicPartition(self._topic, partition)
        return max(self._consumer.get_watermark_offsets(named, cached=True)[1], 0)

    def position(self, partition: int) -> int:
        return self._positions.get(partition, 0)

    @_client_errors()
    def commit(self, offsets: Offsets) -> None:
        partitions = [TopicPartition(self._topic, *each) for each in offsets.items()]
        for each in self._consumer.commit(offsets=partitions, asynchronous=False):
            if each.error:
                raise _client_error(each.error)

    def close(self) -> None:
        self._consumer.close()
        del self._admin  # which ends its threads

    @classmethod
    def _settings(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        return {**_DEFAULTS, **options, **cls.FIXED, cls.GROUP: options.get(cls.GROUP) or _NO_GROUP}

    def _chunks(self) -> Iterator[list[Any]]:
        for number in range(_MAX_POLL_RECORDS // _CHUNK):
            yield (chunk := self._consumer.consume(_CHUNK, 0 if number else client.POLL_SECONDS))
            if len(chunk) < _CHUNK:
                return

    def _without_events(self, chunk: list[Any]) -> list[Any]:
        """Notes the partitions' ends, and raises any error that a retry would not cure."""
        if not any(map(Message.error, chunk)):
            return chunk
        for each in chunk:
            if (error := each.error()) is None:
                continue
            if error.name() == "_PARTITION_EOF":
                self._positions[each.partition()] = each.offset()
            elif not isinstance(failure := _client_error(error), client.BrokerUnavailable):
                raise failure
        return [each for each in chunk if each.error() is None]

    @_client_errors()
    def _refresh_metadata(self, seconds: float) -> None:
        """Fetches the topic's partitions and id."""
        topics = confluent_kafka.TopicCollection([self._topic])
        futures = self._admin.describe_topics(topics, request_timeout=seconds)
        try:
            found = futures[self._topic].result()
        except KafkaException as error:
            if error.args[0].name() not in ("UNKNOWN_TOPIC_OR_PART", "TOPIC_AUTHORIZATION_FAILED"):
                raise
            self._partitions, self._topic_id = [], None
        else:
            self._partitions = [each.id for each in found.partitions]
            self._topic_id = _uuid_text(found.topic_id)
        finally:
            self._refreshed_at = time.monotonic()
            self._admin.poll(0)  # or its errors would pile up

    @_client_errors()
    def _list_offsets(self, partitions: Collection[int], which: Any, seconds: float) -> Any:
        levels = confluent_kafka.IsolationLevel
        level = levels.READ_UNCOMMITTED if self._is_uncommitted else levels.READ_COMMITTED
        wanted = {TopicPartition(self._topic, each): which for each in partitions}
        futures = self._admin.list_offsets(wanted, isolation_level=level, request_timeout=seconds)
        return {each.partition: future.result() for each, future in futures.items()}


def _fields_of(chunk: list[Any]) -> list[Iterable[Any]]:
    """The partitions, and then the arguments of `Messages.of`."""
    try:
        headers = list(map(_headers_of, chunk))
    except (SystemError, UnicodeDecodeError):
        headers = list(map(_readable_headers, chunk))
    return [
        map(Message.partition, chunk),
        map(Message.offset, chunk),
        map(itemgetter(1), map(Message.timestamp, chunk)),
        map(Message.leader_epoch, chunk),
        map(Message.key, chunk),
        map(Message.value, chunk),
        headers,
    ]


def _readable_headers(message: Any) -> Headers:
    """Those whose names are UTF-8.

    A failed call caches the list, with a null pointer for each other name. Touching one
    would crash the interpreter, but the garbage collector's view of a tuple leaves it out.
    """
    for _ in range(2):  # the first call fails
        with suppress(SystemError, UnicodeDecodeError):
            return [pair for pair in _headers_of(message) or () if len(gc.get_referents(pair)) == 2]
    return ()


def _epoch(epoch: int | None) -> int:
    return -1 if epoch is None else epoch


def _masked(cause: object, options: Mapping[str, Any]) -> str:
    """Hides secrets word by word, since the library may quote only a part of one."""
    text = str(cause)
    for key in filter(SECRET_OPTION.search, options):
        for word in str(options[key]).split():
            text = text.replace(word, "***")
    return text


def _uuid_text(identity: Any) -> str | None:
    """A topic id in kafka-python's format, so that a store works with either client."""
    high, low = identity.get_most_significant_bits(), identity.get_least_significant_bits()
    return str(uuid.UUID(int=high % 2**64 << 64 | low % 2**64)) if high or low else None
