"""A figure together with the interval that is sure to hold its exact value."""

import math
from typing import NamedTuple, Self


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def exact(cls, value: float) -> Self:
        return cls(value, value, value)

    @classmethod
    def within(cls, value: float, low: float, high: float) -> Self:
        low, high = float(low), float(max(low, high))
        return cls(min(max(float(value), low), high), low, high)


UNDEFINED = Estimate.exact(math.nan)
