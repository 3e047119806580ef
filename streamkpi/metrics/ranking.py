"""How well scores rank positives above negatives, read from the histogram.

A bin that holds one value is a true tie. In any other the order of events is unknown, and the
bounds take the best and the worst order.
"""

import numpy as np

from streamkpi.metrics.columns import Floats
from streamkpi.metrics.estimate import UNDEFINED, Estimate


class Ranking:
    """The bins from the highest score down."""

    def __init__(self, bins: Floats, events: int) -> None:
        self.least, self.greatest, self.negatives, self.positives = bins[::-1].T.copy()
        self.mixed = self.least != self.greatest
        self.all_negatives = float(self.negatives.sum())
        self.all_positives = float(self.positives.sum())
        self.events = events

    def roc_auc(self) -> Estimate:
        if not (self.all_positives and self.all_negatives):
            return UNDEFINED
        positives, negatives = self._class_shares()
        area = min((negatives * (_before(positives) + positives / 2)).sum(), 1)
        doubt = (negatives * positives * self.mixed).sum() / 2
        return Estimate.within(area, max(area - doubt, 0), min(area + doubt, 1))

    def ks(self) -> Estimate:
        """The greatest distance between the two classes' distributions of scores."""
        if not (self.all_positives and self.all_negatives):
            return UNDEFINED
        positives, negatives = self._class_shares()
        gaps = np.cumsum(positives - negatives)
        seen = min(np.abs(gaps).max(), 1)
        inside = np.maximum(np.abs(gaps + negatives), np.abs(gaps - positives))
        doubtful = self.mixed & (positives > 0) & (negatives > 0)
        return Estimate.within(seen, seen, min((inside * doubtful).max(initial=seen), 1))

    def average_precision(self) -> Estimate:
        if not self.all_positives:
            return UNDEFINED
        total = self.all_positives + self.all_negatives
        found = np.flatnonzero(self.positives > 0)
        hits, misses = self.positives[found] / total, self.negatives[found] / total
        earlier_hits = _before(self.positives)[found] / total
        earlier_misses = _before(self.negatives)[found] / total
        earlier = earlier_hits + earlier_misses

        with np.errstate(all="ignore"):
            tied = (earlier_hits + hits) / (earlier + hits + misses)
            # Best: the bin's positives come first, and tied.
            best = (earlier_hits + hits) / (earlier + hits)
            # Worst: they come last, and finely divided.
            wrong = earlier_misses + misses
            worst = np.where(wrong > 0, 1 - wrong / hits * np.log1p(hits / (earlier + misses)), 1)
            # Likeliest: a positive has itself and half of the bin's other events above it.
            itself = np.minimum(hits, 1 / self.events)
            likely = (earlier_hits + (hits + itself) / 2) / (earlier + (hits + misses + itself) / 2)

        weights = self.positives[found]
        doubtful = weights * self.mixed[found]
        known = (weights - doubtful) * _as_share(tied)

        def averaged(precisions: Floats) -> float:
            return float((known + doubtful * _as_share(precisions)).sum() / weights.sum())

        return Estimate.within(averaged(likely), averaged(worst), averaged(best))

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

    def of_negatives(self) -> "Ranking":
        """The same events, with the classes and the order of the scores turned round."""
        columns = (-self.greatest, -self.least, self.positives, self.negatives)
        return Ranking(np.column_stack(columns), self.events)

    def _class_shares(self) -> tuple[Floats, Floats]:
        return self.positives / self.all_positives, self.negatives / self.all_negatives


def _as_share(values: Floats) -> Floats:
    """From 0 to 1, and 0 for NaN."""
    return np.fmin(np.fmax(values, 0), 1)


def _before(weights: Floats) -> Floats:
    """The sum of the weights ahead of each."""
    return np.concatenate(([0], np.cumsum(weights[:-1])))
