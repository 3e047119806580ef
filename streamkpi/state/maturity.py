"""When a window's wait for labels is over: once the labels themselves have passed its deadline."""

import time

from streamkpi.config.schema import Config
from streamkpi.state.clock import StreamClock
from streamkpi.state.feeds import Feeds
from streamkpi.state.windows import Windowing
from streamkpi.times import DAY, EARLIEST, HOUR, LATEST, NO_TIME, SECOND, now, parse_duration

_LONGEST_LEAP = 7 * DAY


class WallClock:
    """For what cannot be undone. It believes a long leap ahead only once that has lasted."""

    def __init__(self) -> None:
        self._believed, self._believed_at = now(), time.monotonic()
        self._leapt_to = NO_TIME

    def now(self) -> int:
        wall, steady = now(), time.monotonic()
        expected = self._believed + int((steady - self._believed_at) * SECOND)
        if wall - expected > _LONGEST_LEAP:
            if not expected < self._leapt_to <= wall:
                self._leapt_to = wall
            if wall - self._leapt_to < HOUR:
                return expected
        self._believed, self._believed_at, self._leapt_to = wall, steady, NO_TIME
        return wall


def labels_complete_until(config: Config, clock: StreamClock, feeds: Feeds) -> int:
    """Every label that is dated before this has come, once the feeds have been read."""
    present, open_feeds = clock.present(), [x for x in feeds.open if x.side == "labels"]
    # In a replay, the time of a label's arrival says nothing about old predictions.
    until = max(clock.label_time(), min(clock.undated_label_time(), present))
    if config.is_report or any(feed.is_empty for feed in open_feeds):
        return max(until, clock.event_time)
    if _is_idle(config, clock):
        has_ends = any(not (feed.is_endless or feed.is_pushed) for feed in open_feeds)
        return max(until, now() if has_ends else present)
    return until


def label_span(config: Config) -> int:
    """The time from a window's start to its deadline for labels."""
    wait = config.wait_length
    return Windowing.of(config).length + wait if wait else LATEST - EARLIEST


def due_before(config: Config, reached: int) -> int:
    """The start of the first window whose wait is not over at this time."""
    if reached == NO_TIME or config.wait_length is None:
        return NO_TIME
    return int(Windowing.of(config).start_of(reached - config.wait_length))


def _is_idle(config: Config, clock: StreamClock) -> bool:
    """Rejected labels are no silence: they show a feed that is broken."""
    if not (config.labels and config.labels.idle):
        return False
    idle, last = parse_duration(config.labels.idle), clock.arrived("label")
    if last == NO_TIME:
        firsts = (x.first for x in clock.partitions["predictions"].values() if x.seen)
        return clock.present() - min(firsts, default=now()) >= idle
    latest = max(clock.label_time("labels"), clock.label_time(), clock.arrived("undated label"))
    return max(now() - last, clock.present() - latest) >= idle
