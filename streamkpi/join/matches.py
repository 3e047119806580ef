"""Aggregates matches into panes: by prediction time for figures, and by label time for rules."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np

from streamkpi.config.rules import COVERAGE
from streamkpi.config.schema import Config
from streamkpi.config.segments import column_name
from streamkpi.ingest.events import Events
from streamkpi.join.arrays import Items, by_value
from streamkpi.join.format1.tables import Format1Tables
from streamkpi.join.pending import PendingWindow, PendingWindows
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.inputs.columns import Coded, Floats
from streamkpi.metrics.task import LARGEST_LOSS
from streamkpi.state.aggregation import aggregate
from streamkpi.state.clock import MATURE_BEFORE
from streamkpi.state.panes import (
    LABEL_DELAYS,
    OUTPUT_SQUARES,
    OUTPUT_SUMS,
    PREDICTION_WINDOW,
    Pane,
    PaneKey,
    PaneKind,
    PaneSchema,
)
from streamkpi.state.samples.component import EventSample
from streamkpi.state.tables import TableCodec
from streamkpi.state.thresholds import Thresholds
from streamkpi.state.windows import OVERALL, Segment, Slice, Window, Windowing
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import Times

_MOST_AT_ONCE = 2**18
_MOST_WINDOWS = 64


def one_step(
    windows: Iterable[PendingWindow], work: Callable[[PendingWindow], int]
) -> list[PendingWindow]:
    """As many of the first windows as make a short step."""
    chosen: list[PendingWindow] = []
    total = 0
    for window in windows:
        if total >= _MOST_AT_ONCE or len(chosen) == _MOST_WINDOWS:
            break
        chosen.append(window)
        total += work(window)
    return chosen


class MatchAggregator:
    def __init__(self, config: Config, pending: PendingWindows, thresholds: Thresholds) -> None:
        self._config, self._schema = config, PaneSchema(config)
        self._pending, self._codec = pending, TableCodec(config, thresholds)

    def add_next(self, windows: Sequence[PendingWindow], panes: dict[PaneKey, Pane]) -> None:
        """Adds some more of each window's matches to its provisional panes."""
        for events in self.take(windows):
            aggregate(panes, self._schema, events, PaneKind.PROVISIONAL)

    def take(
        self, windows: Sequence[PendingWindow], fields: Collection[str] | None = None
    ) -> Iterator[Events]:
        """Some more of each window's matches, with the segments of these fields or of all."""
        pending = self._pending
        if not (windows := [window for window in windows if window.unaggregated]):
            return
        taken = [pending.take_unaggregated(window, _MOST_AT_ONCE) for window in windows]
        rows, codes = map(np.concatenate, zip(*taken, strict=True))
        starts = np.repeat([each.start for each in windows], [len(each) for each, _ in taken])
        for some, table in pending.read_rows(rows):
            events = self._codec.events_of(table, starts[some], fields)
            yield _labelled(events, pending.codes.decode(rows[some], codes[some]))

    def add_by_label_time(self, logged: Items, panes: dict[PaneKey, Pane]) -> None:
        pending, rows = self._pending, logged["row"].copy()
        for some, table in pending.read_rows(rows):
            events = self._codec.events_of(
                table, logged["window"][some], self._config.segment_columns
            )
            valued = some[has_value := logged["has_value"][some]]
            truth = pending.codes.decode(rows[valued], logged["value"][valued])
            labelled = _labelled(events.where(has_value), truth)
            aggregate(panes, self._schema, labelled, PaneKind.FOR_RULES)
            _add_delays(panes, self._schema, labelled, pending.attribute_of(rows[valued], "start"))
            if _coverage_segments(self._config):
                is_first = logged["is_first"][some] > 0
                starts = pending.attribute_of(rows[some[is_first]], "start")
                _add_coverage(panes, self._schema, events.where(is_first), starts)


def _add_coverage(
    panes: dict[PaneKey, Pane], schema: PaneSchema, events: Events, starts: Times
) -> None:
    """For the rules, of first labels by their own time: the windows of their predictions."""
    numbers = schema.windows.number_of(starts).astype(np.float64)
    for segment in _coverage_segments(schema.config):
        for key, own in _by_pane(events, segment):
            schema.pane_in(panes, key).distribution(PREDICTION_WINDOW).numbers.add(numbers[own])


