"""What a drift rule knows of one slice once it has a baseline, and its verdict on each window."""

import math
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from streamkpi.alerts.cells import Cells
from streamkpi.alerts.cusum import Cusum
from streamkpi.alerts.incidents import Span, fit_without_incidents
from streamkpi.alerts.lines import LARGEST_STEP, Floats, Series
from streamkpi.alerts.losses import Losses
from streamkpi.alerts.profiles import Profile

Sample = Losses | Profile

_QUANTILES = 5
_MOST_CATEGORIES = 20


class Gauge(msgspec.Struct, array_like=True):
    """One CUSUM for a loss. For a distribution, one for each cell's rise, and some for a fall."""

    cusums: list[Cusum]
    cells: Cells | None
    incidents: list[Span]
    usual_count: float
    latest: list[float] = []  # each CUSUM's reading in the last window

    @classmethod
    def fit(
        cls, starts: list[int], samples: Sequence[Sample], tolerance: float, slices: int
    ) -> Self:
        cells = _cells_of(samples)
        readings = [_read(cells, sample) for sample in samples]
        counts = np.array([count for count, _ in readings])
        spreads = [each.variance for each in samples if isinstance(each, Losses)]
        variances = None if cells or None in spreads else np.array(spreads)
        fits = [
            fit_without_incidents(
                Series(np.array(starts), counts, means, variances, bool(cells)), tolerance, slices
            )
            for means in np.array([means for _, means in readings]).T
        ]
        incidents = _joined([span for _, spans in fits for span in spans])
        return cls([Cusum(lines) for lines, _ in fits], cells, incidents, float(np.median(counts)))

    @property
    def is_open(self) -> bool:
        return any(cusum.is_open for cusum in self.cusums)

    def update(self, sample: Sample, limit: float, detected: bool | None = None) -> None:
        """With another detector's verdict, that opens it, and the evidence only closes it."""
        count, means = _read(self.cells, sample)
        self.latest = means.tolist()
        for cusum, mean in zip(self.cusums, self.latest, strict=True):
            cusum.update(count, mean, limit, may_open=detected is None)
            if detected and mean > cusum.lines.clear:
                cusum.open(limit)

    def forget_episode(self) -> None:
        for cusum in self.cusums:
            cusum.high_count = cusum.high_sum = 0.0

    def strongest(self) -> int:
        """The CUSUM that has most to say."""

        def strength(at: int) -> tuple[float, float]:
            lines = self.cusums[at].lines
            rise = (self.latest[at] - lines.mean) / (lines.alert - lines.mean) if self.latest else 0
            return self.cusums[at].evidence, round(rise, 9)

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


def _cells_of(samples: Sequence[Sample]) -> Cells | None:
    if isinstance(samples[0], Losses):
        return None
    baseline = Profile()
    for sample in samples:
        assert isinstance(sample, Profile)
        baseline.merge(sample)
    return Cells.of(baseline, _QUANTILES, _MOST_CATEGORIES)


def _read(cells: Cells | None, sample: Sample) -> tuple[float, Floats]:
    if isinstance(sample, Losses):
        # The order of a sum moves its last digits, and must not move an alert.
        return sample.events, np.array([float(f"{sample.mean:.10g}")])
    assert cells
    counts = cells.counts(sample)
    shares = counts / (count := float(counts.sum()))
    return count, np.concatenate((shares, 1 - shares[cells.single_values()]))


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
