"""The driver's engine. It takes partial results in place of records, each batch's exactly once."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, get_args

import msgspec
import numpy as np

from streamkpi.engine.distributed.driver_state import (
    DRIVER,
    BatchContext,
    JoinProgress,
    Released,
)
from streamkpi.engine.distributed.executors_join import ExecutorsJoin
from streamkpi.engine.distributed.partial import MOST_WARNINGS, FileFingerprint, PartialResult
from streamkpi.engine.engine import Engine
from streamkpi.errors import SourceError
from streamkpi.ingest.source import Batch, Side
from streamkpi.join.format1.rows import RowLayout
from streamkpi.join.interface import Join
from streamkpi.metrics.inputs import class_reader
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.clock import CLOCKS
from streamkpi.state.feeds import Feed
from streamkpi.state.panes import PaneKind
from streamkpi.state.windows import ALL_TIME, OVERALL
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store

_RELEASED_WAITING: MapState[int] = MapState("spark waiting", int)
_FILES: MapState[FileFingerprint] = MapState("spark file", FileFingerprint)
_UNREAD = frozenset(["a batch"])  # as a partition that is behind, it holds the rules back

log = logging.getLogger("streamkpi")


class DriverEngine(Engine):
    def __init__(self, store: Store, *, needs_times: bool = False) -> None:
        super().__init__(store, needs_times=needs_times)
        with store.transaction():
            self.state, self.files = store.state.get(DRIVER), store.state.read(_FILES)
        self._thresholds = store.thresholds
        self._needs_times, self._is_counting, self._is_drained = needs_times, False, False
        self._source_statuses: dict[Feed, Batch] = {}
        self._warned: set[str] = set()
        if self._config.labels:
            self._cover_new_metrics()

    @property
    def has_join_work(self) -> bool:
        return isinstance(self._join, ExecutorsJoin) and self._join.has_work

    def update_state(self, **changed: Any) -> None:
        self.state = msgspec.structs.replace(self.state, **changed)
        self._delta.set(DRIVER, self.state)
        if isinstance(self._join, ExecutorsJoin):
            self._join.progress = self.state.join

    def on_source_status(self, status: Batch, feed: Feed) -> None:
        """The status is a batch without records."""
        self.add(replace(status, behind=frozenset() if self._is_drained else _UNREAD), feed)
        self._source_statuses[feed] = replace(status, positions={}, gaps=())
        if status.positions:
            self.update_state(positions=self._positions("predictions"))

    def begin(
        self,
        batch: int,
        skipped_files: Sequence[str] = (),
        resumed_files: Mapping[str, Any] | None = None,
        *,
        may_expire: bool = True,
    ) -> BatchContext:
        """Without `may_expire`, the batch may stop short of the sources' ends."""
        self._is_counting = True
        self._set_drained(is_drained=False)
        # A replay must leave the join as the first attempt did, whose outcomes are in the store.
        if batch == self.state.batch and self.state.context:
            return self.state.context
        context = BatchContext(
            batch=batch,
            ingest=self._ingestor.snapshot(),
            needs_times=self._needs_times,
            **self._cutoffs()._asdict(),
            skipped_files=list(skipped_files),
            resumed_files=dict(resumed_files or {}),
            thresholds=self._thresholds,
        )
        if isinstance(self._join, ExecutorsJoin):
            context.join = self._join.context(self.state, may_expire=may_expire)
        return context

    def check(self, result: PartialResult) -> None:
        """Raises what stands in the way of a result. It changes nothing, so any thread may."""
        result.report.raise_failure()
        for classes, limit in self._ingestor.class_limits.items():
            new = result.delta.unsaved(classes).keys() - limit.known
            if len(limit.known) + len(new) > class_reader.MOST_CLASSES:
                raise SourceError(class_reader.past_the_limit("a class", min(new)))

    def end(
        self,
        context: BatchContext,
        result: PartialResult,
        *,
        is_drained: bool,
        digest: str | None = None,
    ) -> None:
        """With `is_drained`, the batch went to the ends of the sources. All else must be saved."""
        self._is_counting = False
        if context.batch > self.state.batch:
            self._add_result(result)
            self.update_state(
                batch=context.batch,
                offsets_digest=digest,
                context=context if self._config.labels else None,
                positions=self._positions("predictions"),
                join=result.report.join or JoinProgress(),
            )
            if isinstance(self._join, ExecutorsJoin):
                self._join.update(context.join, self._delta)
        self._end_round(result.delta, is_drained=is_drained)

    def on_idle(self) -> None:
        """Called when the sources have nothing new."""
        if not self._is_counting:
            self._end_round(Delta(), is_drained=True)

    def note_files(self, files: Mapping[str, FileFingerprint | None]) -> None:
        """None forgets a file."""
        if files:  # a new dict, since other threads read the old one
            self.files = {path: x for path, x in {**self.files, **files}.items() if x}
        for path, mark in files.items():
            self._delta.put(_FILES, path, mark)

    def take_over(self, buckets: list[int], matches: Mapping[int, int], last_window: int) -> None:
        """Starts afresh from a checkpoint of the first release, with these matches by window.

        Where it lacks some, as it does a label from before its prediction's window, the panes
        cannot be aggregated again. So they become final, and only later labels can be corrected.
        """
        store, released = self._store, self.state.released
        assert released
        with store.transaction():
            counts = self._provisional_labels()
            layout = RowLayout.restore(store.state)
            for start in store.state.read(_RELEASED_WAITING):
                self._delta.put(_RELEASED_WAITING, start, None)
        whole = {start for start, count in counts.items() if matches.get(start, 0) == count}
        self._delta.finalised |= counts.keys() - whole
        released = Released(released.batch, released.evicted_before, layout, last_window, whole)
        self.update_state(
            batch=-1,
            offsets_digest=None,
            buckets=buckets,
            join=JoinProgress(corrected=whole),
            released=released,
        )

    def _restore_join(self) -> Join:
        return ExecutorsJoin(self._store.state, self._watermark)

    def _provisional_labels(self) -> dict[int, int]:
        """How many each window has in its provisional panes."""
        panes = self._store.panes
        parts = panes.parts(ALL_TIME, Selection(kinds=[PaneKind.PROVISIONAL]))
        by_window = groupby(parts, attrgetter("start"))
        return {start: panes.merge(own, {})[OVERALL].labelled for start, own in by_window}

    def _cover_new_metrics(self) -> None:
        """As in one process, a new custom metric gets all the labels of the pending windows."""
        keys = {metric.key for metric in self._config.metrics if metric.reads_labels}
        if keys - self.state.custom_metrics and self.state.buckets:
            with self._store.transaction():
                stale = JoinProgress(corrected=set(self._provisional_labels()))
            self.update_state(join=self.state.join.beside(stale))
        if keys != self.state.custom_metrics:
            self.update_state(custom_metrics=keys)

    def _add_result(self, result: PartialResult) -> None:
        delta, new, report = self._delta, result.delta, result.report
        result.pool(self._ingestor.segment_limit)
        self._ingestor.adopt(new)
        assert not delta.panes
        delta.panes = new.panes
        delta.add_counts(new)
        for state, values in new.state.items():
            delta.state.setdefault(state, {}).update(values)
        self.records += new.records
        rejected = sum(n for (_, outcome), n in new.counters.items() if outcome == "rejected")
        self._reject_log.add(rejected, list(new.rejects))
        self.rules.on_predictions(times := np.array(report.times, np.int64))
        self.health.on_predictions(times)
        self.note_files(report.files)
        for about, warning in report.warnings.items():
            if about not in self._warned and len(self._warned) < MOST_WARNINGS:
                self._warned.add(about)
                log.warning("%s", warning)

    def _end_round(self, delta: Delta, *, is_drained: bool) -> None:
        for side in get_args(Side):
            self._watermark.on_round(side, delta.unsaved(CLOCKS[side]))
        self._set_drained(is_drained=is_drained)

    def _set_drained(self, *, is_drained: bool) -> None:
        self._is_drained = is_drained
        for feed, status in self._source_statuses.items():
            self.on_source_status(status, feed)
