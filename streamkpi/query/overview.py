"""The quick answers: a dashboard's first screen, and what a scrape shows."""

from typing import NamedTuple

from streamkpi.metrics.base import Figures
from streamkpi.query.alerts import alert_figures
from streamkpi.query.baseline import baseline_metrics
from streamkpi.query.ranges import counted_before, range_of
from streamkpi.query.reader import PaneReader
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


def trailing_figures(store: Store, over: str) -> tuple[dict[Slice, Figures], MonitorStatus]:
    """Every slice's figures over the last span that counts, which ends with the event time."""
    windows = store.windows
    with store.transaction():
        first, end = range_of(store, over, None)
        present = windows.shifted(first, windows.count_in(parse_duration(over)))
        if (counted := counted_before(store)) < present:
            first, end = max(first - (present - counted), NO_TIME), counted
        reader = PaneReader(store, Selection(segments_of(store.config)))
        panes = reader.merged(Window(first, min(end, counted)))
        store.schema.pane_in(panes, OVERALL)
        return {which: pane.figures() for which, pane in panes.items()}, _status(store)


def has_labels(store: Store, since: str) -> bool:
    """Whether the join has matched any prediction since then."""
    with store.transaction():
        return store.counters(range_of(store, since, None))["matched"] > 0


def _status(store: Store) -> MonitorStatus:
    figures, _ = alert_figures(store, Window(END_OF_TIME, END_OF_TIME))
    health, label = store.state.get(HEALTH), StreamClock.restore(store.state).last_label()
    rules = figures.get("rules", [])
    return MonitorStatus(health, figures["alerts"], rules, None if label == NO_TIME else label)
