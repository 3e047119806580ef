"""The configuration: the same keys as keyword arguments and in a TOML file."""

import glob
import math
import os
import re
import tomllib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamkpi.errors import ConfigError, InvalidEvent, shown, suggestion
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.tasks import TASKS
from streamkpi.metrics.values import class_name
from streamkpi.monitor.spread import is_spread
from streamkpi.monitor.times import duration_text, parse_duration

Scalar = str | int | float | bool

DEFAULT_WINDOW = "1h"
KAFKA_SCHEME = "kafka://"
KAFKA_STARTS = ["earliest", "latest"]
STANDARD_INPUT = "-"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
KAFKA_FILE_OPTIONS = ("ssl_cafile", "ssl_certfile", "ssl_keyfile")


class Table(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Fields(Table, frozen=True):
    """Where each value is in a record. None is the default name, and "" is nowhere."""

    id: str | list[str] | None = None
    timestamp: str | None = None
    y_true: str | None = None
    y_score: str | None = None
    y_pred: str | None = None
    weight: str | None = None
    prior: str | None = None


class Predictions(Table, frozen=True):
    source: str | None = None
    where: dict[str, Scalar] = {}


class Kafka(Table, frozen=True):
    client: str = "kafka-python"
    start: str = "earliest"
    options: dict[str, Any] = {}


class Config(Table, frozen=True):
    name: str = "model"
    task: str = "binary"
    state: str | None = None
    window: str | None = None
    retention: str | None = None
    segments: list[str] = []
    max_segment_values: int = 1000
    threshold: float | None = None
    positive: Scalar | None = None
    fields: Fields = Fields()
    predictions: Predictions = msgspec.field(default_factory=Predictions)
    kafka: Kafka = msgspec.field(default_factory=Kafka)

    @property
    def window_length(self) -> int | None:
        return parse_duration(self.window) if self.window else None

    def with_window(self) -> "Config":
        """A monitor always has windows, where a report need not."""
        return _checked(msgspec.structs.replace(self, window=self.window or DEFAULT_WINDOW))

    def new_metrics(self, bins: int) -> Metrics:
        given = {"threshold": self.threshold, "positive": self.positive}
        settings = {key: value for key, value in given.items() if value is not None}
        kind = TASKS[self.task]
        return kind(**settings, **({"bins": bins} if kind._BINNED else {}))

    def metric_fields(self) -> dict[str, str]:
        """The field that fills each argument of the metrics."""
        roles = ("y_true", *TASKS[self.task]._PREDICTIONS)
        named = {role: getattr(self.fields, role) for role in roles}
        fields = {role: role if field is None else field for role, field in named.items()}
        fields |= {"weight": self.fields.weight or "", "prior": self.fields.prior or ""}
        return {role: field for role, field in fields.items() if field}

    def wanted_fields(self) -> list[str]:
        """Every field that is read from a record."""
        wanted = [*self.metric_fields().values(), self.time_field(), *self.segments]
        return [name for name in dict.fromkeys([*wanted, *self.predictions.where]) if name]

    def spread_fields(self) -> list[str]:
        """The fields that may stand for a column for each class."""
        if self.task != "multiclass":
            return []
        return [at for at in (self.fields.y_score, self.fields.prior) if at and is_spread(at)]

    def time_field(self) -> str | None:
        if not self.window:
            return None
        return "timestamp" if self.fields.timestamp is None else self.fields.timestamp or None


def make_config(keys: Mapping[str, Any]) -> Config:
    plain = _plain(keys)
    _check_keys(plain, Config, "")
    try:
        config = msgspec.convert(plain, Config)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace(" | null", "").partition(" - at ")
        place = place.strip("`").removeprefix("$.")
        raise ConfigError(f"{place}: {cause[0].lower()}{cause[1:]}".replace("`", "")) from None
    return _checked(config)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A file's keys, with variables filled in and paths made to start at the file."""
    file = Path(path)
    try:
        keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        # Secrets are filled in on connecting, so that `query` works without them.
        keys = {key: value if key == "kafka" else expand(value, key) for key, value in keys.items()}
        return _with_paths_from(file, keys)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None


def _with_paths_from(file: Path, keys: dict[str, Any]) -> dict[str, Any]:
    config, home = make_config(keys), file.absolute().parent
    keys.setdefault("name", file.stem)
    keys["state"] = str(home / _expanded(config.state or f"{file.stem}.db"))
    source = config.predictions.source
    if source and source != STANDARD_INPUT and "://" not in source:
        pattern = _expanded(source)
        literal = (home / pattern).exists()
        keys["predictions"]["source"] = str((home if literal else glob.escape(str(home))) / pattern)
    for option in KAFKA_FILE_OPTIONS:
        value = config.kafka.options.get(option)
        if isinstance(value, str) and not _VARIABLE.match(value):
            keys["kafka"]["options"][option] = str(home / _expanded(value))
    return keys


def expand(value: Any, place: str) -> Any:
    """Fills in each ${NAME} from the environment."""

    def lookup(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"{place}: the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    if isinstance(value, dict):
        return {key: expand(child, f"{place}.{key}") for key, child in value.items()}
    if isinstance(value, list):
        return [expand(child, place) for child in value]
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def check_choice(place: str, value: str, choices: list[str]) -> None:
    if value not in choices:
        raise ConfigError(f"{place}: unknown value {shown(value)}: {suggestion(value, choices)}")


def _expanded(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise ConfigError(f"{shown(path)}: no such home folder") from None


def _plain(value: Any) -> Any:
    """Lets Python callers pass the types that come naturally to them."""
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return duration_text(value)
    return value.item() if isinstance(value, np.generic) else value


def _check_keys(keys: object, table: type[Table], prefix: str) -> None:
    if not isinstance(keys, dict):
        return
    types = {field.name: field.type for field in msgspec.structs.fields(table)}
    for key, value in keys.items():
        if key not in types:
            raise ConfigError(f"unknown key {shown(f'{prefix}{key}')}: {_advice(key, types)}")
        if types[key] in (Fields, Predictions, Kafka):
            _check_keys(value, types[key], f"{prefix}{key}.")


def _advice(key: str, siblings: Mapping[str, object]) -> str:
    homes = {"the top": Config, "[fields]": Fields, "[predictions]": Predictions, "[kafka]": Kafka}
    for home, table in homes.items():
        if key in table.__struct_fields__:
            return f"it belongs {'at' if table is Config else 'under'} {home}"
    return suggestion(key, siblings)


def _checked(config: Config) -> Config:
    check_choice("task", config.task, list(TASKS))
    check_choice("kafka.client", config.kafka.client, ["kafka-python"])
    check_choice("kafka.start", config.kafka.start, KAFKA_STARTS)
    lengths = {}
    for key in ("window", "retention"):
        if (text := getattr(config, key)) is not None:
            try:
                lengths[key] = parse_duration(text)
            except ValueError as error:
                raise ConfigError(f"{key}: {error}") from None
    if lengths.get("retention", math.inf) < lengths.get("window", 0):
        raise ConfigError(f"retention: {config.retention} is less than one window, {config.window}")
    if config.max_segment_values < 1:
        raise ConfigError("max_segment_values: must be at least 1")
    if "" in config.segments or len(set(config.segments)) < len(config.segments):
        raise ConfigError(f"segments: name each field once, got {shown(config.segments)}")
    _check_task_keys(config)
    return config


def _check_task_keys(config: Config) -> None:
    for key, value, tasks in (
        ("threshold", config.threshold, ["binary"]),
        ("positive", config.positive, ["binary"]),
        ("fields.y_score", config.fields.y_score, ["binary", "multiclass"]),
        ("fields.prior", config.fields.prior, ["multiclass"]),
    ):
        if value is not None and config.task not in tasks:
            raise ConfigError(
                f"{key}: does not apply to the task {config.task!r}, only to {' and '.join(tasks)}"
            )
    for field in config.spread_fields():
        if field.count("*") > 1 or ("*" in field and "," in field):
            raise ConfigError(f"fields: {shown(field)} must be a list of columns, or have one *")
    if config.threshold is not None and not math.isfinite(config.threshold):
        raise ConfigError(f"threshold: must be a finite number, got {config.threshold}")
    try:
        if config.positive is not None and class_name("positive", config.positive) in ("", "nan"):
            raise InvalidEvent(f"positive: must be a label, got {config.positive!r}")
    except InvalidEvent as error:
        raise ConfigError(str(error)) from None
    fields, outputs = config.metric_fields(), TASKS[config.task]._PREDICTIONS
    if "y_true" not in fields or not fields.keys() & outputs:
        raise ConfigError(f"fields: y_true, and {' or '.join(outputs)}, must name a field")
