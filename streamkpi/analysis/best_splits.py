"""The best threshold of a number, and the best two-way split of categories."""

import numpy as np

from streamkpi.analysis.information import scores
from streamkpi.metrics.inputs.columns import Floats, Mask

MOST_TRIED_IN_FULL = 12  # categories, where there are more than two classes
_MOST_ORDERS = 16
_TIE = 1e-12


def best_cut(by_bin: Floats) -> int:
    """The last bin on the left of the threshold with the highest gain."""
    gains = scores(_prefixes(by_bin)).gain
    return int(np.argmax(gains >= gains.max() - _TIE))


def best_halves(by_category: Floats) -> Mask:
    """The categories on one side of the split that leaves the least Gini impurity.

    With two classes, one of the cuts in the order of their shares is the best (Breiman).
    """
    count, totals = len(by_category), by_category.sum(axis=0)
    if np.count_nonzero(totals) > 2 and count <= MOST_TRIED_IN_FULL:
        sides: Mask = np.arange(1, 2 ** (count - 1))[:, None] >> np.arange(count) & 1 > 0
        left = sides @ by_category
        ginis = scores(np.stack((left, ~sides @ by_category), axis=1)).gini
        side: Mask = sides[np.argmax(ginis <= ginis.min() + _TIE)]
        return side
    shares = by_category / by_category.sum(axis=1, keepdims=True)
    best, side = np.inf, np.zeros(count, np.bool_)
    for column in np.argsort(-totals, kind="stable")[:_MOST_ORDERS]:
        order = np.argsort(shares[:, column], kind="stable")
        ginis = scores(_prefixes(by_category[order])).gini
        if ginis.min() < best - _TIE:
            best = ginis.min()
            side = np.isin(np.arange(count), order[: np.argmax(ginis <= best + _TIE) + 1])
    return side


def _prefixes(rows: Floats) -> Floats:
    """For each cut between two rows, the counts on either side."""
    return np.stack((np.cumsum(rows, axis=0)[:-1], np.cumsum(rows[::-1], axis=0)[-2::-1]), axis=1)
