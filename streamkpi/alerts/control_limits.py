"""The control limits that a series is compared with, fitted once on its baseline."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.inputs.columns import Floats

LARGEST_STEP = 3.0  # so that no single window opens or resolves an alert
_CALM = 4.0  # the most evidence that the baseline itself may raise
_LEAST_VARIANCE = 1e-24

Scale = Callable[[float], float]  # from a mean, what the tolerance is a fraction of


def scale_of_errors(rate: float) -> float:
    return min(rate, 1 - rate)


class Series(NamedTuple):
    """Each column has an item for every window that had events."""

    starts: NDArray[np.int64]
    counts: Floats
    means: Floats
    variances: Floats | None = None  # None where each event is 0 or 1
    scale: Scale | None = None  # None for a loss

    def only(self, windows: Any) -> "Series":
        spread = None if self.variances is None else self.variances[windows]
        columns = self.starts[windows], self.counts[windows], self.means[windows]
        return Series(*columns, spread, self.scale)


class ControlLimits(NamedTuple):
    mean: float
    scale: float  # what the tolerance is a fraction of
    variance: float  # of one event
    wander: float  # the standard deviation between windows, beyond what chance explains
    clear: float
    alert: float
    margin: float  # for comparing many series at once: how far too low a baseline may be
    damping: float = 1.0

    def weight(self, count: Any) -> Any:
        """The evidence that a window of `count` events gives, for each unit past a line."""
        noise = self.damping * (self.wander**2 + self.variance / count)
        return 2 * (self.alert - self.mean - self.margin) / noise

    def evidence(self, series: Series) -> Floats:
        steps: Floats = self.weight(series.counts) * (series.means - self.alert)
        return steps


def fit_limits(series: Series, tolerance: float, rivals: int = 1) -> ControlLimits:
    """`rivals` is how many series the rule has. Among many, some have a low baseline by chance."""
    counts, means = series.counts, series.means
    events = float(counts.sum())
    if series.variances is None:
        mean = (float(counts @ means) + 1) / (events + 2)
        variance = mean * (1 - mean)
    else:
        mean = float(counts @ means) / events
        variance = float(counts @ (series.variances + (means - mean) ** 2)) / events
        variance = max(variance, _LEAST_VARIANCE)
    excess = float(counts @ (means - mean) ** 2) - len(counts) * variance
    wander = math.sqrt(max(excess, 0) / events)
    scale = (series.scale or scale_of_errors)(mean) if series.variances is None else mean
    error = math.sqrt(variance / events)
    margin = error * math.sqrt(2 * math.log(rivals))
    clear = mean + margin + tolerance * scale + error
    alert = clear + min(2 * wander, 0.2 * scale)
    limits = ControlLimits(mean, scale, variance, wander, clear, alert, margin)
    # Damping absorbs cycles and autocorrelation: it rises until the baseline itself is calm.
    steps, damping = limits.evidence(series), 1.0
    while strongest_run(np.minimum(steps / damping, LARGEST_STEP))[0] > _CALM:
        damping *= 1.1
    return limits._replace(damping=damping)


def strongest_run(steps: Floats) -> tuple[float, slice]:
    """The largest sum of neighbouring steps, and where they are."""
    sums = np.concatenate(([0], np.cumsum(steps)))
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    start = stop - int(np.argmin(sums[stop::-1]))
    return float(sums[stop] - sums[start]), slice(start, stop)
