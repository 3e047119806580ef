"""What a drift rule knows of one slice once it has a baseline, and its verdict on each window."""

import math
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from streamkpi.alerts.alert_state import AlertState
from streamkpi.alerts.binning import Binning
from streamkpi.alerts.control_limits import LARGEST_STEP, Series
from streamkpi.alerts.cusum import Cusum, Level
from streamkpi.alerts.incidents import DAY, Span, fit_without_incidents
from streamkpi.alerts.losses import Losses
from streamkpi.alerts.profiles import Profile

Sample = Losses | Profile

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
    """One CUSUM for a loss. For a distribution, one for each cell's rise, and some for a fall."""

    cusums: list[Cusum]
    cells: Binning | None
    incidents: list[Span]
    usual_count: float
    risks: int  # the CUSUMs that chance can open: not those of cells that the baseline left empty
    life: AlertState = msgspec.field(default_factory=AlertState)

    @classmethod
    def fit(
        cls, starts: list[int], samples: Sequence[Sample], tolerance: float, slices: int
    ) -> Self:
        cells = _cells_of(samples)
        readings = [_read(cells, sample) for sample in samples]
        counts = np.array([count for count, _ in readings])
        spreads = [each.variance for each in samples if isinstance(each, Losses)]
        variances = None if cells or None in spreads else np.array(spreads)
        series = np.array([means for _, means in readings]).T
        fits = [
            fit_without_incidents(
                Series(np.array(starts), counts, means, variances, bool(cells)), tolerance, slices
            )
            for means in series
        ]
        incidents = _joined([span for _, spans in fits for span in spans])
        cusums, risks = [Cusum(lines) for lines, _ in fits], max(int(series.any(axis=1).sum()), 1)
        return cls(cusums, cells, incidents, float(np.median(counts)), risks)

    def read(self, sample: Sample) -> tuple[float, list[float]]:
        """Its events, and what each CUSUM watches."""
        return _read(self.cells, sample)

    def tolerate(self, more: float) -> None:
        """Moves the lines as a tolerance that is greater by `more` would."""
        for cusum in self.cusums:
            lines, shift = cusum.lines, more * cusum.lines.scale
            cusum.lines = lines._replace(clear=lines.clear + shift, alert=lines.alert + shift)

    def update(self, sample: Sample, limit: float, detected: bool | None = None) -> None:
        """With another detector's verdict, that opens it, and the evidence only closes it."""
        count, means = self.read(sample)
        for cusum, mean in zip(self.cusums, means, strict=True):
            cusum.update(count, mean, limit, may_open=detected is None)
            if detected and mean > cusum.lines.clear:
                cusum.open(limit)

    def judge(self, time: int, recovery: int) -> tuple[bool, int | None]:
        """Whether its alert has just opened, and if it has just resolved, as of when.

        A slight episode ends only after `recovery`, or a slow ramp would page at each daily peak.
        """
        if any(cusum.is_open for cusum in self.cusums):
            return self.life.breach(time), None
        is_plain = self.life.opened is None or any(cusum.was_plain for cusum in self.cusums)
        if (resolved := self.life.recover(time, 0 if is_plain else recovery)) is not None:
            for cusum in self.cusums:
                cusum.high = Level()
        return False, resolved

    def strongest(self) -> int:
        """The CUSUM that has most to say."""

        def strength(at: int) -> tuple[float, float]:
            cusum, lines = self.cusums[at], self.cusums[at].lines
            rise = (cusum.recent.mean - lines.mean) / max(lines.alert - lines.mean, 1e-300)
            return cusum.evidence, round(rise, 9)

        return max(range(len(self.cusums)), key=strength)

    def subject(self, at: int) -> tuple[str, bool]:
        """Which cell a CUSUM watches, and whether for a fall."""
        assert self.cells
        falls = self.cells.single_values()
        rises = len(self.cusums) - len(falls)
        return self.cells.describe(at if at < rises else falls[at - rises]), at >= rises

    def windows_to_see_doubling(self, limit: float) -> float:
        lines = self.cusums[0].lines
        step = lines.weight(self.usual_count) * (lines.mean + lines.scale - lines.alert)
        return math.ceil(limit / min(step, LARGEST_STEP)) if step > 0 else math.inf


def _cells_of(samples: Sequence[Sample]) -> Binning | None:
    if isinstance(samples[0], Losses):
        return None
    baseline = Profile()
    for sample in samples:
        assert isinstance(sample, Profile)
        baseline.merge(sample)
    return Binning.of(baseline, _QUANTILES, _MOST_CATEGORIES).without_luck(baseline)


def _read(cells: Binning | None, sample: Sample) -> tuple[float, list[float]]:
    if isinstance(sample, Losses):
        # The order of a sum moves its last digits, and must not move an alert.
        return sample.events, [float(f"{sample.mean:.10g}")]
    assert cells
    counts = cells.counts(sample)
    shares = counts / (count := float(counts.sum()))
    return count, [*shares.tolist(), *(1 - shares[cells.single_values()]).tolist()]


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
