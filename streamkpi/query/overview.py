"""The quick answers: a dashboard's first screen, and what a scrape shows."""

from typing import NamedTuple

from msgspec.structs import replace

from streamkpi.analysis.fields import MISSING
from streamkpi.metrics.base import Figures, finite
from streamkpi.query.alerts import alert_figures, undelivered
from streamkpi.query.baseline import baseline_metrics
from streamkpi.query.drift import DriftSection, compared_fields
from streamkpi.query.intervals import with_intervals, with_weights
from streamkpi.query.ranges import counted_before, counted_range, mature_before, range_of
from streamkpi.query.reader import PaneReader
from streamkpi.state.alerts import RULE_LAGS
from streamkpi.state.clock import StreamClock
from streamkpi.state.progress import HEALTH, Health
from streamkpi.state.windows import OVERALL, Slice, Window, Windowing, segments_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, format_time, parse_duration

_MOST_TREND_POINTS = 48
_FEW_EVENTS = 30


class MonitorStatus(NamedTuple):
    """How things are now, whatever the range."""

    health: Health
    firing: list[Figures]
    rules: list[Figures]
    last_label: int | None
    rule_lags: dict[str, int]
    undelivered: dict[tuple[str, str], int]  # by target and refusal
    label_silence: int = 0  # the event time that has passed since the last label

    @property
    def failure(self) -> str | None:
        """The error that has stopped the monitor, unless it has started again since."""
        return None if self.health.is_running else self.health.failure

    def with_failure(self, failure: str | None) -> "MonitorStatus":
        """With an error that its runner reports, and that the store may not have taken."""
        if failure is None:
            return self
        return self._replace(health=replace(self.health, is_open=False, failure=failure))


class Trailing(NamedTuple):
    """The figures of the last span, for a scrape."""

    slices: dict[Slice, Figures]
    traffic: dict[Slice, Figures]  # it needs no labels, so its span always ends at the present
    fields: dict[str, Figures]  # likewise: each one's `missing` and `psi`


class Digest(NamedTuple):
    """A model's figures on the overview of a fleet."""

    since: str
    figures: Figures  # of that range
    lead: str  # the headline metric
    trend: list[tuple[int, float | None]]  # its value by time
    predictions: int  # in the span of the gauges, whether their windows count yet or not


def overview_figures(
    store: Store, since: object, until: object, which: Slice
) -> tuple[Figures, MonitorStatus]:
    """The figures are those that a summary has under the same keys, and the `span` they cover."""
    with store.transaction():
        return _figures(store, counted_range(store, since, until), which), monitor_status(store)


def digest_of(store: Store, since: str, over: str) -> Digest:
    reader, leads = PaneReader(store, Selection()), store.schema.task.leads
    with store.transaction():
        span, recent = counted_range(store, since, None), range_of(store, over, None)
        figures = _figures(store, span, OVERALL)
        lead = next((name for name in leads if figures["metrics"][name] is not None), leads[0])
        groups = _trend_groups(store, parse_duration(since))
        points = [(start, panes[OVERALL]) for start, panes in reader.scan(span, groups)]
        # The first few events of a new window would end a steady line in a plunge.
        if points[1:] and points[-1][1].labelled < min(_FEW_EVENTS, points[-2][1].labelled / 4):
            points.pop()
        trend = [(start, finite(pane.metrics.get(lead))) for start, pane in points]
        predictions = figures["traffic"]["predictions"]
        if recent != span:
            predictions = reader.overall(recent).predictions
        return Digest(since, figures, lead, trend, predictions)


