"""Takes batches in and writes checkpoints out. `run`, `Monitor` and `report` all use it."""

import logging
from collections.abc import Collection

from streamkpi.config.schema import Side
from streamkpi.engine.compactor import Compactor
from streamkpi.engine.health import HealthTracker
from streamkpi.engine.ingestor import Cutoffs, Ingestor, IngestState, segment_uses
from streamkpi.engine.retention import first_kept
from streamkpi.ingest.source import Batch, Positions
from streamkpi.ingest.validation.predictions import ValidationResult
from streamkpi.ingest.validation.rejects import RejectLog
from streamkpi.join.interface import Join
from streamkpi.join.label_join import LabelJoin
from streamkpi.join.redefinition import aggregate_afresh
from streamkpi.join.seen import SeenDigests
from streamkpi.query.estimates import pin_expiring
from streamkpi.rules.evaluator import RuleEvaluator
from streamkpi.state.aggregation import aggregate
from streamkpi.state.checkpoint import Delta
from streamkpi.state.feeds import Feed
from streamkpi.state.progress import GAPS, POSITIONS, Gap
from streamkpi.state.watermark import Watermark
from streamkpi.state.windows import Window
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, now

# Past either, what is unsaved would take more than about 100 MB.
MOST_UNSAVED_RECORDS = 500_000
_MOST_UNSAVED_VALUES = 3_000_000  # of features, where each has a bin to itself
_KEPT_GAPS = 1000

log = logging.getLogger("streamkpi")


