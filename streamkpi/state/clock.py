"""Event time: how far the stream has come, by its records' own timestamps."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamkpi.metrics.inputs.columns import Mask
from streamkpi.times import DAY, NO_TIME, Times


class PartitionClock(NamedTuple):
    reached: int | None = None
    previous: int | None = None  # the time of the partition's last record

    def after(self, times: Times, window: int, now: int) -> "PartitionClock":
        """A leap of more than a window counts only once the next record bears it out."""
        times = times[are_credible(times, now)]
        if not len(times):
            return self
        reached = int(self._borne_out(times, window).max())
        return PartitionClock(None if reached == NO_TIME else reached, int(times[-1]))

    def furthest(self, other: Sequence[int | None]) -> "PartitionClock":
        """Between equals, the other."""
        clocks = PartitionClock(*other), self
        return max(clocks, key=lambda clock: NO_TIME if clock.reached is None else clock.reached)

    def before_each(self, times: Times, window: int, now: int) -> Times:
        """How far the partition had come when each record was read. NO_TIME for nowhere."""
        counted = are_credible(times, now)
        reached = np.maximum.accumulate(self._borne_out(times[counted], window))
        return reached[np.cumsum(counted) - counted]

    def _borne_out(self, times: Times, window: int) -> Times:
        """What it has reached so far, and then what each record bears out."""
        reached = [NO_TIME if self.reached is None else self.reached]
        if self.previous is not None:
            times = np.concatenate(([self.previous], times))
        elif len(times):
            reached.append(reached[0])
        return np.concatenate((reached, np.where(np.diff(times) <= window, times[1:], times[:-1])))


def latest_credible(now: int) -> int:
    """A day's grace, for local times that are taken for UTC."""
    return now + DAY


def are_credible(times: Times, now: int) -> Mask:
    credible: Mask = (times != NO_TIME) & (times <= latest_credible(now))
    return credible


def event_time(
    before: int | None, clocks: Mapping[str, PartitionClock], behind: Collection[str]
) -> int | None:
    """The time of the slowest partition that has more to read. It never goes back."""
    waited_for = [clocks.get(name, PartitionClock()).reached for name in behind]
    if None in waited_for:
        return before
    times = waited_for or [clock.reached for clock in clocks.values()]
    choose = min if behind else max
    reached = choose((time for time in times if time is not None), default=None)
    return max((time for time in (before, reached) if time is not None), default=None)
