"""A score's histogram, read from the highest score down."""

from collections.abc import Callable

import numpy as np

from streamkpi.accumulators import areas
from streamkpi.metrics.estimate import UNDEFINED, Estimate
from streamkpi.metrics.inputs.columns import Floats


class ScoreRanking:
    """Bounds come from `bins`. Estimates come from `refined`, in which the heavy ones are split."""

    def __init__(self, bins: Floats, refined: Floats, events: int) -> None:
        self._bins, self._refined = bins, refined
        self.least, self.greatest, self.negatives, self.positives = refined[::-1].T
        self.all_negatives, self.all_positives = (float(x.sum()) for x in bins[::-1].T[2:])
        self.events = events

    def roc_auc(self) -> Estimate:
        if not (self.all_positives and self.all_negatives):
            return UNDEFINED
        return self._estimate(areas.roc_auc, self.all_negatives, self.all_positives)

    def ks(self) -> Estimate:
        if not (self.all_positives and self.all_negatives):
            return UNDEFINED
        return self._estimate(areas.ks, self.all_negatives, self.all_positives)

    def average_precision(self) -> Estimate:
        if not self.all_positives:
            return UNDEFINED
        total = self.all_positives + self.all_negatives
        return self._estimate(areas.average_precision, total, self.events)

    def _estimate(
        self, area: Callable[..., tuple[float, float, float]], *totals: float
    ) -> Estimate:
        value, low, high = area(self._bins, *totals)
        if self._refined is not self._bins:
            value = area(self._refined, *totals)[0]
        return Estimate.within(value, low, high)

    def confusions_at(self, thresholds: Floats) -> Floats:
        """For each threshold: tn, fp, fn, tp, and the negatives and positives in the bin it cuts.

        Those may lie on either side of the threshold, so the cells then are estimates.
        """
        rows = _confusions(self._bins, thresholds)
        is_cut = rows[:, 4:].any(axis=1)
        rows[is_cut, :4] = _confusions(self._refined, thresholds[is_cut])[:, :4]
        return rows

    def inverted(self) -> "ScoreRanking":
        """The same events, with the classes and the order of the scores reversed."""
        bins, refined = (
            x[::-1, [1, 0, 3, 2]] * [-1, -1, 1, 1] for x in (self._bins, self._refined)
        )
        return ScoreRanking(bins, refined, self.events)


def _confusions(bins: Floats, thresholds: Floats) -> Floats:
    """As `confusions_at`, where a bin that is cut is split evenly."""
    least, greatest, negatives, positives = bins[::-1].T
    above = np.searchsorted(-least, -thresholds, side="right")
    below = np.searchsorted(-greatest, -thresholds, side="right")
    is_cut, shares = below > above, np.zeros(len(thresholds))
    least, greatest = least[above[is_cut]], greatest[above[is_cut]]
    shares[is_cut] = (greatest - thresholds[is_cut]) / (greatest - least)
    cells, uncertain = [], []
    for weights in (negatives, positives):
        padded = np.append(weights, 0)
        uncertain.append(cut := padded[above] * is_cut)
        cells.append(np.cumsum(padded[::-1])[::-1][below] + cut * (1 - shares))
        cells.append(np.append(0, np.cumsum(weights))[above] + cut * shares)
    return np.column_stack([*cells, *uncertain])