class Engine:
    """For one thread at a time."""

    def __init__(self, store: Store, *, needs_times: bool = False) -> None:
        self._store, self._config, self._delta = store, store.config, Delta()
        self.is_report = store.config.is_report
        with store.transaction(writing=True):  # the join may convert tables of format 1
            if store.config.labels:
                aggregate_afresh(store)
            self._watermark = self._restore_watermark()
            state = IngestState.restore(store, self._watermark.clock)
            self._ingestor = Ingestor(store.config, state, needs_times=needs_times)
            self._seen = SeenDigests(store)
            self._join = self._restore_join() if store.config.labels else Join()
            self.rules = RuleEvaluator(store, self._watermark, self._join, self._delta)
            self.health = HealthTracker(store, self._join, self._watermark.clock)
            self._expired_before = self._retention_cutoff()
            self._gaps = sorted(store.state.read(GAPS))
            self.saved_positions: dict[Side, Positions] = {
                side: store.state.read(positions) for side, positions in POSITIONS.items()
            }
        self._checkpointed = self._join, self._seen, self._watermark, self.rules, self.health
        self._reject_log = RejectLog()
        self._compactor = Compactor(store)
        self._is_expiring = False
        self._latest_window = NO_TIME  # the first that the latest batch added to
        self._values_sketched = 0  # for each event of that batch
        self.records = 0

    @property
    def rejected(self) -> int:
        return self._reject_log.count

    @property
    def is_full(self) -> bool:
        """Whether a checkpoint is due, to save memory."""
        delta = self._delta
        if delta.records > MOST_UNSAVED_RECORDS or delta.has_many_panes:
            return True
        has_many_values = delta.records * self._values_sketched > _MOST_UNSAVED_VALUES
        if self._config.labels:  # its rows wait in memory, with every feature
            return has_many_values or delta.records > MOST_UNSAVED_RECORDS // 2
        if delta.records <= MOST_UNSAVED_RECORDS // 5 and not has_many_values:
            return False
        # Panes that the stream has left behind gain nothing by waiting in memory.
        return 2 * sum(key.start < self._latest_window for key in delta.panes) > len(delta.panes)

    def open(self, feeds: Collection[Feed]) -> None:
        """Call it before sources are read: nothing expires until they have given their backlogs."""
        self._watermark.open(feeds)
        self._join.advance(self._delta)

    def close(self, feeds: Collection[Feed]) -> None:
        """Call it once reading has stopped, for whatever reason."""
        self._join.advance(self._delta)
        self._watermark.feeds.remove(feeds)

    def add(self, batch: Batch, feed: Feed | None = None) -> None:
        """Without a feed, the records were pushed one at a time."""
        delta = self._delta
        if batch.size:
            add = self._add_labels if batch.side == "labels" else self._add_predictions
            with self._store.transaction():
                self._reject_log.add_row_errors(batch, add(batch).row_errors)
            self.records += batch.size
        for partition, position in batch.positions.items():
            delta.put(POSITIONS[batch.side], partition, position)
        if batch.positions:  # only such a source is read again after a restart
            self._ingestor.stage_timed(batch, delta)
        for gap in batch.gaps:
            self._record_gap(gap)
        if feed:
            self.health.on_batch(batch)
        self._watermark.on_batch(batch, feed, delta)
        self.rules.close_windows()

    def checkpoint(self) -> None:
        """If it fails, the store is as it was, and the delta waits for the next try."""
        self._join.advance(self._delta)
        for part in self._checkpointed:
            part.stage(self._delta)
        if not self._delta:
            return
        cutoff = self._retention_cutoff()
        if has_moved := cutoff != self._expired_before:
            self._seen.expire(cutoff, self._delta)
        # One transaction, so that counts, positions and alerts cannot disagree.
        self._store.save(self._delta, cutoff, pin_expiring)
        self.saved_positions |= {side: self._positions(side) for side in POSITIONS}
        self._delta = Delta()
        for part in self._checkpointed:
            part.committed()
        if has_moved:
            self._expired_before = cutoff
            # Values whose panes have all expired make room for new ones.
            with self._store.transaction():
                self._ingestor.segment_limit.reset(segment_uses(self._store))

    # Each of these does a short step between two checkpoints, and returns False if none was due.

    def expire(self) -> bool:
        with self._store.transaction():
            self._is_expiring = self._join.expire(self._delta)
        return self._is_expiring

    def evaluate(self, *, settle: bool = False) -> bool:
        with self._store.transaction():
            has_worked = self.rules.evaluate(self._delta, settle=settle)
        return self.announce() or has_worked

    def announce(self, *, is_ending: bool = False) -> bool:
        return self.rules.announce(is_expiring=self._is_expiring, is_ending=is_ending)

    def catch_up(self) -> bool:
        """Does all the work that a query should see the end of."""
        return self.expire() or self.evaluate(settle=True)

    def aggregate_matches(self) -> bool:
        with self._store.transaction():
            return self._join.aggregate(self._delta)

    def compact(self, *, settle: bool = False) -> bool:
        """Only the windows, hours and days that the stream has left behind."""
        if (event_time := self._watermark.clock.event_time) == NO_TIME:
            return False
        span = Window(self._expired_before, self._store.windows.start_of(event_time))
        return self._compactor.step(span, settle=settle)

    def finish_report(self) -> None:
        """Does all that is left, once a report has taken every record."""
        if self._config.has_default and self._config.wait_length is None:
            self._join.end_every_wait(self._delta)
        self.checkpoint()
        while self.catch_up():
            self.checkpoint()
        with self._store.transaction():
            self.rules.finish_report(self._delta)
        self.checkpoint()

    def _restore_watermark(self) -> Watermark:
        return Watermark(self._config, self._store.state)

    def _restore_join(self) -> Join:
        return LabelJoin(self._store, self._watermark, self._seen)

    def _positions(self, side: Side) -> Positions:
        """As they will be after the next checkpoint."""
        positions = {**self.saved_positions[side], **self._delta.unsaved(POSITIONS[side])}
        return {name: at for name, at in positions.items() if at is not None}

    def _add_predictions(self, batch: Batch) -> ValidationResult:
        result = self._ingestor.predictions(batch, self._cutoffs(), self._delta)
        self._values_sketched = self._store.schema.values_sketched(result.events)
        self.rules.on_predictions(result.events.times)
        events = self._join.add_predictions(result.events, result.join_ids, result.ids, self._delta)
        if result.digests is not None:
            starts = self._store.windows.start_of(events.times)
            is_new = self._seen.take_new(result.digests, starts, is_by_window=result.is_timed)
            self._delta.count("duplicate", starts[~is_new])
            events = events.where(is_new)
        aggregate(self._delta.panes, self._store.schema, events)
        self.health.on_predictions(events.times)
        if len(events):
            self._latest_window = self._store.windows.start_of(int(events.times.min()))
        return result

    def _add_labels(self, batch: Batch) -> ValidationResult:
        labels = self._ingestor.labels(batch, self._cutoffs(), self._delta)
        self._join.add_labels(labels, self._delta)
        return labels

    def _cutoffs(self) -> Cutoffs:
        return Cutoffs(self._watermark.closed_before(), self._expired_before)

    def _record_gap(self, missed: str) -> None:
        log.warning("Carrying on past a gap. %s.", missed)
        self._gaps.append(name := f"{now()} {missed}")
        self._delta.put(GAPS, name, Gap(now(), missed))
        if len(self._gaps) > _KEPT_GAPS:
            self._delta.put(GAPS, self._gaps.pop(0), None)

    def _retention_cutoff(self) -> int:
        """Windows that start before this have ended more than `retention` ago, and are mature."""
        event_time = self._watermark.clock.event_time
        if not self._config.retention or event_time == NO_TIME:
            return NO_TIME
        present = min(event_time, self._watermark.wall_clock.now())
        with self._store.transaction():
            oldest = first_kept(self._store, self._delta, present)
        return min(oldest, self.rules.needs_from(), self._join.mature_before)
