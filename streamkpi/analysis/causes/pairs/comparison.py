"""The weighted events of two periods side by side, and tests of whether some have got worse."""

import math
from typing import NamedTuple

import numpy as np

from streamkpi.analysis.causes.finding import Cause
from streamkpi.analysis.causes.pairs.events import WeightedEvents
from streamkpi.analysis.causes.significance import permutation_z
from streamkpi.metrics.inputs.columns import Floats, Mask

_FEWEST_OLD = 5  # events in the baseline, below which some rows have no rate of their own there
_FEWEST_EXPECTED = 15


class _Measured(NamedTuple):
    value: float
    variance: float

    def __sub__(self, other: "_Measured") -> "_Measured":
        return _Measured(self.value - other.value, self.variance + other.variance)

    def exceeds(self, z: float) -> bool:
        return self.value > z * math.sqrt(self.variance)


class PeriodComparison:
    """A mask covers the baseline's rows, and then the recent ones."""

    def __init__(self, before: WeightedEvents, after: WeightedEvents) -> None:
        self.periods = before, after
        self.is_recent = np.repeat([False, True], [len(before), len(after)])
        self.losses = np.concatenate((before.losses, after.losses))
        self.copies = np.concatenate((before.copies, after.copies))
        # Only the weights within a period compare, and these cannot overflow.
        self.weights = np.concatenate([x.weights / x.weights.max() for x in self.periods])
        self.mass = self.weights * self.copies

    def within(self, cause: Cause) -> Mask:
        return np.concatenate([each.within(cause) for each in self.periods])

    def totals(self, rows: Mask, among: Mask | bool = True) -> Floats:
        """For each period, the rows' share of its weight, and that share times their mean loss."""
        found = []
        for period in (~self.is_recent, self.is_recent):
            mass = self.mass[rows & period] / (self.mass[period & among].sum() or 1)
            found.append((mass.sum(), mass @ self.losses[rows & period]))
        return np.array(found)

    def count(self, rows: Mask) -> float:
        return float(self.copies[rows].sum())

    def is_new(self, rows: Mask) -> bool:
        """The baseline would have had many such rows, if they had been as common then."""
        old = ~self.is_recent
        expected = self.totals(rows)[1, 0] * self.mass[old].sum() ** 2
        expected /= self.mass[old] @ self.weights[old]
        return self.count(rows & old) < _FEWEST_OLD and bool(expected >= _FEWEST_EXPECTED)

    def rise(self, rows: Mask) -> _Measured:
        """In the mean loss. Rows that the baseline hardly has are compared with all of it."""
        old = rows & ~self.is_recent
        old = old if self.count(old) >= _FEWEST_OLD else ~self.is_recent
        return self._mean(rows & self.is_recent) - self._mean(old)

    def excess(self, rows: Mask) -> float:
        """How much of the recent mean loss is due to the rows' rise."""
        return float(self.rise(rows).value * self.totals(rows)[1, 0])

    def z_above(self, rows: Mask, others: Mask) -> float:
        """The evidence that the rows have a higher loss than the others."""
        if not (pool := rows | others).any():
            return 0
        weights, copies = self.weights[pool], self.copies[pool]
        for period in (self.is_recent[pool], ~self.is_recent[pool]):  # so that neither outweighs
            if period.any():
                weights[period] /= np.average(weights[period], weights=copies[period])
        deviations = self.losses[pool] - np.average(self.losses[pool], weights=weights * copies)
        return permutation_z(weights * deviations, copies, rows[pool])

    def _mean(self, rows: Mask) -> _Measured:
        if not (total := self.mass[rows].sum()):
            return _Measured(0, math.inf)
        shares, losses = self.mass[rows] / total, self.losses[rows]
        mean = float(shares @ losses)
        return _Measured(mean, float((shares**2 / self.copies[rows]) @ (losses - mean) ** 2))
