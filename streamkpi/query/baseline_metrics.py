"""The model's usual figures, for a range's to be read beside.

They are those that a rule on the loss has learnt from, or else those of the time before the range.
"""

from streamkpi.config.rules import LOSS, baseline_length
from streamkpi.metrics.base import Figures
from streamkpi.query.ranges import counted_before
from streamkpi.query.totals import Totals
from streamkpi.rules.causes import stored_reference
from streamkpi.state.panes import COUNTED, Slice
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, format_span


def usual_figures(store: Store, totals: Totals, first: int, which: Slice) -> Figures:
    """`first` starts the range. The result is empty if there is no baseline with a label."""
    baseline = _learnt(store, which) or _just_before(store, totals, first, which)
    return {"baseline": baseline} if baseline else {}


def _learnt(store: Store, which: Slice) -> Figures | None:
    for rule in store.config.alerts:
        reference = rule.drift == LOSS and not rule.by and stored_reference(store, rule.name)
        if reference and (figures := reference.figures.get(which.field, {}).get(which.value)):
            return format_span(reference.start, reference.end) | {"rule": rule.name} | figures
    return None


def _just_before(store: Store, totals: Totals, first: int, which: Slice) -> Figures | None:
    end = min(first, counted_before(store))
    since = max(end - baseline_length(None, store.config.window_length or 1), NO_TIME)
    if (start := store.first_start(since, end, COUNTED)) is None:
        return None
    figures = totals.of_slice(store, start, end, which)
    del figures["coverage"]
    return (
        format_span(start, end) | {"rule": None} | figures if figures["metrics"]["count"] else None
    )
