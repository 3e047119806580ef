"""confluent-kafka, with safe defaults. It reads in C, on threads of its own."""

import time
import uuid
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, ClassVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from streamkpi.config.loading import SECRET_OPTION
from streamkpi.connectors.kafka.client import (
    MOST_POLLED,
    POLL_SECONDS,
    PROBE_SECONDS,
    REQUEST_SECONDS,
    Away,
    Client,
    Failure,
    Offsets,
    OutOfRange,
    unreachable,
)
from streamkpi.connectors.kafka.messages import Message, PlainMessage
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
_NO_GROUP = "streamkpi"  # it wants a name, though it joins no group and asks none for offsets
_SECONDS_BETWEEN_LOOKS = 3
_LOT = 250  # so few of its messages live at once that the garbage collector never runs for them

_OUT_OF_RANGE = {"_AUTO_OFFSET_RESET", "OFFSET_OUT_OF_RANGE", "_LOG_TRUNCATION"}
_PASSING = {
    *("_TRANSPORT", "_RESOLVE", "_ALL_BROKERS_DOWN", "_TIMED_OUT", "_TIMED_OUT_QUEUE"),
    *("REQUEST_TIMED_OUT", "LEADER_NOT_AVAILABLE", "NOT_LEADER_FOR_PARTITION"),
    *(
        "OFFSET_NOT_AVAILABLE",
        "FENCED_LEADER_EPOCH",
        "UNKNOWN_LEADER_EPOCH",
        "_NOENT",
        "_DESTROY_BROKER",
    ),
    # A look at the topic tells whether it is gone.
    *("UNKNOWN_TOPIC_OR_PART", "UNKNOWN_TOPIC_ID", "_UNKNOWN_TOPIC", "_UNKNOWN_PARTITION"),
    "GROUP_AUTHORIZATION_FAILED",  # reading needs no group
}


