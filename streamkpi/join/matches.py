"""Aggregates matches into panes: by prediction time for figures, and by label time for rules."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamkpi.config.rules import COVERAGE
from streamkpi.config.schema import Config
from streamkpi.join.pending import PendingRow, PendingWindow, PendingWindows
from streamkpi.join.rows import RowCodec, RowLayout
from streamkpi.state.aggregation import aggregate
from streamkpi.state.panes import PREDICTION_WINDOW, Pane, PaneKey, PaneKind, Panes, PaneSchema
from streamkpi.state.windows import OVERALL, Segment, Slice, Window
from streamkpi.store.store import Store
from streamkpi.times import Times

MOST_AT_ONCE = 2**15
_MOST_IN_MEMORY = 2**13


class Match(NamedTuple):
    row: PendingRow
    label: Any  # None takes back an earlier one
    window: int  # of label time
    prediction_window: int | None  # None unless this is the prediction's first label


class MatchAggregator:
    def __init__(self, config: Config, layout: RowLayout) -> None:
        self._config, self._schema = config, PaneSchema(config)
        self.codec = RowCodec(config, layout)

    def add_next(
        self, pending: PendingWindows, chosen: Sequence[PendingWindow], panes: dict[PaneKey, Pane]
    ) -> None:
        """Adds some more of each chosen window's matches."""
        rows: list[int] = []
        labels: list[Any] = []
        starts: list[int] = []
        for window in chosen:
            its_rows, its_labels = pending.take_unaggregated(window, MOST_AT_ONCE)
            rows += its_rows
            labels += its_labels
            starts += [window.start] * len(its_rows)
        for at in range(0, len(rows), _MOST_IN_MEMORY):
            some = slice(at, at + _MOST_IN_MEMORY)
            self.add(pending.read_rows(rows[some]), labels[some], np.array(starts[some]), panes)

    def add(
        self, rows: list[PendingRow], labels: list[Any], starts: Times, panes: dict[PaneKey, Pane]
    ) -> None:
        if rows:
            events = self.codec.unpack(rows, labels, starts, self.codec.segments)
            aggregate(panes, self._schema, events, PaneKind.PROVISIONAL)

    def add_by_label_time(self, matches: list[Match], panes: dict[PaneKey, Pane]) -> None:
        config, schema = self._config, self._schema
        if valid := [match for match in matches if match.label is not None]:
            rows, labels, windows, _ = map(list, zip(*valid, strict=True))
            events = self.codec.unpack(rows, labels, np.array(windows), config.segments)
            aggregate(panes, schema, events, PaneKind.FOR_RULES)
        rules = [
            x for x in config.alerts if x.metric == COVERAGE and x.timeline(config) == "labels"
        ]
        covered: dict[PaneKey, list[int]] = defaultdict(list)
        for field in {rule.by for rule in rules}:
            for match, which in zip(matches, self._slices(field, matches), strict=True):
                if which and (start := match.prediction_window) is not None:
                    covered[PaneKey(PaneKind.FOR_RULES, match.window, which)].append(start)
        for key, starts in covered.items():
            numbers = schema.windows.number_of(np.array(starts)).astype(np.float64)
            schema.pane_in(panes, key).distribution(PREDICTION_WINDOW).numbers.add(numbers)

    def _slices(self, field: str | None, matches: list[Match]) -> list[Slice | None]:
        if not field:
            return [OVERALL] * len(matches)
        values = self.codec.segment_values(field, [match.row for match in matches])
        return [None if value is None else Slice((field,), (value,)) for value in values]


class UnaggregatedMatches:
    """For queries, so that their results are current: the matches that are in no pane yet.

    Use it inside one transaction.
    """

    def __init__(self, store: Store) -> None:
        self._pending, self._schema = PendingWindows(store.blobs), store.schema
        self._starts = sorted(at for at, x in self._pending.by_start.items() if x.unaggregated)
        self._aggregator = MatchAggregator(store.config, RowLayout.restore(store.state))

    def take(self, span: Window, segments: Collection[Segment]) -> Panes:
        """One pane for each slice of these segments, with all the windows that start in the span.

        Ask for each window only once.
        """
        panes: dict[PaneKey, Pane] = {}
        codec, pending = self._aggregator.codec, self._pending
        fields = [field for field in codec.segments if (field,) in segments]
        first, end = (bisect_left(self._starts, edge) for edge in span)
        for window in map(pending.by_start.__getitem__, self._starts[first:end]):
            while window.unaggregated:
                rows, labels = pending.take_unaggregated(window, _MOST_IN_MEMORY)
                if rows:
                    times = np.zeros(len(rows), np.int64)
                    events = codec.unpack(pending.read_rows(rows), labels, times, fields)
                    aggregate(panes, self._schema, events, PaneKind.PROVISIONAL)
        return {key.slice: pane for key, pane in panes.items()}
