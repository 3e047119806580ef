"""Knows whether anything is still unread. While it is, nothing may expire.

The labels' timestamps cannot tell, since a backlog may be in any order. So each source says when
it has given all that it held at some instant.
"""

from dataclasses import dataclass

from streamkpi.monitor.config import Config
from streamkpi.monitor.source import Batch, Side
from streamkpi.monitor.times import now


@dataclass
class _Reader:
    drained_at: int | None = None
    has_ended: bool = False


class Backlog:
    def __init__(self, config: Config) -> None:
        self._configured = {
            side for side in ("predictions", "labels") if getattr(config, side).source
        }
        # Silence on these sides means that nobody is reading. So it is just after a restart.
        self._awaited = self._configured | {"predictions"}
        self._readers: dict[tuple[Side, str], _Reader] = {}

    def open(self, side: Side, source: str) -> None:
        self._readers[side, source] = _Reader()

    def hear(self, batch: Batch) -> None:
        if reader := self._readers.get((batch.side, batch.source)):
            reader.drained_at = batch.drained_at or reader.drained_at
        elif batch.side not in self._configured:  # records that are handed over have no backlog
            self._awaited.discard(batch.side)

    def end(self, side: Side, source: str) -> None:
        if reader := self._readers.get((side, source)):
            reader.has_ended = True
            reader.drained_at = reader.drained_at or now()

    def close(self, side: Side, source: str) -> None:
        reader = self._readers.pop((side, source), None)
        if reader and reader.has_ended and side not in self._configured:
            self._awaited.discard(side)
        else:
            self._awaited.add(side)

    def is_read_up_to(self, instant: int) -> bool:
        return self._awaited <= {side for side, _ in self._readers} and all(
            reader.drained_at is not None and (reader.has_ended or reader.drained_at >= instant)
            for reader in self._readers.values()
        )

    def limit(self, event_time: int) -> int:
        """A source of labels that ended an hour ago has not passed a deadline since."""
        labels = (reader for (side, _), reader in self._readers.items() if side == "labels")
        return min([event_time, *(reader.drained_at for reader in labels if reader.drained_at)])
