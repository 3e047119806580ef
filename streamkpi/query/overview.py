"""The quick answers: a dashboard's first screen, and what a scrape shows."""

from typing import NamedTuple

from streamkpi.analysis.fields import MISSING
from streamkpi.metrics.base import Figures
from streamkpi.query.alerts import alert_figures, undelivered
from streamkpi.query.baseline import baseline_metrics
from streamkpi.query.ranges import counted_before, range_of
from streamkpi.query.reader import PaneReader
from streamkpi.query.sections import DriftSection, compared_fields
from streamkpi.state.alerts import RULE_LAGS
from streamkpi.state.clock import StreamClock
from streamkpi.state.progress import HEALTH, Health
from streamkpi.state.windows import OVERALL, Slice, Window, segments_of
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, parse_duration


class MonitorStatus(NamedTuple):
    """How things are now, whatever the range."""

    health: Health
    firing: list[Figures]
    rules: list[Figures]
    last_label: int | None
    rule_lags: dict[str, int]
    undelivered: dict[tuple[str, str], int]  # by target and refusal


class Trailing(NamedTuple):
    """The figures of the last span, for a scrape."""

    slices: dict[Slice, Figures]
    traffic: dict[Slice, Figures]  # it needs no labels, so its span always ends at the present
    fields: dict[str, Figures]  # likewise: each one's `missing` and `psi`


def overview_figures(
    store: Store, since: object, until: object, which: Slice
) -> tuple[Figures, MonitorStatus]:
    """The figures are those that a summary has under the same keys, and the `span` they cover."""
    with store.transaction():
        first, end = range_of(store, since, until)
        span = Window(first, min(end, counted_before(store)))
        panes = PaneReader(store, Selection.of(which)).merged(span)
        figures = store.schema.pane_in(panes, which).figures()
        figures |= baseline_metrics(store, first, which)
        if (start := store.panes.first_start(span)) is not None:
            (last,) = store.panes.latest_starts(1, span.end)
            figures["span"] = store.windows.span(start, last).to_json()
        return figures, _status(store)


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
        return Trailing(slices, traffic, _field_figures(store, span)), _status(store)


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


def _status(store: Store) -> MonitorStatus:
    figures, _ = alert_figures(store, Window(END_OF_TIME, END_OF_TIME))
    health, label = store.state.get(HEALTH), StreamClock.restore(store.state).last_label()
    rules = figures.get("rules", [])
    last_label, lags = None if label == NO_TIME else label, store.state.get(RULE_LAGS)
    return MonitorStatus(health, figures["alerts"], rules, last_label, lags, undelivered(store))
