"""What past labels show about their delays, and about how the outcome depends on the delay.

Windows go by number. A cell holds the labels of one group of label windows and one bin of delays.
"""

from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.inputs.columns import Floats
from streamkpi.rules.label_mix.traffic import Traffic
from streamkpi.state.panes import LABEL_DELAYS, OUTPUT_SQUARES, OUTPUT_SUMS, PaneKind
from streamkpi.state.windows import OVERALL, Slice
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store

_MOST_GROUPS = 256
_BINS_AN_OCTAVE = 16
_DELAY_POOLS = 8  # the test for dependence compares so many ranges of delays
_CHI_SQUARE = 25  # with that many pools, chance exceeds this about once in a thousand times
_STANDARD_ERRORS = 3.5
_FEWEST_OF_A_CLASS, _LABELS_NEEDED = 25, (300, 10_000)
_LEAST_SHIFT = 0.03  # of the mean output, in standard deviations
_NEW_OUTPUTS = 0.1  # the shift, in the same unit, that shows a change in the model
_LEAST_CHANGE = 0.05  # of the mean loss, as a share of it
_MOST_TO_COME = 0.05  # a share of the labels, or of their loss


class Skew(NamedTuple):
    """What traffic alone does to the labels of a span, beside what steady traffic would give."""

    loss_ratio: float = 1
    shifts_output: bool = False
    expected_loss: float = 0

    @property
    def moves_loss(self) -> bool:
        return abs(self.loss_ratio - 1) > _LEAST_CHANGE

    @property
    def matters(self) -> bool:
        return self.moves_loss or self.shifts_output


