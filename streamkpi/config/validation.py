"""Makes a configuration from the keys that a user gave, or says what is wrong with them."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from streamkpi.config.checks.error_messages import explain_error
from streamkpi.config.checks.tables import check_config
from streamkpi.config.quantile_columns import with_plain_columns
from streamkpi.config.schema import DEFAULT_WINDOW, Config
from streamkpi.config.segments import as_key, with_fields
from streamkpi.errors import ConfigError, check_choice, shown
from streamkpi.metrics.task import TASKS
from streamkpi.times import duration_text


def make_config(keys: Mapping[str, Any]) -> Config:
    plain = _to_plain(keys)
    if isinstance(task := plain.get("task"), str):  # first, since other keys depend on it
        check_choice("task", task, TASKS)
        if TASKS[task].predicts_quantiles:
            for table in (plain, plain.get("reference")):
                if isinstance(table, dict) and "fields" in table:
                    table["fields"] = with_plain_columns(table["fields"])
    try:
        config = msgspec.convert(plain, Config)
    except msgspec.ValidationError as error:
        raise ConfigError(explain_error(error, plain)) from None
    except UnicodeEncodeError as error:  # a lone surrogate in a key or a choice
        raise ConfigError(f"{shown(error.object)} is not valid text") from None
    check_config(config := _with_known_crosses(config))
    return config


def _with_known_crosses(config: Config) -> Config:
    """Writes each rule's `by` as `segments` has it, whatever the order of its fields."""
    replace, alerts = msgspec.structs.replace, []
    for rule in config.alerts:
        known = with_fields(config.all_segments, rule.segment)
        alerts.append(replace(rule, by=as_key(known)) if known else rule)
    return replace(config, segments=list(map(as_key, config.all_segments)), alerts=alerts)


def with_window(config: Config) -> Config:
    """A monitor always has windows, where a report need not."""
    config = msgspec.structs.replace(config, window=config.window or DEFAULT_WINDOW)
    check_config(config)
    if config.labels and config.has_default and not config.labels.wait:
        raise ConfigError(
            "labels.default: set labels.wait too, to say how long a prediction waits for its label "
            "before it gets the default"
        )
    return config


def _to_plain(value: Any) -> Any:
    """Lets Python callers pass the types that come naturally to them."""
    if isinstance(value, Mapping):
        return {key: _to_plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return duration_text(value)
    if isinstance(value, ZoneInfo):
        return value.key
    return value.item() if isinstance(value, np.generic) else value
