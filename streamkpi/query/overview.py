"""The quick answers: a dashboard's first screen, and what a scrape shows."""

from typing import NamedTuple

from streamkpi.engine.health import Health
from streamkpi.metrics.base import Figures
from streamkpi.query.alerts import overview
from streamkpi.query.baseline_metrics import usual_figures
from streamkpi.query.ranges import counted_before, range_of
from streamkpi.query.totals import Totals
from streamkpi.state.panes import COUNTED, Slice
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, format_span, parse_duration


class MonitorStatus(NamedTuple):
    """How things are now, whatever the range."""

    health: Health
    firing: list[Figures]
    rules: list[Figures]


def overview_figures(
    store: Store, totals: Totals, since: object, until: object, which: Slice
) -> tuple[Figures, MonitorStatus]:
    """The figures are those that a summary has under the same keys, and the `span` they cover."""
    with store.transaction():
        first, last = range_of(store, since, until)
        last = min(last, counted_before(store))
        figures = totals.of_slice(store, first, last, which) | usual_figures(
            store, totals, first, which
        )
        if (start := store.first_start(first, last, COUNTED)) is not None:
            end = store.latest_starts(1, last)[0] + (store.config.window_length or 0)
            figures["span"] = format_span(start, end)
        return figures, _standing(store)


def trailing(store: Store, totals: Totals, over: str) -> tuple[dict[Slice, Figures], MonitorStatus]:
    """Every slice's figures over the last span that counts, which ends with the event time."""
    length = store.config.window_length or 1
    with store.transaction():
        (first, _), status = range_of(store, over, None), _standing(store)
        # A record dated far ahead must not sit in the gauges until its day comes.
        last = first + -(-parse_duration(over) // length) * length
        if (counted := counted_before(store)) < last:
            first, last = max(first - (last - counted), NO_TIME), counted
        elif (latest := status.health.last_event) is not None:
            # A partition may be ahead of the slowest.
            last = max(last, latest + 1)
        return totals.of_every_slice(store, first, last), status


def _standing(store: Store) -> MonitorStatus:
    watched, _ = overview(store, END_OF_TIME, END_OF_TIME)
    return MonitorStatus(Health.of(store), watched["alerts"], watched.get("rules", []))


def has_labels(store: Store, since: str) -> bool:
    """Where they come apart: whether any prediction since then has got one."""
    with store.transaction():
        return store.tallies(*range_of(store, since, None))["matched"] > 0
