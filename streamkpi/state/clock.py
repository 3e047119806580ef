"""Event time by partition: how far each has come, by its records' own timestamps."""

from collections.abc import Collection
from typing import NamedTuple, Self

import msgspec
import numpy as np

from streamkpi.config.schema import Side
from streamkpi.state.checkpoint import MapState, StateReader, ValueState
from streamkpi.times import NO_TIME, Times, are_credible


class PartitionClock(NamedTuple):
    """One record dated far ahead does not advance it. A second record must confirm the jump."""

    reached: int | None = None
    previous: int | None = None  # the time of the partition's last record

    def after(self, times: Times, longest_step: int, now: int) -> "PartitionClock":
        times = times[are_credible(times, now)]
        if not len(times):
            return self
        reached = int(self._confirmed(times, longest_step).max())
        return PartitionClock(None if reached == NO_TIME else reached, int(times[-1]))

    def furthest(self, other: "PartitionClock") -> "PartitionClock":
        """The other one, if both have come equally far."""
        return max(other, self, key=lambda x: NO_TIME if x.reached is None else x.reached)

    def before_each(self, times: Times, longest_step: int, now: int) -> Times:
        """How far the partition had come when each record was read, or NO_TIME."""
        counted = are_credible(times, now)
        reached = np.maximum.accumulate(self._confirmed(times[counted], longest_step))
        return reached[np.cumsum(counted) - counted]

    def _confirmed(self, times: Times, longest_step: int) -> Times:
        """The time reached so far, and then the time that each record confirms."""
        reached = [NO_TIME if self.reached is None else self.reached]
        if self.previous is not None:
            times = np.concatenate(([self.previous], times))
        elif len(times):
            reached.append(reached[0])
        is_step = np.diff(times) <= longest_step
        return np.concatenate((reached, np.where(is_step, times[1:], times[:-1])))


CLOCKS: dict[Side, MapState[PartitionClock]] = {
    "predictions": MapState("clock", PartitionClock, PartitionClock.furthest),
    "labels": MapState("label clock", PartitionClock, PartitionClock.furthest),
}
_TIMES: MapState[int] = MapState("time", int)
EVENT_TIME = ValueState(_TIMES, "event", NO_TIME)
LABEL_LAG = ValueState(_TIMES, "label lag", -1)
# Each of these holds for the windows that start before it.
DUE_BEFORE = ValueState(_TIMES, "due", NO_TIME)  # their wait for labels is over
MATURE_BEFORE = ValueState(_TIMES, "mature", NO_TIME)  # they have all the labels that they will get
EXPIRED_BEFORE = ValueState(_TIMES, "expired", NO_TIME)  # some of them have been deleted


class StreamClock(msgspec.Struct):
    partitions: dict[Side, dict[str, PartitionClock]]
    event_time: int = NO_TIME  # of the predictions as a whole

    @classmethod
    def restore(cls, state: StateReader) -> Self:
        return cls({side: state.read(each) for side, each in CLOCKS.items()}, state.get(EVENT_TIME))

    def advance(self, behind: Collection[str]) -> None:
        """Moves to the slowest of the partitions that have more to read, but never back."""
        clocks = self.partitions["predictions"]
        times = [clocks.get(name, PartitionClock()).reached for name in behind]
        if None not in times:
            known = [time for time in times if time is not None]
            self.event_time = max(self.event_time, min(known, default=self.furthest("predictions")))

    def furthest(self, side: Side) -> int:
        times = (clock.reached for clock in self.partitions[side].values())
        return max((time for time in times if time is not None), default=NO_TIME)
