"""A range's figures as a whole, for readers that need none by window."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from streamkpi.monitor.join.cohorts import Cohorts
from streamkpi.monitor.join.unfolded import parts_by_window
from streamkpi.monitor.panes import EVERYTHING, Extra, Pane, Slice
from streamkpi.monitor.store import Store
from streamkpi.monitor.times import NO_TIME

Figures = dict[str, Any]
Panes = dict[Slice, Pane]

_CHANGING_WINDOWS = 2
_MOST_KEPT = 6


def figures_of(pane: Pane) -> Figures:
    coverage = pane.metrics.get("count") / pane.predictions if pane.predictions else None
    return pane.metrics._figures() | {"coverage": coverage}


class Totals:
    """Merges panes slice by slice. For one thread at a time, inside a transaction.

    It keeps what it merged of all but the latest windows, and uses that while they stay as they
    were. So one who asks again and again pays only for what is new.
    """

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[object, Panes]] = OrderedDict()

    def of_slice(self, store: Store, first: int, last: int, which: Slice = EVERYTHING) -> Pane:
        panes = self._of(store, first, last, (which.field,), (which.value,))
        return panes.get(which) or Pane.empty(store.config, which.field)

    def of_every_slice(self, store: Store, first: int, last: int) -> Panes:
        return self._of(store, first, last, (EVERYTHING.field, *store.config.segments), ())

    def _of(
        self, store: Store, first: int, last: int, fields: tuple[str, ...], values: tuple[str, ...]
    ) -> Panes:
        def add(panes: Panes, since: int, until: int) -> Panes:
            for _, parts in parts_by_window(store, since, until, list(fields), values):
                for part in parts:
                    if (which := Slice(part.field, part.value)) not in panes:
                        panes[which] = Pane.empty(store.config, part.field)
                    store.merge_part(part, panes[which], Extra.NONE)
            return panes

        latest = store.latest_starts(_CHANGING_WINDOWS, last)
        middle = max(first, min(latest, default=NO_TIME))
        key, version = (first, middle, fields, values), _version(store, first, middle)
        kept_version, earlier = self._kept.pop(key, (None, {}))
        if kept_version != version:
            earlier = add({}, first, middle)
        self._keep(key, version, earlier, is_large=not values)
        panes = {which: Pane.empty(store.config, which.field) for which in earlier}
        for which, pane in earlier.items():
            panes[which].merge(pane)
        return add(panes, middle, last)

    def _keep(self, key: Hashable, version: object, panes: Panes, *, is_large: bool) -> None:
        while len(self._kept) >= (1 if is_large else _MOST_KEPT):
            self._kept.popitem(last=False)
        self._kept[key] = version, panes


def _version(store: Store, first: int, last: int) -> object:
    """Changes with any pane of these windows, since every event is in an overall one too."""
    cohorts = Cohorts(store.blobs).by_start.items()
    matches = {start: cohort.matches for start, cohort in cohorts if first <= start < last}
    return store.checksums(first, last), matches
