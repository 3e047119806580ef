"""A confidence sequence for a mean: it holds at every look at once, however many there are.

It mixes Gaussian likelihood ratios over the mean, and is blind to the scale, as a t-test is. So it
is exact for Gaussian terms, and holds asymptotically for any with a finite variance.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from streamkpi.metrics.inputs.columns import Floats

RISK = 0.05

# It is tightest at about eight times as many terms.
_PRIOR_EVENTS, _PRIOR_WINDOWS = 400, 4
_UNSEEN = 2  # the largest swings that its variance allows for, though they have not happened yet


class Interval(NamedTuple):
    mean: float
    low: float  # infinite while there are too few terms
    high: float
    correlation: float  # between neighbouring windows, where that has widened it


class Sequence:
    """The events of one window make one term, and an event without a window is a term."""

    def __init__(self) -> None:
        self._sums: Floats = np.zeros(5)  # of w, d, w², wd and d², where d has been weighted
        self.windows: dict[float, tuple[float, float]] = {}  # w and d
        self._swing = 0.0

    def add(self, values: Floats, weights: Floats, swings: Floats, windows: Floats | None) -> None:
        """`swings` are the sizes that the values could have had."""
        self._swing = max(self._swing, float((swings * weights).max(initial=0)))
        if windows is None:
            self._sums += _moments(weights, values * weights)
            return
        names, codes = np.unique(windows, return_inverse=True)
        sums = np.bincount(codes, weights).tolist(), np.bincount(codes, values * weights).tolist()
        self._add_windows(zip(names.tolist(), *sums, strict=True))

    def merge(self, other: Self, window: float | None = None) -> None:
        """With `window`, the other's single events become one term."""
        self._swing = max(self._swing, other._swing)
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
        scatter = max(totals - 2 * mean * products + mean * mean * squares, 0)
        scatter = scatter * (1 + correlation) / (1 - correlation)
        scatter += _UNSEEN * self._swing * self._swing
        count = weight / squares * weight
        prior = _PRIOR_WINDOWS if self.windows else _PRIOR_EVENTS
        bar = (RISK**2 * prior / (count + prior)) ** (1 / count)
        if (room := bar * (count + prior) - prior) <= 0 or not math.isfinite(scatter):
            return Interval(mean, -math.inf, math.inf, correlation)
        radius = math.sqrt(scatter * count * (count + prior) * (1 - bar) / room) / weight
        return Interval(mean, mean - radius, mean + radius, correlation)

    def dump(self) -> list[Any]:
        windows = [[name, *sums] for name, sums in sorted(self.windows.items())]
        return [self._sums.tolist(), self._swing, windows]

    @classmethod
    def load(cls, dump: list[Any]) -> Self:
        sequence = cls()
        sequence._sums += np.array(dump[0], np.float64)
        sequence._swing = float(dump[1])
        sequence._add_windows(dump[2])
        return sequence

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
    """At a lag of one, and 0 where chance can explain it."""
    if not (largest := np.abs(residuals).max(initial=0)) or not math.isfinite(largest):
        return 0
    residuals = residuals / largest
    found = float(residuals[1:] @ residuals[:-1] / (residuals @ residuals))
    return found if found > 2 / math.sqrt(len(residuals)) else 0
