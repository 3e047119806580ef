"""The predictions of each window, which are the events that labels can come for."""

import numpy as np

from streamkpi.metrics.inputs.columns import Floats
from streamkpi.query.reader import PaneReader
from streamkpi.state.clock import EXPIRED_BEFORE
from streamkpi.state.panes import METRICS, Pane, PaneKind
from streamkpi.state.windows import OVERALL, Segment, Slice, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

_MOST_STRAYS = 10  # windows of stray records before a stream
_NOTHING = 0.0, 0.0, 0.0


class Traffic:
    """A cache, since a rule asks for nearly the same windows again and again. They go by number."""

    def __init__(self, store: Store) -> None:
        self._store, self._windows = store, store.windows
        self._known: dict[Segment, dict[int, dict[Slice, tuple[float, float, float]]]] = {}

    @property
    def first_kept(self) -> int:
        """The first window that has not expired."""
        expired = self._store.state.get(EXPIRED_BEFORE)
        return NO_TIME if expired == NO_TIME else int(self._windows.number_of(expired))

    def of(self, which: Slice, first: int, end: int) -> Floats:
        """A row for each window: its predictions, those with an output, and the outputs' sum."""
        known = self._read(which.fields, first, end)
        rows = np.array([known[at].get(which, _NOTHING) for at in range(first, end)])
        if 0 < (lost := self.first_kept - first) < len(rows):  # taken to be like the oldest left
            rows[:lost] = rows[lost : lost + 1 + (len(rows) - lost) // 8].mean(axis=0)
        return rows

    def age(self, end: int, most: int) -> int | None:
        """The number of windows since the stream began, unless that is more than `most`."""
        before = self._windows.start_at(end - most)
        earlier = self._store.panes.latest_starts(_MOST_STRAYS, before, [PaneKind.FINAL], OVERALL)
        if len(earlier) == _MOST_STRAYS:
            return None
        numbers = [self._windows.number_of(start) for start in earlier]
        strays = sum(self.of(OVERALL, at, at + 1)[0, 0] for at in numbers)
        counts = self.of(OVERALL, end - most, end)[:, 0]
        if not counts.any() or strays >= (least := np.median(counts[counts > 0]) / 2):
            return None
        return most - int(np.argmax(strays + counts.cumsum() >= least))

    def forget(self, start: int) -> None:
        for known in self._known.values():
            known.pop(self._windows.number_of(start), None)

    def keep_from(self, first: int) -> None:
        for segment, known in self._known.items():
            self._known[segment] = {at: each for at, each in known.items() if at >= first}

    def _read(
        self, segment: Segment, first: int, end: int
    ) -> dict[int, dict[Slice, tuple[float, float, float]]]:
        known = self._known.setdefault(segment, {})
        missing = np.array([at for at in range(first, end) if at not in known], dtype=np.int64)
        reader = PaneReader(self._store, Selection([segment], [METRICS], [PaneKind.FINAL]))
        for run in np.split(missing, np.flatnonzero(np.diff(missing) > 1) + 1):
            if numbers := run.tolist():
                known.update((at, {}) for at in numbers)
                span = Window(*map(self._windows.start_at, (numbers[0], numbers[-1] + 1)))
                for start, panes in reader.scan(span):
                    known[self._windows.number_of(start)] = {x: _row(panes[x]) for x in panes}
        return known


def _row(pane: Pane) -> tuple[float, float, float]:
    outputs = pane.outputs
    if outputs.decided:
        return pane.predictions, outputs.decided, outputs.positives
    return pane.predictions, outputs.numbers, outputs.total
