"""Lets a reader count the matches that the writer has not folded yet, so that none lags."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from streamkpi.monitor.join.cohorts import Cohorts
from streamkpi.monitor.join.rows import RowFormat
from streamkpi.monitor.panes import Pane, PaneKey
from streamkpi.monitor.parts import Part
from streamkpi.monitor.store import Store


def parts_by_window(
    store: Store, first: int, last: int, fields: list[str]
) -> Iterator[tuple[int, list[Part]]]:
    unfolded = _Unfolded(store)
    for start, stored in groupby(store.parts(first, last, fields), key=attrgetter("start")):
        yield start, sorted([*stored, *unfolded.parts(start, fields)], key=attrgetter("key"))


class _Unfolded:
    """For use inside one transaction, and once for each window."""

    def __init__(self, store: Store) -> None:
        self._cohorts = Cohorts(store.blobs)
        self._format = RowFormat(store)

    def parts(self, start: int, fields: list[str]) -> list[Part]:
        panes: dict[PaneKey, Pane] = {}
        cohort = self._cohorts.by_start.get(start)
        while cohort and cohort.unfolded:
            self._format.fold_next(self._cohorts, [cohort], panes)
        return [Part.of(key, pane) for key, pane in panes.items() if key.field in fields]
