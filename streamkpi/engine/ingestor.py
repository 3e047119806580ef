"""All that is done to a batch without the store, and so can be done on another machine too."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from streamkpi.config.rules import REJECTED
from streamkpi.config.schema import Config, Side
from streamkpi.errors import shown
from streamkpi.ingest.source import Batch
from streamkpi.ingest.validation.class_limit import ClassLimit
from streamkpi.ingest.validation.labels import LabelValidator, ValidatedLabels
from streamkpi.ingest.validation.predictions import (
    PredictionValidator,
    Timed,
    ValidatedPredictions,
    ValidationResult,
)
from streamkpi.ingest.validation.rejects import rejects_of
from streamkpi.ingest.validation.segments import SegmentLimit
from streamkpi.join.match_log import needs_match_log
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.clock import CLOCKS, PartitionClock, StreamClock
from streamkpi.state.panes import RECORD_OUTCOME, PaneKey, PaneKind, PaneSchema
from streamkpi.state.progress import SAMPLE_IDS
from streamkpi.state.windows import OVERALL
from streamkpi.store.store import Store
from streamkpi.times import EARLIEST, NO_TIME, Times, are_credible, now


def _further(first: Timed, second: Timed) -> Timed:
    if isinstance(first, bool) or isinstance(second, bool):
        return True
    return max(first, second, key=sum)


TIMED: MapState[Timed] = MapState("timed", Timed, _further)  # by source
# The model's classes and the challenger's, as keys.
CLASSES = MapState[int]("class", int), MapState[int]("challenger class", int)


class IngestState(msgspec.Struct):
    """What the records so far have settled for those to come."""

    clock: StreamClock
    classes: dict[str, list[str]]  # by the name of their state
    segment_values: list[tuple[str, str]]
    timed: dict[str, Timed]
    sampled: list[str]  # the sides that have a sample id

    @classmethod
    def restore(cls, store: Store, clock: StreamClock) -> Self:
        read = store.state.read
        classes = {state.name: list(read(state)) for state in CLASSES}
        return cls(clock, classes, segment_values(store), read(TIMED), list(read(SAMPLE_IDS)))


def segment_values(store: Store) -> list[tuple[str, str]]:
    return [pair for which in store.panes.slices() for pair in which.to_json().items()]


class Ingestor:
    """Validates batches, moves their partitions' clocks, and counts the unusable rows."""

    def __init__(self, config: Config, state: IngestState, *, needs_times: bool) -> None:
        self._config, self._schema = config, PaneSchema(config)
        self._windows, self._clock = self._schema.windows, state.clock
        self._timed, self._sampled = dict(state.timed), set(state.sampled)
        self.segment_limit = SegmentLimit(config.max_segment_values, state.segment_values)
        self.class_limits = {each: ClassLimit(state.classes[each.name]) for each in CLASSES}
        limit, challenger_limit = self.class_limits.values()
        self._predictions = PredictionValidator(
            config, self._timed, limit, challenger_limit, needs_times=needs_times
        )
        self._labels = LabelValidator(config, limit) if config.labels else None
        self._has_reject_rule = any(rule.metric == REJECTED for rule in config.alerts)

    def snapshot(self) -> IngestState:
        partitions = {side: dict(clocks) for side, clocks in self._clock.partitions.items()}
        return IngestState(
            StreamClock(partitions, self._clock.event_time),
            {state.name: list(limit.known) for state, limit in self.class_limits.items()},
            self.segment_limit.admitted(),
            dict(self._timed),
            list(self._sampled),
        )

    def predictions(self, batch: Batch, closed_before: int, delta: Delta) -> ValidatedPredictions:
        """`closed_before` is the first window that the rules have not closed."""
        result = self._predictions.validate(batch)
        # Other models' records and rejected ones move the clock too: they show that time passes.
        times = np.where(result.usable | result.filtered | result.is_timed, result.times, NO_TIME)
        windows = self._account(batch, result, times, closed_before, delta)
        self._keep_sample(batch.side, result.join_ids, delta)
        events = self.segment_limit.apply(result.events)
        events.evaluation_windows = None if windows is None else windows[result.usable]
        return replace(result, events=events)

    def labels(
        self, batch: Batch, closed_before: int, delta: Delta
    ) -> tuple[ValidatedLabels, Times | None]:
        """Also returns the evaluation window of each usable label, if there are rules."""
        assert self._labels
        result = self._labels.validate(batch)
        times = np.where(result.dated, result.times, NO_TIME)
        windows = self._account(batch, result, times, closed_before, delta)
        if windows is not None and needs_match_log(self._config):
            is_late = result.usable & result.dated & (windows > times)
            delta.count("label out of order", self._windows.start_of(times[is_late]))
        self._keep_sample(batch.side, result.ids, delta)
        return result, None if windows is None else windows[result.usable]

    def stage_timed(self, batch: Batch, delta: Delta) -> None:
        """Saves whether the batch's source has timestamps."""
        if batch.side == "predictions" and batch.source in self._timed:
            delta.put(TIMED, batch.source, self._timed[batch.source])

    def adopt(self, others: Delta) -> None:
        """Carries on from where other ingestors have come, whose clocks it may move further."""
        for side, state in CLOCKS.items():
            clocks, theirs = self._clock.partitions[side], others.unsaved(state)
            for name, clock in theirs.items():
                theirs[name] = clocks[name] = clocks.get(name, PartitionClock()).furthest(clock)
        for classes, limit in self.class_limits.items():
            limit.known.update(others.unsaved(classes))
        self._timed.update(others.unsaved(TIMED))
        self._sampled.update(others.unsaved(SAMPLE_IDS))

    def _account(
        self, batch: Batch, result: ValidationResult, times: Times, closed_before: int, delta: Delta
    ) -> Times | None:
        """Returns each row's evaluation window, or None if that is always the row's own.

        `times` are those that move the partition's clock, and NO_TIME for the other rows.
        """
        config, clocks = self._config, self._clock.partitions[batch.side]
        clock, windows = clocks.get(batch.partition, PartitionClock()), None
        is_prediction = batch.side == "predictions"
        if config.alerts and (self._has_reject_rule or not (config.is_report and is_prediction)):
            windows = self._evaluation_windows(clock, times)
            if self._has_reject_rule:
                self._count_for_reject_rules(result, np.maximum(windows, closed_before), delta)
        if is_prediction or config.alerts:
            clocks[batch.partition] = clock.after(times, self._windows.length, now())
            delta.put(CLOCKS[batch.side], batch.partition, clocks[batch.partition])
        if not result.usable.all():
            self._count_skipped(batch, result, delta)
        for state, limit in self.class_limits.items():
            for name in limit.take_unsaved():
                delta.put(state, name, 1)
        delta.records += batch.size
        return windows

    def _evaluation_windows(self, clock: PartitionClock, times: Times) -> Times:
        """Each record's own window, or else the first that its partition had not passed by `grace`.

        A record without a time has the window that its partition had reached, or else NO_TIME.
        """
        reached = clock.before_each(times, self._windows.length, now())
        is_untimed = times == NO_TIME
        is_unknown = is_untimed & (reached == NO_TIME)
        reached = np.maximum(reached, EARLIEST)
        floors = EARLIEST if self._config.is_report else reached - self._config.grace_length
        starts = self._windows.start_of(np.where(is_untimed, reached, np.maximum(times, floors)))
        return np.where(is_unknown, NO_TIME, starts)

    def _count_for_reject_rules(
        self, result: ValidationResult, starts: Times, delta: Delta
    ) -> None:
        """Other models' records have no part in the share of rejects."""
        has_window = are_credible(starts, now())
        outcomes = {"usable": result.usable, REJECTED: ~(result.usable | result.filtered)}
        for outcome, rows in outcomes.items():
            counts = np.unique(starts[rows & has_window], return_counts=True)
            for start, count in zip(*(each.tolist() for each in counts), strict=True):
                key = PaneKey(PaneKind.FOR_RULES, start, OVERALL)
                pane = self._schema.pane_in(delta.panes, key)
                pane.distribution(RECORD_OUTCOME).add_counts([(outcome, count)])

    def _keep_sample(self, side: Side, ids: Iterable[str], delta: Delta) -> None:
        if side not in self._sampled and (first := next(iter(ids), None)):
            self._sampled.add(side)
            delta.put(SAMPLE_IDS, side, shown(first))

    def _count_skipped(self, batch: Batch, result: ValidationResult, delta: Delta) -> None:
        # A record without a readable time is counted with the nearest earlier one that has one.
        if len(timed := np.flatnonzero(result.times != NO_TIME)):
            nearest = np.searchsorted(timed, np.arange(batch.size), side="right") - 1
            times = result.times[timed[nearest.clip(min=0)]]
        else:
            clock = self._clock.partitions["predictions"].get(batch.partition, PartitionClock())
            known = (clock.previous, self._clock.event_time, now())
            times = np.full(batch.size, next(x for x in known if x not in (None, NO_TIME)))
        starts = self._windows.start_of(times)
        delta.count("rejected", starts[list(result.row_errors)])
        if batch.side == "labels":
            delta.count("rejected label", starts[list(result.row_errors)])
        delta.count("filtered", starts[result.filtered])
        delta.rejects.extend(rejects_of(batch, result.row_errors))
