"""kafka-python, with safe defaults."""

import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import msgspec
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamkpi.connectors.kafka import client
from streamkpi.connectors.kafka.client import Client, Mark, Offsets
from streamkpi.connectors.kafka.fetches import WholeFetch
from streamkpi.connectors.kafka.messages import Messages
from streamkpi.connectors.kafka.sockets import bulk_client
from streamkpi.connectors.kafka.tokens import TokenProvider
from streamkpi.errors import ConfigError, shown, suggestion

_DEFAULTS = {
    "client_id": "streamkpi",
    "isolation_level": "read_committed",
    "bootstrap_timeout_ms": client.REQUEST_SECONDS * 1000,
    "metadata_max_age_ms": 3000,  # how soon a new partition is found
    "fetch_max_wait_ms": 250,
    "max_poll_records": 2**16,  # in one `Messages`, unless a record batch has more
    "max_partition_fetch_bytes": 4 * 2**20,  # with less, a backlog waits for its fetches
    "fetch_max_bytes": 16 * 2**20,
    "metrics_enabled": False,
    "kafka_client": bulk_client,
}

AbstractTokenProvider.register(TokenProvider)


@contextmanager
def _client_errors() -> Iterator[None]:
    try:
        yield
    except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
        raise client.OffsetOutOfRange(error) from error
    except errors.KafkaError as error:
        is_retriable = error.retriable or isinstance(error, errors.KafkaTimeoutError)
        raise (client.BrokerUnavailable if is_retriable else client.ClientError)(error) from error


