"""Connects kafka-python with safe defaults, and reports offsets for lag monitors."""

import logging
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from kafka import KafkaConsumer, OffsetAndMetadata
from kafka.errors import KafkaConfigurationError, KafkaError

from streamkpi.errors import ConfigError, SourceError, shown, suggestion
from streamkpi.monitor.config import KAFKA_FILE_OPTIONS

__all__: list[str] = []

_URL = re.compile(r"kafka://(?P<servers>[^/@\s]+)/(?P<topic>[A-Za-z0-9._-]{1,249})")
_DEFAULTS = {
    "client_id": "streamkpi",
    "isolation_level": "read_committed",
    "bootstrap_timeout_ms": 10_000,
    "metadata_max_age_ms": 3000,  # how soon a new partition is found
    "fetch_max_wait_ms": 250,
    "max_poll_records": 20_000,
    "metrics_enabled": False,
}
# Any other value for these would lose records, or count them twice.
_FIXED = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "allow_auto_create_topics": False,
    "key_deserializer": None,
    "value_deserializer": None,
}

log = logging.getLogger("streamkpi")


def parse_url(url: str) -> tuple[list[str], str]:
    """The servers and the topic."""
    if "@" in url:  # and the message must not repeat it
        raise ConfigError("a Kafka address cannot hold a login: give it under kafka.options")
    if not (match := _URL.fullmatch(url)):
        raise ConfigError(f"expected kafka://HOST:PORT/TOPIC, got {shown(url)}")
    return match["servers"].split(","), match["topic"]


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in options.items():
        if key == "bootstrap_servers":
            raise ConfigError("kafka.options.bootstrap_servers: name the servers in the source")
        if key in _FIXED and value != _FIXED[key]:
            hint = ": see kafka.start" if key == "auto_offset_reset" else ""
            raise ConfigError(f"kafka.options.{key}: streamkpi sets this itself{hint}")
        if key not in KafkaConsumer.DEFAULT_CONFIG:
            advice = suggestion(key, KafkaConsumer.DEFAULT_CONFIG)
            raise ConfigError(f"kafka.options: kafka-python has no option {shown(key)}: {advice}")
    return {key: _typed(key, value) for key, value in options.items()}


def _typed(key: str, value: Any) -> Any:
    default = KafkaConsumer.DEFAULT_CONFIG[key]
    if key in KAFKA_FILE_OPTIONS and value and not Path(str(value)).is_file():
        raise ConfigError(f"kafka.options.{key}: {value} is not a file")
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


def connect(servers: list[str], options: Mapping[str, Any]) -> Any:
    try:
        consumer = KafkaConsumer(bootstrap_servers=servers, **{**_DEFAULTS, **options, **_FIXED})
    except (KafkaConfigurationError, ValueError, TypeError, AssertionError) as error:
        raise ConfigError(f"kafka.options: {error}") from None
    except (KafkaError, OSError) as error:
        raise SourceError(
            f"cannot connect to Kafka at {','.join(servers)}: {error}. "
            "Check the address, and the login and TLS settings under kafka.options"
        ) from None
    # kafka-python 3.0 does not pass this option on, and would bring a deleted topic back.
    consumer._cluster.config["allow_auto_create_topics"] = False
    return consumer


def topic_id(consumer: Any, topic: str) -> str | None:
    """Tells a topic from another of the same name. Brokers before 2.8 have none."""
    identity = consumer._cluster.topic_id(topic)
    return str(identity) if identity else None


class OffsetReporter:
    """Commits offsets to a consumer group. Nothing reads them back, so a failure costs nothing.

    It has its own client and thread: a consumer with a group stops fetching whenever the group's
    coordinator is away or refuses it.
    """

    def __init__(self, servers: list[str], options: Mapping[str, Any]) -> None:
        self._servers, self._options = servers, options
        self._offsets: dict[Any, int] = {}
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="streamkpi-offsets", daemon=True)
        self._thread.start()

    def report(self, offsets: dict[Any, int]) -> None:
        if offsets != self._offsets:
            self._offsets = offsets
            self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(timeout=3)

    def _run(self) -> None:
        consumer: Any = None
        committed: dict[Any, int] = {}
        warned = last = False
        while not last:
            self._wake.wait(timeout=10)
            self._wake.clear()
            last, offsets = self._closing, self._offsets
            if offsets == committed:
                continue
            try:
                consumer = consumer or connect(self._servers, self._options)
                marks = {
                    partition: OffsetAndMetadata(at, "", -1) for partition, at in offsets.items()
                }
                consumer.commit(marks, timeout_ms=10_000)
                committed = offsets
            except (KafkaError, SourceError) as error:
                if not warned:
                    log.warning(
                        "Cannot commit offsets to the group %r, so lag monitors fall behind. "
                        "Counts are not affected. %s",
                        *(self._options["group_id"], error),
                    )
                warned = True
        if consumer:
            consumer.close(autocommit=False, timeout_ms=1000)
