"""Takes batches in and writes checkpoints out. `run`, `Monitor` and `report` all use it."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from streamkpi.errors import shown
from streamkpi.metrics.columns import Coded
from streamkpi.monitor.class_limit import ClassLimit
from streamkpi.monitor.clock import PartitionClock, event_time
from streamkpi.monitor.estimating import keep_expiring
from streamkpi.monitor.folding import Rows, fold
from streamkpi.monitor.join.matching import Join
from streamkpi.monitor.join.reading import LabelReader
from streamkpi.monitor.join.upkeep import Upkeep
from streamkpi.monitor.panes import Changes, Pane, PaneKey
from streamkpi.monitor.reading import Reader, Reading, Sorting
from streamkpi.monitor.rejects import RejectLog, rejects_of
from streamkpi.monitor.segments import Admission
from streamkpi.monitor.source import Batch, Feed, Positions, Side
from streamkpi.monitor.store import Store
from streamkpi.monitor.times import NO_TIME, Times, now, parse_duration
from streamkpi.monitor.vitals import Pulse
from streamkpi.monitor.watch.watch import Watch

# Past either, what is unsaved would take more than about 100 MB.
_MOST_UNSAVED_RECORDS = 500_000
_MOST_UNSAVED_JOINED = 60_000
_MOST_UNSAVED_PANES = 20_000

_KEPT_GAPS = 1000
_POSITIONS: dict[Side, str] = {"predictions": "position", "labels": "label position"}

log = logging.getLogger("streamkpi")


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
        self._feeds: set[Feed] = set()
        with store.transaction():
            self._admission.reset(store.segment_values())
            limit = ClassLimit(store.progress("class"))
            self._reader = Reader(config, store.progress("timed"), limit, needs_times=needs_times)
            self._reader.challenger_limit = ClassLimit(store.progress("challenger class"))
            self._class_limits = {"class": limit, "challenger class": self._reader.challenger_limit}
            self._clocks = {
                name: PartitionClock(*at) for name, at in store.progress("clock").items()
            }
            self._event_time: int | None = store.progress("time").get("event")
            self._gaps = sorted(store.progress("gap"))
            self._sampled = set(store.progress("sample"))
            self.saved_positions: dict[Side, Positions] = {
                side: store.progress(kind) for side, kind in _POSITIONS.items()
            }
            self._join = Join(store) if config.labels else None
            self._upkeep = Upkeep(store, self._join, self._feeds) if self._join else None
            self.watch = Watch(store, self._join, self._clocks, self._changes)
            self.pulse = Pulse(store)
        self._is_expiring = False
        self._label_reader = LabelReader(config, limit) if config.labels else None
        self.records = 0

    @property
    def rejected(self) -> int:
        return self._reject_log.count

    @property
    def is_full(self) -> bool:
        panes = len(self._changes.panes) + len(self._changes.late)
        most = _MOST_UNSAVED_JOINED if self._join else _MOST_UNSAVED_RECORDS
        return self._changes.records > most or panes > _MOST_UNSAVED_PANES

    def open(self, feeds: Collection[Feed]) -> None:
        """Before sources are read: nothing expires until they have given their backlogs."""
        self._feeds.update(feeds)
        self.watch.frontiers.open(feeds)
        if self._upkeep:
            self._upkeep.advance(self._event_time, self._changes)

    def close(self, feeds: Collection[Feed]) -> None:
        """Reading has stopped, for whatever reason."""
        if self._upkeep:
            self._upkeep.advance(self._event_time, self._changes)
            for feed in feeds:
                self._upkeep.backlog.closed(feed)
        self._feeds.difference_update(feeds)
        self.watch.frontiers.close(feeds)

    def add(self, batch: Batch, feed: Feed | None = None) -> None:
        """Without a feed, the records were handed over one at a time."""
        changes = self._changes
        if batch.size:
            add = self._add_labels if batch.side == "labels" else self._add_predictions
            with self._store.transaction():
                self._count_skipped(batch, add(batch))
            for kind, limit in self._class_limits.items():
                changes.progress |= {(kind, name): 1 for name in limit.take_unsaved()}
            changes.records += batch.size
            self.records += batch.size
        kind = _POSITIONS[batch.side]
        changes.progress |= {(kind, name): at for name, at in batch.positions.items()}
        for gap in batch.gaps:
            self._record_gap(gap)
        if feed:
            feed.behind, feed.drained_at = batch.behind, batch.drained_at or feed.drained_at
            self.pulse.hear(batch)
        elif self._upkeep:
            self._upkeep.backlog.handed_over(batch.side)
        if batch.side == "predictions":
            self._advance_time(batch)
        self.watch.hear(batch, feed, changes)

    def checkpoint(self) -> None:
        """If it fails, the store is as it was, and the changes wait for the next try."""
        changes = self._changes
        if self._join and self._upkeep:
            self._upkeep.advance(self._event_time, changes)
            self._join.stage(changes)
        self.watch.stage(changes)
        self.pulse.stage(changes)
        if not changes:
            return
        cutoff = self._retention_cutoff()
        # One transaction, so that counts and positions cannot disagree.
        self._store.save(changes, cutoff, keep_expiring)
        self._changes = Changes()
        self.pulse.saved(changes)
        self.watch.outbox.saved()
        if self._join:
            self._join.index.saved()
        for side, kind in _POSITIONS.items():
            moved = {name: at for (of, name), at in changes.progress.items() if of == kind}
            positions = {**self.saved_positions[side], **moved}
            self.saved_positions[side] = {
                name: at for name, at in positions.items() if at is not None
            }
        if cutoff is not None and cutoff > self._expired_before:
            self._expired_before = cutoff
            # Values whose panes have all expired make room for new ones.
            with self._store.transaction():
                self._admission.reset(self._store.segment_values())

    def expire_some(self) -> bool:
        """A short step of the join's upkeep, between two checkpoints. False if nothing is due."""
        with self._store.transaction():
            self._is_expiring = bool(self._upkeep and self._upkeep.expire(self._changes))
        return self._is_expiring

    def judge_some(self, *, settle: bool = False) -> bool:
        """As `expire_some`, for the rules."""
        mature_before = self._upkeep.mature_before if self._upkeep else NO_TIME
        with self._store.transaction():
            has_worked = self.watch.judge(mature_before, self._changes, settle=settle)
        return self.announce() or has_worked

    def announce(self, *, is_ending: bool = False) -> bool:
        return self.watch.announce(is_expiring=self._is_expiring, is_ending=is_ending)

    def catch_up(self) -> bool:
        """A step of all that a query should see the end of."""
        return self.expire_some() or self.judge_some(settle=True)

    def fold_some(self) -> bool:
        """As `expire_some`, for the work that only makes queries quicker."""
        with self._store.transaction():
            return bool(self._upkeep and self._upkeep.fold(self._changes))

    def end_every_wait(self) -> None:
        """For a report whose labels are all there will be."""
        assert self._upkeep
        self._upkeep.end_every_wait(self._changes)

    def _add_predictions(self, batch: Batch) -> Reading:
        changes, reading = self._changes, self._reader.read(batch)
        # Other models' records and rejected ones move the clock too: they show that time passes.
        moves = reading.usable | reading.filtered | reading.is_timed
        times = np.where(moves, reading.times, NO_TIME)
        slots = self.watch.take(batch, reading, times, changes)
        if self._join and self._upkeep:
            rows, slices = self._join.add_predictions(reading, slots, self._admission, changes)
            starts = self._config.start_of(reading.times[rows])
            self._tally("late", starts[starts < self._upkeep.due_before])
            if len(rows) and self._upkeep.backlog.label_lag is None:
                self._upkeep.labels_reached(int(reading.times[rows].min()), changes)
            self._keep_sample(batch.side, (reading.joined_on[row] for row in rows))
        else:
            rows = np.flatnonzero(reading.usable)
            slices = self._admission.slices(reading.segments, rows)
        self._fold(reading, rows, slices, slots)
        self.pulse.take(reading.times[rows])
        clock = self._clocks.get(batch.partition, PartitionClock())
        clock = self._clocks[batch.partition] = clock.after(times, self._window, now())
        changes.progress["clock", batch.partition] = clock
        return reading

    def _fold(
        self, reading: Reading, rows: Rows, slices: Mapping[str, Coded], slots: Times | None
    ) -> None:
        changes, times = self._changes, reading.times[rows]
        groups: list[tuple[dict[PaneKey, Pane], Any]] = [(changes.panes, slice(None))]
        if slots is not None and (is_late := slots[rows] > times).any():
            groups = [(changes.panes, ~is_late), (changes.late, is_late)]
            self._tally("too late for rules", self._config.start_of(times[is_late]))
        for panes, some in groups:
            its = {field: Coded(of.distinct, of.codes[some]) for field, of in slices.items()}
            fold(panes, self._config, reading.events, rows[some], times[some], its, reading.context)

    def _add_labels(self, batch: Batch) -> Sorting:
        assert self._join
        assert self._upkeep
        assert self._label_reader
        reading = self._label_reader.read(batch)
        times = np.where(reading.dated, reading.times, NO_TIME)
        slots = self.watch.take(batch, reading, times, self._changes)
        self._join.add_labels(reading, slots, self._changes)
        if slots is not None and self._join.keeps_verdicts:
            is_late = reading.usable & reading.dated & (slots > times)
            self._tally("label out of order", self._config.start_of(times[is_late]))
        if reading.ids:
            self._upkeep.labels_reached(int(reading.times[reading.usable].max()), self._changes)
        self._keep_sample(batch.side, reading.ids)
        return reading

    def _record_gap(self, missed: str) -> None:
        log.warning("Carrying on past a gap. %s.", missed)
        self._gaps.append(name := f"{now()} {missed}")
        self._changes.progress["gap", name] = {"accepted": now(), "missed": missed}
        if len(self._gaps) > _KEPT_GAPS:
            self._changes.progress["gap", self._gaps.pop(0)] = None

    def _keep_sample(self, side: Side, ids: Iterable[str]) -> None:
        """One id from each side shows why nothing matches."""
        if side not in self._sampled and (first := next(iter(ids), None)):
            self._sampled.add(side)
            self._changes.progress["sample", side] = shown(first)

    def _advance_time(self, batch: Batch) -> None:
        progress = self._changes.progress
        if batch.positions and batch.source in self._reader.timed:
            progress["timed", batch.source] = self._reader.timed[batch.source]
        for forgotten in (name for name, at in batch.positions.items() if at is None):
            self._clocks.pop(forgotten, None)
            progress["clock", forgotten] = None
        behind = {
            name for feed in self._feeds if feed.side == "predictions" for name in feed.behind
        }
        if (reached := event_time(self._event_time, self._clocks, behind)) != self._event_time:
            progress["time", "event"] = self._event_time = reached

    def _retention_cutoff(self) -> int | None:
        """Windows that start before this have ended more than `retention` ago, and are mature."""
        if not self._config.retention or self._event_time is None:
            return None
        oldest = min(self._event_time, now()) - parse_duration(self._config.retention)
        cutoff: int = min(self._config.start_of(oldest), self.watch.needs_from())
        return min(cutoff, self._upkeep.mature_before) if self._upkeep else cutoff

    def _count_skipped(self, batch: Batch, sorting: Sorting) -> None:
        if sorting.usable.all():
            return
        # A record without a readable time is booked with the nearest earlier one that has one.
        timed = np.flatnonzero(sorting.times != NO_TIME)
        if len(timed):
            nearest = np.searchsorted(timed, np.arange(batch.size), side="right") - 1
            times = sorting.times[timed[nearest.clip(min=0)]]
        else:
            previous = self._clocks.get(batch.partition, PartitionClock()).previous
            known = (time for time in (previous, self._event_time, now()) if time is not None)
            times = np.full(batch.size, next(known))
        starts = self._config.start_of(times)
        self._tally("rejected", starts[list(sorting.faults)])
        if batch.side == "labels":
            self._tally("rejected label", starts[list(sorting.faults)])
        self._tally("filtered", starts[sorting.filtered])
        self._changes.rejects.extend(rejects_of(batch, sorting.faults))
        self._reject_log.add(batch, sorting.faults)

    def _tally(self, fate: str, starts: Times) -> None:
        for start, count in zip(*np.unique(starts, return_counts=True), strict=True):
            self._changes.tallies[int(start), fate] += int(count)
