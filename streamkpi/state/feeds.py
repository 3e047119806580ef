"""Which sources are being read, and whether they still hold unread records.

Timestamps cannot tell that, since a backlog may be in any order. So each source reports when it
has given all that it held at some instant.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from streamkpi.config.schema import Side
from streamkpi.ingest.source import Batch


@dataclass(eq=False)
class Feed:
    """One reading of a source. Once it is open, only the engine's thread changes it."""

    side: Side
    is_endless: bool = False  # it can never say that it is drained
    is_pushed: bool = False  # its records are handed over one at a time, and not in its batches
    is_empty: bool = False  # for labels, that is the caller's word that none are on their way
    behind: frozenset[str] = frozenset()  # the partitions that it says have more
    unread: Collection[str | None] = (None,)  # those that may have more, and None for unknown ones
    drained_at: int | None = None
    is_unavailable: bool = False
    has_ended: bool = False

    def on_batch(self, batch: Batch) -> None:
        self.behind, self.is_unavailable = batch.behind, batch.is_unavailable
        self.drained_at = batch.drained_at or self.drained_at
        # A table or a list does not say that it has more, only that it has ended.
        may_have_more = batch.size and not self.drained_at
        self.unread = batch.behind or ([batch.partition] if may_have_more else ())

    def end(self) -> None:
        self.has_ended = True


class Feeds:
    def __init__(self, configured: Collection[Side]) -> None:
        self.open: set[Feed] = set()
        self._interrupted: set[Feed] = set()  # closed before their end, so they may have more
        self._configured = set(configured)
        # On these sides, having no feed means that nobody is reading, as after a restart.
        self._expected = self._configured | {"predictions"}
        self._has_read_all_predictions = False

    def add(self, feeds: Collection[Feed]) -> None:
        self._forget_interrupted({feed.side for feed in feeds})
        self.open.update(feeds)

    def remove(self, feeds: Collection[Feed]) -> None:
        for feed in self.open.intersection(feeds):
            self.open.remove(feed)
            self._expected.add(feed.side)
            if feed.has_ended:
                self._expected -= {feed.side} - self._configured
                self._has_read_all_predictions |= feed.side == "predictions"
            elif not feed.is_pushed:
                self._interrupted.add(feed)

    def on_pushed(self, side: Side) -> None:
        """Called when records are handed over one at a time."""
        self._expected -= {side} - self._configured
        self._forget_interrupted({side})

    def polled(self, *sides: Side) -> list[Feed]:
        """The feeds that give batches, with any that were interrupted."""
        feeds = self.open | self._interrupted
        return [feed for feed in feeds if feed.side in sides and not feed.is_pushed]

    def unread(self, *sides: Side) -> Iterator[str | None]:
        for feed in self.polled(*sides):
            yield from () if feed.has_ended or feed.is_endless else feed.unread

    def has_backlog(self, *sides: Side) -> bool:
        return bool(list(self.unread(*sides)))

    def are_read_up_to(self, instant: int) -> bool:
        """Whether all that the sources held at this instant of the wall clock has been read."""
        return self._expected <= {feed.side for feed in self.open} and all(
            feed.has_ended or feed.is_endless or (feed.drained_at or 0) >= instant
            for feed in self.open
        )

    def are_listening(self) -> bool:
        """Whether a new prediction would be read at once."""
        is_open = not self.open.isdisjoint(self.polled("predictions"))
        return (is_open or self._has_read_all_predictions) and not self.has_backlog("predictions")

    def _forget_interrupted(self, sides: Collection[Side]) -> None:
        self._interrupted = {feed for feed in self._interrupted if feed.side not in sides}