def _failure_of(error: KafkaError) -> Failure:
    if error.name() in _OUT_OF_RANGE:
        return OutOfRange(error.str())
    return (Away if error.retriable() or error.name() in _PASSING else Failure)(error.str())


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise _failure_of(error.args[0]) from error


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
        self._identity: str | None = None
        self._positions: Offsets = {}
        self._admin = AdminClient(settings | {"error_cb": errors.append})
        try:
            self._look(float(settings.get("socket.connection.setup.timeout.ms", 10_000)) / 1000)
        except Failure as failure:
            self._admin.poll(0)
            causes = [each.str() for each in errors if each.name() != "_ALL_BROKERS_DOWN"]
            cause = _masked(causes[0] if causes else failure, options)
            raise unreachable(servers, cause) from None
        self._consumer = Consumer(settings)

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        options = super().checked(options)
        try:
            Consumer(cls._settings(options)).close()
        except (KafkaException, TypeError, ValueError) as error:
            cause = _masked(
                error.args[0].str() if type(error) is KafkaException else error, options
            )
            raise ConfigError(f"kafka.options: confluent-kafka says: {cause}") from None
        return dict(options)

    @_failures()
    def topics(self) -> Collection[str]:
        return set(self._admin.list_topics(timeout=REQUEST_SECONDS).topics)

    def partitions(self) -> Collection[int]:
        return self._partitions

    def topic_id(self) -> str | None:
        if time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            with suppress(Away):
                self._look(PROBE_SECONDS)
        return self._identity

    def beginnings(self, partitions: Collection[int]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.earliest(), REQUEST_SECONDS)

    def ends(self, partitions: Collection[int], seconds: float) -> Offsets:
        return self._offsets(partitions, OffsetSpec.latest(), seconds)

    @_failures()
    def assign(self, offsets: Offsets) -> None:
        self._consumer.assign(self._named(offsets))
        self._positions = {}

    @_failures()
    def poll(self) -> Mapping[int, Sequence[Message]]:
        polled: defaultdict[int, list[Message]] = defaultdict(list)
        for each in chain.from_iterable(self._lots()):
            if (error := each.error()) is None:
                polled[each.partition()].append(self._plain(each))
            elif error.name() == "_PARTITION_EOF":
                self._positions[each.partition()] = each.offset()
            elif not isinstance(failure := _failure_of(error), Away):
                raise failure
        if polled:
            # It would read on in another topic of the same name, at the old offsets.
            with suppress(Away):
                self._look(PROBE_SECONDS)
        return polled

    @_failures()
    def highwater(self, partition: int) -> int:
        named = TopicPartition(self._topic, partition)
        return max(self._consumer.get_watermark_offsets(named, cached=True)[1], 0)

    def position(self, partition: int) -> int:
        return self._positions.get(partition, 0)

    @_failures()
    def commit(self, offsets: Offsets) -> None:
        for each in self._consumer.commit(offsets=self._named(offsets), asynchronous=False):
            if each.error:
                raise _failure_of(each.error)

    def close(self) -> None:
        self._consumer.close()
        del self._admin  # which ends its threads

    @classmethod
    def _settings(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        return {**_DEFAULTS, **options, **cls.FIXED, cls.GROUP: options.get(cls.GROUP) or _NO_GROUP}

    def _plain(self, message: Any) -> Message:
        try:
            sent, headers = message.timestamp()[1], message.headers() or ()
            return PlainMessage(message.offset(), message.key(), message.value(), sent, headers)
        except (SystemError, UnicodeDecodeError):
            place = f"{self._topic}[{message.partition()}] offset {message.offset()}"
            raise Failure(f"{place} has a header whose name is not UTF-8") from None

    def _lots(self) -> Iterator[list[Any]]:
        for number in range(MOST_POLLED // _LOT):
            yield (lot := self._consumer.consume(_LOT, 0 if number else POLL_SECONDS))
            if len(lot) < _LOT:
                return

    def _named(self, offsets: Offsets) -> list[TopicPartition]:
        return [TopicPartition(self._topic, *each) for each in offsets.items()]

    @_failures()
    def _look(self, seconds: float) -> None:
        """At the topic's partitions and its id."""
        asked = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=seconds)
        try:
            found = asked[self._topic].result()
        except KafkaException as error:
            if error.args[0].name() not in ("UNKNOWN_TOPIC_OR_PART", "TOPIC_AUTHORIZATION_FAILED"):
                raise
            self._partitions, self._identity = [], None
        else:
            self._partitions = [each.id for each in found.partitions]
            self._identity = _as_text(found.topic_id)
        finally:
            self._looked_at = time.monotonic()
            self._admin.poll(0)  # or its errors would pile up

    @_failures()
    def _offsets(self, partitions: Collection[int], which: Any, seconds: float) -> Offsets:
        level = IsolationLevel["READ_UNCOMMITTED" if self._is_uncommitted else "READ_COMMITTED"]
        wanted = {TopicPartition(self._topic, each): which for each in partitions}
        asked = self._admin.list_offsets(wanted, isolation_level=level, request_timeout=seconds)
        offsets = {each.partition: answer.result().offset for each, answer in asked.items()}
        if any(offset < 0 for offset in offsets.values()):  # as older versions say so
            raise Away("a partition's leader does not answer")
        return offsets


def _masked(cause: object, options: Mapping[str, Any]) -> str:
    """The library may quote a secret, from any of its words on."""
    text = str(cause)
    for key in filter(SECRET_OPTION.search, options):
        for word in str(options[key]).split():
            text = text.replace(word, "***")
    return text


def _as_text(identity: Any) -> str | None:
    """As kafka-python writes it, so that a state carries on with either."""
    high, low = identity.get_most_significant_bits(), identity.get_least_significant_bits()
    return str(uuid.UUID(int=high % 2**64 << 64 | low % 2**64)) if high or low else None