class LabelHistory:
    """The whole stream's labels that came in the windows from `first` up to `end`."""

    def __init__(
        self, store: Store, traffic: Traffic, loss: str, first: int, end: int, longest: int
    ) -> None:
        """Delays of more than `longest` windows come from stray timestamps, and are left out."""
        self._traffic, self._first, self._end = traffic, first, end
        self._step = -(-(end - first) // _MOST_GROUPS)
        self._starts = np.arange(first, end, self._step)
        self._ends = np.minimum(self._starts + self._step, end)
        self._edges, cells = self._read(store, loss, longest)
        self._labels, self._losses, above, below, self._numbers, self._squares = cells
        self._outputs = above - below
        self._delays = (self._edges[:-1] + self._edges[1:] - 1) / 2
        self._predicted = (self._starts + self._ends - 1)[:, None] / 2 - self._delays  # each cell's
        self._is_binary = store.schema.task.has_positive_class

    def skew(self, which: Slice, first: int, end: int) -> Skew:
        """Of a slice's labels in these windows. It uses their traffic, and never the labels."""
        if not (self._loss_depends or self._output_depends):
            return Skew()
        steady = self._steady_mix
        actual = self._rates * self._due(which, np.array([first]), np.array([end]))[0, 0]
        if not (steady.any() and actual.any()):
            return Skew()
        losses, outputs = self._mean_losses, self._mean_outputs
        loss, usual = (float(np.average(losses, weights=x)) for x in (actual, steady))
        shift = np.average(outputs, weights=actual) - np.average(outputs, weights=steady)
        return Skew(
            loss / usual if self._loss_depends and usual else 1,
            self._output_depends and abs(float(shift)) > _LEAST_SHIFT * self._output_deviation,
            loss,
        )

    def has_new_outputs(self, which: Slice, first: int, end: int) -> bool:
        """Whether these windows' predictions, or those due a label in them, differ from before."""
        spans = (self._first, self._end), (first, end)
        made = np.array([self._traffic.of(which, *span).sum(axis=0) for span in spans]).T
        due = self._due(which, *np.array(spans).T) @ self._rates
        return any(self._differ(counts, totals) for _, counts, totals in (made, due))

    def _differ(self, counts: Floats, totals: Floats) -> bool:
        """Whether two sets of outputs have different means."""
        if not (counts > 0).all():
            return False
        before, now = totals / counts
        least = max(_NEW_OUTPUTS, _STANDARD_ERRORS * np.sqrt((1 / counts).sum()))
        return bool(abs(now - before) > least * self._output_deviation)

    @property
    def is_empty(self) -> bool:
        return not self._labels.any()

    @cached_property
    def is_premature(self) -> bool:
        """For the history of a young stream: whether labels of another kind may be yet to come."""
        if self._is_selective or (self._are_too_few and not self._is_complete):
            return True
        return self._has_tail and (self._loss_depends or self._output_depends)

    @property
    def _is_complete(self) -> bool:
        """Whether every prediction is labelled, up to the median window of the labelled ones."""
        if self.is_empty:
            return False
        earliest = self._starts[:, None] - (self._edges[1:] - 1)
        middle = np.quantile(self._predicted, 0.5, weights=self._labels, method="inverted_cdf")
        end = max(int(middle), self._first) + 1
        predictions = self._traffic.of(OVERALL, self._first, end)[:, 0].sum()
        return bool(self._labels[earliest < end].sum() >= predictions)

    @property
    def _are_too_few(self) -> bool:
        """Whether there are too few labels to test. A rare predicted class needs more."""
        variance = self._output_deviation**2 if self._is_binary else 1
        needed = np.clip(_FEWEST_OF_A_CLASS / max(variance, 1e-9), *_LABELS_NEEDED)
        return bool(self._labels.sum() < needed)

    @property
    def _is_selective(self) -> bool:
        """Whether the mean output of the labelled events differs from that of all the events."""
        later = slice(len(self._starts) // 2, None)
        _, numbers, totals = self._all_due[:, later]
        labelled = np.where(numbers > 0, self._numbers[later], 0)
        if not (count := labelled.sum()):
            return False
        excess = (self._outputs[later] - labelled * _ratios(totals, numbers))[labelled > 0].sum()
        # As the labels come to cover the predictions, less and less is left to chance.
        events = self._traffic.of(OVERALL, self._first, self._end)[:, 1].sum()
        error = np.sqrt(count * max(1 - self._numbers.sum() / max(events, 1), 0.02))
        least = max(_STANDARD_ERRORS * error, _LEAST_SHIFT * count) * self._output_deviation
        return bool(abs(excess) > least > 0)

    @property
    def _has_tail(self) -> bool:
        """Whether labels still come at the longest delays that there has been time for."""
        labels, losses = self._steady_mix, self._steady_mix * self._mean_losses
        is_long = self._delays > (self._end - self._first) / 2
        return any(x[is_long].sum() > _MOST_TO_COME * x.sum() for x in (labels, losses))

    @cached_property
    def _loss_depends(self) -> bool:
        return self._depends_on_delay(self._labels, self._losses)

    @cached_property
    def _output_depends(self) -> bool:
        return self._depends_on_delay(self._numbers, self._outputs, self._output_deviation**2)

    @cached_property
    def _output_deviation(self) -> float:
        count = max(self._numbers.sum(), 1)
        variance = self._squares.sum() / count - (self._outputs.sum() / count) ** 2
        return float(np.sqrt(max(variance, 0)))

    @cached_property
    def _rates(self) -> Floats:
        """For each bin, a prediction's chance to be labelled after any one of its delays."""
        is_kept = self._starts >= self._traffic.first_kept
        return _ratios(self._labels[is_kept].sum(axis=0), self._all_due[0, is_kept].sum(axis=0))

    @cached_property
    def _steady_mix(self) -> Floats:
        """For each bin, the labels that one prediction gets under steady traffic."""
        return self._rates * np.diff(self._edges)

    @cached_property
    def _mean_losses(self) -> Floats:
        return _ratios(self._losses.sum(axis=0), self._labels.sum(axis=0))

    @cached_property
    def _mean_outputs(self) -> Floats:
        return _ratios(self._outputs.sum(axis=0), self._numbers.sum(axis=0))

    @cached_property
    def _all_due(self) -> Floats:
        return self._due(OVERALL, self._starts, self._ends)

    def _due(self, which: Slice, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Floats:
        """Each column of the traffic, summed for each span and bin over its windows and delays."""
        origin = int(starts[0] - 1 - self._edges[-1])
        rows = self._traffic.of(which, origin, int(ends[-1]))
        twice = rows.cumsum(axis=0).cumsum(axis=0).T
        at_end, at_start = (twice[:, x[:, None] - 1 - self._edges - origin] for x in (ends, starts))
        sums: Floats = -np.diff(at_end - at_start, axis=2)
        return sums

    def _depends_on_delay(self, counts: Floats, sums: Floats, variance: float = 0) -> bool:
        """Only predictions of one time are compared, or a model that has just broken would pass.

        Without the events' `variance`, it is estimated from the cells, which takes many of them.
        """
        groups, bins = np.nonzero(counts)
        times = self._predicted[groups, bins] // self._step
        distinct, cohorts = np.unique(times, return_inverse=True)
        if (freedom := len(cohorts) - len(distinct)) < (1 if variance else _CHI_SQUARE):
            return False
        counts, sums = counts[groups, bins], sums[groups, bins]
        means = np.bincount(cohorts, sums) / np.bincount(cohorts, counts)
        residuals = sums - counts * means[cohorts]
        variance = variance or (residuals**2 / counts).sum() / freedom
        if not variance > 1e-18 * (sums**2 / counts).mean():
            return False
        # Half of the cuts follow the labels and half the bins, so a rare slow class stands apart.
        by_bin = np.bincount(bins, counts)
        shares = by_bin / by_bin.sum() + (by_bin > 0) / np.count_nonzero(by_bin)
        pools = ((shares.cumsum() - shares / 2) * _DELAY_POOLS / 2).astype(np.int64)[bins]
        excess, size = (np.bincount(pools, x).astype(np.float64) for x in (residuals, counts))
        return bool(_ratios(excess**2, size).sum() > _CHI_SQUARE * variance)

    def _read(self, store: Store, loss: str, longest: int) -> tuple[NDArray[np.int64], Floats]:
        """The edges of the bins, and for each of six sums a table of the cells."""
        wanted = Selection(components=[LABEL_DELAYS], kinds=[PaneKind.FOR_RULES])
        default = store.schema.task.loss().name
        powers = np.arange(32 * _BINS_AN_OCTAVE) / _BINS_AN_OCTAVE
        edges = np.unique(np.round(2**powers).astype(np.int64)) - 1
        cells = np.zeros((6, len(self._starts), len(edges)))
        windows = store.windows
        parts = store.panes.parts(windows.numbered(self._first, self._end), wanted)
        groups = groupby(parts, lambda x: (windows.number_of(x.start) - self._first) // self._step)
        for group, own in groups:
            sketches = store.panes.merge(own, {})[OVERALL].sketches(LABEL_DELAYS)
            names = loss if loss in sketches else default, OUTPUT_SUMS, OUTPUT_SQUARES
            for at, name in enumerate(names):
                if sketch := sketches.get(name):
                    least, greatest, *weights = sketch.numbers.bins().T
                    bins = edges.searchsorted(np.maximum(least + greatest, 0) / 2, "right") - 1
                    for column, each in enumerate(weights, 2 * at):
                        cells[column, group] = np.bincount(bins, each, len(edges))
        used = max(np.flatnonzero(cells[0].any(axis=0) & (edges <= longest)), default=0) + 1
        return edges[: used + 1], cells[:, :, :used]


def _ratios(tops: Floats, bottoms: Floats) -> Floats:
    ratios: Floats = np.divide(tops, bottoms, out=np.zeros(tops.shape), where=bottoms > 0)
    return ratios
