"""Quantiles and spread from histogram bins, each of which has its least and greatest value."""

import bisect
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.metrics.binned.heavy_bins import refined
from streamkpi.metrics.estimate import UNDEFINED, Estimate
from streamkpi.metrics.inputs.columns import Floats

# Fractional weights that should split evenly miss by about this share, through rounding.
_EVEN_SPLIT = 1e-13


def midpoints(bins: Floats) -> Floats:
    """The middle of each of a histogram's bins. Halving first cannot overflow."""
    return bins[:, 0] / 2 + bins[:, 1] / 2


@dataclass(frozen=True)
class Distribution:
    """Bins in any order, which may overlap. A bin's weight is taken to be evenly spread."""

    least: Floats
    greatest: Floats
    weights: Floats
    whole_weights: bool
    finer: Self | None = None  # with the heavy bins split, for estimates but not for bounds

    @classmethod
    def of(cls, histogram: Histogram, *, whole_weights: bool) -> Self:
        def read(bins: Floats, finer: Self | None = None) -> Self:
            least, greatest, weights, _ = np.ascontiguousarray(bins.T)
            return cls(least, greatest, weights, whole_weights, finer)

        split = refined(histogram, bins := histogram.bins())
        return read(bins, None if split is bins else read(split))

    @property
    def likely(self) -> Self:
        """The bins that estimates are read from."""
        return self.finer or self

    def distances(self, low: float, high: float) -> Self:
        """Bins that hold each value's distance from a point somewhere in [low, high]."""
        nearest = np.maximum(np.maximum(self.least - high, low - self.greatest), 0)
        farthest = np.maximum(self.greatest - low, high - self.least)
        finer = self.finer and self.finer.distances(low, high)
        return type(self)(nearest, farthest, self.weights, self.whole_weights, finer)

    def absolute(self) -> Self:
        return self.distances(0, 0)

    def quantile(self, share: float) -> Estimate:
        if not len(self.weights):
            return UNDEFINED
        low, high = self.quantile_bounds(share)
        if low == high:
            return Estimate.exact(low)
        first, second, mix = self._ranks(share)
        below, above = self.likely.value_at(first), self.likely.value_at(second)
        return Estimate.within(below * (1 - mix) + above * mix, low, high)

    def mad(self) -> Estimate:
        """The median distance from the median."""
        if not len(self.weights):
            return UNDEFINED
        median = self.quantile(0.5)
        low, high = self.distances(median.low, median.high).quantile_bounds(0.5)
        if low == high:
            return Estimate.exact(low)
        likely = self.distances(median.value, median.value).quantile(0.5)
        return Estimate.within(likely.value, low, high)

    def quantiles(self, shares: Floats) -> Floats:
        """Edges of bins, each within a bin of its quantile."""
        ends = []
        for edges in (self.likely.least, self.likely.greatest):
            order = np.argsort(edges, kind="stable")
            cumulative = np.cumsum(self.likely.weights[order])
            ends.append(edges[order[np.searchsorted(cumulative[:-1], shares * cumulative[-1])]])
        values: Floats = np.where(shares < 0.5, ends[0], ends[1])
        return values

    def shares_below(self, values: Floats) -> Floats:
        """As in a histogram, a value on an edge counts above it, but for the last edge."""
        inside = [*np.nextafter(values[:-1], -np.inf), *values[-1:]]
        return np.array([self.likely.weight_up_to(value) / self._total for value in inside])

    def share_up_to(self, value: float) -> Estimate:
        if not len(self.weights):
            return UNDEFINED
        low, high = (self.weights[edge <= value].sum() for edge in (self.greatest, self.least))
        shares = (weight / self._total for weight in (self.likely.weight_up_to(value), low, high))
        return Estimate.within(*shares)

    @cached_property
    def _total(self) -> float:
        return float(self.weights.sum())

    def quantile_bounds(self, share: float) -> tuple[float, float]:
        # A quantile cannot fall when values rise, so the edges bound it.
        bounds = [self._quantile_of(*edges, share) for edges in self._sorted_edges]
        return bounds[0], bounds[-1]

    @cached_property
    def _sorted_edges(self) -> list[tuple[Floats, Floats]]:
        """The least values and, if they differ, the greatest, with their cumulative weights."""
        is_exact = np.array_equal(self.least, self.greatest)
        sides = [self.least] if is_exact else [self.least, self.greatest]
        orders = ((edges, np.argsort(edges, kind="stable")) for edges in sides)
        return [(edges[order], np.cumsum(self.weights[order])) for edges, order in orders]

    def _quantile_of(self, values: Floats, cumulative: Floats, share: float) -> float:
        first, second, mix = self._ranks(share)
        below, above = values[np.searchsorted(cumulative[:-1], [first, second])].tolist()
        return float(below if below == above else below * (1 - mix) + above * mix)

    def _ranks(self, share: float) -> tuple[float, float, float]:
        """Two points along the sorted weight, and how to mix the values there."""
        if self.whole_weights:  # NumPy's default, on the events repeated
            rank, mix = divmod((self._total - 1) * share, 1)
            return rank + 0.5, rank + 1.5, mix
        # NumPy's "averaged_inverted_cdf", which does not depend on the weights' scale.
        middle, slack = self._total * share, self._total * _EVEN_SPLIT
        return (middle - slack, middle + slack, 0.5) if 0 < share < 1 else (middle, middle, 0)

    def value_at(self, rank: float) -> float:
        """The least value that has `rank` of the weight at or below it."""
        edges = self._edges
        at = bisect.bisect_left(edges, rank, hi=len(edges) - 1, key=self.weight_up_to)
        end = float(edges[at])
        if at == 0:
            return end
        start = float(edges[at - 1])
        on_end = self.weights[(self.least == end) & (self.greatest == end)].sum()
        at_start, before_end = self.weight_up_to(start), self.weight_up_to(end) - float(on_end)
        if rank >= before_end:
            return end
        return start + (end - start) * (rank - at_start) / (before_end - at_start)

    @cached_property
    def _edges(self) -> Floats:
        return np.union1d(self.least, self.greatest)

    def weight_up_to(self, value: float) -> float:
        cut = np.flatnonzero((self.least <= value) & (value < self.greatest))
        inside = (value - self.least[cut]) / (self.greatest[cut] - self.least[cut])
        below = self.weights[self.greatest <= value].sum()
        return float(below + (self.weights[cut] * inside).sum())
