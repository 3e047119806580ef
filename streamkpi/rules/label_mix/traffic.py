"""The predictions of each window, which are the events that labels can come for."""

from dataclasses import dataclass, field

import numpy as np

from streamkpi.metrics.inputs.columns import Floats
from streamkpi.query.reader import PaneReader
from streamkpi.state.clock import EXPIRED_BEFORE
from streamkpi.state.panes import METRICS, Pane, PaneKind
from streamkpi.state.windows import OVERALL, Segment, Slice
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

_MOST_STRAYS = 10  # windows of stray records before a stream
_BLOCK = 256  # windows
_KINDS = (PaneKind.FINAL,)


@dataclass
class _Block:
    known: int = 0  # so many of its first windows have been read, and have not changed since
    rows: dict[Slice, Floats] = field(default_factory=dict)


class Traffic:
    """A cache, since a rule asks for nearly the same windows again and again. They go by number."""

    def __init__(self, store: Store) -> None:
        self._store, self._windows = store, store.windows
        self._blocks: dict[int, dict[Segment, _Block]] = {}

    @property
    def first_kept(self) -> int:
        """The first window that has not expired, or `NO_TIME` if none has."""
        expired = self._store.state.get(EXPIRED_BEFORE)
        return NO_TIME if expired == NO_TIME else int(self._windows.number_of(expired))

    def of(self, which: Slice, first: int, end: int) -> Floats:
        """A row for each window: its predictions, those with an output, and the outputs' sum."""
        origin = first - first % _BLOCK
        rows = np.zeros((-(-(end - origin) // _BLOCK), _BLOCK, 3))
        for at, start in enumerate(range(origin, end, _BLOCK)):
            if (found := self._read(which.fields, start, end).get(which)) is not None:
                rows[at] = found
        wanted = rows.reshape(-1, 3)[first - origin : end - origin]
        if 0 < (lost := self.first_kept - first) < len(wanted):  # taken to be like the oldest left
            wanted[:lost] = wanted[lost : lost + 1 + (len(wanted) - lost) // 8].mean(axis=0)
        return wanted

    def age(self, end: int, most: int) -> int | None:
        """The number of windows since the stream began, unless that is more than `most`."""
        if self.first_kept != NO_TIME:
            return None
        panes, span = self._store.panes, self._windows.numbered(end - most, end)
        earlier = panes.latest_starts(_MOST_STRAYS, span.start, _KINDS, OVERALL)
        if len(earlier) == _MOST_STRAYS or (first := panes.first_start(span, _KINDS)) is None:
            return None
        numbers = map(self._windows.number_of, earlier)
        strays = sum(self.of(OVERALL, at, at + 1)[0, 0] for at in numbers)
        counts = self.of(OVERALL, int(self._windows.number_of(first)), end)[:, 0]
        if not counts.any() or strays >= (least := np.median(counts[counts > 0]) / 2):
            return None
        return len(counts) - int(np.argmax(strays + counts.cumsum() >= least))

    def forget(self, start: int) -> None:
        number = self._windows.number_of(start)
        for block in self._blocks.get(number - number % _BLOCK, {}).values():
            block.known = min(block.known, number % _BLOCK)

    def keep_from(self, first: int) -> None:
        self._blocks = {at: each for at, each in self._blocks.items() if at + _BLOCK > first}

    def _read(self, segment: Segment, first: int, end: int) -> dict[Slice, Floats]:
        """The block that begins with the window `first`, as far as `end`."""
        block = self._blocks.setdefault(first, {}).setdefault(segment, _Block())
        if block.known < (needed := min(end - first, _BLOCK)):
            reader = PaneReader(self._store, Selection([segment], [METRICS], _KINDS))
            span = self._windows.numbered(first + block.known, first + needed)
            for start, panes in reader.scan(span):
                for which, pane in panes.items():
                    if which not in block.rows:
                        block.rows[which] = np.zeros((_BLOCK, 3))
                    block.rows[which][self._windows.number_of(start) - first] = _row(pane)
            block.known = needed
        return block.rows


def _row(pane: Pane) -> tuple[float, float, float]:
    outputs = pane.outputs
    if outputs.decided:
        return pane.predictions, outputs.decided, outputs.positives
    return pane.predictions, outputs.numbers, outputs.total
