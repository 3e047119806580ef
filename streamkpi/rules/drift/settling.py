"""Finds where the mix of labels has settled, among the label windows of a baseline.

The first windows of a stream, or of a new slice, hold only its quickest labels. Where the delay
depends on the outcome, their loss is not the model's.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamkpi.metrics.inputs.columns import Floats
from streamkpi.query.reader import PaneReader
from streamkpi.state.panes import LABEL_DELAYS, METRICS, Pane
from streamkpi.state.windows import OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store

_SETTLED = 0.95  # the share of the labels, and of their loss, that a window must be able to hold


class LabelWindows(NamedTuple):
    """Those that a slice has learnt from."""

    starts: list[int]
    # A row for each delay in each window: the window's number, the delay, the labels, their loss.
    delays: list[Floats]

    def settling(self, began: int | None, end: int) -> tuple[int, int] | None:
        """The window of the first predictions, and the windows that their labels need to come.

        Windows are given by number. It is None if no window needs to be left out.
        """
        if not self.delays:
            return None
        numbers, delays, labels, losses = np.concatenate(self.delays).T
        predicted = numbers - delays
        if began is None:  # less than half a usual window's worth are strays
            began = _quantile(predicted, labels, 0.5 / len(self.delays))
        # A long delay can show only in the last windows, so it counts for more there.
        chances = np.maximum(end - np.maximum(numbers[0], began + delays), 1)
        delay = max(_quantile(delays, each / chances, _SETTLED) for each in (labels, losses))
        has_ended = predicted.max() + delay < end - 1  # and so its slow labels are in too
        # However quick the labels are, some fall in the window after their prediction's.
        return (began, delay) if delay > 1 and not has_ended else None


def label_windows(
    store: Store,
    selection: Selection,
    firsts: Mapping[str, int],
    end: int,
    loss: str,
    counts: Callable[[Pane], object],
) -> dict[str, LabelWindows]:
    """For each slice's key, the windows that count, from its first one on."""
    segments, keys = [*selection.segments, OVERALL.fields], [*firsts, OVERALL.key]
    wanted = replace(selection, segments=segments, components=[METRICS, LABEL_DELAYS], keys=keys)
    found: dict[str, LabelWindows] = defaultdict(lambda: LabelWindows([], []))
    default = store.schema.task.loss().name
    for start, panes in PaneReader(store, wanted).scan(Window(min(firsts.values()), end)):
        # For the windows from before the rule was added or changed.
        whole = store.schema.pane_in(panes, OVERALL).sketches(LABEL_DELAYS).get(default)
        for which, pane in panes.items():
            if which.fields not in selection.segments or start < firsts.get(which.key, end):
                continue
            if counts(pane):
                found[which.key].starts.append(start)
                if sketch := pane.sketches(LABEL_DELAYS).get(loss, whole):
                    rows = sketch.numbers.bins()
                    rows[:, 0] = store.windows.number_of(start)
                    found[which.key].delays.append(rows)
    return found


def _quantile(values: Floats, weights: Floats, share: float) -> int:
    """The least value if nothing has weight."""
    order = np.argsort(values, kind="stable")
    totals = np.cumsum(weights[order])
    return int(values[order[totals.searchsorted(share * totals[-1])]])
