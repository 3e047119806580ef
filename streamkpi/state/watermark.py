"""How far event time has come, for retention, for the label join's expiry and for the rules.

The rules read a window once every partition has passed it by `grace`. A partition is waited for
while it has a backlog, and while its records keep coming. So the order in which partitions are
read, and the size of their batches, change nothing unless one falls idle.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import get_args

from streamkpi.config.rules import Timeline
from streamkpi.config.schema import Config, Side
from streamkpi.ingest.source import Batch
from streamkpi.state.checkpoint import Checkpointed, Delta, MapState, StateReader, ValueState
from streamkpi.state.clock import CLOCKS, EVENT_TIME, StreamClock
from streamkpi.state.feeds import Feed, Feeds
from streamkpi.state.maturity import WallClock, due_before, labels_complete_until
from streamkpi.state.windows import Windowing
from streamkpi.times import NO_TIME, SECOND, now

RECENT = 15 * 60 * SECOND
IDLE_AFTER = 2 * SECOND

_LEAST_GAIN = 60 * SECOND
_LONGEST_LAG = 5 * 60 * SECOND  # a backlog that has not shrunk for this long is the normal state
_TIMELINES: MapState[tuple[int, int, int]] = MapState("closed", tuple[int, int, int])
_LABELS_KEEP_UP = ValueState(MapState[bool]("labels", bool), "keep up", False)


@dataclass
class TimelineProgress:
    closed_before: int = NO_TIME  # the rules may read the windows that start before this
    reached: int = NO_TIME
    # By the wall clock. The first is saved, so that short runs see that the stream stood still.
    moved_at: int = field(default_factory=now)
    gained_at: int = field(default_factory=now)  # when the lag last shrank, as it does in a backlog
    lag: int = 2**64

    def reach(self, time: int) -> None:
        if time > self.reached:
            self.reached, self.moved_at = time, now()
        if (lag := now() - self.reached) < self.lag - _LEAST_GAIN:
            self.lag, self.gained_at = lag, now()
        self.lag = max(self.lag, lag)

    def close(self, before: int) -> None:
        if before > self.closed_before:
            self.closed_before, self.moved_at = before, now()

    def retreat(self, time: int, before: int) -> None:
        self.reached, self.moved_at = time, now()
        self.closed_before = min(self.closed_before, before)


class Watermark(Checkpointed):
    def __init__(self, config: Config, state: StateReader) -> None:
        self._config, self._windows = config, Windowing.of(config)
        self._delay = self._windows.length + config.grace_length
        self.clock, self.feeds = StreamClock.restore(state), Feeds(config.addresses())
        stored = state.read(_TIMELINES)
        self.timelines = {x: TimelineProgress(*stored.get(x, ())) for x in get_args(Timeline)}
        self._staged = {name: (x.closed_before, x.reached) for name, x in self.timelines.items()}
        # Some feeds are always days behind their own timestamps, and so never reach an open window.
        self.labels_keep_up = self._staged_keep_up = state.get(_LABELS_KEEP_UP)
        self.wall_clock = WallClock()
        # By the wall clock: when each partition, and each side, last gave a record.
        self._active_at: dict[tuple[Side, str], int] = {}
        self._side_active_at: dict[Side, int] = {"predictions": 0, "labels": 0}
        self._in_last_round: dict[Side, Collection[str]] = {}
        self._opened_at, self._has_had_batch = now(), False

    def open(self, feeds: Collection[Feed]) -> None:
        self.feeds.add(feeds)
        self._opened_at = now()

    def on_batch(self, batch: Batch, feed: Feed | None, delta: Delta) -> None:
        """Called once the batch has moved its partition's clock. Pushed records have no feed."""
        self._has_had_batch = True
        if feed:
            feed.on_batch(batch)
        else:
            self.feeds.on_pushed(batch.side)
        self._forget_idle()
        if batch.size:
            self._active_at[batch.side, batch.partition] = self._side_active_at[batch.side] = now()
        for forgotten in (name for name, at in batch.positions.items() if at is None):
            for followed in (each for each in CLOCKS if each.endswith(batch.side)):
                self.clock.retire(followed, forgotten, delta)
        if batch.side == "predictions":
            self._move_event_time(delta)

    def on_round(self, side: Side, partitions: Collection[str]) -> None:
        """On Spark all partitions are read together. One is idle once a round has none of it."""
        self._in_last_round[side] = set(partitions)
        if partitions:
            self._side_active_at[side] = now()

    def stage(self, delta: Delta) -> None:
        if self._has_had_batch and not self.feeds.has_backlog("predictions"):
            for name, clock in self.clock.partitions["predictions"].items():
                if (later := clock.after_silence(now())) is not clock:
                    self.clock.put("predictions", name, later, delta)
                    self._move_event_time(delta)
        for name, each in self.timelines.items():
            if (progress := (each.closed_before, each.reached)) != self._staged[name]:
                self._staged[name] = progress
                delta.put(_TIMELINES, name, (*progress, each.moved_at))
        if self.labels_keep_up and not self._staged_keep_up:
            self._staged_keep_up = True
            delta.set(_LABELS_KEEP_UP, True)

    # For the label join. Both hold only once the feeds have been read.

    def due_before(self) -> int:
        """The start of the first window whose predictions still wait for labels."""
        if self.clock.event_time == NO_TIME:
            return NO_TIME
        until = labels_complete_until(self._config, self.clock, self.feeds)
        return due_before(self._config, min(until, self.wall_clock.now()))

    def labels_due_before(self) -> int:
        """The start of the first window whose labels still wait for predictions."""
        return min(self.due_before(), due_before(self._config, self.clock.event_time))

    # For the rules.

    @property
    def label_timeline(self) -> tuple[int, bool]:
        """The first window that is open, and whether labels count by their own time."""
        return self.timelines["labels"].closed_before, self.labels_keep_up

    def closed_before(self, timeline: Timeline | None = None) -> int:
        """The first window that the rules still hold open. By default in label time, if any."""
        timeline = timeline or ("labels" if self._config.labels else "predictions")
        return self.timelines[timeline].closed_before

    def advance(self, timeline: Timeline, latest_label: int | None, *, settle: bool) -> None:
        """Closes windows. A query sets `settle`, so as not to wait for more pushed records."""
        progress, sides = self.timelines[timeline], _sides_of(timeline)
        grace = self._config.grace_length
        if NO_TIME < (latest := max(map(self.clock.furthest, sides))) < progress.reached:
            progress.retreat(latest, self._windows.start_of(latest - grace))
        feeds = self.feeds.polled("predictions", "labels")
        is_new = now() - self._opened_at < IDLE_AFTER  # not every partition has shown itself
        if not self._has_had_batch or (is_new and (feeds or not settle)):
            return
        awaited = [time for side in sides for time in self._awaited(side, progress, settle=settle)]
        furthest = self.clock.furthest("predictions")
        if furthest == NO_TIME or NO_TIME in awaited:
            return
        if latest_label is not None:  # labels that have found no prediction prove nothing
            furthest = max(furthest, min(latest_label, self.clock.furthest("labels")))
        progress.reach(min([furthest, *awaited]))
        progress.close(self._windows.start_of(progress.reached - grace))
        if timeline == "labels" and self.clock.furthest("labels") >= progress.closed_before:
            self.labels_keep_up = True
        may_have_more = awaited or any(feed.is_unavailable for feed in feeds)
        if not may_have_more and now() - progress.moved_at >= self._delay:
            # The stream stands still, and its last windows have had their grace by the wall clock.
            last = progress.reached
            if max(self._side_active_at[side] for side in sides) > progress.moved_at + IDLE_AFTER:
                last = max(last, progress.closed_before)  # where records without a time have gone
            progress.close(self._windows.end_of(last))

    def is_current(self, timeline: Timeline, *, is_busy: bool, is_ending: bool) -> bool:
        """Whether what the rules say now is the present, and not a moment in a backlog."""
        progress, wait = self.timelines[timeline], self._config.wait_length or 0
        delay = self._delay + (wait if timeline == "mature" else 0)
        if progress.closed_before >= now() - delay - RECENT:
            return True
        if is_busy or self.feeds.has_backlog(*_sides_of(timeline)):
            return now() - progress.gained_at >= _LONGEST_LAG
        return is_ending or now() - progress.gained_at >= IDLE_AFTER

    def _move_event_time(self, delta: Delta) -> None:
        before = self.clock.event_time
        feeds = (each for each in self.feeds.open if each.side == "predictions")
        self.clock.advance({name for each in feeds for name in each.behind})
        if self.clock.event_time != before:
            delta.set(EVENT_TIME, self.clock.event_time)

    def _awaited(self, side: Side, progress: TimelineProgress, *, settle: bool) -> Iterator[int]:
        """How far each partition that is waited for has come, or NO_TIME if that is unknown."""
        clocks = self.clock.partitions[side]
        for name in self.feeds.unread(side):
            yield NO_TIME if name is None else self.clock.of(side, name).reached
        if settle and not self.feeds.polled(side):
            return
        self._forget_idle()
        active = [name for its_side, name in self._active_at if its_side == side]
        for name in filter(clocks.__contains__, (*active, *self._in_last_round.get(side, ()))):
            # One that is behind the closed windows is late, and waiting would not help it.
            if clocks[name].seen and clocks[name].reached >= progress.closed_before:
                yield clocks[name].reached

    def _forget_idle(self) -> None:
        self._active_at = {
            key: at for key, at in self._active_at.items() if now() - at < IDLE_AFTER
        }


def _sides_of(timeline: Timeline) -> tuple[Side, ...]:
    return ("predictions",) if timeline == "predictions" else ("predictions", "labels")
