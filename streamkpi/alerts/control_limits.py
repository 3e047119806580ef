"""The control limits that a series is compared with, fitted once on its baseline."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.inputs.columns import Floats

LARGEST_STEP = 3.0  # the most evidence from one window, so that none opens or resolves an alert
LEAST_VARIANCE = 1e-24

_CALM = 4.0  # the most evidence that the baseline itself may raise

Scale = Callable[[float], float]  # gives `ControlLimits.scale` for a mean


def scale_of_errors(rate: float) -> float:
    return min(rate, 1 - rate)


def alert_limit(clear: float, wander: float, scale: float) -> float:
    """Above the clear limit by the usual variation, so that an alert does not flap."""
    return clear + min(2 * wander, 0.2 * scale)


class Series(NamedTuple):
    """A loss or a share over time. Each column has an item for every window that had events."""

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
    clear: float  # windows below this are evidence that an open alert is over
    alert: float  # windows above this are evidence for an alert
    margin: float  # how far chance may have put the mean too low, given how many series there are
    damping: float = 1.0  # divides the evidence, where neighbouring windows are correlated

    def weight(self, count: Any) -> Any:
        """The evidence that a window of `count` events gives, for each unit past a limit."""
        noise = self.damping * (self.wander**2 + self.variance / count)
        return 2 * (self.alert - self.mean - self.margin) / noise

    def evidence(self, series: Series) -> Floats:
        steps: Floats = self.weight(series.counts) * (series.means - self.alert)
        return steps


def fit_limits(series: Series, tolerance: float, rivals: int = 1) -> ControlLimits:
    """`rivals` is the number of series in the rule. The more there are, the wider the margin."""
    counts, means = series.counts, series.means
    events = float(counts.sum())
    if series.variances is None:
        mean = (float(counts @ means) + 1) / (events + 2)
        variance = mean * (1 - mean)
    else:
        mean = float(counts @ means) / events
        variance = float(counts @ (series.variances + (means - mean) ** 2)) / events
        variance = max(variance, LEAST_VARIANCE)
    excess = float(counts @ (means - mean) ** 2) - len(counts) * variance
    wander = math.sqrt(max(excess, 0) / events)
    scale = (series.scale or scale_of_errors)(mean) if series.variances is None else mean
    error = math.sqrt(variance / events)
    margin = error * math.sqrt(2 * math.log(rivals))
    clear = mean + margin + tolerance * scale + error
    alert = alert_limit(clear, wander, scale)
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
