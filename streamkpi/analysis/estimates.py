"""Label-free estimates of a binary model's metrics, from scores calibrated on a baseline."""

import math
from collections.abc import Iterator

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.metrics.binned.distribution import midpoints
from streamkpi.metrics.binned.heavy_bins import refined
from streamkpi.metrics.estimate import Estimate
from streamkpi.metrics.inputs.columns import Floats

ESTIMATED = ("accuracy", "precision", "recall", "f1", "roc_auc")
FEWEST_OF_A_CLASS = 20

_MOST_GROUPS = 400
_FEWEST_IN_A_GROUP = 25
_FEWEST_FLAGGED = 5
_Z = 1.96  # with more digits, the intervals that released stores give would change
_MOST_OFF_ORDER = 0.05  # the share of predicted labels that may go against their scores' order


class Calibration:
    """The positive rate in each of many groups of neighbouring scores.

    No shape is assumed, so the estimates are linear in these shares and not biased by a fit.
    """

    def __init__(self, scores: Histogram, events: float, threshold: float) -> None:
        """The histogram's columns are the negatives and the positives."""
        bins = refined(scores, coarse := scores.bins())
        self._rank_variance = _rank_variance(scores, coarse)
        least, greatest = bins[:, 0], bins[:, 1]
        counts = _counts(bins, events)
        sizes = counts.sum(axis=1)
        # No group may straddle the threshold: the few scores above it are all that precision has.
        flagged = int(np.searchsorted(midpoints(bins), threshold))
        firsts = np.union1d(_group_starts(sizes), np.arange(len(sizes))[flagged : flagged + 1])
        self._has_flagged = sizes[flagged:].sum() >= _FEWEST_FLAGGED
        negatives, positives = np.add.reduceat(counts, firsts).T
        self._sizes = negatives + positives
        self._rates = positives / self._sizes
        # Smoothed, so that a pure group has some variance.
        smoothed = (positives + 0.25) / (self._sizes + 0.5)
        self._variances = smoothed * (1 - smoothed)
        self._cuts = greatest[firsts[1:] - 1] / 2 + least[firsts[1:]] / 2
        if 0 < flagged < len(sizes):
            self._cuts[firsts[1:] == flagged] = np.nextafter(threshold, -np.inf)
            self._cuts = np.maximum.accumulate(self._cuts)
        self._range = least[0], greatest[-1]

    def estimate(self, scores: Histogram, events: float) -> dict[str, Estimate]:
        """With 95% intervals. The columns are the weights predicted negative and positive."""
        bins = refined(scores, coarse := scores.bins())
        counts = _counts(bins, events)
        groups = np.searchsorted(self._cuts, midpoints(bins))
        positives = counts * self._rates[groups, None]
        figures = list(_ranking(counts.sum(axis=1), positives.sum(axis=1)))
        # Predicted labels that do not follow from the scores carry information that these lack.
        mixed = _counts(coarse, events).min(axis=1)
        if mixed.sum() <= _MOST_OFF_ORDER * events or np.count_nonzero(mixed) == 1:
            figures = [*_confusion(counts.sum(axis=0), positives.sum(axis=0)), *figures]
        if counts[:, 1].any() and not self._has_flagged:
            figures = [each for each in figures if each[0] in ("accuracy", "roc_auc")]
        estimates = {}
        for name, value, gradient in figures:
            variance = _dot((counts * gradient**2).sum(axis=1), self._variances[groups])
            if name == "roc_auc":
                variance += self._rank_variance + _rank_variance(scores, coarse)
            leverage = np.bincount(groups, (counts * gradient).sum(axis=1), len(self._sizes))
            margin = _Z * math.sqrt(variance + leverage**2 @ (self._variances / self._sizes))
            value = min(max(value, 0), 1)
            estimates[name] = Estimate(value, max(value - margin, 0), min(value + margin, 1))
        return estimates

    def share_outside(self, bins: Floats) -> float:
        """The share of the scores that lie outside the baseline's range."""
        is_outside = (bins[:, 1] < self._range[0]) | (bins[:, 0] > self._range[1])
        return float(bins[is_outside, 2:].sum() / bins[:, 2:].sum())


def _dot(first: Floats, second: Floats) -> float:
    """For long arrays, `@` wakes BLAS's threads, which then spin on the other core."""
    return float(np.einsum("i,i", first, second))


def _counts(bins: Floats, events: float) -> Floats:
    weights = np.asfortranarray(bins[:, 2:])  # NumPy sums rows of two far faster in this order
    counts: Floats = weights * (events / weights.sum())
    return counts


def _rank_variance(scores: Histogram, bins: Floats) -> float:
    """About what a ROC AUC varies by, when the order inside each bin is read from a sample."""
    if not scores.sample_size:
        return 0
    weights = bins[:, 2] + bins[:, 3]
    shares = weights[bins[:, 0] < bins[:, 1]] / weights.sum()
    return _dot(shares, shares**2) / (12 * scores.sample_size)


def _group_starts(sizes: Floats) -> list[int]:
    """Groups are small at both ends, where a rare class is."""
    cumulative = np.cumsum(sizes)
    total, firsts = cumulative[-1], [0]
    for share in np.sin(np.linspace(0, np.pi / 2, _MOST_GROUPS + 1)[1:-1]) ** 2:
        before = cumulative[firsts[-1] - 1] if firsts[-1] else 0
        if share * total >= before + _FEWEST_IN_A_GROUP:
            last = int(np.searchsorted(cumulative, share * total))
            if total - cumulative[last] >= _FEWEST_IN_A_GROUP:
                firsts.append(last + 1)
    return firsts


# Each yields a metric's name, value and gradient: what one more positive label would add.


def _confusion(predicted: Floats, positives: Floats) -> Iterator[tuple[str, float, Floats]]:
    (passed, flagged), (missed, caught) = predicted.tolist(), positives.tolist()
    total, actual = passed + flagged, missed + caught
    yield "accuracy", (caught + passed - missed) / total, np.array([-1, 1]) / total
    if flagged:
        yield "precision", caught / flagged, np.array([0, 1 / flagged])
    if actual:
        yield "recall", caught / actual, np.array([-caught, missed]) / actual**2
    if both := flagged + actual:
        yield "f1", 2 * caught / both, 2 * np.array([-caught, both - caught]) / both**2


def _ranking(sizes: Floats, positives: Floats) -> Iterator[tuple[str, float, Floats]]:
    found, others = float(positives.sum()), float((sizes - positives).sum())
    if found > 0 and others > 0:
        ranks = np.cumsum(sizes) - sizes / 2
        area = (_dot(positives, ranks) - found**2 / 2) / (found * others)
        gradient = (ranks - found - area * (others - found)) / (found * others)
        yield "roc_auc", area, gradient[:, None]
