"""Reads a range of windows from a store, and merges their panes into one summary."""

import math
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import groupby
from typing import Any

import numpy as np

from streamkpi.errors import ConfigError, shown
from streamkpi.monitor.config import Config
from streamkpi.monitor.notes import doubts, pane_notes
from streamkpi.monitor.panes import OVERALL, Pane
from streamkpi.monitor.segments import MISSING, OTHER
from streamkpi.monitor.store import Part, Store
from streamkpi.monitor.times import (
    DAY,
    NO_TIME,
    duration_text,
    format_time,
    now,
    parse_duration,
    read_time,
)

Summary = dict[str, Any]

_END_OF_TIME = 2**63 - 1
_JOIN_EVENTS = ("pending", "expired", "duplicate", "corrected", "unmatched")


def summarise(
    store: Store,
    since: object = None,
    until: object = None,
    keep: Callable[[Part], None] | None = None,
) -> Summary:
    """What `report` and `query` print as JSON. `keep` is given each part of a segment's pane."""
    config, fields = store.config, store.config.segments
    total = Pane.empty(config, OVERALL)
    segments: dict[str, dict[str, Pane]] = {field: {} for field in fields}
    windows = []
    with store.transaction():
        first, last = _range(store, since, until)
        for start, window in _windows(store, first, last, segments, keep):
            total.merge(window)
            if config.window:
                windows.append(_window_figures(config, start, window))
        rejected, filtered = store.skipped(first, last)

    figures = figures_of(total)
    by_segment = [
        {"segment": {field: value}} | figures_of(panes[value])
        for field, panes in segments.items()
        for value in sorted(panes, key=lambda value: (value in (OTHER, MISSING), value))
    ]
    return {
        "task": config.task,
        "events": {
            "read": total.predictions + rejected + filtered,
            "rejected": rejected,
            "filtered": filtered,
            "unlabelled": total.predictions - figures["metrics"]["count"],
            **dict.fromkeys(_JOIN_EVENTS, 0),
        },
        "metrics": figures["metrics"],
        "bounds": figures["bounds"],
        **_for_json(total.metrics._details()),
        "windows": windows,
        "segments": by_segment,
        "notes": pane_notes(config, total, segments) + doubts(figures, windows + by_segment),
    }


def latest_windows(store: Store, count: int) -> list[Summary]:
    """The last few windows, but for any that a record dated in the future has opened."""
    with store.transaction():
        starts = store.latest_starts(count, now() + DAY) or store.latest_starts(count, _END_OF_TIME)
        windows = _windows(store, min(starts, default=0), max(starts, default=-1) + 1, {})
        return [_window_figures(store.config, start, window) for start, window in windows]


def _windows(
    store: Store,
    first: int,
    last: int,
    segments: dict[str, dict[str, Pane]],
    keep: Callable[[Part], None] | None = None,
) -> Iterator[tuple[int, Pane]]:
    """Yields each window's overall pane, and merges its other panes into `segments`."""
    parts = store.parts(first, last, [OVERALL, *segments])
    for start, parts_of_window in groupby(parts, key=lambda part: part.start):
        window = Pane.empty(store.config, OVERALL)
        for part in parts_of_window:
            pane = window if part.field == OVERALL else segments[part.field].get(part.value)
            if pane is None:
                pane = segments[part.field][part.value] = Pane.empty(store.config, part.field)
            store.merge_part(part, pane)
            if keep and part.field != OVERALL:
                keep(part)
        yield start, window


def _window_figures(config: Config, start: int, pane: Pane) -> Summary:
    span = {"start": format_time(start), "end": format_time(start + (config.window_length or 0))}
    return span | figures_of(pane) | {"mature": True}


def _range(store: Store, since: object, until: object) -> tuple[int, int]:
    """The starts of the windows that overlap [since, until)."""
    length = store.config.window_length or 1
    reached = store.progress("time").get("event")
    if reached is None:
        reached = max(store.latest_starts(1, _END_OF_TIME), default=0)
    # From the end of the current window, so that "24h" is exactly 24 hourly windows.
    present = (reached // length + 1) * length
    first = NO_TIME if since is None else _instant("since", since, present)
    last = _END_OF_TIME if until is None else _instant("until", until, present)
    if first >= last:
        raise ConfigError(f"since, {format_time(first)}, must be before until, {format_time(last)}")
    return max(first // length * length, NO_TIME), last


def _instant(name: str, value: object, present: int) -> int:
    if isinstance(value, timedelta):
        value = duration_text(value)
    try:
        if isinstance(value, str) and value.endswith(tuple("wdhms")):
            return present - parse_duration(value)
        # "24" is far more likely to have lost its unit than to mean a moment in 1970.
        too_short = isinstance(value, str) and value.isdecimal() and len(value) < 9
        if not too_short and (instant := read_time(name, value)) is not None:
            return instant
    except ValueError:
        pass
    raise ConfigError(
        f"{name} must be a duration such as 24h, or a time such as 2026-03-01T12:00Z, "
        f"got {shown(value)}"
    )


def figures_of(pane: Pane) -> Summary:
    estimates = pane.metrics._estimates()
    return {
        "metrics": {name: _finite(estimate.value) for name, estimate in estimates.items()},
        "bounds": {
            name: [_finite(estimates[name].low), _finite(estimates[name].high)]
            for name in pane.metrics._BINNED
        },
        "coverage": estimates["count"].value / pane.predictions if pane.predictions else None,
    }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(child) for key, child in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_for_json(child) for child in value]
    return _finite(float(value)) if isinstance(value, float) else value
