"""Knows whether anything is still unread. While it is, nothing may expire.

The timestamps cannot tell, since a backlog may be in any order. So each source says when it has
given all that it held at some instant. Only for labels that are handed over one at a time, where
nobody can say that, do their timestamps have to serve.
"""

import dataclasses
from collections.abc import Collection

from streamkpi.config.schema import Config
from streamkpi.ingest.source import Side
from streamkpi.times import now


@dataclasses.dataclass(eq=False)
class Feed:
    """How one reading of a source stands. Once it is open, only the engine's thread changes it."""

    side: Side
    is_endless: bool = False  # it can never say that it is drained
    is_handed_over: bool = False  # its records come one at a time, and not in its batches
    behind: frozenset[str] = frozenset()
    drained_at: int | None = None
    has_ended: bool = False

    def end(self) -> None:
        self.has_ended = True


class Backlog:
    def __init__(self, config: Config, label_lag: int | None) -> None:
        self._configured = set(config.addresses())
        # On these sides, having no feed means that nobody is reading. So it is after a restart.
        self._awaited = self._configured | {"predictions"}
        self.label_lag = label_lag  # how far the latest label's time was behind the clock

    def handed_over(self, side: Side) -> None:
        if side not in self._configured:
            self._awaited.discard(side)

    def closed(self, feed: Feed) -> None:
        self._awaited.add(feed.side)
        if feed.has_ended:
            self.handed_over(feed.side)

    def labels_reached(self, time: int) -> None:
        lag = max(now() - time, 0)
        self.label_lag = lag if self.label_lag is None else min(lag, self.label_lag)

    def is_read_up_to(self, instant: int, feeds: Collection[Feed]) -> bool:
        return self._awaited <= {feed.side for feed in feeds} and all(
            feed.has_ended or feed.is_endless or (feed.drained_at or 0) >= instant for feed in feeds
        )

    def label_time(self, feeds: Collection[Feed]) -> int:
        """How far the labels have come, once the feeds are read. It is never in the future."""
        drained = [
            feed.drained_at or now()
            for feed in feeds
            if feed.side == "labels" and not feed.is_endless
        ]
        # While none come, their time goes on with the clock, so that silence ends a wait too.
        return min(drained, default=now() - (self.label_lag or 0))
