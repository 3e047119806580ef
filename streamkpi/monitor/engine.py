"""Takes batches in and writes checkpoints out. `run`, `Monitor` and `report` all use it."""

from collections import Counter

import numpy as np

from streamkpi.monitor.clock import PartitionClock, event_time
from streamkpi.monitor.folding import fold
from streamkpi.monitor.panes import Changes
from streamkpi.monitor.reading import Reader, Reading
from streamkpi.monitor.rejects import RejectLog, rejects_of
from streamkpi.monitor.segments import Admission
from streamkpi.monitor.source import Batch, Positions
from streamkpi.monitor.store import Store
from streamkpi.monitor.times import NO_TIME, now, parse_duration

# Past either, the unsaved panes would take more than about 100 MB.
_MOST_UNSAVED_RECORDS = 500_000
_MOST_UNSAVED_PANES = 20_000


class Engine:
    """For one thread at a time."""

    def __init__(self, store: Store, *, needs_times: bool = False) -> None:
        self._store = store
        self._config = config = store.config
        self._window = config.window_length or 1
        self._changes = Changes()
        self._reject_log = RejectLog()
        self._admission = Admission(config.max_segment_values)
        self._expired_before = NO_TIME
        self._behind: dict[str, frozenset[str]] = {}  # by source
        with store.transaction():
            self._admission.reset(store.segment_values())
            self._reader = Reader(config, store.progress("timed"), needs_times=needs_times)
            self._clocks = {
                name: PartitionClock(*at) for name, at in store.progress("clock").items()
            }
            self._event_time: int | None = store.progress("time").get("event")
            self.saved_positions: Positions = store.progress("position")
        self.records = 0

    @property
    def rejected(self) -> int:
        return self._reject_log.count

    @property
    def is_full(self) -> bool:
        changes = self._changes
        return changes.records > _MOST_UNSAVED_RECORDS or len(changes.panes) > _MOST_UNSAVED_PANES

    def add(self, batch: Batch) -> None:
        changes = self._changes
        if batch.is_last:
            self._behind.pop(batch.source, None)
            return
        if batch.size:
            reading = self._reader.read(batch)
            fold(reading, changes.panes, self._config, self._admission)
            self._count_skipped(batch, reading)
            self._advance_partition(batch, reading)
            changes.records += batch.size
            self.records += batch.size
        if batch.positions and batch.source in self._reader.timed:
            changes.progress["timed", batch.source] = self._reader.timed[batch.source]
        changes.progress |= {("position", name): at for name, at in batch.positions.items()}
        self._behind[batch.source] = batch.behind
        behind = frozenset().union(*self._behind.values())
        if (reached := event_time(self._event_time, self._clocks, behind)) != self._event_time:
            changes.progress["time", "event"] = self._event_time = reached

    def checkpoint(self) -> None:
        """If it fails, the store is as it was, and the changes wait for the next try."""
        changes = self._changes
        if not (changes.records or changes.progress):
            return
        cutoff = self._retention_cutoff()
        # One transaction, so that counts and positions cannot disagree.
        self._store.save(changes, cutoff)
        self._changes = Changes()
        moved = {name: at for (kind, name), at in changes.progress.items() if kind == "position"}
        self.saved_positions = {**self.saved_positions, **moved}
        if cutoff is not None and cutoff > self._expired_before:
            self._expired_before = cutoff
            # Values whose panes have all expired make room for new ones.
            with self._store.transaction():
                self._admission.reset(self._store.segment_values())

    def _retention_cutoff(self) -> int | None:
        """Windows that start before this have ended more than `retention` ago."""
        if not self._config.retention or self._event_time is None:
            return None
        oldest = min(self._event_time, now()) - parse_duration(self._config.retention)
        return oldest // self._window * self._window

    def _advance_partition(self, batch: Batch, reading: Reading) -> None:
        # Other models' records move the clock too: they show that time is passing.
        times = reading.times[(reading.usable | reading.filtered) & (reading.times != NO_TIME)]
        clock = self._clocks.get(batch.partition, PartitionClock())
        clock = self._clocks[batch.partition] = clock.after(times, self._window, now())
        self._changes.progress["clock", batch.partition] = clock

    def _count_skipped(self, batch: Batch, reading: Reading) -> None:
        if reading.usable.all():
            return
        # A record without a readable time is booked with the nearest earlier one that has one.
        timed = np.flatnonzero(reading.times != NO_TIME)
        if len(timed):
            nearest = np.searchsorted(timed, np.arange(batch.size), side="right") - 1
            times = reading.times[timed[nearest.clip(min=0)]]
        else:
            previous = self._clocks.get(batch.partition, PartitionClock()).previous
            known = (time for time in (previous, self._event_time, now()) if time is not None)
            times = np.full(batch.size, next(known))
        starts = times // self._window * self._window
        self._changes.rejected += Counter(starts[list(reading.faults)].tolist())
        self._changes.filtered += Counter(starts[reading.filtered].tolist())
        self._changes.rejects.extend(rejects_of(batch, reading.faults))
        self._reject_log.add(batch, reading.faults)
