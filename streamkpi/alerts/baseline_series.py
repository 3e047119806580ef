"""Fits a drift state to the windows of a baseline."""

from array import array
from collections.abc import Iterator

import numpy as np

from streamkpi.alerts.control_limits import ControlLimits, Series
from streamkpi.alerts.cusum import Cusum
from streamkpi.alerts.drift_state import DriftState, Reader, Sample, readings
from streamkpi.alerts.fields.binning import Binning
from streamkpi.alerts.fields.quality import QualityChecks
from streamkpi.alerts.incidents import LARGEST_SHARE, Span, fit_without_incidents, wanders_for_days
from streamkpi.alerts.losses import Losses


class BaselineSeries:
    """The readings of one loss or field in each window of a slice's baseline."""

    def __init__(self, reader: Reader | None = None) -> None:
        """A loss needs no reader."""
        self.reader = reader
        if isinstance(reader, QualityChecks):
            reader.runs.restart()
        self.starts: list[int] = []
        self._readings = array("d")  # for each window, its events and then its means
        self._spreads: list[float | None] = []
        self.events = self._scales = 0.0

    @property
    def target_scale(self) -> float:
        return self._scales / self.events

    def add(self, start: int, sample: Sample) -> None:
        count, means = readings(self.reader, sample)
        self.starts.append(start)
        self._readings.extend([count, *means])
        self.events += count
        if isinstance(sample, Losses):
            self._spreads.append(sample.variance)
            self._scales += count * sample.scale

    def series(self) -> Iterator[Series]:
        reader, starts = self.reader, np.array(self.starts)
        counts, *table = np.array(self._readings).reshape(len(starts), -1).T.copy()
        variances = None if reader or None in self._spreads else np.array(self._spreads)
        for at, means in enumerate(table):
            yield Series(starts, counts, means, variances, reader.scale_of(at) if reader else None)

    def limits(
        self, tolerance: float, rivals: int, incidents: float = LARGEST_SHARE
    ) -> list[tuple[ControlLimits, list[Span]]]:
        """Each CUSUM's limits, and the incidents left out: at most the share `incidents` in all."""
        reader = self.reader
        return [
            fit_without_incidents(
                x, tolerance, rivals * (reader.rivals(at) if reader else 1), incidents
            )
            for at, x in enumerate(self.series())
        ]

    def fit(self, tolerance: float, rivals: int) -> DriftState:
        """`rivals` is the number of slices and fields that the rule watches."""
        if isinstance(self.reader, QualityChecks):
            self.reader.runs.learn()
        fits, series = self.limits(tolerance, rivals), list(self.series())
        incidents = _joined([span for _, spans in fits for span in spans])
        risks = sum(bool(each.means.any()) for each in series)
        count = float(np.median(series[0].counts))
        state = new_state([limits for limits, _ in fits], self.reader, incidents, count, risks)
        state.wanders_for_days = not self.reader and wanders_for_days(series[0], *fits[0])
        return state


def new_state(
    limits: list[ControlLimits],
    reader: Reader | None,
    incidents: list[Span],
    count: float,
    risks: int,
) -> DriftState:
    binning = reader if isinstance(reader, Binning) else None
    checks = reader if isinstance(reader, QualityChecks) else None
    return DriftState(
        list(map(Cusum, limits)), binning, incidents, count, max(risks, 1), checks=checks
    )


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
