"""Folds rows into the panes of their windows and segments."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamkpi.config.schema import Config
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.columns import Coded
from streamkpi.metrics.task import select_rows
from streamkpi.state.components import Context, add_outcomes, add_scores
from streamkpi.state.panes import OVERALL, Changes, Pane, PaneKey
from streamkpi.times import Times

Rows = NDArray[np.intp]


class Predictions(Protocol):
    @property
    def events(self) -> Validated: ...
    @property
    def context(self) -> Context: ...
    @property
    def times(self) -> Times: ...


def fold_new(
    changes: Changes,
    config: Config,
    read: Predictions,
    rows: Rows,
    slices: Mapping[str, Coded],
    slots: Times | None,
) -> None:
    """Keeps apart those of the `rows` that are too late for the rules, by their `slots`."""
    times = read.times[rows]
    groups: list[tuple[dict[PaneKey, Pane], Any]] = [(changes.panes, slice(None))]
    if slots is not None and (is_late := slots[rows] > times).any():
        groups = [(changes.panes, ~is_late), (changes.late, is_late)]
        changes.tally("too late for rules", config.start_of(times[is_late]))
    for panes, some in groups:
        its = {field: Coded(of.distinct, of.codes[some]) for field, of in slices.items()}
        fold(panes, config, read.events, rows[some], times[some], its, read.context)


def fold(
    panes: dict[PaneKey, Pane],
    config: Config,
    events: Validated,
    rows: Rows,
    times: Times,
    segments: Mapping[str, Coded],
    context: Context,
    *,
    are_new: bool = True,
) -> None:
    """`times` and `segments` have an item for each of the `rows`, and None is in no segment.

    Rows that are not new were counted as predictions before they had a label.
    """
    if not len(rows):
        return
    window = config.window_length or 1
    windows = times // window
    first = int(windows.min())
    windows -= first
    unlabelled = 0 if events.labelled is None else ~events.labelled[rows]

    is_weighted = config.fields.weight and config.window
    keeps_outcomes = config.features or config.fields.challenger or is_weighted
    overall = Coded([OVERALL], np.zeros(len(rows), np.intp))
    for field, slices in {OVERALL: overall, **segments}.items():
        template = Pane.empty(config, field).metrics
        # A pane's labelled rows end up side by side, followed by its unlabelled ones.
        groups = (windows * len(slices.distinct) + slices.codes) * 2 + unlabelled
        order = _stable_order(groups)
        sorted_rows = rows[order]
        columns = select_rows(events.columns, sorted_rows)
        names = config.profiled(field) if are_new else []
        profiled = {name: context.observed[name][sorted_rows] for name in names}
        for group, start, stop in _runs(groups[order]):
            at, code = divmod(group // 2, len(slices.distinct))
            key = PaneKey((first + at) * window, field, slices.distinct[code])
            if key.value is None:
                continue
            if (pane := panes.get(key)) is None:
                pane = panes[key] = Pane(template.empty())
            if are_new:
                pane.predictions += stop - start
            for name, values in profiled.items():
                values[start:stop].add_to(pane.profile(name))
            own = select_rows(columns, slice(start, stop))
            if field == OVERALL and are_new and config.is_estimated:
                add_scores(pane, own)
            if group % 2 == 0:
                pane.metrics.add_columns(own)
                if field == OVERALL and keeps_outcomes:
                    add_outcomes(pane, config, own, context, sorted_rows[start:stop])


def _stable_order(groups: Rows) -> Rows:
    # NumPy sorts 16-bit integers by radix, in linear time.
    return np.argsort(groups.astype(np.uint16) if groups.max() < 2**16 else groups, kind="stable")


def _runs(groups: Rows) -> Iterator[tuple[int, int, int]]:
    edges = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist(), len(groups)]
    for start, stop in pairwise(edges):
        yield int(groups[start]), start, stop
