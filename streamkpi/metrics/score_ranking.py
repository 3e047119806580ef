"""A score's histogram, read from the highest score down."""

import numpy as np

from streamkpi.accumulators import areas
from streamkpi.metrics.estimate import UNDEFINED, Estimate
from streamkpi.metrics.inputs.columns import Floats


class ScoreRanking:
    def __init__(self, bins: Floats, events: int) -> None:
        self._bins = bins
        self.least, self.greatest, self.negatives, self.positives = bins[::-1].T
        self.all_negatives = float(self.negatives.sum())
        self.all_positives = float(self.positives.sum())
        self.events = events

    def roc_auc(self) -> Estimate:
        if not (self.all_positives and self.all_negatives):
            return UNDEFINED
        return Estimate.within(*areas.roc_auc(self._bins, self.all_negatives, self.all_positives))

    def ks(self) -> Estimate:
        if not (self.all_positives and self.all_negatives):
            return UNDEFINED
        return Estimate.within(*areas.ks(self._bins, self.all_negatives, self.all_positives))

    def average_precision(self) -> Estimate:
        if not self.all_positives:
            return UNDEFINED
        total = self.all_positives + self.all_negatives
        return Estimate.within(*areas.average_precision(self._bins, total, self.events))

    def confusions_at(self, thresholds: Floats) -> Floats:
        """tn, fp, fn and tp for each threshold, and then the negatives and the positives that may
        lie on either side of it. They are in the one bin that it cuts, which is shared out evenly.
        """
        above = np.searchsorted(-self.least, -thresholds, side="right")
        below = np.searchsorted(-self.greatest, -thresholds, side="right")
        is_cut, shares = below > above, np.zeros(len(thresholds))
        least, greatest = self.least[above[is_cut]], self.greatest[above[is_cut]]
        shares[is_cut] = (greatest - thresholds[is_cut]) / (greatest - least)
        cells, doubts = [], []
        for weights in (self.negatives, self.positives):
            padded = np.append(weights, 0)
            doubts.append(cut := padded[above] * is_cut)
            cells.append(np.cumsum(padded[::-1])[::-1][below] + cut * (1 - shares))
            cells.append(_before(padded)[above] + cut * shares)
        return np.column_stack([*cells, *doubts])

    def of_negatives(self) -> "ScoreRanking":
        """The same events, with the classes and the order of the scores turned round."""
        columns = (-self.greatest, -self.least, self.positives, self.negatives)
        return ScoreRanking(np.column_stack(columns), self.events)


def _before(weights: Floats) -> Floats:
    """The sum of the weights ahead of each."""
    return np.concatenate(([0], np.cumsum(weights[:-1])))
