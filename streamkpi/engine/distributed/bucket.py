"""One bucket of the executors' join. It is the join of one process, for some of the ids.

Panes are not kept by bucket, so all buckets must discard or finalise a window's in the same batch.
Each reports the windows that it would, and the driver's next context names them for all.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from operator import attrgetter
from pathlib import Path
from typing import TypeAlias

from streamkpi.engine.distributed import entries
from streamkpi.engine.distributed.bucket_store import BucketStore, Changelog
from streamkpi.engine.distributed.driver_state import BatchContext, JoinProgress
from streamkpi.engine.distributed.entries import EntryKind, EntrySpool, Routed
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.engine.distributed.partial import SHARDS
from streamkpi.engine.distributed.takeover import take_over
from streamkpi.ingest.parsing.ids import NO_IDS, Ids
from streamkpi.join.expiry import can_end
from streamkpi.join.format1.ids import LAST_WINDOW
from streamkpi.join.label_join import LabelJoin
from streamkpi.join.matches import one_step
from streamkpi.join.pending import PendingWindow
from streamkpi.join.seen import SeenDigests
from streamkpi.state.aggregation import aggregate
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.state.clock import DUE_BEFORE, EXPIRED_BEFORE
from streamkpi.state.column_blocks import Table, rows_of
from streamkpi.state.feeds import Feed
from streamkpi.state.tables import role_column, role_types
from streamkpi.state.watermark import Watermark
from streamkpi.times import END_OF_TIME, NO_TIME

Stage: TypeAlias = Callable[[ExecutorTask, BucketStore, EntrySpool], Routed]

_LOTS_A_SAVE = 16  # each is a few megabytes


def run_bucket(
    task: ExecutorTask, stage: Stage, log: Changelog, home: Path, spool: EntrySpool
) -> Routed:
    """One batch of one bucket. What remains of the task's result is the caller's to send."""
    with task.reporting():
        for data in spool.results():
            task.result.merge(data)
        with closing(BucketStore(task.config, task.context.thresholds, log, home)) as store:
            yield from stage(task, store, spool)
            store.commit()


def joined(task: ExecutorTask, store: BucketStore, spool: EntrySpool) -> Routed:
    """The stage that joins a bucket's records. It yields partial results, by shard."""
    return _BucketJoin(task, store).run(spool)


class _DriversWatermark(Watermark):
    """The driver's watermark from before the batch. A batch reads both sources to their ends."""

    def __init__(self, store: BucketStore, context: BatchContext) -> None:
        super().__init__(store.config, store.state)
        self._join, self._is_read = context.join, False
        self.timelines["labels"].closed_before = context.closed_before
        self.labels_keep_up = context.join.labels_keep_up

    def due_before(self) -> int:
        """The batch's own rows wait for the next batch, which may have their labels."""
        return NO_TIME if self._is_read else self._join.due_before

    def labels_due_before(self) -> int:
        return self._join.labels_due_before

    def end_batch(self) -> None:
        self._is_read = True
        self.feeds.add([Feed("predictions", has_ended=True), Feed("labels", has_ended=True)])


