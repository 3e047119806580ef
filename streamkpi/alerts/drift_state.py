"""A drift rule's state for one slice that has a baseline."""

import math
from array import array

import msgspec
import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.alert_state import AlertState
from streamkpi.alerts.binning import Binning
from streamkpi.alerts.control_limits import LARGEST_STEP, Series
from streamkpi.alerts.cusum import Cusum, Level
from streamkpi.alerts.incidents import DAY, Span, fit_without_incidents
from streamkpi.alerts.losses import Losses

Sample = Losses | FieldSketch

TOLERANCE = 0.1

_QUANTILES = 5
_MOST_CATEGORIES = 20


def default_budget(window: int) -> int:
    """The time between false alarms."""
    return max(30 * DAY, 1000 * window)


def recovery_time(window: int, baseline: int) -> int:
    """Longer than the trough of a daily cycle, or with daily windows, of a weekly one."""
    return min(max(DAY, 7 * window), baseline)


class DriftState(msgspec.Struct, array_like=True):
    """One CUSUM for a loss. For a distribution, one for each bin's rise, and some for a fall."""

    cusums: list[Cusum]
    binning: Binning | None
    incidents: list[Span]
    median_count: float
    risks: int  # the CUSUMs that chance can open: not those of bins that the baseline left empty
    alert: AlertState = msgspec.field(default_factory=AlertState)

    def read(self, sample: Sample) -> tuple[float, list[float]]:
        """The sample's number of events, and the value that each CUSUM watches."""
        return _read(self.binning, sample)

    def tolerate(self, more: float) -> None:
        """Moves the limits as a tolerance that is greater by `more` would."""
        for cusum in self.cusums:
            limits, shift = cusum.limits, more * cusum.limits.scale
            cusum.limits = limits._replace(clear=limits.clear + shift, alert=limits.alert + shift)

    def reset(self) -> None:
        """Forgets the evidence, and keeps the baseline."""
        self.cusums = [Cusum(cusum.limits, recent=cusum.recent) for cusum in self.cusums]
        self.alert = AlertState()

    def update(self, sample: Sample, limit: float, detected: bool | None = None) -> None:
        """With a River detector, `detected` opens the CUSUMs, and evidence only closes them."""
        count, means = self.read(sample)
        for cusum, mean in zip(self.cusums, means, strict=True):
            cusum.update(count, mean, limit, may_open=detected is None)
            if detected and mean > cusum.limits.clear:
                cusum.open(limit)

    def evaluate(self, time: int, recovery: int) -> tuple[bool, int | None]:
        """Whether the alert has just opened, and the time of its resolution if it just resolved.

        A slight episode ends only after `recovery`, or a slow ramp would page at each daily peak.
        """
        if any(cusum.is_open for cusum in self.cusums):
            return self.alert.breach(time), None
        is_large = self.alert.opened is None or any(cusum.was_large for cusum in self.cusums)
        if (resolved := self.alert.recover(time, 0 if is_large else recovery)) is not None:
            for cusum in self.cusums:
                cusum.high = Level()
        return False, resolved

    def strongest(self) -> int:
        """The index of the CUSUM with the most evidence."""

        def strength(at: int) -> tuple[float, float]:
            cusum, limits = self.cusums[at], self.cusums[at].limits
            rise = (cusum.recent.mean - limits.mean) / max(limits.alert - limits.mean, 1e-300)
            return cusum.evidence, round(rise, 9)

        return max(range(len(self.cusums)), key=strength)

    def subject(self, at: int) -> tuple[str, bool]:
        """Which bin a CUSUM watches, and whether for a fall."""
        assert self.binning
        falls = self.binning.single_values()
        rises = len(self.cusums) - len(falls)
        return self.binning.describe(at if at < rises else falls[at - rises]), at >= rises

    def windows_to_see_doubling(self, limit: float) -> float:
        limits = self.cusums[0].limits
        step = limits.weight(self.median_count) * (limits.mean + limits.scale - limits.alert)
        return math.ceil(limit / min(step, LARGEST_STEP)) if step > 0 else math.inf


class BaselineSeries:
    """What a slice's CUSUMs would have watched in each window of its baseline."""

    def __init__(self, total: FieldSketch | None = None) -> None:
        """For a distribution, `total` has all those windows merged."""
        self._binning: Binning | None = None
        if total:
            binning = Binning.of(total, _QUANTILES, _MOST_CATEGORIES)
            self._binning = binning.without_chance_categories(total)
        self.starts: list[int] = []
        self._readings = array("d")  # for each window, its events and then its means
        self._spreads: list[float | None] = []

    def add(self, start: int, sample: Sample) -> None:
        count, means = _read(self._binning, sample)
        self.starts.append(start)
        self._readings.extend([count, *means])
        if isinstance(sample, Losses):
            self._spreads.append(sample.variance)

    def fit(self, tolerance: float, slices: int) -> DriftState:
        binning, starts = self._binning, np.array(self.starts)
        table = np.array(self._readings).reshape(len(starts), -1).T.copy()
        counts, series = table[0], table[1:]
        variances = None if binning or None in self._spreads else np.array(self._spreads)
        fits = [
            fit_without_incidents(
                Series(starts, counts, means, variances, bool(binning)), tolerance, slices
            )
            for means in series
        ]
        incidents = _joined([span for _, spans in fits for span in spans])
        cusums, risks = [Cusum(limits) for limits, _ in fits], max(int(series.any(axis=1).sum()), 1)
        return DriftState(cusums, binning, incidents, float(np.median(counts)), risks)


def _read(binning: Binning | None, sample: Sample) -> tuple[float, list[float]]:
    if isinstance(sample, Losses):
        # The order of a sum moves its last digits, and must not move an alert.
        return sample.events, [float(f"{sample.mean:.10g}")]
    assert binning
    counts = binning.counts(sample)
    count = math.fsum(counts)
    shares = [each / count if count else math.nan for each in counts]
    return count, shares + [1 - shares[at] for at in binning.single_values()]


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