def _add_delays(
    panes: dict[PaneKey, Pane], schema: PaneSchema, events: Events, starts: Times
) -> None:
    """So that rules can tell a skewed mix of labels. `starts` are of the predictions' windows."""
    if not len(events):
        return
    config, task, number_of = schema.config, schema.task, schema.windows.number_of
    delays = (number_of(events.times) - number_of(starts)).astype(np.float64)
    template, ones = schema.new_pane().metrics, np.ones(len(events))
    rules = [x for x in config.alerts if x.timeline(config) == "labels"]
    explained = [(x, loss) for x in rules if (loss := x.explained_loss(config.task))]
    losses = {
        name: (ones, np.abs(np.nan_to_num(task.loss(name).of_events(template, events.columns))))
        for name in dict.fromkeys([task.loss().name, *(loss for _, loss in explained)])
    }
    # The whole stream has every loss and the output. A slice has only its drift rules' losses.
    sketched = {OVERALL.fields: losses | _output_weights(template, events)}
    for rule, loss in explained:
        if rule.drift:
            sketched.setdefault(rule.segment, {})[loss] = losses[loss]
    for segment, by_name in sketched.items():
        for key, own in _by_pane(events, segment):
            table, some = schema.pane_in(panes, key).component(LABEL_DELAYS).table, delays[own]
            for name, (first, second) in by_name.items():
                table.sketch(name).numbers.add(some, first[own], second[own])


def _output_weights(template: Metrics, events: Events) -> dict[str, tuple[Floats, Floats]]:
    if isinstance(template, BinaryMetrics):
        outputs = template.predicts_positive(events.columns).astype(np.float64)
    elif (outputs := template.task.predicted_numbers(events.columns)) is None:
        return {}
    is_known = ~np.isnan(outputs)
    outputs = np.where(is_known, outputs, 0).clip(-LARGEST_LOSS, LARGEST_LOSS)
    return {
        OUTPUT_SUMS: (np.maximum(outputs, 0), np.maximum(-outputs, 0)),
        OUTPUT_SQUARES: (is_known.astype(np.float64), outputs**2),
    }


def _coverage_segments(config: Config) -> set[Segment]:
    rules = (rule for rule in config.alerts if rule.metric == COVERAGE)
    return {rule.segment for rule in rules if rule.timeline(config) == "labels"}


def _by_pane(events: Events, segment: Segment) -> Iterator[tuple[PaneKey, Any]]:
    for start, rows in by_value(events.times):
        for which, own in _by_slice(events, segment, rows):
            yield PaneKey(PaneKind.FOR_RULES, start, which), own


def _by_slice(events: Events, segment: Segment, rows: Any) -> Iterator[tuple[Slice, Any]]:
    if not segment:
        yield OVERALL, rows
    elif isinstance(column := events.segments.get(column_name(segment)), Coded):
        for code, own in by_value(column.codes[rows].astype(np.int64)):
            if (value := column.distinct[code]) is not None:
                yield Slice.from_key(segment, value), rows[own]


def _labelled(events: Events, truth: Any) -> Events:
    return replace(events, columns={"y_true": truth, **events.columns})


class UnaggregatedMatches:
    """For queries, so that their results are current: the matches that are in no pane yet.

    Use it inside one transaction.
    """

    def __init__(self, store: Store) -> None:
        self._config, self._schema, self._store = store.config, store.schema, store
        self._pending = Format1Tables.of(store) or PendingWindows(store.blobs, store.config)

    def panes(
        self, span: Window, groups: Windowing, selection: Selection
    ) -> Iterator[tuple[PaneKey, Pane]]:
        """Of the windows that start in the span, in order. Ask for each window only once.

        A pane has several windows of one group, and the start of the first of those.
        """
        examples = None if EventSample.TYPE in selection.components else 0
        # A sample has every segment's values.
        fields = None if examples is None else list(map(column_name, selection.segments))
        waiting = (at for at, x in self._pending.by_start.items() if x.aggregated < x.matches)
        starts = sorted(at for at in waiting if span.start <= at < span.end)
        for at in range(0, len(starts), _MOST_WINDOWS):
            panes: dict[PaneKey, Pane] = {}
            some = starts[at : at + _MOST_WINDOWS]
            firsts = np.array([next(own) for _, own in groupby(some, groups.start_of)])
            for events in self._events(some, fields):
                times = firsts[firsts.searchsorted(events.times, "right") - 1]
                grouped = replace(events, times=times)
                aggregate(panes, self._schema, grouped, PaneKind.PROVISIONAL, examples)
            yield from sorted(panes.items(), key=lambda item: item[0].start)

    def lacking_defaults(self, span: Window) -> list[int]:
        """The mature windows that got predictions late, as from a backfill, which still wait.

        Until those take `labels.default`, their matches are a biased sample, and must not count.
        """
        if not self._config.has_default:
            return []
        end = min(span.end, self._store.state.get(MATURE_BEFORE))
        windows = self._pending.by_start.items()
        return sorted(at for at, x in windows if span.start <= at < end and x.rows and not x.swept)

    def _events(self, starts: list[int], fields: list[str] | None) -> Iterator[Events]:
        if isinstance(pending := self._pending, Format1Tables):
            yield from chain.from_iterable(map(pending.unaggregated, starts))
            return
        windows = [pending.by_start[start] for start in starts]
        while windows := [window for window in windows if window.unaggregated]:
            yield from self._aggregator.take(one_step(windows, attrgetter("unaggregated")), fields)

    @cached_property
    def _aggregator(self) -> MatchAggregator:
        assert isinstance(self._pending, PendingWindows)
        return MatchAggregator(self._config, self._pending, self._store.thresholds)
