"""Whether a configuration still fits the store that an earlier one made."""

import json
import logging
import secrets
from typing import Any

from msgspec.structs import replace

from streamkpi.config.schema import DEFAULT_NAME, Config, FormatKeys
from streamkpi.config.segments import Segment, with_fields
from streamkpi.errors import ConfigError, counted
from streamkpi.metrics.task import TASKS
from streamkpi.metrics.values import caseless
from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.state.progress import POSITIONS
from streamkpi.state.windows import Windowing
from streamkpi.store.state_table import StateTable

_SETTINGS: MapState[Any] = MapState("setting", Any)
_READ_SETTINGS: MapState[Any] = MapState("reading", Any)
THRESHOLD: ValueState[float | None] = ValueState(_SETTINGS, "threshold", None)  # in force
_KEY_FIELDS = ("fields.id", "labels.on", "labels.fields.id")
_ADVICE = "change it back, or start a new state"

log = logging.getLogger("streamkpi")


def save_settings(config: Config, state: StateTable) -> None:
    state.write(
        _SETTINGS, _settings_of(config) | {"alignment": [config.window, config.calendar_zone]}
    )


def with_stored_alignment(config: Config, state: StateTable, store: object | None) -> Config:
    """The configuration with the windows that the store has. Warns, if the store is named.

    Format 1 counted every window from the epoch, in UTC.
    """
    stored = state.read(_SETTINGS)
    window, zone = stored.get("alignment", [stored.get("window"), "UTC"])
    kept = replace(config, window=window, window_zone=zone)
    if stored.get("window") != _window_of(config) or Windowing.of(kept) == Windowing.of(config):
        return config
    if store:
        log.warning(
            "%s keeps the windows that it was made with, which are %s in %s. Only a new state "
            "aligns them otherwise.",
            *(store, window, zone),
        )
    return kept


def with_instance(config: Config, state: StateTable) -> Config:
    """Gives a monitor without a name an instance, which its store keeps."""
    if config.is_report or config.instance is not None or config.name != DEFAULT_NAME:
        return config
    instance = state.read(_SETTINGS).get("instance") or secrets.token_hex(4)
    state.write(_SETTINGS, {"instance": instance})
    return replace(config, instance=instance)


def threshold_of(config: Config) -> float | None:
    """The decision threshold, or None for a task without one."""
    return config.new_metrics(bins=2).settings.get(THRESHOLD.key)


def _window_of(config: Config) -> str | None:
    windows = Windowing.of(config)
    return windows.format(windows.length) if config.window else None


def _settings_of(config: Config) -> dict[str, Any]:
    """What the stored panes and keys depend on."""
    settings = config.new_metrics(bins=2).settings
    return {
        "task": config.task,
        "window": _window_of(config),
        "fields.weight": "set" if config.fields.weight else "not set",
        "labels": _kind_of_join(config),
        "labels.default": "set" if config.has_default else "not set",
        **{key: value for key, value in settings.items() if key not in ("bins", "levels")},
    }


def check_settings(config: Config, state: StateTable, store: object) -> None:
    """Raises ConfigError if a setting differs from the store's. Only the threshold may."""
    stored, settings = state.read(_SETTINGS), _settings_of(config)
    settings.pop(THRESHOLD.key, None)
    for key, value in settings.items():
        is_alike = (
            key == "positive" and value and caseless(stored.get(key) or "") == caseless(value)
        )
        if stored.get(key) != value and not is_alike:
            raise ConfigError(
                f"{key} is {value!r}, but {store} was made with {stored.get(key)!r}: {_ADVICE}"
            )


def check_order_of_fields(config: Config, state: StateTable, store: object) -> None:
    """A join's keys and a cross's panes are stored with their fields in order."""
    stored, reading = state.read(_READ_SETTINGS), _read_settings_of(config)
    for key in filter(reading.__contains__, _KEY_FIELDS):
        if _has_moved(now := reading[key], before := stored.get(key, now)):
            raise ConfigError(
                f"{key} is {now}, but the keys in {store} have the order {before}: {_ADVICE}"
            )
    for cross in config.all_segments:
        if (known := with_fields(_crosses_in(state), cross)) not in (None, cross):
            raise ConfigError(
                f"segments: {store} has the cross {json.dumps(known, ensure_ascii=False)}: "
                "write its fields in that order"
            )


def save_crosses(config: Config, state: StateTable) -> None:
    stored = _crosses_in(state)
    if new := [each for each in config.all_segments if len(each) > 1 and each not in stored]:
        state.write(_SETTINGS, {"crosses": stored + new})


def _crosses_in(state: StateTable) -> list[Segment]:
    return list(map(tuple, state.read(_SETTINGS).get("crosses", [])))


def save_read_settings(config: Config, state: StateTable, store: object) -> bool:
    """Saves how records are read. Returns whether the labels' source must be read again.

    Predictions are never read again, so after a change their windows mix both readings.
    """
    stored, reading = state.read(_READ_SETTINGS), _read_settings_of(config)
    # Spark keeps its own positions.
    may_reread = bool(state.read(POSITIONS["labels"])) and not state.read_json("spark")
    must_reread = False
    for key, now in reading.items():
        if (before := stored.get(key, now)) == now:
            continue
        outcome = (
            f"What {store} holds already stays as it was read: only a new state reads it again"
        )
        if may_reread and _is_about_labels(key, config):
            outcome, must_reread = "The labels are read again from the start of their source", True
        log.warning("%s has changed from %s to %s. %s.", key, before, now, outcome)
    state.write(_READ_SETTINGS, reading)
    return must_reread


def _read_settings_of(config: Config) -> dict[str, Any]:
    reading: dict[str, Any] = {f"fields.{role}": at for role, at in config.metric_fields().items()}
    reading["predictions.where"] = json.dumps(config.predictions.where, sort_keys=True)
    reading |= {key: getattr(config, key) for key in FormatKeys.__struct_fields__}
    if TASKS[config.task].predicts_quantiles:  # each level has its own sums, so they may change
        reading["levels"] = config.levels
    if labels := config.labels:
        reading |= {f"labels.{key}": getattr(labels, key) for key in FormatKeys.__struct_fields__}
        theirs = config.label_fields()
        reading |= dict(zip(_KEY_FIELDS, (config.id_fields(), labels.on, theirs.keys), strict=True))
        reading |= {"labels.fields.y_true": theirs.truth, "labels.fields.timestamp": theirs.time}
        for key in ("where", "wait", "value", "default"):
            reading[f"labels.{key}"] = json.dumps(getattr(labels, key), sort_keys=True)
    return reading


def _is_about_labels(key: str, config: Config) -> bool:
    """Whether the key has a part in how a label's record is read."""
    if key in FormatKeys.__struct_fields__:
        return bool(config.labels) and not getattr(config.labels, key)
    return key.startswith("labels.") and key not in ("labels.on", "labels.wait", "labels.default")


def _has_moved(fields: list[str], before: list[str]) -> bool:
    return any(field in before and before.index(field) != at for at, field in enumerate(fields))


def _kind_of_join(config: Config) -> str:
    if not config.labels:
        return "not set"
    on, ids = len(config.labels.on), len(config.id_fields())
    return f"joined on {counted(on, 'field')}" if on else f"joined by {counted(ids, 'id field')}"
