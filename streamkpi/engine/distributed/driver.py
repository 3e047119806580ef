"""The driver's engine. It takes partial results in place of records, each batch's exactly once."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import msgspec
import numpy as np

from streamkpi.engine.distributed.driver_state import DRIVER, BatchContext, DriverState
from streamkpi.engine.distributed.partial import MOST_WARNINGS, FileFingerprint, PartialResult
from streamkpi.engine.engine import Engine
from streamkpi.errors import SourceError
from streamkpi.ingest.source import Batch, Side
from streamkpi.join.interface import Join
from streamkpi.join.rows import RowLayout
from streamkpi.metrics.inputs import class_reader
from streamkpi.state.checkpoint import Delta, MapState, StateReader
from streamkpi.state.clock import CLOCKS, MATURE_BEFORE
from streamkpi.state.feeds import Feed
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, now

_WAITING: MapState[int] = MapState("spark waiting", int)  # predictions in the join, by window
_FILES: MapState[FileFingerprint] = MapState("spark file", FileFingerprint)
_UNREAD = frozenset(["a batch"])  # as a partition that is behind, it holds the rules back

log = logging.getLogger("streamkpi")


class ExecutorsJoin(Join):
    """What the driver knows of the join that runs on the executors."""

    def __init__(self, state: StateReader) -> None:
        self._waiting = {int(start): count for start, count in state.read(_WAITING).items()}
        self._mature_before = state.get(MATURE_BEFORE)
        self._latest_label = state.get(DRIVER).latest_label

    @property
    def mature_before(self) -> int:
        return self._mature_before

    @property
    def latest_label_window(self) -> int | None:
        return None if self._latest_label == NO_TIME else self._latest_label

    def update(self, driver: DriverState, more_waiting: Mapping[int, int], delta: Delta) -> None:
        waiting, self._latest_label = self._waiting, driver.latest_label
        for start, more in more_waiting.items():
            if (count := waiting.get(start, 0) + more) < 0:
                log.error("Spark's join has given a prediction twice, so a count is too high.")
            waiting[start] = max(count, 0)
            delta.put(_WAITING, str(start), waiting[start])
        # Whatever the watermark says, a window is not mature until all its rows have come out.
        held = (start for start, count in waiting.items() if count and start >= self._mature_before)
        if (mature_before := min([driver.evicted_before, *held])) > self._mature_before:
            self._mature_before = mature_before
            delta.set(MATURE_BEFORE, mature_before)
        for start in [x for x in waiting if x < self._mature_before and not waiting[x]]:
            delta.finalised.add(start)
            delta.put(_WAITING, str(start), None)
            del waiting[start]


class DriverEngine(Engine):
    def __init__(self, store: Store, *, needs_times: bool = False) -> None:
        super().__init__(store, needs_times=needs_times)
        with store.transaction():
            self.state, self.files = store.state.get(DRIVER), store.state.read(_FILES)
            self._row_layout = RowLayout.restore(store.state).extend(store.config, self._delta)
        self._thresholds = store.thresholds
        self._needs_times, self._is_counting, self._is_drained = needs_times, False, False
        self._source_statuses: dict[Feed, Batch] = {}
        self._warned: set[str] = set()

    @property
    def has_windows_to_expire(self) -> bool:
        return self._watermark.due_before() > self.state.evicted_before

    def update_state(self, **changed: Any) -> None:
        self.state = msgspec.structs.replace(self.state, **changed)
        self._delta.set(DRIVER, self.state)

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
    ) -> BatchContext:
        self._is_counting = True
        self._set_drained(is_drained=False)
        # A replay must leave the join as the first attempt did, whose outcomes are in the store.
        if batch == self.state.batch and self.state.context:
            return self.state.context
        return BatchContext(
            batch=batch,
            ingest=self._ingestor.snapshot(),
            needs_times=self._needs_times,
            **self._cutoffs()._asdict(),
            skipped_files=list(skipped_files),
            resumed_files=dict(resumed_files or {}),
            row_layout=self._row_layout,
            thresholds=self._thresholds,
            evicted_before=self.state.evicted_before,
            due_before=self._watermark.due_before(),
            labels_keep_up=self._watermark.labels_keep_up,
        )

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
            before, report = self.state, result.report
            self.update_state(
                batch=context.batch,
                offsets_digest=digest,
                context=context if self._config.labels else None,
                positions=self._positions("predictions"),
                # A watermark takes effect in the batch after the one that sets it.
                evicted_before=before.watermark,
                watermark=max(before.watermark, report.watermark),
                latest_label=max(before.latest_label, report.latest_label),
            )
            if isinstance(self._join, ExecutorsJoin):
                self._join.update(self.state, report.waiting, self._delta)
        self._end_round(result.delta, is_drained=is_drained)

    def on_idle(self) -> None:
        """Called when the sources have nothing new."""
        if not self._is_counting:
            self._end_round(Delta(), is_drained=True)

    def note_files(self, files: Mapping[str, FileFingerprint]) -> None:
        if files:
            self.files = {**self.files, **files}  # anew, since other threads read it
        for path, mark in files.items():
            self._delta.put(_FILES, path, mark)

    def note_dropped(self, count: int) -> None:
        log.error("Spark's watermark has dropped %s records.", f"{count:,}")
        time = self._watermark.clock.event_time
        start = self._store.windows.start_of(now() if time == NO_TIME else time)
        self._delta.counters[start, "dropped"] += count
        self.update_state()

    def _restore_join(self) -> Join:
        return ExecutorsJoin(self._store.state)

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
