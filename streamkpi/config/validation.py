"""Makes a configuration from the keys that a user gave, or says what is wrong with them."""

import math
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from streamkpi.config.format_options import DATE_ORDERS, DECIMALS, encoding_named
from streamkpi.config.rules import RuleConfig, TargetConfig, check_alerts
from streamkpi.config.schema import (
    DEFAULT_WINDOW,
    KAFKA_CLIENTS,
    KAFKA_STARTS,
    STANDARD_INPUT,
    Config,
    Fields,
    FormatKeys,
    Kafka,
    LabelFields,
    Labels,
    Predictions,
    SchemaRegistry,
    Spark,
)
from streamkpi.config.serve import ServeConfig
from streamkpi.config.zones import zone_named
from streamkpi.errors import ConfigError, InvalidEvent, check_choice, shown, suggestion
from streamkpi.metrics.task import TASKS
from streamkpi.metrics.values import class_name
from streamkpi.times import duration_text, parse_duration

_TABLES: dict[str, type[msgspec.Struct]] = {
    "": Config,
    "fields": Fields,
    "predictions": Predictions,
    "labels": Labels,
    "labels.fields": LabelFields,
    "kafka": Kafka,
    "kafka.schema_registry": SchemaRegistry,
    "spark": Spark,
    "alerts": RuleConfig,
    "notify": TargetConfig,
    "serve": ServeConfig,
}
_LISTS = ("alerts", "notify")
_NO_LABELS = ("", "nan", "?")  # `init` writes the last


def make_config(keys: Mapping[str, Any]) -> Config:
    plain = _plain(keys)
    _check_keys(plain, "")
    try:
        config = msgspec.convert(plain, Config)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace(" | null", "").partition(" - at ")
        place = place.strip("`").removeprefix("$.")
        raise ConfigError(f"{place}: {cause[0].lower()}{cause[1:]}".replace("`", "")) from None
    return _checked(config)


def with_window(config: Config) -> Config:
    """A monitor always has windows, where a report need not."""
    config = _checked(msgspec.structs.replace(config, window=config.window or DEFAULT_WINDOW))
    if config.labels and config.has_default and not config.labels.wait:
        raise ConfigError("labels.default: set labels.wait, which says when it applies")
    return config


def _plain(value: Any) -> Any:
    """Lets Python callers pass the types that come naturally to them."""
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return duration_text(value)
    if isinstance(value, ZoneInfo):
        return value.key
    return value.item() if isinstance(value, np.generic) else value


def _check_keys(keys: object, table: str, place: str = "") -> None:
    if not isinstance(keys, dict):
        return
    for key, value in keys.items():
        path = f"{place}.{key}" if place else key
        if key not in _TABLES[table].__struct_encode_fields__:
            raise ConfigError(f"unknown key {shown(path)}: {_advice(key, table)}")
        if path in _LISTS and isinstance(value, dict):
            raise ConfigError(f"{path}: give a list of tables, as [[{path}]] does in a file")
        if path in _LISTS and isinstance(value, list):
            for at, item in enumerate(value):
                _check_keys(item, path, f"{path}[{at}]")
        elif path in _TABLES:
            _check_keys(value, path, path)


def _advice(key: str, table: str) -> str:
    # A key of a label's record most likely belongs one table down.
    for home in ["labels.fields"] * (table == "labels") + list(_TABLES):
        if key in _TABLES[home].__struct_encode_fields__:
            heading = f"[[{home}]]" if home in _LISTS else f"[{home}]"
            return f"it belongs under {heading}" if home else "it belongs at the top"
    return suggestion(key, _TABLES[table].__struct_encode_fields__)


def _checked(config: Config) -> Config:
    check_choice("task", config.task, list(TASKS))
    check_choice("kafka.client", config.kafka.client, KAFKA_CLIENTS)
    check_choice("kafka.start", config.kafka.start, KAFKA_STARTS)
    lengths = {}
    wait = config.labels.wait if config.labels else None
    durations = {"window": config.window, "retention": config.retention, "labels.wait": wait}
    durations |= {"grace": config.grace, "serve.over": config.serve.over if config.serve else None}
    durations |= {"spark.interval": config.spark.interval}
    for key, text in durations.items():
        if text is not None:
            try:
                lengths[key] = parse_duration(text)
            except ValueError as error:
                raise ConfigError(f"{key}: {error}") from None
    if lengths.get("retention", math.inf) < lengths.get("window", 0):
        raise ConfigError(f"retention: {config.retention} is less than one window, {config.window}")
    if lengths.get("retention", math.inf) < lengths.get("labels.wait", 0):
        raise ConfigError(f"labels.wait: {wait} is longer than retention, {config.retention}")
    if config.has_default and lengths.get("retention", math.inf) == lengths.get("labels.wait"):
        raise ConfigError(
            "labels.wait: with labels.default it must be less than retention, or each window "
            "would be deleted as soon as it has figures"
        )
    if config.max_segment_values < 1:
        raise ConfigError("max_segment_values: must be at least 1")
    if "" in config.segments or len(set(config.segments)) < len(config.segments):
        raise ConfigError(f"segments: name each field once, got {shown(config.segments)}")
    _check_task_keys(config)
    _check_spelling(config, "")
    if config.labels:
        _check_spelling(config.labels, "labels.")
        _check_labels(config, config.labels)
    if config.serve:
        config.serve.check()
    check_alerts(config)
    return config


def _check_spelling(table: FormatKeys, place: str) -> None:
    if table.decimal not in (None, *DECIMALS):
        raise ConfigError(f'{place}decimal: give "." or ",", got {shown(table.decimal)}')
    if table.date_order not in (None, *DATE_ORDERS):
        raise ConfigError(f"{place}date_order: give DMY, MDY or YMD, got {shown(table.date_order)}")
    for key, check in (("timezone", zone_named), ("encoding", encoding_named)):
        try:
            if (name := getattr(table, key)) is not None:
                check(name)
        except ValueError as error:
            raise ConfigError(f"{place}{key}: {error}") from None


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
        if config.positive is not None and class_name("positive", config.positive) in _NO_LABELS:
            raise InvalidEvent(f"positive: must be a label, got {config.positive!r}")
    except InvalidEvent as error:
        raise ConfigError(str(error)) from None
    fields, outputs = config.metric_fields(), TASKS[config.task].outputs
    if fields.get("y_true") == "?":  # as `init` leaves it
        raise ConfigError("fields.y_true: name the label's field, or delete the line")
    if "y_true" not in fields or not fields.keys() & outputs:
        raise ConfigError(f"fields: y_true, and {' or '.join(outputs)}, must name a field")


def _check_labels(config: Config, labels: Labels) -> None:
    keys, theirs = labels.on or config.id_fields(), config.label_fields()
    if not keys or "" in keys:
        raise ConfigError("labels: fields.id or labels.on must name the fields to join on")
    if len(theirs.keys) != len(keys):
        raise ConfigError(
            f"labels.fields.id: give one field for each of {shown(keys)}, got {shown(theirs.keys)}"
        )
    value, default = config.label_of("value"), config.label_of("default")
    if value is None and not theirs.truth:
        raise ConfigError("labels.fields.y_true: name a field, or set labels.value")
    if value is not None and value == default:
        hint = f", since only {config.positive!r} is positive" if config.positive else ""
        raise ConfigError(f"labels.value and labels.default are the same label{hint}")
    if labels.source == config.predictions.source == STANDARD_INPUT:
        raise ConfigError("labels.source: standard input cannot give the predictions too")
