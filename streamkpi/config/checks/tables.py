"""The checks that need the task, or several tables. A `Table` checks its own keys."""

import math
from collections.abc import Mapping

from streamkpi.config.checks.rules import check_rules
from streamkpi.config.custom_metrics import check_custom_metrics
from streamkpi.config.features import Features
from streamkpi.config.quantile_columns import check_columns
from streamkpi.config.rules import LOSS, PREDICTION
from streamkpi.config.schema import (
    KAFKA_SCHEME,
    STANDARD_INPUT,
    Config,
    Labels,
    Predictions,
    Reference,
    is_database,
)
from streamkpi.errors import ConfigError, InvalidEvent, shown
from streamkpi.metrics.task import TASKS, Task
from streamkpi.metrics.values import class_name
from streamkpi.times import parse_duration

_PLACEHOLDER = "?"  # what `init` writes where the user must choose


def check_config(config: Config) -> None:
    _check_retention(config)
    _check_task_keys(config)
    _check_fields(config)
    if TASKS[config.task].predicts_quantiles:
        _check_levels(config)
    if TASKS[config.task].roles["y_true"].has_items and not config.labels:
        _check_item_paths(config.metric_fields())
    _check_features(config)
    for side in ("predictions", "labels"):
        _check_source(config.table_of(side), side)
    if config.labels:
        _check_labels(config, config.labels)
    if config.reference:
        _check_reference(config, config.reference)
    if config.serve:
        config.serve.check()
    has_batches = any("[*]" in field for field in config.metric_fields().values())
    check_custom_metrics(config.metrics, TASKS[config.task], has_batches)
    check_rules(config)


def _check_retention(config: Config) -> None:
    retention = parse_duration(config.retention) if config.retention else math.inf
    if retention < (parse_duration(config.window) if config.window else 0):
        raise ConfigError(f"retention: {config.retention} is less than one window, {config.window}")
    if not (wait := config.labels and config.labels.wait):
        return
    if retention < parse_duration(wait):
        raise ConfigError(f"labels.wait: {wait} is longer than retention, {config.retention}")
    if config.has_default and retention == parse_duration(wait):
        raise ConfigError(
            "labels.wait: with labels.default it must be less than retention, or each window "
            "would be deleted as soon as it has figures"
        )


def _keys_of(task: Task) -> list[str]:
    return [*task.settings, *(f"fields.{role}" for role in task.roles)]


def _check_task_keys(config: Config) -> None:
    for key in [*config.given(), *(f"fields.{role}" for role in config.fields.given())]:
        tasks = [name for name, task in TASKS.items() if key in _keys_of(task)]
        if tasks and config.task not in tasks:
            raise ConfigError(
                f"{key}: does not apply to the task {config.task!r}, only to {' and '.join(tasks)}"
            )
    try:
        positive = None if config.positive is None else class_name("positive", config.positive)
    except InvalidEvent as error:
        raise ConfigError(str(error)) from None
    if positive in ("", "nan", _PLACEHOLDER):
        raise ConfigError(f"positive: must be a label, got {config.positive!r}")


def _check_fields(config: Config) -> None:
    for field in config.spread_fields():
        if field.count("*") > 1 or ("*" in field and "," in field):
            raise ConfigError(f"fields: {shown(field)} must be a list of columns, or have one *")
    fields, outputs = config.metric_fields(), TASKS[config.task].outputs
    if fields.get("y_true") == _PLACEHOLDER:
        raise ConfigError(
            'fields.y_true: name the label\'s field in place of "?", or delete the line if there '
            "are no labels"
        )
    if "y_true" not in fields or not fields.keys() & outputs:
        raise ConfigError(f"fields: y_true, and {' or '.join(outputs)}, must name a field")


def _check_levels(config: Config) -> None:
    try:
        levels = config.new_metrics(bins=2).settings["levels"]
    except ValueError as error:
        raise ConfigError(str(error).replace("levels", "levels:", 1)) from None
    for role in ("y_pred", "challenger"):
        check_columns(f"fields.{role}", getattr(config.fields, role) or "", levels)
    if config.reference:
        check_columns("reference.fields.y_pred", config.reference.fields.y_pred or "", levels)


def _check_item_paths(fields: Mapping[str, str]) -> None:
    """Either mistake would give wrong figures, and reject no record."""
    truth, ranking = fields["y_true"], fields["y_pred"]
    if truth.count("[*]") > ranking.count("[*]"):
        raise ConfigError(
            f"fields.y_true: {shown(truth)} has a [*] that y_pred lacks, so each list would count "
            "once for each relevant item. To read the items as one list, write "
            f"{shown('[:]'.join(truth.rsplit('[*]', 1)))}"
        )
    if "[:]" in truth and ranking.startswith(truth.rpartition("[:]")[0] + "[:]"):
        raise ConfigError(
            f"fields.y_true: {shown(truth)} has a value for each ranked item, but y_true must "
            'name the relevant items, as in ["a"] or {"a": 2}'
        )


def _check_features(config: Config) -> None:
    for name in {LOSS, PREDICTION}.intersection(config.features):
        raise ConfigError(
            f"features: {name!r} is reserved, since rules use it for the model's own {name}. "
            "Give the field another name in the records"
        )
    features = Features(config)
    for pattern in features.patterns:
        if "[*]" in pattern:
            raise ConfigError(
                f"features: the pattern {shown(pattern)} cannot look inside a batch of rows: "
                "name each field"
            )
    for name in config.categorical:
        if not features.may_have(name):
            raise ConfigError(f"categorical: {shown(name)} is not a feature: add it to features")


def _check_source(table: Predictions | Labels, side: str) -> None:
    source = table.source or ""
    if is_database(source) and not table.query:
        raise ConfigError(f"{side}.query: give the SELECT statement to read the database with")
    if table.query and source and ("://" not in source or source.startswith(KAFKA_SCHEME)):
        raise ConfigError(
            f"{side}.query: applies only to a database, such as postgresql://HOST/NAME"
        )
    for key, needed in (("cursor", "query"), ("message", "descriptor")):
        if getattr(table, key) and not getattr(table, needed):
            raise ConfigError(f"{side}.{key}: set {side}.{needed} too")


def _check_reference(config: Config, reference: Reference) -> None:
    if reference.source == STANDARD_INPUT or "://" in (reference.source or ""):
        raise ConfigError("reference.source: give a file, a folder or a glob")
    for role in reference.fields.given().keys() - {*TASKS[config.task].roles, "timestamp", "id"}:
        raise ConfigError(f"reference.fields.{role}: does not apply to this task's reference")


def _check_labels(config: Config, labels: Labels) -> None:
    keys, label = labels.on or config.id_fields(), config.label_fields()
    if not keys or "" in keys:
        raise ConfigError("labels: fields.id or labels.on must name the fields to join on")
    if len(label.keys) != len(keys):
        raise ConfigError(
            f"labels.fields.id: give one field for each of {shown(keys)}, got {shown(label.keys)}"
        )
    value, default = config.label_of("value"), config.label_of("default")
    if value is None and not label.truth:
        raise ConfigError("labels.fields.y_true: name a field, or set labels.value")
    if value is not None and value == default:
        hint = f", since only {config.positive!r} is positive" if config.positive else ""
        raise ConfigError(f"labels.value and labels.default are the same label{hint}")
    if labels.source == config.predictions.source == STANDARD_INPUT:
        raise ConfigError(
            "labels.source: the labels and the predictions cannot both be standard input"
        )
