"""Event time by partition: how far each has come, by its records' own timestamps."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, Self, TypeAlias

import msgspec
import numpy as np

from streamkpi.accumulators.clock import CLOCK_SKEW, advance
from streamkpi.state.checkpoint import Delta, MapState, StateReader, ValueState
from streamkpi.times import HOUR, NO_TIME, Times, are_credible, latest_credible, now

# Whose timestamps a clock follows. The last leaves out the labels that were rejected.
Followed: TypeAlias = Literal["predictions", "labels", "accepted labels"]
# A record's arrival is timed by the wall clock. An undated label has no other time.
Arrival: TypeAlias = Literal[
    "prediction", "label", "undated label", "accepted undated label", "accepted dated label"
]

_FEWEST_RECORDS = 3  # that make a time more than a stray one
_SILENCE = HOUR // 4
_RETIRED = "(retired)"  # the furthest of the partitions that are gone


class Readings(NamedTuple):
    """What a clock showed as each record of a batch came."""

    reached: Times  # or NO_TIME
    settled: Times  # the same, but NO_TIME while the clock might still step back
    strays: Times  # how many records it shows to have been dated far ahead


class PartitionClock(NamedTuple):
    """It follows the bulk of a partition's records, and ignores those that are far ahead of them.

    A step that fits the partition's pace moves it at once. A longer jump must be confirmed by a
    run of records, which is longer the denser the stream is. Until the stream has gone on for an
    hour after a jump, the records that carry on behind it can take it back.
    """

    reached: int = NO_TIME
    previous: int = NO_TIME  # the last record's time
    peak: int = NO_TIME  # the furthest jump that so thin a stream could not rule out
    pace: int = 0  # about the median gap between two records
    first: int = NO_TIME
    seen: int = 0
    read_at: int = NO_TIME  # by the wall clock
    # The last jump: where it led, the records that have agreed since, and why it was taken.
    landed: int = NO_TIME
    backing: int = 0
    trust: int = 0
    # The run of records that are ahead. Each other record takes one of its votes away.
    votes: int = 0
    run_size: int = 0  # its records that are so far ahead as to be worth a note
    run_start: int = NO_TIME
    candidate: int = NO_TIME
    lead: int = 0  # how far ahead the last strays were
    # The run of records that are behind.
    dissent: int = 0
    dissent_start: int = NO_TIME
    retreats: int = 0

    def after(self, times: Times, window: int, now: int) -> tuple["PartitionClock", Readings]:
        """A time of NO_TIME moves nothing. The result does not depend on the size of batches."""
        clock, is_credible = self, are_credible(times, now)
        if self.reached > latest_credible(now):  # the wall clock was wrong, and has been put right
            clock = PartitionClock(lead=self.reached - now, retreats=self.retreats + 1)
        out = np.empty((3, len(times)), np.int64)
        credible = np.where(is_credible, times, NO_TIME)
        clock = PartitionClock(**advance(clock._asdict(), credible, window, now, NO_TIME, out))
        if (is_stray := ~is_credible & (times != NO_TIME)).any():
            out[2] += is_stray
            clock = clock._replace(lead=int(times[is_stray][-1]) - now)
        return clock, Readings(*out)

    def furthest(self, other: "PartitionClock") -> "PartitionClock":
        """The other one, if both have come equally far."""
        return max(other, self, key=lambda clock: (clock.retreats, clock.reached))

    @property
    def horizon(self) -> int:
        """The latest time that is probably the stream's, though it may not be confirmed yet."""
        return max(self.reached, self.peak, self.candidate if self._is_jump_likely else NO_TIME)

    def after_silence(self, now: int) -> "PartitionClock":
        """A run that nothing has contradicted for a while confirms its jump, however short."""
        is_last = self.previous >= self.run_start
        if not (self._is_jump_likely and is_last and now - self.read_at >= _SILENCE):
            return self
        time = max(self.reached, self.candidate)
        return self._replace(
            reached=time, landed=time, backing=self.votes, votes=0, run_size=0, dissent=0
        )

    @property
    def _is_jump_likely(self) -> bool:
        return self.votes >= _FEWEST_RECORDS and self.candidate <= self.read_at + CLOCK_SKEW