class KafkaPython(Client):
    GROUP, SERVERS = "group_id", ("bootstrap_servers",)
    FIXED: ClassVar = {
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "allow_auto_create_topics": False,
        "key_deserializer": None,
        "value_deserializer": None,
    }

    def __init__(self, servers: list[str], topic: str, options: Mapping[str, Any]) -> None:
        self._topic, options = topic, {**_DEFAULTS, **options, **self.FIXED}
        try:
            self._consumer = KafkaConsumer(bootstrap_servers=servers, **options)
        except (errors.KafkaConfigurationError, ValueError, TypeError, AssertionError) as error:
            raise ConfigError(f"kafka.options: {error}") from None
        except (errors.KafkaError, OSError) as error:
            raise client.Unreachable.at(servers, error) from None
        # There is no public way to the metadata, nor to a position's epoch.
        self._cluster = self._consumer._cluster  # noqa: SLF001
        self._fetcher = self._consumer._fetcher  # noqa: SLF001
        self._subscription = self._consumer._subscription  # noqa: SLF001
        self._fetcher.PartitionRecords = partial(WholeFetch, self._subscription)
        # kafka-python does not pass this option on, and would recreate a deleted topic.
        self._cluster.config["allow_auto_create_topics"] = False
        # Or else its first look at the topic waits as if to retry the bootstrap, which succeeded.
        self._cluster._last_refresh_ms = 0  # noqa: SLF001

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _typed(key, value) for key, value in super().checked(options).items()}

    @_client_errors()
    def topics(self) -> Collection[str]:
        return set(self._consumer.topics())

    @_client_errors()
    def partitions(self) -> Collection[int]:
        return set(self._consumer.partitions_for_topic(self._topic))

    def topic_id(self) -> str | None:
        identity = self._cluster.topic_id(self._topic)
        return str(identity) if identity else None

    @_client_errors()
    def start_offsets(self, partitions: Collection[int]) -> Offsets:
        named = list(map(self._topic_partition, partitions))
        return _by_partition(self._consumer.beginning_offsets(named, client.REQUEST_SECONDS * 1000))

    @_client_errors()
    def end_offsets(self, partitions: Collection[int], seconds: float) -> Offsets:
        named = list(map(self._topic_partition, partitions))
        return _by_partition(self._consumer.end_offsets(named, timeout_ms=seconds * 1000))

    @_client_errors()
    def leader_epochs(self, partitions: Collection[int]) -> dict[int, int]:
        latest = dict.fromkeys(map(self._topic_partition, partitions), -1)
        found = self._fetcher.offsets_by_times(latest, client.REQUEST_SECONDS * 1000)
        return {each.partition: at.leader_epoch if at else -1 for each, at in found.items()}

    @_client_errors()
    def divergent_offsets(self, marks: Mapping[int, Mark]) -> Offsets:
        deadline, found = time.monotonic() + client.REQUEST_SECONDS, dict[int, int]()
        self.assign(marks)
        named = list(map(self._topic_partition, marks))
        for each in named:
            self._subscription.request_position_validation(each)
        while time.monotonic() < deadline:
            try:
                # Each call raises what the client's own thread has found since the last.
                task = self._fetcher.validate_offsets_if_needed()
                if task is None and all(map(self._subscription.is_fetchable, named)):
                    self._fetcher.validate_offsets_if_needed()
                    return found
                time.sleep(0.01)
            except errors.LogTruncationError as error:
                for each, at in _by_partition(error.divergent_offsets).items():
                    found[each] = (at or marks[each]).offset
        raise client.BrokerUnavailable(client.NO_VALIDATION)

    @_client_errors()
    def assign(self, marks: Mapping[int, Mark]) -> None:
        self._consumer.assign(list(map(self._topic_partition, marks)))
        for partition, (offset, epoch) in marks.items():
            position = OffsetAndMetadata(offset, "", epoch)
            self._subscription.seek(self._topic_partition(partition), position)

    @_client_errors()
    def poll(self) -> Iterable[tuple[int, Messages]]:
        polled = self._consumer.poll(client.POLL_SECONDS * 1000, max_records=sys.maxsize)
        if polled:
            # The client fetches on past a truncation, and would report that only in the next poll.
            self._fetcher.validate_offsets_if_needed()
            self._fetcher.send_fetches()  # so that the next arrive while these are decoded
        config = self._consumer.config
        return (
            (partition, messages)
            for partition, fetches in _by_partition(polled).items()
            for fetch in fetches
            for messages in fetch.read(
                config["max_poll_records"], int(config["receive_message_max_bytes"])
            )
        )

    def highwater(self, partition: int) -> int:
        return int(self._consumer.highwater(self._topic_partition(partition)) or 0)

    @_client_errors()
    def position(self, partition: int) -> int:
        return int(self._consumer.position(self._topic_partition(partition), timeout_ms=0) or 0)

    @_client_errors()
    def commit(self, offsets: Offsets) -> None:
        marks = {
            self._topic_partition(each): OffsetAndMetadata(at, "", -1)
            for each, at in offsets.items()
        }
        self._consumer.commit(marks, timeout_ms=client.REQUEST_SECONDS * 1000)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def _topic_partition(self, partition: int) -> Any:
        return TopicPartition(self._topic, partition)


def _by_partition(found: Mapping[Any, Any]) -> dict[int, Any]:
    return {each.partition: value for each, value in found.items()}


def _typed(key: str, value: Any) -> Any:
    if key not in KafkaConsumer.DEFAULT_CONFIG:
        advice = suggestion(key, KafkaConsumer.DEFAULT_CONFIG)
        raise ConfigError(f"kafka.options: kafka-python has no option {shown(key)}: {advice}")
    default = KafkaConsumer.DEFAULT_CONFIG[key]
    if type(default) not in (bool, int, float):
        return value
    try:
        # Not strict, since a value from the environment is always text.
        kind = bool if type(default) is bool else int | float
        typed = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        wanted = "true or false" if type(default) is bool else "a number"
        raise ConfigError(f"kafka.options.{key}: expected {wanted}, got {shown(value)}") from None
    if key == "max_poll_records" and (type(typed) is not int or typed < 1):
        raise ConfigError(f"kafka.options.{key}: must be a whole number, at least 1")
    return typed
