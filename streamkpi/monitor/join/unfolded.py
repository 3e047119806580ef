"""Lets a reader count the matches that the writer has not folded yet, so that none lags."""

from streamkpi.monitor.join.cohorts import Cohorts
from streamkpi.monitor.join.rows import RowFormat
from streamkpi.monitor.panes import Pane, PaneKey
from streamkpi.monitor.parts import Part
from streamkpi.monitor.store import Store


class Unfolded:
    """For use inside one transaction, and once for each window."""

    def __init__(self, store: Store) -> None:
        self._cohorts = Cohorts(store.blobs)
        self._format = RowFormat(store.config, store.segment_fields())

    def parts(self, start: int, fields: list[str]) -> list[Part]:
        panes: dict[PaneKey, Pane] = {}
        cohort = self._cohorts.by_start.get(start)
        while cohort and cohort.unfolded:
            self._format.fold_next(self._cohorts, [cohort], panes)
        return [Part.of(key, pane) for key, pane in panes.items() if key.field in fields]