CLOCKS: dict[Followed, MapState[PartitionClock]] = {
    "predictions": MapState("clock", PartitionClock, PartitionClock.furthest),
    "labels": MapState("label clock", PartitionClock, PartitionClock.furthest),
    "accepted labels": MapState("accepted label clock", PartitionClock, PartitionClock.furthest),
}
ARRIVALS: MapState[int] = MapState("arrival", int, max)  # the last of each kind
_TIMES: MapState[int] = MapState("time", int)
EVENT_TIME = ValueState(_TIMES, "event", NO_TIME)
# Each of these holds for the windows that start before it.
DUE_BEFORE = ValueState(_TIMES, "due", NO_TIME)  # their wait for labels is over
MATURE_BEFORE = ValueState(_TIMES, "mature", NO_TIME)  # they have all the labels that they will get
EXPIRED_BEFORE = ValueState(_TIMES, "expired", NO_TIME)  # some of them have been deleted


class StreamClock(msgspec.Struct):
    partitions: dict[Followed, dict[str, PartitionClock]]
    event_time: int = NO_TIME  # of the predictions as a whole
    arrivals: dict[str, int] = {}

    @classmethod
    def restore(cls, state: StateReader) -> Self:
        partitions = {followed: state.read(each) for followed, each in CLOCKS.items()}
        return cls(partitions, state.get(EVENT_TIME), state.read(ARRIVALS))

    def of(self, followed: Followed, partition: str) -> PartitionClock:
        return self.partitions[followed].get(partition, PartitionClock())

    def put(self, followed: Followed, partition: str, clock: PartitionClock, delta: Delta) -> None:
        self.partitions[followed][partition] = clock
        delta.put(CLOCKS[followed], partition, clock)

    def retire(self, followed: Followed, partition: str, delta: Delta) -> None:
        """Forgets a partition, but not how far it had come."""
        if clock := self.partitions[followed].pop(partition, None):
            delta.put(CLOCKS[followed], partition, None)
            if clock.reached > self.of(followed, _RETIRED).reached:
                self.put(followed, _RETIRED, clock, delta)

    def arrived(self, what: Arrival) -> int:
        return self.arrivals.get(what, NO_TIME)

    def note_arrival(self, what: Arrival, delta: Delta) -> None:
        self.arrivals[what] = now()
        delta.put(ARRIVALS, what, self.arrivals[what])

    def advance(self, behind: Collection[str]) -> None:
        """Moves on to the slowest of the partitions that have more to read.

        It goes back only when no partition is that far any longer.
        """
        if (furthest := self.furthest("predictions")) != NO_TIME:
            slowest = min((self.of("predictions", x).reached for x in behind), default=furthest)
            self.event_time = min(max(self.event_time, slowest), furthest)

    def furthest(self, followed: Followed) -> int:
        """The furthest time that a few records have reached, in whatever partitions."""
        reached, records = NO_TIME, 0
        for clock in sorted(self._trusted(followed), reverse=True):
            reached, records = clock.reached, records + clock.seen
            if records >= _FEWEST_RECORDS or abs(clock.reached - clock.read_at) <= CLOCK_SKEW:
                break
        return reached

    def horizon(self) -> int:
        """Predictions that are dated later than this are strays."""
        return max((clock.horizon for clock in self._trusted("predictions")), default=NO_TIME)

    def present(self) -> int:
        """The predictions' event time, carried on by the wall clock while none come."""
        if self.event_time == NO_TIME or (last := self.arrived("prediction")) == NO_TIME:
            return self.event_time
        return self.event_time + max(now() - last, 0)

    def label_time(self, followed: Followed = "accepted labels") -> int:
        """How far the labels have come, by their own timestamps. Even one label moves it."""
        clocks = self._trusted(followed)
        times = (max(x.horizon, x.previous if x.votes else NO_TIME) for x in clocks)
        return max(times, default=NO_TIME)

    def undated_label_time(self) -> int:
        """When the last label without a timestamp came, unless a dated one has followed it."""
        undated = self.arrived("accepted undated label")
        return undated if undated >= self.arrived("accepted dated label") else NO_TIME

    def last_label(self) -> int:
        """The latest label's own time, or the time of its arrival if it has none."""
        return max(self.label_time(), self.undated_label_time())

    def _trusted(self, followed: Followed) -> Iterator[PartitionClock]:
        """Beside a partition that keeps time with the wall clock, one in the future is wrong."""
        time, clocks = now(), self.partitions[followed].values()
        has_live = any(
            time - x.read_at < HOUR and -HOUR < x.reached - x.read_at <= CLOCK_SKEW for x in clocks
        )
        latest = time + CLOCK_SKEW if has_live else latest_credible(time)
        return (clock for clock in clocks if NO_TIME < clock.reached <= latest)
