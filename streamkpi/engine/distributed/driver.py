"""The engine of a driver. It takes deltas in place of records, each batch's exactly once."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from streamkpi.engine.distributed.driver_state import SPARK, Standing
from streamkpi.engine.distributed.executor import Brief, raise_failure
from streamkpi.engine.distributed.partial import MOST_WARNINGS, Delta, FileMark, Findings, tables_of
from streamkpi.engine.engine import Engine
from streamkpi.engine.ingestor import CLOCKS
from streamkpi.errors import SourceError
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs import class_reader
from streamkpi.state.feeds import Feed
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, now

_WAITING, _FILE = "spark waiting", "spark file"
_UNREAD = frozenset(["a batch"])  # as a partition that is behind, it holds the rules back

log = logging.getLogger("streamkpi")


class RemoteEngine(Engine):
    def __init__(self, store: Store, *, needs_times: bool = False) -> None:
        super().__init__(store, needs_times=needs_times)
        self._needs_times, self._upkeep = needs_times, None  # the rows wait elsewhere
        with store.transaction():
            self.standing = Standing.of(store)
            self.files = {path: FileMark(*mark) for path, mark in store.progress(_FILE).items()}
            self._waiting = {int(start): count for start, count in store.progress(_WAITING).items()}
            self._mature: int = store.progress("time").get("mature", NO_TIME)
            self._row_fields = store.segment_fields(), store.kept_by_rows()
        self._hear_of_labels(self.standing.latest_label)
        self._states: dict[Feed, Batch] = {}
        self._is_counting = self._is_drained = False
        self._warned: set[str] = set()

    @property
    def has_waits_to_end(self) -> bool:
        return self._due_before() > self.standing.evicted_before

    def stand(self, **changed: Any) -> None:
        self.standing = msgspec.structs.replace(self.standing, **changed)
        self._changes.progress[SPARK] = msgspec.to_builtins(self.standing)

    def hear(self, state: Batch, feed: Feed) -> None:
        """Of a source, in a batch without records."""
        self.add(replace(state, behind=frozenset() if self._is_drained else _UNREAD), feed)
        self._states[feed] = replace(state, positions={}, gaps=())
        if state.positions:
            self._stand_at_positions()

    def begin(self, batch: int, skipped_files: Sequence[str] = ()) -> Brief:
        self._is_counting = True
        self._set_drained(is_drained=False)
        # A replay must leave the join as the first attempt did, whose outcomes are in the store.
        if batch == self.standing.batch and self.standing.brief:
            return self.standing.brief
        segment_fields, kept_by_rows = self._row_fields
        return Brief(
            batch=batch,
            known=self._intake.known(),
            needs_times=self._needs_times,
            closed_before=self.watch.closed_before,
            skipped_files=list(skipped_files),
            segment_fields=segment_fields,
            kept_by_rows=kept_by_rows,
            evicted_before=self.standing.evicted_before,
            due_before=self._due_before(),
        )

    def check(self, delta: Delta) -> None:
        """Raises what stands in the way of a delta. It changes nothing, so any thread may."""
        raise_failure(delta.findings)
        for kind, limit in self._intake.class_limits.items():
            new = {name for of, name in delta.changes.progress if of == kind} - limit.known
            if len(limit.known) + len(new) > class_reader.MOST_CLASSES:
                raise SourceError(class_reader.past_the_limit("a class", min(new)))

    def end(self, brief: Brief, delta: Delta, *, is_drained: bool, plan: str | None = None) -> None:
        """With `is_drained`, the batch went to the ends of the sources. All else must be saved."""
        self._is_counting = False
        if brief.batch > self.standing.batch:
            self._take(delta)
            self._end_waits(delta.findings)
            self.stand(batch=brief.batch, plan=plan, brief=brief if self._join else None)
            self._stand_at_positions()
        self._hear_round(delta.changes.progress)
        self._set_drained(is_drained=is_drained)

    def rest(self) -> None:
        """The sources have nothing new."""
        if not self._is_counting:
            self._hear_round([])
            self._set_drained(is_drained=True)

    def note_files(self, files: Mapping[str, FileMark]) -> None:
        if files:
            self.files = {**self.files, **files}  # anew, since other threads read it
            self._changes.progress |= {(_FILE, path): mark for path, mark in files.items()}

    def note_dropped(self, count: int) -> None:
        log.error("Spark's watermark has dropped %s records.", f"{count:,}")
        start = self._config.start_of(self._intake.event_time or now())
        self._changes.tallies[start, "dropped"] += count
        self.stand()

    @property
    def _mature_before(self) -> int:
        return self._mature

    def _due_before(self) -> int:
        return self._config.due_before(self._intake.event_time)

    def _take(self, delta: Delta) -> None:
        changes, new, findings = self._changes, delta.changes, delta.findings
        delta.pool(self._intake.admission)
        for panes, more in zip(tables_of(changes), tables_of(new), strict=True):
            assert not panes
            panes |= more
        changes.add_counts(new)
        self._intake.adopt(new.progress, changes)
        self.records += new.records
        rejected = sum(count for (_, fate), count in new.tallies.items() if fate == "rejected")
        self._reject_log.add(rejected, list(new.rejects))
        self.watch.hear_times(times := np.array(findings.heard, np.int64))
        self.pulse.take(times)
        self.note_files(findings.files)
        for about, warning in findings.warnings.items():
            if about not in self._warned and len(self._warned) < MOST_WARNINGS:
                self._warned.add(about)
                log.warning("%s", warning)

    def _end_waits(self, findings: Findings) -> None:
        """A watermark takes effect in the batch after the one that sets it."""
        changes, waiting, standing = self._changes, self._waiting, self.standing
        self.stand(
            evicted_before=standing.watermark,
            watermark=max(standing.watermark, findings.watermark),
            latest_label=max(standing.latest_label, findings.latest_label),
        )
        self._hear_of_labels(self.standing.latest_label)
        for start, count in findings.waiting.items():
            changes.progress[_WAITING, str(start)] = waiting[start] = waiting.get(start, 0) + count
            if waiting[start] < 0:
                log.error("Spark's join has given a prediction twice, so a count is too high.")
                changes.progress[_WAITING, str(start)] = waiting[start] = 0
        # Whatever the watermark says, a window is not mature until all its rows have come out.
        held = (start for start, count in waiting.items() if count and start >= self._mature)
        if (mature := min([self.standing.evicted_before, *held])) > self._mature:
            changes.progress["time", "mature"] = self._mature = mature
        for start in [start for start in waiting if start < self._mature and not waiting[start]]:
            changes.finished.add(start)
            changes.progress[_WAITING, str(start)] = None
            del waiting[start]

    def _hear_of_labels(self, latest: int) -> None:
        if self._join and latest != NO_TIME:
            self._join.verdicts.latest_elsewhere = latest

    def _hear_round(self, progress: Iterable[tuple[str, str]]) -> None:
        for side, kind in CLOCKS.items():
            self.watch.frontiers.hear_round(side, [name for of, name in progress if of == kind])

    def _set_drained(self, *, is_drained: bool) -> None:
        self._is_drained = is_drained
        for feed, state in self._states.items():
            self.hear(state, feed)

    def _stand_at_positions(self) -> None:
        self.stand(positions=self._positions_after("predictions", self._changes))
