"""The interface that `KafkaSource` uses, which kafka-python and confluent-kafka implement."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from streamkpi.config.schema import KAFKA_FILE_OPTIONS, KAFKA_TOKEN_PROVIDERS
from streamkpi.connectors.kafka.messages import Messages
from streamkpi.connectors.kafka.tokens import TokenProvider
from streamkpi.errors import ConfigError, SourceError, shown

Offsets = dict[int, int]  # by partition

POLL_SECONDS = 0.2
REQUEST_SECONDS = 10
PROBE_SECONDS = 2
NO_VALIDATION = "its leaders do not say whether it was truncated"

_URL = re.compile(r"kafka://(?P<servers>[^/@\s]+)/(?P<topic>[A-Za-z0-9._-]{1,249})")


class Mark(NamedTuple):
    """All before this offset was written by the leader of this epoch, or by earlier ones."""

    offset: int
    epoch: int = -1  # unknown


class ClientError(Exception):
    """An error from the client library, with the library's message."""


class BrokerUnavailable(ClientError):
    """A retry may succeed."""


class Unreachable(SourceError):
    """No broker answered a new connection."""

    @classmethod
    def at(cls, servers: list[str], cause: object) -> Self:
        return cls(
            f"cannot connect to Kafka at {','.join(servers)}: {cause}. "
            "Check the address, and the login and TLS settings under kafka.options"
        )


class OffsetOutOfRange(ClientError):
    """The next offset to read is no longer there, or the log before it has changed."""


class Client(ABC):
    """A connection for one topic. Its methods raise ClientError."""

    # Options, by the library's own names:
    GROUP: ClassVar[str]
    SERVERS: ClassVar[tuple[str, ...]]
    FIXED: ClassVar[Mapping[str, Any]]  # any other value would lose records, or count them twice

    @abstractmethod
    def __init__(self, servers: list[str], topic: str, options: Mapping[str, Any]) -> None:
        """Raises Unreachable if no broker answers."""

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Validates the user's options without connecting, and converts them for the library."""
        for key, value in options.items():
            if key in cls.SERVERS:
                raise ConfigError(f"kafka.options.{key}: name the servers in the source")
            if key in cls.FIXED and str(value).lower() != str(cls.FIXED[key]).lower():
                hint = ": see kafka.start" if key.endswith("reset") else ""
                raise ConfigError(f"kafka.options.{key}: streamkpi sets this itself{hint}")
            is_file = key in KAFKA_FILE_OPTIONS and value not in (None, "", "probe")
            if is_file and not Path(str(value)).exists():
                raise ConfigError(f"kafka.options.{key}: {value} is not a file")
        named = (key for key in KAFKA_TOKEN_PROVIDERS if isinstance(options.get(key), str))
        options = {**options, **{key: TokenProvider(key, options[key]) for key in named}}
        return {key: value for key, value in options.items() if key not in cls.FIXED}

    @abstractmethod
    def topics(self) -> Collection[str]: ...

    @abstractmethod
    def partitions(self) -> Collection[int]:
        """From metadata up to a few seconds old. Empty if the topic does not exist."""

    @abstractmethod
    def topic_id(self) -> str | None:
        """The id of the topic that the latest poll read. Brokers before 2.8 give none."""

    @abstractmethod
    def start_offsets(self, partitions: Collection[int]) -> Offsets: ...

    @abstractmethod
    def end_offsets(self, partitions: Collection[int], seconds: float) -> Offsets:
        """The last stable offsets, which stop before any open transaction."""

    @abstractmethod
    def leader_epochs(self, partitions: Collection[int]) -> dict[int, int]:
        """The current ones, from the leaders themselves. -1 where a broker gives none."""

    @abstractmethod
    def divergent_offsets(self, marks: Mapping[int, Mark]) -> Offsets:
        """Where each mark's epoch ends, if that is before the mark (KIP-320). It reassigns."""

    @abstractmethod
    def assign(self, marks: Mapping[int, Mark]) -> None:
        """Seeks to the marks. The client then checks for truncation whenever a leader changes."""

    @abstractmethod
    def poll(self) -> Iterable[tuple[int, Messages]]:
        """Each partition's next messages, in one piece or more. `position` is after them all."""

    @abstractmethod
    def highwater(self, partition: int) -> int:
        """The high watermark as of the latest fetch, or 0."""

    @abstractmethod
    def position(self, partition: int) -> int:
        """The offset after the polled records and any transaction markers. It may lag, or be 0."""

    @abstractmethod
    def commit(self, offsets: Offsets) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def parse_url(url: str) -> tuple[list[str], str]:
    """The servers and the topic."""
    if "@" in url:  # and the message must not repeat it
        raise ConfigError("a Kafka address cannot hold a login: give it under kafka.options")
    if not (match := _URL.fullmatch(url)):
        raise ConfigError(f"expected kafka://HOST:PORT/TOPIC, got {shown(url)}")
    return match["servers"].split(","), match["topic"]
