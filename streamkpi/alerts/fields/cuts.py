"""Where to cut a baseline's numbers, so that no kind of change hides inside one bin."""

import math
from typing import NamedTuple

import numpy as np

from streamkpi.accumulators.sketch import FieldSketch, float32_edge
from streamkpi.analysis.sketch import differ_in_float32
from streamkpi.metrics.inputs.columns import Floats, Mask

_POINT_MASS = 0.05  # the least share of a value that gets a bin of its own
_TAIL = 0.01
_FEWEST_IN_A_BIN = 5
_MOST_WHOLE_VALUES = 100
_OUTLINE_STEP = 0.05  # the share of a range in an outline
_OUTLINED, _OUTLINED_AT_A_CUT = 0.005, 0.001  # the least share of a value that is a range alone

# How a baseline's numbers lie, as rising ranges: each one's two ends, and its events.
Outline = list[tuple[float, float, float]]


class DistinctNumbers(NamedTuple):
    """A sketch's bins, in which numbers that are equal in float32 are one value."""

    least: Floats
    greatest: Floats
    counts: Floats

    @classmethod
    def of(cls, sketch: FieldSketch) -> "DistinctNumbers":
        bins = sketch.numbers.bins()
        if not len(bins):
            return cls(*np.zeros((3, 0)))
        firsts = np.flatnonzero(np.append(True, differ_in_float32(bins[:-1, 1], bins[1:, 0])))
        greatest = np.maximum.reduceat(bins[:, 1], firsts)
        return cls(bins[firsts, 0], greatest, np.add.reduceat(bins[:, 2], firsts))

    def only(self, chosen: Mask) -> "DistinctNumbers":
        return DistinctNumbers(*(column[chosen] for column in self))

    def quantiles(self, shares: list[float]) -> list[float]:
        reached = np.cumsum(self.counts)
        return list(
            self.greatest[np.searchsorted(reached, reached[-1] * np.array(shares))].tolist()
        )

    @property
    def are_whole(self) -> bool:
        return bool(((self.least == self.greatest) & (self.least == self.least.round())).all())

    def whole_values(self) -> list[float]:
        """Where the numbers may be codes, those that are common enough to be watched one by one."""
        count = len(self.counts)
        has_events = self.counts.sum() >= 4 * _FEWEST_IN_A_BIN * count
        if not (0 < count <= _MOST_WHOLE_VALUES and has_events and self.are_whole):
            return []
        return list(self.least[self.counts >= _FEWEST_IN_A_BIN].tolist())

    def outline(self, cuts: list[float]) -> Outline:
        """A summary by which to divide a window's bin, where one of the rising `cuts` splits it."""
        if not len(self.counts):
            return []
        shares = self.counts / self.counts.sum()
        is_at_cut = np.diff(np.searchsorted(cuts, self.greatest), append=len(cuts)) > 0
        is_alone = shares >= np.where(is_at_cut, _OUTLINED_AT_A_CUT, _OUTLINED)
        is_alone &= self.counts >= _FEWEST_IN_A_BIN
        ends_step = np.diff(shares.cumsum() // _OUTLINE_STEP, prepend=0) > 0
        is_last = is_at_cut | ends_step | is_alone | np.append(is_alone[1:], True)
        firsts = np.flatnonzero(np.append(True, is_last[:-1]))
        edges = map(edges_of, self.least[firsts], self.greatest[is_last])
        counts = np.add.reduceat(self.counts, firsts).tolist()
        return [(*each, count) for each, count in zip(edges, counts, strict=True)]


def edges_of(least: float, greatest: float) -> tuple[float, float]:
    """The two cuts that hold these numbers between them."""
    return float32_edge(least, -math.inf), float32_edge(greatest, math.inf)


def cuts_of(numbers: DistinctNumbers, quantiles: int) -> tuple[list[float], list[int]]:
    """The rising cuts, and which of the bins up to each hold a point mass.

    The rest are cut by their own quantiles, so that many zeros hide nothing.
    """
    is_mass = numbers.counts >= _POINT_MASS * numbers.counts.sum()
    is_mass &= numbers.counts >= _FEWEST_IN_A_BIN
    masses = list(map(edges_of, numbers.least[is_mass], numbers.greatest[is_mass]))
    cuts, rest = {edge for mass in masses for edge in mass}, numbers.only(~is_mass)
    if count := rest.counts.sum():
        pieces = int(min(quantiles, count // _FEWEST_IN_A_BIN))
        ends = rest.quantiles([at / pieces for at in range(1, pieces)])
        low, middle, high = rest.quantiles([_TAIL, 0.5, 1 - _TAIL])
        # A tail's share stays the same when its values grow, so there is a bin far beyond it.
        reach = max(high - middle, middle - low)
        ends += [low - reach, high + reach] if reach else []
        ends += [low, high] if count * _TAIL >= _FEWEST_IN_A_BIN else []
        uppers = (float32_edge(end, math.inf) for end in ends)
        cuts |= {x for x in uppers if not any(lower < x < upper for lower, upper in masses)}
    rising = sorted(cuts)
    return rising, [rising.index(upper) for _, upper in masses]
