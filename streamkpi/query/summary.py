"""Reads a range of windows from a store, and merges their panes into one summary."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.config.schema import Config
from streamkpi.metrics.base import Figures, Metrics, finite
from streamkpi.query import notes
from streamkpi.query.alerts import alert_figures
from streamkpi.query.baseline import baseline_metrics
from streamkpi.query.estimates import estimate_sections
from streamkpi.query.ranges import counted_before, mature_before, range_of
from streamkpi.query.reader import PaneReader
from streamkpi.query.sections import ComparisonSection, DriftSection, Section
from streamkpi.query.totals import RangeTotals
from streamkpi.state.clock import StreamClock
from streamkpi.state.maturity import due_before
from streamkpi.state.panes import METRICS, Pane, Panes
from streamkpi.state.progress import GAPS, SAMPLE_IDS
from streamkpi.state.windows import OVERALL, Slice, Window, segments_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.parts import Part
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, format_time, now

_WITHOUT_LABEL = ("unlabelled", "pending", "expired")
_OUTCOMES = ("rejected", "filtered", *_WITHOUT_LABEL, "duplicate", "corrected", "unmatched")


class Summary(NamedTuple):
    figures: Figures  # what `report` and `query` print as JSON
    metrics: Metrics  # of the whole range, for what else a page shows


def summarise(
    store: Store,
    since: object = None,
    until: object = None,
    which: Slice = OVERALL,
    keep: Callable[[list[Part]], None] = lambda parts: None,
) -> Summary:
    """`keep` is given the parts of each window's slices, but for the overall one."""
    config, is_whole = store.config, which == OVERALL
    with store.transaction():
        span = range_of(store, since, until)
        clock, scan = StreamClock.restore(store.state), _Scan(store, which, keep)
        scan.read(span, due_before(config, min(clock.present(), now())))
        outcomes = scan.outcomes
        outcomes.update(store.counters(span) if is_whole else {})
        baseline = baseline_metrics(store, RangeTotals(), span.start, which)
        alerts, alert_notes = alert_figures(store, span, which)
        sample_ids = store.state.read(SAMPLE_IDS)
        gaps = [
            {"accepted": format_time(gap.accepted), "missed": gap.missed}
            for gap in store.state.read(GAPS).values()
            if gap.accepted >= span.start
        ]

    total, sections = scan.total, scan.sections
    figures, count = total.figures(), total.labelled
    slices = scan.slices if is_whole or not total.predictions else {which: total}
    order = segments_of(config).index
    by_segment = [
        {"segment": each.to_json()} | slices[each].figures()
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
        "windows": scan.windows,
        "segments": by_segment,
        **alerts,
        **{key: value for section in sections for key, value in section.figures(count).items()},
        **({"gaps": gaps} if gaps else {}),
        "notes": [
            *notes.of_gaps(gaps),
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
                else notes.of_filter(which, outcomes, count)
            ),
            *notes.of_accuracy(figures, scan.windows + by_segment),
        ],
    }
    return Summary(summary, total.metrics)


def latest_windows(store: Store, count: int) -> list[Figures]:
    """The last few windows, but for any that a record dated far ahead has opened."""
    with store.transaction():
        starts = store.panes.latest_starts(count, StreamClock.restore(store.state).horizon() + 1)
        starts = starts or store.panes.latest_starts(count, END_OF_TIME)
        span = Window(min(starts, default=0), max(starts, default=-1) + 1)
        matured = mature_before(store)
        return [
            _window_figures(store, start, panes[OVERALL], is_mature=start < matured)
            for start, panes in PaneReader(store, Selection()).scan(span)
        ]


class _Scan:
    """One pass over the windows of a range."""

    def __init__(self, store: Store, which: Slice, keep: Callable[[list[Part]], None]) -> None:
        self._store, self._which, self._keep = store, which, keep
        self.total, self.slices = store.schema.new_pane(which), Panes()
        self.windows: list[Figures] = []
        self.outcomes: Counter[str] = Counter()
        self.sections: list[Section] = []
        self._selection = Selection([which.fields], keys=[which.key])
        if which == OVERALL:  # the panes of other slices lack what the sections need
            self.sections = [DriftSection(store), *estimate_sections(store)]
            if challenger := store.config.fields.challenger:
                self.sections.append(ComparisonSection(store, challenger))
            needed = [name for section in self.sections for name in section.components]
            self._selection = Selection(segments_of(store.config), [METRICS, *needed])

    def read(self, span: Window, due: int) -> None:
        """The windows before `due` would be mature, if their labels had come."""
        store, which, config = self._store, self._which, self._store.config
        matured, counted = mature_before(store), counted_before(store)
        reader = PaneReader(store, self._selection)
        for start, parts in reader.parts(span):
            is_mature, is_counted = start < matured, start < counted
            pane = store.schema.new_pane(which)
            reader.merge((part for part in parts if part.slice == which), {which: pane})
            self._keep(sliced := [x for x in parts if x.slice.fields and x.component == METRICS])
            figures: Figures = {}
            for section in self.sections:
                figures |= section.add_window(start, pane, is_counted=is_counted)
            if is_counted:
                self.total.merge_metrics(pane)
                reader.merge(sliced if which == OVERALL else (), self.slices)
            unlabelled = pane.predictions - (pane.labelled if is_counted else 0)
            self.outcomes[_outcome_without_label(config, is_mature=is_mature)] += unlabelled
            self.outcomes["overdue window"] += matured <= start < due
            if config.window:
                own = _window_figures(store, start, pane, is_mature=is_mature)
                self.windows.append(own | figures)


def _outcome_without_label(config: Config, *, is_mature: bool) -> str:
    if not is_mature or config.has_default:
        return "pending"
    return "expired" if config.wait_length else "unlabelled"


def _events(
    config: Config, count: int, outcomes: Counter[str], *, is_whole: bool
) -> dict[str, int]:
    events = {name: outcomes[name] for name in _OUTCOMES if is_whole or name in _WITHOUT_LABEL}
    if is_whole:
        events["unmatched"] += outcomes["overdue"]
        events |= {"matched": outcomes["matched"]} if config.labels else {}
    return {"read": count + sum(events.values())} | events


def _window_figures(store: Store, start: int, pane: Pane, *, is_mature: bool) -> Figures:
    return store.windows.span(start, start).to_json() | pane.figures() | {"mature": is_mature}


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(child) for key, child in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_for_json(child) for child in value]
    return finite(float(value)) if isinstance(value, float) else value
