"""A value together with bounds that are sure to contain the exact value."""

import math
import warnings
from typing import NamedTuple, Self

# A value whose bounds are wider than these is marked as rough.
ROUGH_WIDTH = 0.05  # of an area, or relative to the size of an error
ROUGH_SHARE = 0.01  # of the events


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "n/a"
        text = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:.6g}"
        margin = max(self.high - self.value, self.value - self.low)
        return f"{text} ±{margin:.2g}" if margin > 0 else text

    @classmethod
    def exact(cls, value: float) -> Self:
        return cls(value, value, value)

    @classmethod
    def within(cls, value: float, low: float, high: float) -> Self:
        low, high = float(low), float(max(low, high))
        return cls(min(max(float(value), low), high), low, high)


UNDEFINED = Estimate.exact(math.nan)


def warn_rough(reason: str) -> None:
    """For the methods that return a value without its bounds."""
    warnings.warn(f"the answer is rough, because many values share a bin: {reason}", stacklevel=3)