class _BucketJoin(LabelJoin):
    """A bucket's label join, which lives for one batch."""

    def __init__(self, task: ExecutorTask, store: BucketStore) -> None:
        self._task, self._store, self._context = task, store, task.context.join
        if released := self._context.released:
            (known := Delta()).set(LAST_WINDOW, released.last_window)
            known.set(DUE_BEFORE, released.evicted_before)
            store.write(known)
        self._seen = SeenDigests(store, store.scratch)
        self._drivers = _DriversWatermark(store, task.context)
        super().__init__(store, self._drivers, self._seen, store.scratch)
        if self.mature_before != NO_TIME:
            self._matcher.last_swept = int(store.windows.start_of(self.mature_before - 1))
        self._delta, self._codec = Delta(), entries.PredictionCodec(task.config)
        self._label_type = role_types(task.config)["y_true"]

    def run(self, spool: EntrySpool) -> Routed:
        task, delta = self._task, self._delta
        for _ in self._steps(spool):
            _save(self._store, delta, self, self._seen)
            self._hand_over()
            if task.result.delta.has_many_panes:
                yield from task.flush(SHARDS)
        task.result.report.join = self._progress()
        _expire_digests(self._seen, self._store, task.context.expired_before)

    def _steps(self, spool: EntrySpool) -> Iterator[None]:
        """Does the batch's work, and yields wherever the changes so far must be saved."""
        context, delta, pending = self._context, self._delta, self._pending
        for start in context.discarded & pending.by_start.keys():
            pending.at(start).aggregated = 0
        yield from self._end(context.finalised)
        for tables in spool.tables(*entries.OLD_KINDS):
            take_over(self._task, tables, self._matcher, self._log, self._seen, delta)
            yield
        self.advance(delta)
        records = spool.tables(EntryKind.PREDICTIONS, EntryKind.LABELS)
        for count, (kind, table) in enumerate(records, 1):
            self._add(kind, table)
            if count % _LOTS_A_SAVE == 0:
                yield
        self._drivers.end_batch()
        self.advance(delta)
        yield
        while self._expiry.step(NO_TIME, delta) or self.aggregate_label_time(delta):
            yield
        windows = pending.by_start.values()
        yield from self._end(
            {x.start for x in windows if x.holds_labels and can_end(x, END_OF_TIME)}
        )
        # What the driver is about to finalise must not take new matches along.
        later = delta.discarded | context.finalised
        while some := _next([x for x in windows if x.unaggregated and x.start not in later]):
            self._aggregator.add_next(some, delta.panes)
            yield

    def _end(self, starts: set[int]) -> Iterator[None]:
        by_start = self._pending.by_start
        while some := _next([by_start[start] for start in starts if start in by_start]):
            self._expiry.end(some, self._delta)
            yield

    def _add(self, kind: EntryKind, table: Table) -> None:
        ids, delta, result = table[entries.JOIN_ID], self._delta, self._task.result
        if kind == EntryKind.PREDICTIONS:
            events = self.add_predictions(self._codec.events_of(table), ids, NO_IDS, delta)
            aggregate(result.delta.panes, result.schema, events)
            return
        values = role_column(table.get(entries.LABEL), self._label_type, len(ids))
        keys = self._ids.as_stored(ids).keys()
        self._matcher.add_labels(keys, table[entries.TIMES], table[entries.DATED], values, delta)

    def _progress(self) -> JoinProgress:
        due_before, needed = self._expiry.due_before, self._log.first_needed
        windows = list(self._pending.of_predictions())
        due = [window for window in windows if window.start < due_before]
        labels = (x.start for x in self._pending.by_start.values() if x.holds_labels)
        return JoinProgress(
            first_pending=min((window.start for window in windows), default=END_OF_TIME),
            first_unswept=min((x.start for x in windows if x.swept < x.rows), default=END_OF_TIME),
            first_label=min(labels, default=END_OF_TIME),
            first_logged=self._log.earliest,
            last_logged=NO_TIME if self._log.latest is None else self._log.latest,
            corrected=self._delta.discarded,
            swept={window.start for window in due if can_end(window, needed)},
            held={window.start for window in due if not can_end(window, needed)},
        )

    def _hand_over(self) -> None:
        own, result = self._delta, self._task.result
        for key, pane in own.panes.items():
            if (other := result.delta.panes.setdefault(key, pane)) is not pane:
                other.merge(pane)
        result.delta.add_counts(own)
        for taken in (own.panes, own.counters, own.settled):
            taken.clear()


def without_repeats(task: ExecutorTask, store: BucketStore, spool: EntrySpool) -> Routed:
    """The first stage of a join with `on`: drops repeated ids, and routes the rest by `on`."""
    seen, buckets = SeenDigests(store, store.scratch), len(task.context.join.buckets)
    for _, table in spool.tables(EntryKind.OLD_IDS):
        seen.add(table[entries.DIGEST], table[entries.TIMES])
    for count, (kind, table) in enumerate(spool.tables(EntryKind.PREDICTIONS)):
        starts = store.windows.start_of(table[entries.TIMES])
        ids = table.pop(entries.OWN_ID, Ids.blank(len(starts)))
        is_new = seen.take_new(entries.digests_of_own_ids(ids), starts, is_by_window=False)
        task.result.delta.count("duplicate", starts[~is_new])
        new = rows_of(table, is_new.nonzero()[0])
        digests = entries.digests_of_join_ids(new[entries.JOIN_ID])
        yield from entries.routed(kind, new, digests, buckets, (0, "", count))
    _save(store, Delta(), seen)
    _expire_digests(seen, store, task.context.expired_before)


def _save(store: BucketStore, delta: Delta, *parts: Checkpointed) -> None:
    for part in parts:
        part.stage(delta)
    store.write(delta)
    for part in parts:
        part.committed()


def _expire_digests(seen: SeenDigests, store: BucketStore, before: int) -> None:
    if before > store.state.get(EXPIRED_BEFORE):
        seen.expire(before, delta := Delta())
        delta.set(EXPIRED_BEFORE, before)
        store.write(delta)


def _next(windows: list[PendingWindow]) -> list[PendingWindow]:
    return one_step(sorted(windows, key=attrgetter("start")), attrgetter("unaggregated"))
