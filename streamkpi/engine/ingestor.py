"""All that is done to a batch without the store, and so can be done on another machine too."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from streamkpi.config.rules import REJECTED
from streamkpi.config.schema import Config
from streamkpi.errors import shown
from streamkpi.ingest.source import Batch, Side
from streamkpi.ingest.validation.class_limit import ClassLimit
from streamkpi.ingest.validation.labels import LabelReader, LabelReading
from streamkpi.ingest.validation.predictions import Reader, Reading, Sorting
from streamkpi.ingest.validation.rejects import rejects_of
from streamkpi.ingest.validation.segments import Admission
from streamkpi.join.match_log import keeps_verdicts
from streamkpi.state.aggregation import fold_new
from streamkpi.state.clock import PartitionClock, event_time
from streamkpi.state.evaluation_windows import count_fates, slots_of
from streamkpi.state.panes import Changes
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, Times, now

# The kinds of progress that an intake keeps.
CLOCKS: dict[Side, str] = {"predictions": "clock", "labels": "label clock"}
CLASSES = ("class", "challenger class")
TIMED, SAMPLE = "timed", "sample"


class Known(msgspec.Struct):
    """What the records so far have settled for those to come."""

    clocks: dict[Side, dict[str, PartitionClock]]
    classes: dict[str, list[str]]
    segment_values: list[tuple[str, str]]
    timed: dict[str, Any]
    sampled: list[str]
    event_time: int | None

    @classmethod
    def of(cls, store: Store) -> "Known":
        return cls(
            {
                side: {name: PartitionClock(*at) for name, at in store.progress(kind).items()}
                for side, kind in CLOCKS.items()
            },
            {kind: list(store.progress(kind)) for kind in CLASSES},
            store.segment_values(),
            store.progress(TIMED),
            list(store.progress(SAMPLE)),
            store.progress("time").get("event"),
        )


class Intake:
    def __init__(self, config: Config, known: Known, *, needs_times: bool) -> None:
        self._config, self._window = config, config.window_length or 1
        self.clocks = {side: dict(clocks) for side, clocks in known.clocks.items()}
        self.timed, self._sampled = dict(known.timed), set(known.sampled)
        self.event_time = known.event_time
        self.closed_before = NO_TIME  # for the rules, as the engine last said
        self.admission = Admission(config.max_segment_values)
        self.admission.reset(known.segment_values)
        self.class_limits = {kind: ClassLimit(known.classes[kind]) for kind in CLASSES}
        limit, challenger_limit = self.class_limits.values()
        self._reader = Reader(config, self.timed, limit, needs_times=needs_times)
        self._reader.challenger_limit = challenger_limit
        self._label_reader = LabelReader(config, limit) if config.labels else None
        self._is_replay = not config.state
        self._counts_fates = any(rule.metric == REJECTED for rule in config.alerts)

    def known(self) -> Known:
        return Known(
            {side: dict(clocks) for side, clocks in self.clocks.items()},
            {kind: list(limit.known) for kind, limit in self.class_limits.items()},
            self.admission.admitted(),
            dict(self.timed),
            list(self._sampled),
            self.event_time,
        )

    def count(self, batch: Batch, changes: Changes) -> Reading:
        """Folds records that carry their own labels."""
        reading, slots = self.read_predictions(batch, changes)
        rows = np.flatnonzero(reading.usable)
        slices = self.admission.slices(reading.segments, rows)
        fold_new(changes, self._config, reading, rows, slices, slots)
        return reading

    def read_predictions(self, batch: Batch, changes: Changes) -> tuple[Reading, Times | None]:
        """With each record's window for the rules, or None if that is its own."""
        reading = self._reader.read(batch)
        # Other models' records and rejected ones move the clock too: they show that time passes.
        moves = reading.usable | reading.filtered | reading.is_timed
        slots = self._take(batch, reading, np.where(moves, reading.times, NO_TIME), changes)
        if self._config.labels:
            ids = (reading.joined_on[row] for row in np.flatnonzero(reading.usable))
            self._keep_sample(batch.side, ids, changes)
        return reading, slots

    def read_labels(self, batch: Batch, changes: Changes) -> tuple[LabelReading, Times | None]:
        assert self._label_reader
        reading = self._label_reader.read(batch)
        times = np.where(reading.dated, reading.times, NO_TIME)
        slots = self._take(batch, reading, times, changes)
        if slots is not None and keeps_verdicts(self._config):
            is_late = reading.usable & reading.dated & (slots > times)
            changes.tally("label out of order", self._config.start_of(times[is_late]))
        self._keep_sample(batch.side, reading.ids, changes)
        return reading, slots

    def pass_time(self, batch: Batch, behind: Iterable[str], changes: Changes) -> None:
        """After any batch, empty or not. `behind` are the predictions' partitions with more."""
        clocks, progress = self.clocks[batch.side], changes.progress
        for forgotten in (name for name, at in batch.positions.items() if at is None):
            clocks.pop(forgotten, None)
            progress[CLOCKS[batch.side], forgotten] = None
        if batch.side == "labels":
            return
        if batch.positions and batch.source in self.timed:
            progress[TIMED, batch.source] = self.timed[batch.source]
        if (reached := event_time(self.event_time, clocks, set(behind))) != self.event_time:
            progress["time", "event"] = self.event_time = reached

    def adopt(self, progress: Mapping[tuple[str, str], Any], changes: Changes) -> None:
        """Carries on from where other intakes have come."""
        sides = {kind: side for side, kind in CLOCKS.items()}
        for (kind, name), value in progress.items():
            if kind in sides:
                clocks = self.clocks[sides[kind]]
                value = clocks[name] = clocks.get(name, PartitionClock()).furthest(value)
            elif kind in CLASSES:
                self.class_limits[kind].known.add(name)
            elif kind == TIMED:
                self.timed[name] = value
            elif kind == SAMPLE:
                self._sampled.add(name)
            changes.progress[kind, name] = value

    def _take(self, batch: Batch, sorting: Sorting, times: Times, changes: Changes) -> Times | None:
        """`times` are those that move the partition's clock, and NO_TIME for the other records."""
        config, clocks = self._config, self.clocks[batch.side]
        clock, slots = clocks.get(batch.partition, PartitionClock()), None
        is_prediction = batch.side == "predictions"
        if config.alerts and (self._counts_fates or not (self._is_replay and is_prediction)):
            slots = slots_of(config, clock, times, is_replay=self._is_replay)
            if self._counts_fates:
                count_fates(config, sorting, np.maximum(slots, self.closed_before), changes)
        if is_prediction or config.alerts:
            clock = clocks[batch.partition] = clock.after(times, self._window, now())
            changes.progress[CLOCKS[batch.side], batch.partition] = clock
        self._count_skipped(batch, sorting, changes)
        for kind, limit in self.class_limits.items():
            changes.progress |= {(kind, name): 1 for name in limit.take_unsaved()}
        changes.records += batch.size
        return slots

    def _keep_sample(self, side: Side, ids: Iterable[str], changes: Changes) -> None:
        """An id from each side shows why nothing matches."""
        if side not in self._sampled and (first := next(iter(ids), None)):
            self._sampled.add(side)
            changes.progress[SAMPLE, side] = shown(first)

    def _count_skipped(self, batch: Batch, sorting: Sorting, changes: Changes) -> None:
        if sorting.usable.all():
            return
        # A record without a readable time is booked with the nearest earlier one that has one.
        timed = np.flatnonzero(sorting.times != NO_TIME)
        if len(timed):
            nearest = np.searchsorted(timed, np.arange(batch.size), side="right") - 1
            times = sorting.times[timed[nearest.clip(min=0)]]
        else:
            previous = self.clocks["predictions"].get(batch.partition, PartitionClock()).previous
            known = (time for time in (previous, self.event_time, now()) if time is not None)
            times = np.full(batch.size, next(known))
        starts = self._config.start_of(times)
        changes.tally("rejected", starts[list(sorting.row_errors)])
        if batch.side == "labels":
            changes.tally("rejected label", starts[list(sorting.row_errors)])
        changes.tally("filtered", starts[sorting.filtered])
        changes.rejects.extend(rejects_of(batch, sorting.row_errors))
