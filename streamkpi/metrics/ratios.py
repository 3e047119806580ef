"""Ratios that are NaN where the denominator is 0, as every undefined metric is."""

import math
from collections.abc import Callable
from typing import Any


def ratio(part: float, total: float) -> float:
    return part / total if total else math.nan


def ratio_of(part: str, whole: str) -> Callable[[Any], float]:
    """The formula of a metric that divides one of an accumulator's `totals` by another."""
    return lambda metrics: ratio((totals := metrics.totals())[part], totals[whole])
