"""Lets a reader count the matches that the writer has not folded yet, so that none lags."""

from collections.abc import Collection, Iterator
from itertools import groupby
from operator import itemgetter

from streamkpi.join.pending import Cohorts
from streamkpi.join.rows import RowFormat
from streamkpi.state.panes import Pane, PaneKey
from streamkpi.store.parts import Part
from streamkpi.store.store import Store


def parts_by_window(
    store: Store,
    first: int,
    last: int,
    fields: list[str],
    values: Collection[str] = (),
    *,
    with_extras: bool = True,
) -> Iterator[tuple[int, list[Part]]]:
    """With no `values`, of all of them."""
    unfolded = _Unfolded(store)
    parts = store.parts(first, last, fields, values=values, with_extras=with_extras)
    for start, stored in groupby(parts, itemgetter(0)):
        more = [
            Part.of(key, pane)
            for key, pane in unfolded.panes(start).items()
            if key.field in fields and (key.value in values or not values)
        ]
        yield start, sorted([*stored, *more], key=itemgetter(1, 2))


class _Unfolded:
    """For use inside one transaction, and once for each window."""

    def __init__(self, store: Store) -> None:
        self._cohorts = Cohorts(store.blobs)
        self._format = RowFormat.of(store)

    def panes(self, start: int) -> dict[PaneKey, Pane]:
        panes: dict[PaneKey, Pane] = {}
        cohort = self._cohorts.by_start.get(start)
        while cohort and cohort.unfolded:
            self._format.fold_next(self._cohorts, [cohort], panes)
        return panes
