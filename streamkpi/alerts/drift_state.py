"""The state of one loss or field, in one slice, once it has a baseline."""

import math

import msgspec

from streamkpi.alerts.alert_state import AlertState
from streamkpi.alerts.control_limits import LARGEST_STEP
from streamkpi.alerts.cusum import Cusum, Level
from streamkpi.alerts.fields.binning import Binning
from streamkpi.alerts.fields.quality import QualityChecks
from streamkpi.alerts.fields.sample import FieldSample
from streamkpi.alerts.incidents import Span
from streamkpi.alerts.losses import Losses
from streamkpi.times import DAY

Sample = Losses | FieldSample
Reader = Binning | QualityChecks

TOLERANCE = 0.1

_WINDOWS_FOR_QUALITY = 2.999  # so that three windows of broken values are enough


def default_budget(window: int) -> int:
    """The time between false alarms."""
    return max(30 * DAY, 1000 * window)


def recovery_time(window: int, baseline: int) -> int:
    """Longer than the trough of a daily cycle, or with daily windows, of a weekly one."""
    return min(max(DAY, 7 * window), baseline)


def readings(reader: Reader | None, sample: Sample) -> tuple[float, list[float]]:
    """The sample's number of events, and the value that each CUSUM watches."""
    if isinstance(sample, Losses):
        # The order of a sum moves its last digits, and must not move an alert.
        return sample.events, [float(f"{sample.mean:.10g}")]
    assert reader
    return reader.read(sample)


class DriftState(msgspec.Struct, array_like=True):
    """One CUSUM for a loss. For a field, one for each of its reader's readings."""

    cusums: list[Cusum]
    binning: Binning | None
    incidents: list[Span]
    median_count: float
    risks: int  # the CUSUMs that chance can open: not those of bins that the baseline left empty
    alert: AlertState = msgspec.field(default_factory=AlertState)
    checks: QualityChecks | None = None
    wanders_for_days: bool = False  # whole days differ, so slight episodes tend to recur

    @property
    def reader(self) -> Reader | None:
        return self.binning or self.checks

    @property
    def evidence(self) -> float:
        return max(cusum.evidence for cusum in self.cusums)

    def tolerate(self, more: float) -> None:
        """Moves the limits as a tolerance that is greater by `more` would."""
        for cusum in self.cusums:
            limits, shift = cusum.limits, more * cusum.limits.scale
            cusum.limits = limits._replace(clear=limits.clear + shift, alert=limits.alert + shift)

    def reset(self) -> None:
        """Forgets the evidence, and keeps the baseline."""
        self.cusums = [Cusum(cusum.limits, recent=cusum.recent) for cusum in self.cusums]
        self.alert = AlertState()

    def update(
        self, sample: Sample, limit: float, detected: bool | None = None
    ) -> tuple[float, list[float]]:
        """Returns the readings. With a River detector, only `detected` can open a CUSUM."""
        count, means = readings(self.reader, sample)
        largest = limit / _WINDOWS_FOR_QUALITY if self.checks else LARGEST_STEP
        for cusum, mean in zip(self.cusums, means, strict=True):
            cusum.update(count, mean, limit, largest, may_open=detected is None)
            if self.checks:
                cusum.credit_clean(count, mean, largest)
        if detected:  # open only the reading that has risen most, as others may be chance
            pairs = zip(self.cusums, means, strict=True)
            rises = [x.limits.weight(count) * (mean - x.limits.clear) for x, mean in pairs]
            if max(rises) > 0:
                self.cusums[rises.index(max(rises))].open(limit)
        return count, means

    def evaluate(self, time: int, recovery: int) -> tuple[bool, int | None]:
        """Whether the alert has just opened, and the time of its resolution if it just resolved.

        A slight episode ends only after `recovery`, or a slow ramp would page at each daily peak.
        """
        alert, is_open = self.alert, any(cusum.is_open for cusum in self.cusums)
        if not is_open and alert.opened is None:
            return False, None
        is_large = any(cusum.was_large for cusum in self.cusums)
        if is_open:
            # The longer wait of a wandering loss must not hide a real incident.
            is_waiting = self.wanders_for_days and alert.turned is not None and is_large
            resolved = alert.recover(time, recovery) if is_waiting else None
            return alert.breach(time), resolved
        lasting = 0 if is_large else self.patience(recovery)
        if (resolved := alert.recover(time, lasting)) is not None:
            for cusum in self.cusums:
                cusum.high = Level()
        return False, resolved

    def patience(self, recovery: int) -> int:
        """How long a slight episode must stay closed."""
        return max(recovery, 7 * DAY) if self.wanders_for_days else recovery

    def new_fault(self, was_open: list[bool], windows: int) -> int | None:
        """The index of a check that has just opened, well after the fault that is `windows` old."""
        for at, check in enumerate(self.checks.checks if self.checks else ()):
            cusum = self.cusums[at]
            is_later = cusum.episode.windows + _WINDOWS_FOR_QUALITY < windows
            # A broken value that is stuck too is the same fault.
            if cusum.is_open and not was_open[at] and is_later and check != "stuck":
                return at
        return None

    def open_early(self, time: int, limit: float) -> None:
        """For a field whose evidence is incomplete, but that broke along with others."""
        self.cusums[self.strongest()].open(limit)
        self.alert.breach(time)

    def strongest(self) -> int:
        """The index of the CUSUM with the most evidence."""

        def strength(at: int) -> tuple[float, float]:
            cusum, limits = self.cusums[at], self.cusums[at].limits
            rise = (cusum.recent.mean - limits.mean) / max(limits.alert - limits.mean, 1e-300)
            # Checks are listed with the most informative first.
            return cusum.evidence, -at if self.checks and cusum.evidence else round(rise, 9)

        return max(range(len(self.cusums)), key=strength)

    def unusual_for(self) -> int:
        """For how many windows in a row the field has had some evidence, or only one value."""
        episodes = [cusum.episode.windows for cusum in self.cusums if cusum.evidence]
        return max([self.checks.runs.length if self.checks else 0, *episodes])

    def windows_to_see_doubling(self, limit: float) -> float:
        limits = self.cusums[0].limits
        step = limits.weight(self.median_count) * (limits.mean + limits.scale - limits.alert)
        return math.ceil(limit / min(step, LARGEST_STEP)) if step > 0 else math.inf
