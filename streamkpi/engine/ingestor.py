"""All that is done to a batch without the store, and so can be done on another machine too."""

from copy import deepcopy
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from streamkpi.accumulators.clock import CLOCK_SKEW
from streamkpi.config.rules import REJECTED
from streamkpi.config.schema import Config, Side
from streamkpi.config.segments import column_name
from streamkpi.errors import shown
from streamkpi.ingest.parsing.ids import Ids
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
from streamkpi.ingest.validation.segments import SegmentLimit, SegmentUses
from streamkpi.join.digests import digests_of_records
from streamkpi.join.match_log import needs_match_log
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.clock import ARRIVALS, CLOCKS, Followed, Readings, StreamClock
from streamkpi.state.panes import RECORD_OUTCOME, PaneKey, PaneKind, PaneSchema
from streamkpi.state.progress import SAMPLE_IDS
from streamkpi.state.windows import OVERALL
from streamkpi.store.store import Store
from streamkpi.times import EARLIEST, NO_TIME, Times, are_credible, now, parse_duration

R = TypeVar("R", bound=ValidationResult)

OUT_OF_ORDER = {"predictions": "too late for rules", "labels": "label out of order"}


def _further(first: Timed, second: Timed) -> Timed:
    if isinstance(first, bool) or isinstance(second, bool):
        return True
    return max(first, second, key=sum)


TIMED: MapState[Timed] = MapState("timed", Timed, _further)  # by source
# The model's classes and the challenger's, as keys.
CLASSES = MapState[int]("class", int), MapState[int]("challenger class", int)


class Cutoffs(NamedTuple):
    closed_before: int  # the first window that the rules have not closed
    expired_before: int  # the first that retention keeps


class IngestState(msgspec.Struct):
    """What the records so far have settled for those to come."""

    clock: StreamClock
    classes: dict[str, list[str]]  # by the name of their state
    segment_uses: SegmentUses
    timed: dict[str, Timed]
    sampled: list[str]  # the sides that have a sample id

    @classmethod
    def restore(cls, store: Store, clock: StreamClock) -> Self:
        read = store.state.read
        classes = {state.name: list(read(state)) for state in CLASSES}
        return cls(clock, classes, segment_uses(store), read(TIMED), list(read(SAMPLE_IDS)))


def segment_uses(store: Store) -> SegmentUses:
    uses: SegmentUses = {}
    for which, starts in store.panes.slices().items():
        if which.fields:
            uses.setdefault(column_name(which.fields), {})[which.key] = starts
    return uses


