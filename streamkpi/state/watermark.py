"""Decides when a window closes for the rules: once every partition has passed it by `grace`.

A partition is waited for while it has a backlog, and while its records keep coming. So which of
them is read first, and in what batches, changes nothing unless one falls idle.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from streamkpi.config.rules import Timeline
from streamkpi.config.schema import Config
from streamkpi.ingest.source import Batch, Side
from streamkpi.state.clock import PartitionClock
from streamkpi.state.feeds import Feed
from streamkpi.times import NO_TIME, SECOND, now

RECENT = 15 * 60 * SECOND

_IDLE_AFTER = 2 * SECOND
_LEAST_GAIN = 60 * SECOND
_LONGEST_LAG = 5 * 60 * SECOND  # a backlog that has not shrunk for this long is how things stand

Clocks = Mapping[Side, Mapping[str, PartitionClock]]


@dataclass
class Frontier:
    closed_before: int = NO_TIME
    reached: int = NO_TIME
    moved_at: int = field(default_factory=now)
    gained_at: int = field(default_factory=now)  # on the wall clock, as it does in a backlog
    lag: int = 2**64

    def saved(self) -> list[int]:
        """With `moved_at`, short runs can tell that the stream has stood still between them."""
        return [self.closed_before, self.reached, self.moved_at]

    def reach(self, time: int) -> None:
        if time > self.reached:
            self.reached, self.moved_at = time, now()
        if (lag := now() - self.reached) < self.lag - _LEAST_GAIN:
            self.lag, self.gained_at = lag, now()
        self.lag = max(self.lag, lag)

    def close(self, before: int) -> None:
        if before > self.closed_before:
            self.closed_before, self.moved_at = before, now()


class Frontiers:
    def __init__(self, config: Config, clocks: Clocks, saved: Mapping[str, list[int]]) -> None:
        self._config, self._clocks = config, clocks
        self._delay = (config.window_length or 0) + config.grace_length
        timelines: tuple[Timeline, ...] = ("predictions", "labels", "mature")
        self.of = {name: Frontier(*saved.get(name, ())) for name in timelines}
        # Each feed's last batch. One that was cut short stays, since it may have had more.
        self._feeds: dict[Feed, Batch | None] = {}
        self._cut_short: set[Feed] = set()
        self._heard_at: dict[tuple[Side, str], int] = {}
        self._in_last_round: set[tuple[Side, str]] = set()
        self._last_heard: dict[Side, int] = {"predictions": 0, "labels": 0}
        self._opened_at = now()
        self._has_heard = self._was_drained = False

    def open(self, feeds: Collection[Feed]) -> None:
        for feed in feeds:
            self._forget_cut_short(feed.side)
        self._feeds |= dict.fromkeys(feed for feed in feeds if not feed.is_handed_over)
        self._opened_at = now()

    def close(self, feeds: Collection[Feed]) -> None:
        for feed in self._feeds.keys() & set(feeds):
            if feed.has_ended:
                del self._feeds[feed]
                self._was_drained |= feed.side == "predictions"
            else:
                self._cut_short.add(feed)

    def hear(self, batch: Batch, feed: Feed | None) -> None:
        self._has_heard = True
        if feed:
            self._feeds[feed] = batch
        else:
            self._forget_cut_short(batch.side)
        if batch.size:
            self._heard_at[batch.side, batch.partition] = self._last_heard[batch.side] = now()

    def hear_round(self, side: Side, partitions: Collection[str]) -> None:
        """Where all are read together, one is idle once a round has none of its records."""
        others = {each for each in self._in_last_round if each[0] != side}
        self._in_last_round = others | {(side, name) for name in partitions}
        if partitions:
            self._last_heard[side] = now()

    def advance(self, timeline: Timeline, latest_label: int | None, *, settle: bool) -> None:
        """To `settle` is to wait no longer for more records from Python, as a query does."""
        is_new = now() - self._opened_at < _IDLE_AFTER  # not every partition has shown itself
        if not self._has_heard or (is_new and (self._feeds or not settle)):
            return
        frontier, sides = self.of[timeline], _sides_of(timeline)
        awaited = [time for side in sides for time in self._awaited(side, frontier, settle=settle)]
        furthest = self._furthest("predictions")
        if furthest == NO_TIME or None in awaited:
            return
        if latest_label is not None:  # labels that have found no prediction prove nothing
            furthest = max(furthest, min(latest_label, self._furthest("labels")))
        frontier.reach(min([furthest, *(time for time in awaited if time is not None)]))
        frontier.close(self._config.start_of(frontier.reached - self._config.grace_length))
        is_away = any(batch and batch.is_away for batch in self._feeds.values())
        if not (awaited or is_away) and now() - frontier.moved_at >= self._delay:
            # The stream stands still, and its last windows have had their grace by the wall clock.
            last = self._config.start_of(frontier.reached)
            if max(self._last_heard[side] for side in sides) > frontier.moved_at + _IDLE_AFTER:
                last = max(last, frontier.closed_before)  # where records without a time have gone
            frontier.close(last + (self._config.window_length or 0))

    def is_behind(self, timeline: Timeline) -> bool:
        return any(self._backlog(feed) for feed in self._feeds if feed.side in _sides_of(timeline))

    def is_listening(self) -> bool:
        """Whether predictions would show at once."""
        is_open = any(feed.side == "predictions" for feed in self._feeds.keys() - self._cut_short)
        return (is_open or self._was_drained) and not self.is_behind("predictions")

    def is_current(self, timeline: Timeline, *, is_busy: bool, is_ending: bool) -> bool:
        """Whether what the rules say now is the present, and not a moment in a backlog."""
        frontier, wait = self.of[timeline], self._config.wait_length or 0
        delay = self._delay + (wait if timeline == "mature" else 0)
        if frontier.closed_before >= now() - delay - RECENT:
            return True
        if is_busy or self.is_behind(timeline):
            return now() - frontier.gained_at >= _LONGEST_LAG
        return is_ending or now() - frontier.gained_at >= _IDLE_AFTER

    def _awaited(self, side: Side, frontier: Frontier, *, settle: bool) -> Iterator[int | None]:
        """How far each partition that is waited for has come."""
        clocks, feeds = self._clocks[side], [feed for feed in self._feeds if feed.side == side]
        for name in (name for feed in feeds for name in self._backlog(feed)):
            yield clocks[name].reached if name is not None and name in clocks else None
        self._heard_at = {key: at for key, at in self._heard_at.items() if now() - at < _IDLE_AFTER}
        for its_side, name in (*self._heard_at, *self._in_last_round):
            if its_side == side and (feeds or not settle) and name in clocks:
                reached, previous = clocks[name]
                # One that is behind the closed windows is late, and waiting would not help it.
                if previous is not None and (reached is None or reached >= frontier.closed_before):
                    yield reached

    def _backlog(self, feed: Feed) -> Collection[str | None]:
        if feed.has_ended or feed.is_endless:
            return ()
        if (batch := self._feeds[feed]) is None:
            return [None]
        # A table or a list does not say that it has more, only that it has ended.
        return batch.behind or ([batch.partition] if batch.size and not feed.drained_at else ())

    def _furthest(self, side: Side) -> int:
        times = (clock.reached for clock in self._clocks[side].values())
        return max((time for time in times if time is not None), default=NO_TIME)

    def _forget_cut_short(self, side: Side) -> None:
        for feed in [feed for feed in self._cut_short if feed.side == side]:
            self._cut_short.remove(feed)
            del self._feeds[feed]


def _sides_of(timeline: Timeline) -> tuple[Side, ...]:
    return ("predictions",) if timeline == "predictions" else ("predictions", "labels")
