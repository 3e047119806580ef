"""Reads a range of windows from a store, and merges their panes into one summary."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.config.schema import Config
from streamkpi.metrics.base import Figures, Metrics, finite
from streamkpi.query.alerts import Distances, overview
from streamkpi.query.baseline_metrics import usual_figures
from streamkpi.query.comparison import Contest
from streamkpi.query.estimates import Estimates
from streamkpi.query.notes import (
    doubts,
    filter_notes,
    gap_notes,
    join_notes,
    pane_notes,
    rule_notes,
)
from streamkpi.query.ranges import counted_before, mature_before, range_of
from streamkpi.query.reader import parts_by_window
from streamkpi.query.totals import Totals, figures_of
from streamkpi.state.clock import latest_credible
from streamkpi.state.panes import EVERYTHING, OVERALL, Extra, Pane, Slice, pane_in
from streamkpi.store.parts import Part
from streamkpi.store.store import Store
from streamkpi.times import (
    END_OF_TIME,
    format_span,
    format_time,
    now,
)

_WITHOUT_LABEL = ("unlabelled", "pending", "expired")
_FATES = ("rejected", "filtered", *_WITHOUT_LABEL, "duplicate", "corrected", "unmatched")

_Reader = Distances | Estimates | Contest  # each takes the windows in turn, and adds its figures


class Summed(NamedTuple):
    summary: Figures  # what `report` and `query` print as JSON
    metrics: Metrics  # of the whole range, for what else a page shows


def summarise(
    store: Store,
    since: object = None,
    until: object = None,
    which: Slice = EVERYTHING,
    keep: Callable[[Part], None] | None = None,
) -> Summed:
    """`keep` is given each part of a segment's pane."""
    config, is_whole = store.config, which == EVERYTHING
    total = Pane.empty(config, which.field)
    segments: dict[str, dict[str, Pane]] = {field: {} for field in config.segments if is_whole}
    chosen = [which.field, *segments], [] if is_whole else [which.value]
    windows = []
    fates: Counter[str] = Counter()
    with store.transaction():
        first, last = range_of(store, since, until)
        matured = mature_before(store)
        due_before = config.due_before(store.progress("time").get("event"))
        counted = counted_before(store)
        # A segment's panes lack what these need.
        readers: list[_Reader] = (
            [Distances(store), Estimates(store), Contest(config)] if is_whole else []
        )
        extras = reduce(or_, (reader.needs for reader in readers), Extra.NONE)
        for start, parts in parts_by_window(store, first, last, *chosen):
            is_mature = start < matured
            is_counted = start < counted
            window = _merged(store, parts, which.field, segments if is_counted else None, extras)
            more: Figures = {}
            for reader in readers:
                more |= reader.take(start, window, is_counted=is_counted)
            if is_counted:
                total.merge(window)
            labelled = int(window.metrics.get("count")) if is_counted else 0
            fates[_fate_without_label(config, is_mature)] += window.predictions - labelled
            fates["overdue window"] += matured <= start < due_before
            if config.window:
                windows.append(_window_figures(config, start, window, is_mature) | more)
            for part in parts:
                if keep and part.field != OVERALL:
                    keep(part)
        if is_whole:
            fates.update(store.tallies(first, last))
        usual = usual_figures(store, Totals(), first, which)
        watched, watch_notes = overview(store, first, last, which)
        samples = store.progress("sample")
        gaps = [gap for gap in store.progress("gap").values() if gap["accepted"] >= first]

    figures = figures_of(total)
    if not is_whole and total.predictions:
        segments = {which.field: {which.value: total}}
    by_segment = [
        {"segment": {field: value}} | figures_of(panes[value])
        for field, panes in segments.items()
        for value in sorted(panes, key=lambda value: (value in (OTHER, MISSING), value))
    ]
    count = figures["metrics"]["count"]
    gaps = [gap | {"accepted": format_time(gap["accepted"])} for gap in gaps]
    summary = {
        "task": config.task,
        **({} if is_whole else {"where": {which.field: which.value}}),
        "events": _events(config, count, fates, is_whole=is_whole),
        **figures,
        **({"mature_only": True} if config.has_default else {}),
        **_for_json(total.metrics.details()),
        **usual,
        "windows": windows,
        "segments": by_segment,
        **watched,
        **{key: value for reader in readers for key, value in reader.figures(count).items()},
        **({"gaps": gaps} if gaps else {}),
        "notes": [
            *gap_notes(gaps),
            *watch_notes,
            *(note for reader in readers for note in reader.notes()),
            *rule_notes(config, fates),
            *(join_notes(config, count, fates, samples) if config.labels else []),
            *pane_notes(config, total, segments if is_whole else {}),
            *([] if is_whole else filter_notes(which, fates, count)),
            *doubts(figures, windows + by_segment),
        ],
    }
    return Summed(summary, total.metrics)


def latest_windows(store: Store, count: int) -> list[Figures]:
    """The last few windows, but for any that a record dated in the future has opened."""
    with store.transaction():
        starts = store.latest_starts(count, latest_credible(now())) or store.latest_starts(
            count, END_OF_TIME
        )
        span = min(starts, default=0), max(starts, default=-1) + 1
        matured = mature_before(store)
        return [
            _window_figures(store.config, start, _merged(store, parts, OVERALL), start < matured)
            for start, parts in parts_by_window(store, *span, [OVERALL])
        ]


def _merged(
    store: Store,
    parts: list[Part],
    field: str,
    segments: dict[str, dict[str, Pane]] | None = None,
    extras: Extra = Extra.NONE,
) -> Pane:
    """A window's parts of this field, as one pane. Its others are merged into `segments`."""
    window = Pane.empty(store.config, field)
    for part in parts:
        if part.field == field:
            store.merge_part(part, window, extras)
        elif segments is not None:
            pane = pane_in(segments[part.field], part.value, store.config, part.field)
            store.merge_part(part, pane, Extra.NONE)
    return window


def _fate_without_label(config: Config, is_mature: bool) -> str:
    if not is_mature or config.has_default:
        return "pending"
    return "expired" if config.wait_length else "unlabelled"


def _events(config: Config, count: int, fates: Counter[str], *, is_whole: bool) -> dict[str, int]:
    events = {fate: fates[fate] for fate in _FATES if is_whole or fate in _WITHOUT_LABEL}
    if is_whole:
        events["unmatched"] += fates["overdue"]
        events |= {"matched": fates["matched"]} if config.labels else {}
    return {"read": count + sum(events.values())} | events


def _window_figures(config: Config, start: int, pane: Pane, is_mature: bool) -> Figures:
    span = format_span(start, start + (config.window_length or 0))
    return span | figures_of(pane) | {"mature": is_mature}


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(child) for key, child in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_for_json(child) for child in value]
    return finite(float(value)) if isinstance(value, float) else value
