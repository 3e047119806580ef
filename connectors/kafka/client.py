"""What a source asks of a Kafka client, whichever library is behind it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from streamkpi.config.schema import KAFKA_FILE_OPTIONS
from streamkpi.connectors.kafka.messages import Message
from streamkpi.errors import ConfigError, SourceError, shown

Offsets = dict[int, int]  # by partition

POLL_SECONDS = 0.2
REQUEST_SECONDS = 10
PROBE_SECONDS = 2
MOST_POLLED = 20_000

_URL = re.compile(r"kafka://(?P<servers>[^/@\s]+)/(?P<topic>[A-Za-z0-9._-]{1,249})")


class Failure(Exception):
    """A client's error, in its own words."""


class Away(Failure):
    """Another try may succeed."""


class OutOfRange(Failure):
    """The next offset to read is no longer there."""


class Client(ABC):
    """A connection for one topic. Its methods raise Failure."""

    # By the library's own names:
    GROUP: ClassVar[str]
    SERVERS: ClassVar[tuple[str, ...]]
    FIXED: ClassVar[Mapping[str, Any]]  # any other value would lose records, or count them twice

    @abstractmethod
    def __init__(self, servers: list[str], topic: str, options: Mapping[str, Any]) -> None:
        """Raises SourceError if no broker answers."""

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options as the library takes them. It connects to nothing."""
        for key, value in options.items():
            if key in cls.SERVERS:
                raise ConfigError(f"kafka.options.{key}: name the servers in the source")
            if key in cls.FIXED and str(value).lower() != str(cls.FIXED[key]).lower():
                hint = ": see kafka.start" if key.endswith("reset") else ""
                raise ConfigError(f"kafka.options.{key}: streamkpi sets this itself{hint}")
            is_file = key in KAFKA_FILE_OPTIONS and value not in (None, "", "probe")
            if is_file and not Path(str(value)).exists():
                raise ConfigError(f"kafka.options.{key}: {value} is not a file")
        return {key: value for key, value in options.items() if key not in cls.FIXED}

    @abstractmethod
    def topics(self) -> Collection[str]: ...

    @abstractmethod
    def partitions(self) -> Collection[int]:
        """As of a few seconds ago. There are none if the topic does not exist."""

    @abstractmethod
    def topic_id(self) -> str | None:
        """Of the topic that the latest poll read. Brokers before 2.8 have none."""

    @abstractmethod
    def beginnings(self, partitions: Collection[int]) -> Offsets: ...

    @abstractmethod
    def ends(self, partitions: Collection[int], seconds: float) -> Offsets:
        """Each stops short of any transaction that is open."""

    @abstractmethod
    def assign(self, offsets: Offsets) -> None:
        """Reads on from these."""

    @abstractmethod
    def poll(self) -> Mapping[int, Sequence[Message]]: ...

    @abstractmethod
    def highwater(self, partition: int) -> int:
        """As the latest fetch saw it, or 0."""

    @abstractmethod
    def position(self, partition: int) -> int:
        """Past what was polled, and the markers that follow. It may be less, down to 0."""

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


def unreachable(servers: list[str], cause: object) -> SourceError:
    return SourceError(
        f"cannot connect to Kafka at {','.join(servers)}: {cause}. "
        "Check the address, and the login and TLS settings under kafka.options"
    )
