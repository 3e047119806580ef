"""Which events a sample keeps. It depends on the events alone, so samples merge.

Each event has a draw from 0 to 1, which is a hash. A sample keeps the least draws (a bottom-k
sample), and with up to half of its room, the least ratios of draw to loss (a priority sample).
The first draw and the first ratio that it leaves out give each event's chance of being kept.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.inputs.columns import Floats, Mask

Hashes = NDArray[np.uint64]

# A key's high bits are the draw. The rest tell apart events that have the same one.
TIE_BITS = 24


def draws_of(keys: Hashes) -> Floats:
    return ((keys >> TIE_BITS).view(np.int64) + 0.5) * 2.0 ** (TIE_BITS - 64)


class Limits(NamedTuple):
    draw: float = math.inf
    ratio: float = math.inf

    def lowest(self, other: "Limits") -> "Limits":
        return Limits(*map(min, self, other))

    def admit(self, draws: Floats, losses: Floats) -> Mask:
        return (draws < self.draw) | (_ratios(draws, losses) < self.ratio)

    def chances(self, losses: Floats) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.fmax(self.draw, self.ratio * losses).clip(max=1)

    def narrowed(self, draws: Floats, losses: Floats, size: int, *, are_distinct: bool) -> "Limits":
        """Limits that admit `size` of these events. Unless `are_distinct`, equal draws are one."""
        nth = _nth if are_distinct else _nth_distinct
        if self == Limits() and nth(draws, size) == math.inf:
            return self
        ratios, half = _ratios(draws, losses), size // 2
        ratios = ratios[ratios < math.inf]
        ratio = min(self.ratio, nth(ratios, half))
        taken = half if ratio < math.inf else len(ratios if are_distinct else np.unique(ratios))
        return Limits(min(self.draw, nth(draws, size - taken)), ratio)


def _ratios(draws: Floats, losses: Floats) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        return draws / losses


def _nth(values: Floats, count: int) -> float:
    """The value of rank `count`, counting from 0, or infinity if there are too few."""
    return float(np.partition(values, count)[count]) if len(values) > count else math.inf


def _nth_distinct(values: Floats, count: int) -> float:
    if len(values) <= count:
        return math.inf
    least = np.unique(np.partition(values, count)[: count + 1])
    return float(least[-1]) if len(least) > count else _nth(np.unique(values), count)
