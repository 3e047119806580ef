"""Reads a range of windows from a store, and merges their panes into one summary."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from streamkpi.errors import ConfigError, shown
from streamkpi.monitor.config import Config
from streamkpi.monitor.join.unfolded import Unfolded
from streamkpi.monitor.notes import doubts, gap_notes, join_notes, pane_notes
from streamkpi.monitor.panes import OVERALL, Pane
from streamkpi.monitor.segments import MISSING, OTHER
from streamkpi.monitor.store import Part, Store
from streamkpi.monitor.times import (
    DAY,
    END_OF_TIME,
    NO_TIME,
    duration_text,
    format_time,
    now,
    parse_duration,
    read_time,
)

Summary = dict[str, Any]

_FATES = (
    *("rejected", "filtered", "unlabelled"),
    *("pending", "expired", "duplicate", "corrected", "unmatched"),
)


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
    fates: Counter[str] = Counter()
    with store.transaction():
        first, last = _range(store, since, until)
        mature_before, due_before = _mature_before(store), _due_before(store)
        for start, parts in _parts_by_window(store, first, last, [OVERALL, *fields]):
            is_mature = start < mature_before
            # Where silence is a label, the early ones are all of the other kind.
            is_counted = is_mature or not config.has_default
            window = _merged(store, parts, segments if is_counted else None)
            if is_counted:
                total.merge(window)
            labelled = int(window.metrics.get("count")) if is_counted else 0
            fates[_fate_without_label(config, is_mature)] += window.predictions - labelled
            fates["overdue window"] += mature_before <= start < due_before
            if config.window:
                windows.append(_window_figures(config, start, window, is_mature))
            for part in parts:
                if keep and part.field != OVERALL:
                    keep(part)
        fates.update(store.tallies(first, last))
        samples = store.progress("sample")
        gaps = [gap for gap in store.progress("gap").values() if gap["accepted"] >= first]

    figures = figures_of(total)
    by_segment = [
        {"segment": {field: value}} | figures_of(panes[value])
        for field, panes in segments.items()
        for value in sorted(panes, key=lambda value: (value in (OTHER, MISSING), value))
    ]
    count = figures["metrics"]["count"]
    gaps = [gap | {"accepted": format_time(gap["accepted"])} for gap in gaps]
    return {
        "task": config.task,
        "events": _events(config, count, fates),
        **figures,
        **({"mature_only": True} if config.has_default else {}),
        **_for_json(total.metrics._details()),
        "windows": windows,
        "segments": by_segment,
        **({"gaps": gaps} if gaps else {}),
        "notes": [
            *gap_notes(gaps),
            *(join_notes(config, count, fates, samples) if config.labels else []),
            *pane_notes(config, total, segments),
            *doubts(figures, windows + by_segment),
        ],
    }


def latest_windows(store: Store, count: int) -> list[Summary]:
    """The last few windows, but for any that a record dated in the future has opened."""
    with store.transaction():
        starts = store.latest_starts(count, now() + DAY) or store.latest_starts(count, END_OF_TIME)
        span = min(starts, default=0), max(starts, default=-1) + 1
        mature_before = _mature_before(store)
        return [
            _window_figures(store.config, start, _merged(store, parts, None), start < mature_before)
            for start, parts in _parts_by_window(store, *span, [OVERALL])
        ]


def _parts_by_window(
    store: Store, first: int, last: int, fields: list[str]
) -> Iterator[tuple[int, list[Part]]]:
    unfolded = Unfolded(store)
    for start, stored in groupby(store.parts(first, last, fields), key=attrgetter("start")):
        yield start, sorted([*stored, *unfolded.parts(start, fields)], key=attrgetter("key"))


def _merged(store: Store, parts: list[Part], segments: dict[str, dict[str, Pane]] | None) -> Pane:
    """A window's overall pane. Its other panes are merged into `segments`."""
    window = Pane.empty(store.config, OVERALL)
    for part in parts:
        if part.field == OVERALL:
            store.merge_part(part, window)
        elif segments is not None:
            panes = segments[part.field]
            if part.value not in panes:
                panes[part.value] = Pane.empty(store.config, part.field)
            store.merge_part(part, panes[part.value])
    return window


def _mature_before(store: Store) -> int:
    config = store.config
    # A report without a wait has all the labels that it will get.
    if not config.labels or (config.wait_length is None and not config.state):
        return END_OF_TIME
    return int(store.progress("time").get("mature", NO_TIME))


def _due_before(store: Store) -> int:
    """The windows that start before this would be mature, if nothing were unread."""
    reached, wait = store.progress("time").get("event"), store.config.wait_length
    return int(store.config.start_of(min(reached, now()) - wait)) if reached and wait else NO_TIME


def _fate_without_label(config: Config, is_mature: bool) -> str:
    if not is_mature or config.has_default:
        return "pending"
    return "expired" if config.wait_length else "unlabelled"


def _events(config: Config, count: int, fates: Counter[str]) -> dict[str, int]:
    events = {fate: fates[fate] for fate in _FATES}
    events["unmatched"] += fates["overdue"]
    if config.labels:
        events["matched"] = fates["matched"]
    return {"read": count + sum(events.values())} | events


def _window_figures(config: Config, start: int, pane: Pane, is_mature: bool) -> Summary:
    span = {"start": format_time(start), "end": format_time(start + (config.window_length or 0))}
    return span | figures_of(pane) | {"mature": is_mature}


def _range(store: Store, since: object, until: object) -> tuple[int, int]:
    """The starts of the windows that overlap [since, until)."""
    length = store.config.window_length or 1
    reached = store.progress("time").get("event")
    if reached is None:
        reached = max(store.latest_starts(1, END_OF_TIME), default=0)
    # From the end of the current window, so that "24h" is exactly 24 hourly windows.
    present = (reached // length + 1) * length
    first = NO_TIME if since is None else _instant("since", since, present)
    last = END_OF_TIME if until is None else _instant("until", until, present)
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
