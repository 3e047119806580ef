"""Folds a batch's usable rows into the panes of their windows and segments."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.columns import Coded
from streamkpi.monitor.config import Config
from streamkpi.monitor.panes import OVERALL, Pane, PaneKey
from streamkpi.monitor.reading import Reading
from streamkpi.monitor.segments import Admission

Rows = NDArray[np.intp]


def fold(
    reading: Reading, panes: dict[PaneKey, Pane], config: Config, admission: Admission
) -> None:
    rows = np.flatnonzero(reading.usable)
    if not len(rows):
        return
    window = config.window_length or 1
    windows = reading.times[rows] // window
    first = int(windows.min())
    windows -= first
    labelled = reading.events.labelled
    unlabelled = 0 if labelled is None else ~labelled[rows]

    slicings = {OVERALL: Coded([OVERALL], np.zeros(len(rows), np.intp))}
    for field, column in reading.segments.items():
        slicings[field] = admission.slices(field, column, rows)

    for field, slices in slicings.items():
        # A pane's labelled rows end up side by side, followed by its unlabelled ones.
        groups = (windows * len(slices.distinct) + slices.codes) * 2 + unlabelled
        order = _stable_order(groups)
        sorted_rows = rows[order]
        columns = [None if each is None else each[sorted_rows] for each in reading.events.columns]
        for group, start, stop in _runs(groups[order]):
            at, code = divmod(group // 2, len(slices.distinct))
            key = PaneKey((first + at) * window, field, slices.distinct[code])
            if (pane := panes.get(key)) is None:
                pane = panes[key] = Pane.empty(config, field)
            pane.predictions += stop - start
            if group % 2 == 0:
                pane.metrics._add_rows(*(c if c is None else c[start:stop] for c in columns))


def _stable_order(groups: Rows) -> Rows:
    # NumPy sorts 16-bit integers by radix, in linear time.
    return np.argsort(groups.astype(np.uint16) if groups.max() < 2**16 else groups, kind="stable")


def _runs(groups: Rows) -> Iterator[tuple[int, int, int]]:
    edges = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist(), len(groups)]
    for start, stop in pairwise(edges):
        yield int(groups[start]), start, stop
