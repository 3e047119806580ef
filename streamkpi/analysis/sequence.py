"""A confidence sequence for a mean: an interval that stays valid however often it is read.

It is a Gaussian mixture of likelihood ratios over the mean, and is scale-invariant, as a t-test is.
So it is exact for Gaussian terms, and holds asymptotically for any with a finite variance.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from streamkpi.metrics.inputs.columns import Floats

ALPHA = 0.05

# The mixture's prior, in terms. The interval is tightest at about eight times as many.
_PRIOR_EVENTS, _PRIOR_WINDOWS = 400, 4
_UNSEEN_TERMS = 2  # the variance allows for this many terms of the largest possible size


class Interval(NamedTuple):
    mean: float
    low: float  # infinite while there are too few terms
    high: float
    correlation: float  # between neighbouring windows, if that has widened the interval


class ConfidenceSequence:
    """The events of one window make one term, and an event without a window is a term."""

    def __init__(self) -> None:
        self._sums: Floats = np.zeros(5)  # of w, d, w², wd and d², where d has been weighted
        self.windows: dict[float, tuple[float, float]] = {}  # w and d
        self._largest = 0.0

    def add(self, values: Floats, weights: Floats, bounds: Floats, windows: Floats | None) -> None:
        """`bounds` are the largest sizes that the values could have had."""
        self._largest = max(self._largest, float((bounds * weights).max(initial=0)))
        if windows is None:
            self._sums += _moments(weights, values * weights)
            return
        names, codes = np.unique(windows, return_inverse=True)
        sums = np.bincount(codes, weights).tolist(), np.bincount(codes, values * weights).tolist()
        self._add_windows(zip(names.tolist(), *sums, strict=True))

    def merge(self, other: Self, window: float | None = None) -> None:
        """With `window`, the other's single events become one term."""
        self._largest = max(self._largest, other._largest)
        self._add_windows([(name, *sums) for name, sums in other.windows.items()])
        if window is None:
            self._sums += other._sums
        else:
            self._add_windows([(window, *other._sums[:2].tolist())])

    def interval(self) -> Interval:
        terms = np.array([self.windows[name] for name in sorted(self.windows)]).reshape(-1, 2)
        weight, total, squares, products, totals = (self._sums + _moments(*terms.T)).tolist()
        if not weight:
            return Interval(math.nan, -math.inf, math.inf, 0)
        mean = total / weight
        if not 0 < squares < math.inf:
            return Interval(mean, -math.inf, math.inf, 0)
        correlation = _correlation(terms[:, 1] - mean * terms[:, 0])
        sum_squares = max(totals - 2 * mean * products + mean * mean * squares, 0)
        sum_squares = sum_squares * (1 + correlation) / (1 - correlation)
        sum_squares += _UNSEEN_TERMS * self._largest * self._largest
        count = weight / squares * weight
        prior = _PRIOR_WINDOWS if self.windows else _PRIOR_EVENTS
        level = (ALPHA**2 * prior / (count + prior)) ** (1 / count)
        if (denominator := level * (count + prior) - prior) <= 0 or not math.isfinite(sum_squares):
            return Interval(mean, -math.inf, math.inf, correlation)
        squared = sum_squares * count * (count + prior) * (1 - level) / denominator
        radius = math.sqrt(squared) / weight
        return Interval(mean, mean - radius, mean + radius, correlation)

    def dump(self) -> list[Any]:
        windows = [[name, *sums] for name, sums in sorted(self.windows.items())]
        return [self._sums.tolist(), self._largest, windows]

    def merge_dump(self, dump: list[Any]) -> None:
        sums, largest, windows = dump
        self._sums += np.array(sums, np.float64)
        self._largest = max(self._largest, float(largest))
        self._add_windows(windows)

    def _add_windows(self, windows: Iterable[tuple[float, ...]]) -> None:
        for name, weight, total in windows:
            if weight:
                before = self.windows.get(name, (0, 0))
                self.windows[name] = before[0] + weight, before[1] + total


def _moments(weights: Floats, totals: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        products = weights @ weights, weights @ totals, totals @ totals
        return np.array([weights.sum(), totals.sum(), *products])


def _correlation(residuals: Floats) -> float:
    """The lag-1 autocorrelation, or 0 where chance can explain it."""
    if not (largest := np.abs(residuals).max(initial=0)) or not math.isfinite(largest):
        return 0
    residuals = residuals / largest
    found = float(residuals[1:] @ residuals[:-1] / (residuals @ residuals))
    return found if found > 2 / math.sqrt(len(residuals)) else 0
