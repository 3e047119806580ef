"""The model's usual figures, for a range's to be read beside.

They are those of a drift rule's baseline, or else of the time just before the range.
"""

from typing import Any

from streamkpi.monitor.alert_keys import LOSS, baseline_length
from streamkpi.monitor.panes import COUNTED, Slice
from streamkpi.monitor.ranges import counted_before
from streamkpi.monitor.store import Store
from streamkpi.monitor.times import NO_TIME, format_span
from streamkpi.monitor.totals import Figures, Totals
from streamkpi.monitor.watch.causes import stored_reference

_KEPT = "usual figures"


def usual_figures(store: Store, totals: Totals, first: int, which: Slice) -> Figures:
    """`first` starts the range. The result is empty if there is no baseline with a label."""
    rule, start, end = _pinned(store) or _just_before(store, first)
    if rule and start < store.expired_before():
        kept = store.progress(_KEPT).get(str(start), {})
        end, figures = kept.get("end"), kept.get("slices", {}).get(which.field, {}).get(which.value)
    else:
        end = min(end, counted_before(store))
        figures = totals.of_slice(store, start, end, which)
    if not (figures and figures["metrics"]["count"]):
        return {}
    return {"baseline": format_span(start, end) | {"rule": rule} | figures}


def keep_usual(store: Store, before: int) -> dict[tuple[str, str], Any]:
    """The progress to save before the windows that start before this are deleted."""
    _, start, end = _pinned(store) or (None, before, before)
    if not store.expired_before() <= start < before:
        return {}
    end = min(end, counted_before(store))
    slices: dict[str, Figures] = {}
    for (field, value), figures in Totals().of_every_slice(store, start, end).items():
        slices.setdefault(field, {})[value] = figures
    stale: dict[tuple[str, str], Any] = {(_KEPT, name): None for name in store.progress(_KEPT)}
    return stale | {(_KEPT, str(start)): {"end": end, "slices": slices}}


def _pinned(store: Store) -> tuple[str | None, int, int] | None:
    rules = [rule for rule in store.config.alerts if rule.drift and not rule.by]
    for rule in sorted(rules, key=lambda rule: rule.drift != LOSS):
        if reference := stored_reference(store, rule.name):
            return rule.name, reference.start, reference.end
    return None


def _just_before(store: Store, first: int) -> tuple[str | None, int, int]:
    since = max(first - baseline_length(None, store.config.window_length or 1), NO_TIME)
    start = store.first_start(since, first, COUNTED)
    return None, first if start is None else start, first
