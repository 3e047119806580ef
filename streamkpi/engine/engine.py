"""Takes batches in and writes checkpoints out. `run`, `Monitor` and `report` all use it."""

import logging
from collections.abc import Collection

from streamkpi.engine.health import HealthTracker
from streamkpi.engine.ingestor import Intake, Known
from streamkpi.ingest.source import Batch, Positions, Side
from streamkpi.ingest.validation.predictions import Reading, Sorting
from streamkpi.ingest.validation.rejects import RejectLog
from streamkpi.join.expiry import Upkeep
from streamkpi.join.matching import Join
from streamkpi.query.estimates import keep_expiring
from streamkpi.rules.evaluator import Watch
from streamkpi.state.aggregation import fold_new
from streamkpi.state.feeds import Feed
from streamkpi.state.panes import Changes
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, now, parse_duration

POSITIONS: dict[Side, str] = {"predictions": "position", "labels": "label position"}

# Past either, what is unsaved would take more than about 100 MB.
_MOST_UNSAVED_RECORDS = 500_000
_MOST_UNSAVED_JOINED = 60_000

_KEPT_GAPS = 1000

log = logging.getLogger("streamkpi")


class Engine:
    """For one thread at a time."""

    def __init__(self, store: Store, *, needs_times: bool = False) -> None:
        self._store = store
        self._config = config = store.config
        self._changes = Changes()
        self._reject_log = RejectLog()
        self._expired_before = NO_TIME
        self._feeds: set[Feed] = set()
        with store.transaction():
            self._intake = Intake(config, Known.of(store), needs_times=needs_times)
            self._gaps = sorted(store.progress("gap"))
            self.saved_positions: dict[Side, Positions] = {
                side: store.progress(kind) for side, kind in POSITIONS.items()
            }
            self._join = Join(store) if config.labels else None
            self._upkeep = Upkeep(store, self._join, self._feeds) if self._join else None
            self.watch = Watch(store, self._join, self._intake.clocks, self._changes)
            self.pulse = HealthTracker(store)
        self._is_expiring = False
        self._latest_window = NO_TIME  # the first that the latest batch added to
        self.records = 0

    @property
    def rejected(self) -> int:
        return self._reject_log.count

    @property
    def is_full(self) -> bool:
        most = _MOST_UNSAVED_JOINED if self._join else _MOST_UNSAVED_RECORDS
        changes = self._changes
        if changes.records > most or changes.are_many_panes:
            return True
        may_save_early = not self._join and changes.records > most // 5
        return may_save_early and changes.are_mostly_before(self._latest_window)

    def open(self, feeds: Collection[Feed]) -> None:
        """Before sources are read: nothing expires until they have given their backlogs."""
        self._feeds.update(feeds)
        self.watch.frontiers.open(feeds)
        if self._upkeep:
            self._upkeep.advance(self._intake.event_time, self._changes)

    def close(self, feeds: Collection[Feed]) -> None:
        """Reading has stopped, for whatever reason."""
        if self._upkeep:
            self._upkeep.advance(self._intake.event_time, self._changes)
            for feed in feeds:
                self._upkeep.backlog.closed(feed)
        self._feeds.difference_update(feeds)
        self.watch.frontiers.close(feeds)

    def add(self, batch: Batch, feed: Feed | None = None) -> None:
        """Without a feed, the records were handed over one at a time."""
        changes = self._changes
        if batch.size:
            add = self._add_labels if batch.side == "labels" else self._add_predictions
            self._intake.closed_before = self.watch.closed_before
            with self._store.transaction():
                self._reject_log.add_faults(batch, add(batch).row_errors)
            self.records += batch.size
        kind = POSITIONS[batch.side]
        changes.progress |= {(kind, name): at for name, at in batch.positions.items()}
        for gap in batch.gaps:
            self._record_gap(gap)
        if feed:
            feed.behind, feed.drained_at = batch.behind, batch.drained_at or feed.drained_at
            self.pulse.hear(batch)
        elif self._upkeep:
            self._upkeep.backlog.handed_over(batch.side)
        behind = (
            name for each in self._feeds if each.side == "predictions" for name in each.behind
        )
        self._intake.pass_time(batch, behind, changes)
        self.watch.hear(batch, feed)

    def checkpoint(self) -> None:
        """If it fails, the store is as it was, and the changes wait for the next try."""
        changes = self._changes
        if self._join and self._upkeep:
            self._upkeep.advance(self._intake.event_time, changes)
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
        self.saved_positions |= {side: self._positions_after(side, changes) for side in POSITIONS}
        if cutoff is not None and cutoff > self._expired_before:
            self._expired_before = cutoff
            # Values whose panes have all expired make room for new ones.
            with self._store.transaction():
                self._intake.admission.reset(self._store.segment_values())

    def expire_some(self) -> bool:
        """A short step of the join's upkeep, between two checkpoints. False if nothing is due."""
        with self._store.transaction():
            self._is_expiring = bool(self._upkeep and self._upkeep.expire(self._changes))
        return self._is_expiring

    def judge_some(self, *, settle: bool = False) -> bool:
        """As `expire_some`, for the rules."""
        with self._store.transaction():
            has_worked = self.watch.judge(self._mature_before, self._changes, settle=settle)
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

    @property
    def _mature_before(self) -> int:
        return self._upkeep.mature_before if self._upkeep else NO_TIME

    def _positions_after(self, side: Side, changes: Changes) -> Positions:
        moved = {name: at for (of, name), at in changes.progress.items() if of == POSITIONS[side]}
        positions = {**self.saved_positions[side], **moved}
        return {name: at for name, at in positions.items() if at is not None}

    def _add_predictions(self, batch: Batch) -> Reading:
        changes, intake = self._changes, self._intake
        if self._join and self._upkeep:
            reading, slots = intake.read_predictions(batch, changes)
            rows, slices = self._join.add_predictions(reading, slots, intake.admission, changes)
            times = reading.times[rows]
            starts = self._config.start_of(times)
            changes.tally("late", starts[starts < self._upkeep.due_before])
            if len(rows) and self._upkeep.backlog.label_lag is None:
                self._upkeep.labels_reached(int(times.min()), changes)
            fold_new(changes, self._config, reading, rows, slices, slots)
        else:
            reading = intake.count(batch, changes)
            times = reading.times[reading.usable]
        self.watch.hear_times(reading.times[reading.usable])
        self.pulse.take(times)
        if len(times):
            self._latest_window = self._config.start_of(int(times.min()))
        return reading

    def _add_labels(self, batch: Batch) -> Sorting:
        assert self._join
        assert self._upkeep
        reading, slots = self._intake.read_labels(batch, self._changes)
        self._join.add_labels(reading, slots, self._changes)
        if reading.ids:
            self._upkeep.labels_reached(int(reading.times[reading.usable].max()), self._changes)
        return reading

    def _record_gap(self, missed: str) -> None:
        log.warning("Carrying on past a gap. %s.", missed)
        self._gaps.append(name := f"{now()} {missed}")
        self._changes.progress["gap", name] = {"accepted": now(), "missed": missed}
        if len(self._gaps) > _KEPT_GAPS:
            self._changes.progress["gap", self._gaps.pop(0)] = None

    def _retention_cutoff(self) -> int | None:
        """Windows that start before this have ended more than `retention` ago, and are mature."""
        if not self._config.retention or self._intake.event_time is None:
            return None
        oldest = min(self._intake.event_time, now()) - parse_duration(self._config.retention)
        cutoff: int = min(self._config.start_of(oldest), self.watch.needs_from())
        return min(cutoff, self._mature_before) if self._join else cutoff
