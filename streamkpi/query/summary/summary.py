"""Reads a range of windows from a store, and merges their panes into one summary."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.config.schema import Config
from streamkpi.metrics.base import Figures, Metrics, finite
from streamkpi.query.alerts import alert_figures
from streamkpi.query.baseline import baseline_metrics
from streamkpi.query.custom.figures import custom_figures
from streamkpi.query.drift import DriftSection
from streamkpi.query.estimates import estimate_sections
from streamkpi.query.intervals import with_intervals, with_weights
from streamkpi.query.ranges import counted_before, groups_of, mature_before, range_of
from streamkpi.query.reader import PaneReader
from streamkpi.query.summary import notes
from streamkpi.query.summary.history import History, scan_of
from streamkpi.query.summary.sections import ComparisonSection, Section
from streamkpi.query.summary.thresholds import threshold_figures
from streamkpi.query.summary.window_rows import WindowRows
from streamkpi.state.clock import StreamClock
from streamkpi.state.maturity import due_before
from streamkpi.state.panes import Pane, Panes
from streamkpi.state.progress import GAPS, SAMPLE_IDS
from streamkpi.state.windows import OVERALL, Slice, Window, Windowing, segments_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, format_time, now

_WITHOUT_LABEL = ("unlabelled", "pending", "expired")
_OUTCOMES = ("rejected", "filtered", *_WITHOUT_LABEL, "duplicate", "corrected", "unmatched")


class Summary(NamedTuple):
    figures: Figures  # what `report` and `query` print as JSON
    metrics: Metrics  # of the whole range, for what else a page shows
    history: History  # likewise


def summarise(
    store: Store,
    since: object = None,
    until: object = None,
    which: Slice = OVERALL,
    window: object = None,
    *,
    most_windows: int | None = None,
) -> Summary:
    """`window` is a length to merge the windows into. See `WindowRows` for `most_windows`."""
    config, is_whole, groups = store.config, which == OVERALL, groups_of(store, window)
    selection = Selection(segments_of(config)) if is_whole else Selection.of(which)
    with store.transaction():
        span, clock = range_of(store, since, until, groups=groups), StreamClock.restore(store.state)
        end = _whole_before(counted_before(store), groups)
        counted = span.overlap(Window(NO_TIME, end))
        slices = PaneReader(store, with_weights(store, selection)).merged(counted)
        total = slices.pop(which, None) or store.schema.new_pane(which)
        # These are not counted yet, but their traffic needs no labels.
        immature = PaneReader(store, selection).merged(span.overlap(Window(end, END_OF_TIME)))
        outcomes = _unlabelled(store, which, span, total, immature)
        # The panes of other slices lack what the sections need.
        sections = _sections(store, span, counted, total, outcomes.total()) if is_whole else []
        rows = WindowRows(store, which, sections, counted.end)
        windows = rows.of(span, groups, most_windows) if config.window else {"windows": []}
        due = Window(mature_before(store), due_before(config, min(clock.present(), now())))
        outcomes["overdue window"] = store.panes.count_windows(span.overlap(due), which)
        outcomes.update(store.counters(span) if is_whole else {})
        baseline = baseline_metrics(store, span.start, which)
        alerts, alert_notes = alert_figures(store, span, which)
        thresholds, threshold_notes = threshold_figures(store, span)
        custom, custom_notes = custom_figures(store, span, total)
        pool = Slice.from_key(which.fields, OTHER)
        has_pool = (
            not (is_whole or total.predictions)
            and store.panes.first_start(span, which=pool) is not None
        )
        sample_ids = store.state.read(SAMPLE_IDS)
        gaps = [
            {"accepted": format_time(gap.accepted), "missed": gap.missed}
            for gap in store.state.read(GAPS).values()
            if gap.accepted >= span.start
        ]

    def figures_of(each: Slice, pane: Pane) -> Figures:
        return with_intervals(store, pane, pane.figures(immature.get(each)))

    figures, count = figures_of(which, total), total.labelled
    slices = slices if is_whole or not total.predictions else {which: total}
    order = segments_of(config).index
    by_segment = [
        {"segment": each.to_json()} | figures_of(each, slices[each])
        for each in sorted(slices, key=lambda x: (order(x.fields), x.key in (OTHER, MISSING), x))
    ]
    label = clock.label_time()
    summary = {
        "task": config.task,
        **({} if is_whole else {"where": which.to_json()}),
        "events": _events(config, count, outcomes, is_whole=is_whole),
        **({} if label == NO_TIME else {"last_label": format_time(label)}),
        **figures,
        **({"mature_only": True} if config.has_default else {}),
        **_for_json(total.metrics.details()),
        **baseline,
        **windows,
        "segments": by_segment,
        **alerts,
        **{key: value for section in sections for key, value in section.figures(count).items()},
        **({"gaps": gaps} if gaps else {}),
        **thresholds,
        **custom,
        "notes": [
            *notes.of_gaps(gaps),
            *threshold_notes,
            *custom_notes,
            *alert_notes,
            *(note for section in sections for note in section.notes()),
            *notes.of_rules(config, outcomes),
            *notes.of_strays(outcomes, clock, span),
            *notes.of_last_label(config, outcomes, clock),
            *(notes.of_join(config, count, outcomes, sample_ids) if config.labels else []),
            *notes.of_metrics(config, total),
            *(
                notes.of_segments(config, total, slices)
                if is_whole
                else notes.of_filter(which, outcomes, count, has_pool=has_pool)
            ),
            *notes.of_accuracy(figures, windows["windows"] + by_segment),
        ],
    }
    drift = next((x for x in sections if isinstance(x, DriftSection)), None)
    history = History(store, which, span, groups or store.windows, rows, drift, scan_of(store))
    return Summary(summary, total.metrics, history)


def latest_windows(store: Store, count: int) -> list[Figures]:
    """The last few windows, but for any that a record dated far ahead has opened."""
    with store.transaction():
        starts = store.panes.latest_starts(count, StreamClock.restore(store.state).horizon() + 1)
        starts = starts or store.panes.latest_starts(count, END_OF_TIME)
        span = Window(min(starts, default=0), max(starts, default=-1) + 1)
        return WindowRows(store, OVERALL, [], END_OF_TIME).read(span)


def _whole_before(end: int, groups: Windowing | None) -> int:
    return groups.start_of(end) if groups and end not in (NO_TIME, END_OF_TIME) else end


def _sections(
    store: Store, span: Window, counted: Window, total: Pane, unlabelled: int
) -> list[Section]:
    sections: list[Section] = [DriftSection(store, span)]
    sections += estimate_sections(store, counted, total.predictions, unlabelled)
    if challenger := store.config.fields.challenger:
        sections.append(ComparisonSection(store, counted, challenger))
    return sections


def _unlabelled(
    store: Store, which: Slice, span: Window, total: Pane, immature: Panes
) -> Counter[str]:
    """The predictions that the `total` of the counted windows has no label for, by outcome."""

    def read(start: int, end: int) -> Pane:
        panes = PaneReader(store, Selection.of(which)).merged(span.overlap(Window(start, end)))
        return store.schema.pane_in(panes, which)

    unlabelled = total.predictions - total.labelled
    if store.config.has_default:
        return Counter(pending=unlabelled + store.schema.pane_in(immature, which).predictions)
    matured = mature_before(store)
    mature = read(NO_TIME, matured) if unlabelled and matured < span.end else total
    given_up = mature.predictions - mature.labelled
    outcome = "expired" if store.config.wait_length else "unlabelled"
    return Counter({outcome: given_up, "pending": unlabelled - given_up})


def _events(
    config: Config, count: int, outcomes: Counter[str], *, is_whole: bool
) -> dict[str, int]:
    events = {name: outcomes[name] for name in _OUTCOMES if is_whole or name in _WITHOUT_LABEL}
    if is_whole:
        events["unmatched"] += outcomes["overdue"]
        events |= {"matched": outcomes["matched"]} if config.labels else {}
    return {"read": count + sum(events.values())} | events


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(child) for key, child in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_for_json(child) for child in value]
    return finite(float(value)) if isinstance(value, float) else value
