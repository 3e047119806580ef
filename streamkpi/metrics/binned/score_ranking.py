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
        """For each threshold: tn, fp, fn, tp, and the negatives and positives in the bin it cuts.

        Those may lie on either side of the threshold, so the bin is split evenly.
        """
        above = np.searchsorted(-self.least, -thresholds, side="right")
        below = np.searchsorted(-self.greatest, -thresholds, side="right")
        is_cut, shares = below > above, np.zeros(len(thresholds))
        least, greatest = self.least[above[is_cut]], self.greatest[above[is_cut]]
        shares[is_cut] = (greatest - thresholds[is_cut]) / (greatest - least)
        cells, uncertain = [], []
        for weights in (self.negatives, self.positives):
            padded = np.append(weights, 0)
            uncertain.append(cut := padded[above] * is_cut)
            cells.append(np.cumsum(padded[::-1])[::-1][below] + cut * (1 - shares))
            cells.append(np.append(0, np.cumsum(weights))[above] + cut * shares)
        return np.column_stack([*cells, *uncertain])

    def inverted(self) -> "ScoreRanking":
        """The same events, with the classes and the order of the scores reversed."""
        columns = (-self.greatest, -self.least, self.positives, self.negatives)
        return ScoreRanking(np.column_stack(columns), self.events)