def _trend_groups(store: Store, duration: int) -> Windowing | None:
    """Longer windows, if the store's own are too many. Those of its rollups are quick to read."""
    own, least = store.windows.length, duration // _MOST_TREND_POINTS
    if own >= least:
        return None
    unit = max((x for x in store.rollups.lengths if x <= duration // 12), default=own)
    return Windowing(-(-least // unit) * unit, is_global=False)


def _figures(store: Store, span: Window, which: Slice) -> Figures:
    # The windows that still take labels are slow to read, so they are read once, on their own.
    reader = PaneReader(store, with_weights(store, Selection.of(which)))
    split = min(max(mature_before(store), span.start), span.end)
    total, waiting = (
        store.schema.pane_in(reader.merged(part), which)
        for part in (Window(span.start, split), Window(split, span.end))
    )
    pending = waiting.predictions - waiting.labelled
    total.merge(waiting)
    figures = with_intervals(store, total, total.figures())
    figures |= baseline_metrics(store, span.start, which)
    if total.labelled != total.predictions and split < span.end:
        figures |= _waiting(store, Window(split, span.end), which, pending)
    if (start := store.panes.first_start(span)) is not None:
        (last,) = store.panes.latest_starts(1, span.end)
        figures["span"] = store.windows.span(start, last).to_json()
    return figures


def _waiting(store: Store, waiting: Window, which: Slice, pending: int) -> Figures:
    """Whether the `pending` predictions may bias the metrics, and where the mature windows end."""
    # Windows that have no label at all add nothing to the metrics, and so cannot bias them.
    last = PaneReader(store, Selection()).find(waiting, lambda x: x.labelled > 0, last=True)
    is_partial, matured = False, mature_before(store)
    if last is not None:
        unlabelled = PaneReader(store, Selection.of(which)).merged(Window(last + 1, waiting.end))
        is_partial = pending > store.schema.pane_in(unlabelled, which).predictions
    has_mature = store.panes.first_start(Window(NO_TIME, matured)) is not None
    final_until = format_time(matured) if has_mature else None
    return {"pending": pending, "is_partial": is_partial, "final_until": final_until}


def trailing_figures(store: Store, over: str) -> tuple[Trailing, MonitorStatus]:
    """Every slice's figures over the last span that counts, which ends with the event time."""
    windows, reader = store.windows, PaneReader(store, Selection(segments_of(store.config)))

    def read(span: Window) -> dict[Slice, Figures]:
        store.schema.pane_in(panes := reader.merged(span), OVERALL)
        return {which: pane.figures() for which, pane in panes.items()}

    with store.transaction():
        span = range_of(store, over, None)
        slices = latest = read(span)
        if (counted := counted_before(store)) != END_OF_TIME:
            first = windows.shifted(counted, -windows.count_in(parse_duration(over)))
            slices = read(Window(max(min(span.start, first), NO_TIME), counted))
        traffic = {which: figures["traffic"] for which, figures in latest.items()}
        return Trailing(slices, traffic, _field_figures(store, span)), monitor_status(store)


def _field_figures(store: Store, span: Window) -> dict[str, Figures]:
    if not compared_fields(store):
        return {}
    drift, schema = DriftSection(store, span), store.schema
    pane = drift.read(span)
    psi = {row["field"]: row["psi"] for row in drift.figures(0).get("drift", [])}
    fields = schema.features.chosen(compared_fields(store), {*schema.fields_in(pane), *psi})
    return {
        field: {"missing": sketch.weight_of(MISSING) / sketch.total_weight(), "psi": psi.get(field)}
        for field in fields
        if (sketch := schema.sketch(pane, field))
    }


def has_labels(store: Store, since: str) -> bool:
    """Whether the join has matched any prediction since then."""
    with store.transaction():
        return store.counters(range_of(store, since, None))["matched"] > 0


def monitor_status(store: Store) -> MonitorStatus:
    figures, _ = alert_figures(store, Window(END_OF_TIME, END_OF_TIME))
    health, label = store.state.get(HEALTH), StreamClock.restore(store.state).last_label()
    rules = figures.get("rules", [])
    last_label, lags = None if label == NO_TIME else label, store.state.get(RULE_LAGS)
    silence = _label_silence(store, health, last_label)
    return MonitorStatus(
        health, figures["alerts"], rules, last_label, lags, undelivered(store), silence
    )


def _label_silence(store: Store, health: Health, last_label: int | None) -> int:
    if not store.config.labels or health.last_event is None:
        return 0
    if last_label is None:
        first = store.panes.first_start(Window(NO_TIME, END_OF_TIME))
        return 0 if first is None else health.last_event - store.windows.end_of(first)
    return health.last_event - last_label