class Ingestor:
    """Validates batches, moves their partitions' clocks, and counts the unusable rows."""

    def __init__(self, config: Config, state: IngestState, *, needs_times: bool) -> None:
        self._config, self._schema = config, PaneSchema(config)
        self._windows, self._clock = self._schema.windows, state.clock
        self._timed, self._sampled = dict(state.timed), set(state.sampled)
        self.segment_limit = SegmentLimit(config, state.segment_uses)
        self.class_limits = {each: ClassLimit(state.classes[each.name]) for each in CLASSES}
        limit, challenger_limit = self.class_limits.values()
        self._predictions = PredictionValidator(
            config, self._timed, limit, challenger_limit, needs_times=needs_times
        )
        self._labels = LabelValidator(config, limit) if config.labels else None
        self._has_reject_rule = any(rule.metric == REJECTED for rule in config.alerts)
        self._has_label_rule = needs_match_log(config)

    def snapshot(self) -> IngestState:
        return IngestState(
            deepcopy(self._clock),
            {state.name: list(limit.known) for state, limit in self.class_limits.items()},
            self.segment_limit.uses(),
            dict(self._timed),
            list(self._sampled),
        )

    def predictions(self, batch: Batch, cutoffs: Cutoffs, delta: Delta) -> ValidatedPredictions:
        result = self._predictions.validate(batch)
        # Other models' records and rejected ones move the clock too: they show that time passes.
        times = np.where(result.usable | result.filtered | result.is_timed, result.times, NO_TIME)
        readings = self._move_clock("predictions", batch, times, delta)
        self._clock.note_arrival("prediction", delta)
        if len(rows := np.flatnonzero(readings.strays)) and self._config.window:
            at = np.where(readings.reached[rows] == NO_TIME, times[rows], readings.reached[rows])
            at = np.where(readings.settled[rows] == NO_TIME, np.minimum(at, times[rows]), at)
            delta.count("stray", np.repeat(self._windows.start_of(at), readings.strays[rows]))
        result = self._account(batch, result, times, readings, cutoffs, delta)
        self._keep_sample(batch.side, result.join_ids, delta)
        digests = (
            digests_of_records(batch, result, self._config, self._schema.features)
            if self._config.drops_repeats
            else None
        )
        starts = self._windows.start_of(result.events.times)
        events = self.segment_limit.apply(result.events, starts)
        return replace(result, events=events, digests=digests)

    def labels(self, batch: Batch, cutoffs: Cutoffs, delta: Delta) -> ValidatedLabels:
        assert self._labels
        result = self._labels.validate(batch)
        times = np.where(result.dated, result.times, NO_TIME)
        readings = self._move_clock("labels", batch, times, delta)
        result = self._account(batch, result, times, readings, cutoffs, delta)
        self._move_label_time(batch, result, delta)
        self._keep_sample(batch.side, result.ids, delta)
        return result

    def stage_timed(self, batch: Batch, delta: Delta) -> None:
        """Saves whether the batch's source has timestamps."""
        if batch.side == "predictions" and batch.source in self._timed:
            delta.put(TIMED, batch.source, self._timed[batch.source])

    def adopt(self, others: Delta) -> None:
        """Carries on from where other ingestors have come, whose clocks it may move further."""
        for followed, state in CLOCKS.items():
            for name, clock in others.unsaved(state).items():
                furthest = self._clock.of(followed, name).furthest(clock)
                self._clock.put(followed, name, furthest, others)
        self._clock.arrivals.update(others.unsaved(ARRIVALS))
        for classes, limit in self.class_limits.items():
            limit.known.update(others.unsaved(classes))
        self._timed.update(others.unsaved(TIMED))
        self._sampled.update(others.unsaved(SAMPLE_IDS))

    def _move_clock(self, followed: Followed, batch: Batch, times: Times, delta: Delta) -> Readings:
        before = self._clock.of(followed, batch.partition)
        clock, readings = before.after(times, self._windows.length, now())
        self._clock.put(followed, batch.partition, clock, delta)
        return readings

    def _move_label_time(self, batch: Batch, result: ValidatedLabels, delta: Delta) -> None:
        # In a backlog, Kafka's time is as good as the label's own.
        is_undated = ~result.dated & (result.times >= now() - CLOCK_SKEW)
        is_accepted = result.usable | result.filtered
        times = np.where(is_accepted & ~is_undated, np.minimum(result.times, now()), NO_TIME)
        self._move_clock("accepted labels", batch, times, delta)
        self._clock.note_arrival("label", delta)
        if not result.dated.all():
            self._clock.note_arrival("undated label", delta)
        if is_accepted.any() and is_undated[is_accepted][-1]:
            self._clock.note_arrival("accepted undated label", delta)
        elif is_accepted.any():
            self._clock.note_arrival("accepted dated label", delta)

    def _account(
        self,
        batch: Batch,
        result: R,
        times: Times,
        readings: Readings,
        cutoffs: Cutoffs,
        delta: Delta,
    ) -> R:
        """Rejects the rows that are too old, and counts all that is not plain.

        `times` are those that moved the partition's clock, and NO_TIME for the other rows.
        """
        config, oldest = self._config, self._oldest_kept(readings, cutoffs)
        if config.retention and (is_old := result.usable & (result.times < oldest)).any():
            result = result.rejecting(is_old, f"it is older than retention, {config.retention}")
        if config.alerts:
            starts = self._arrival_windows(readings.reached, times)
            if self._has_reject_rule:
                self._count_for_reject_rules(result, starts.clip(cutoffs.closed_before), delta)
            if batch.side == "predictions" or self._has_label_rule:
                is_late = result.usable & (times != NO_TIME) & (starts > times)
                delta.count(OUT_OF_ORDER[batch.side], self._windows.start_of(times[is_late]))
        if not result.usable.all():
            self._count_skipped(batch, result, oldest, delta)
        for state, limit in self.class_limits.items():
            for name in limit.take_unsaved():
                delta.put(state, name, 1)
        delta.records += batch.size
        return result

    def _oldest_kept(self, readings: Readings, cutoffs: Cutoffs) -> Times | int:
        """The start of the first window that retention keeps, as each record comes."""
        if not self._config.retention:
            return NO_TIME
        length = parse_duration(self._config.retention)
        own = self._windows.start_of(readings.settled.clip(EARLIEST, now()) - length)
        oldest: Times = np.maximum(own, cutoffs.expired_before)
        return oldest

    def _arrival_windows(self, reached: Times, times: Times) -> Times:
        """Each record's own window, or else the first that its partition had not passed by `grace`.

        A record without a time has the window that its partition had reached, or else NO_TIME.
        """
        is_untimed = times == NO_TIME
        is_unknown = is_untimed & (reached == NO_TIME) & (not self._windows.is_global)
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

    def _keep_sample(self, side: Side, ids: Ids, delta: Delta) -> None:
        if side not in self._sampled and len(ids):
            self._sampled.add(side)
            delta.put(SAMPLE_IDS, side, shown(ids[:1].texts()[0]))

    def _count_skipped(
        self, batch: Batch, result: ValidationResult, oldest: Times | int, delta: Delta
    ) -> None:
        # A record whose time is unreadable or too old is counted with the nearest earlier one.
        if (is_timed := (result.times != NO_TIME) & (result.times >= oldest)).all():
            times = result.times
        elif len(timed := np.flatnonzero(is_timed)):
            nearest = np.searchsorted(timed, np.arange(batch.size), side="right") - 1
            times = result.times[timed[nearest.clip(min=0)]]
        else:
            clock = self._clock.of("predictions", batch.partition)
            known = (clock.previous, clock.reached, self._clock.event_time, now())
            is_kept = (time > NO_TIME and time >= np.max(oldest) for time in known)
            times = np.full(batch.size, next(compress(known, is_kept), now()))
        starts = self._windows.start_of(times)
        delta.count("rejected", starts[list(result.row_errors)])
        if batch.side == "labels":
            delta.count("rejected label", starts[list(result.row_errors)])
        delta.count("filtered", starts[result.filtered])
        delta.rejects.extend(rejects_of(batch, result.row_errors))
