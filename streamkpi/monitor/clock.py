"""Event time: how far the stream has come, by its records' own timestamps."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from streamkpi.monitor.times import DAY, Times


class PartitionClock(NamedTuple):
    reached: int | None = None
    previous: int | None = None  # the time of the partition's last record

    def after(self, times: Times, window: int, now: int) -> "PartitionClock":
        """A leap of more than a window counts only once the next record bears it out."""
        # A day's grace, for local times that are taken for UTC.
        times = times[times <= now + DAY]
        if not len(times):
            return self
        if self.previous is not None:
            times = np.concatenate(([self.previous], times))
        borne_out = np.where(np.diff(times) <= window, times[1:], times[:-1])
        reached = [int(borne_out.max())] if len(borne_out) else []
        if self.reached is not None:
            reached.append(self.reached)
        return PartitionClock(max(reached, default=None), int(times[-1]))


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
