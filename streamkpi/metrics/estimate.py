"""A figure together with the interval that is sure to hold its exact value."""

import math
import warnings
from typing import NamedTuple, Self

# A bound wider than these is too wide for its figure to be taken as it stands.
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
        doubt = max(self.high - self.value, self.value - self.low)
        return f"{text} ±{doubt:.2g}" if doubt > 0 else text

    @classmethod
    def exact(cls, value: float) -> Self:
        return cls(value, value, value)

    @classmethod
    def within(cls, value: float, low: float, high: float) -> Self:
        low, high = float(low), float(max(low, high))
        return cls(min(max(float(value), low), high), low, high)


UNDEFINED = Estimate.exact(math.nan)


def warn_rough(doubt: str) -> None:
    """For a method that gives its caller no bound."""
    warnings.warn(f"the answer is rough, because many values share a bin: {doubt}", stacklevel=3)
