"""The sampled events of some windows, weighted back to stand for all of their events."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamkpi.alerts.incidents import Span
from streamkpi.analysis.causes.finding import Cause
from streamkpi.analysis.causes.pairs.events import WeightedEvents
from streamkpi.analysis.fields import MISSING, NO_CATEGORY, Values
from streamkpi.metrics.base import Figures
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL, Floats, encode
from streamkpi.metrics.inputs.plain import as_plain
from streamkpi.metrics.task import Loss, ValueType
from streamkpi.query.reader import PaneReader
from streamkpi.state.column_blocks import Table, rows_of
from streamkpi.state.panes import Pane, PaneKind, Panes, PaneSchema
from streamkpi.state.samples.component import (
    CHANCE,
    COPIES,
    KEY,
    EventSample,
    loss_column,
    weighted,
)
from streamkpi.state.tables import ID, TIME, crossed_in, feature_in, feature_names_in, segments_in
from streamkpi.state.windows import OVERALL, Slice, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import format_time

_MOST_EXAMPLES = 5

_MOST_ROWS, _MOST_VALUES = 20_000, 2_000_000
_GOLDEN = 0x9E3779B97F4A7C15  # its multiples spread evenly, and follow no daily cycle


def most_rows(features: int) -> int:
    """Of a period's sample."""
    return min(_MOST_ROWS, _MOST_VALUES // max(features, 1))


def read_sample(
    store: Store,
    span: Window,
    overall: Pane,
    kinds: Collection[PaneKind],
    without: Sequence[Span] = (),
) -> "PeriodSample":
    """`overall` is the merge of the span. Of a long one, only some of the windows are read."""
    if not (store.config.keeps_samples and overall.labelled):
        return PeriodSample(store.schema, {})
    count = store.panes.count_windows(span, kinds=kinds) * store.config.examples
    share = min(most_rows(len(overall.sketches())) / min(count or 1, overall.labelled), 1)
    reader, samples = PaneReader(store, Selection(components=[EventSample.TYPE], kinds=kinds)), []
    spread = 0
    for start, parts in reader.parts(span):
        if not any(first <= start <= last for first, last in without):
            if spread < share * 2**64:
                samples.append(reader.merge(parts, {})[OVERALL].component(EventSample.TYPE))
            spread = (spread + _GOLDEN) % 2**64
    table = weighted(samples)
    return PeriodSample(store.schema, table and table | {CHANCE: table[CHANCE] * share})


def sample_in(store: Store, panes: Panes) -> "PeriodSample":
    """That of a pinned baseline."""
    found = panes[OVERALL].get(EventSample) if OVERALL in panes else None
    return PeriodSample(store.schema, weighted([found] if found else []))


@dataclass(frozen=True)
class PeriodSample:
    schema: PaneSchema
    table: Table  # empty if it has no event
    which: Slice = OVERALL

    def __len__(self) -> int:
        return len(self.table.get(KEY, ()))

    def within(self, which: Slice) -> "PeriodSample":
        if which == OVERALL:
            return self
        fields, rows = self.fields(), np.ones(len(self), np.bool_)
        for field, value in which.to_json().items():
            rows &= fields[field].are(value) if field in fields else value == MISSING
        return PeriodSample(self.schema, rows_of(self.table, rows) if rows.any() else {}, which)

    def weights(self) -> Floats:
        """How much of the events' weight each row stands for."""
        table = self.table
        weights: Floats = table[COPIES] / table[CHANCE] * np.minimum(table.get("weight", 1), 1e200)
        return weights

    def losses(self, loss: Loss) -> Floats:
        """NaN where an event has no such loss, or no rule watched it at the time."""
        figures: Floats = self.table.get(loss_column(loss.name), np.full(len(self), np.nan))
        return np.maximum(loss.offset + loss.sign * figures, 0)

    def fields(self) -> dict[str, Values]:
        """Those that the configuration names, and that have a value in some event."""
        columns, found = crossed_in(self.table) | segments_in(self.table), dict[str, Values]()
        for field in filter(columns.__contains__, self.schema.config.segment_fields):
            names, codes = encode([x or "" for x in columns[field].distinct]), columns[field].codes
            values = Values(np.full(len(self), np.nan), names.distinct, names.codes[codes])
            found[field] = values.without("")
        for name in self.schema.features.among(feature_names_in(self.table) - found.keys()):
            found[name] = self._feature(name)
        return {name: values for name, values in found.items() if _has_values(values)}

    def events(self, loss: Loss) -> WeightedEvents | None:
        """Without the fields of its slice."""
        if not len(self) or not len(rows := self._scored(loss)):
            return None
        return self._all_events(loss)[rows]

    def examples(self, loss: Loss, causes: Sequence[Cause | None]) -> list[list[Figures]]:
        """For each cause, or with None for all events: the highest losses, the latest first."""
        if not len(self):
            return [[] for _ in causes]
        events, rows = self._all_events(loss), self._scored(loss)
        times = self.table.get(TIME, np.zeros(len(self), np.int64))
        rows = rows[np.lexsort((-times[rows], -events.losses[rows]))]
        rows = rows[events.losses[rows] > 0]
        chosen = (rows[events.within(x)[rows]] if x else rows for x in causes)
        return [self._records(each[:_MOST_EXAMPLES], events, loss) for each in chosen]

    def _scored(self, loss: Loss) -> Any:
        return np.flatnonzero(~np.isnan(self.losses(loss)) & (self.weights() > 0))

    def _all_events(self, loss: Loss) -> WeightedEvents:
        fields = {name: x for name, x in self.fields().items() if name not in self.which.fields}
        # Identical events are kept or left out together, so they are one draw unless all are kept.
        copies = np.where(self.table[CHANCE] == 1, self.table[COPIES], 1)
        return WeightedEvents(fields, self.losses(loss), self.weights() / copies, copies)

    def _feature(self, name: str) -> Values:
        values = feature_in(self.table, name, len(self))
        assert values.numbers is not None
        words, codes = (
            values.categories or ClassRows.empty(len(self)),
            np.full(len(self), NO_CATEGORY),
        )
        codes[words.is_filled] = words.entry_codes()
        names = list(dict.fromkeys([*words.names, MISSING]))
        if self.schema.features.is_matched(name):  # a batch without it has no such column
            codes[np.isnan(values.numbers) & ~words.is_filled] = names.index(MISSING)
        return Values(values.numbers, names, codes)

    def _records(self, rows: Any, events: WeightedEvents, loss: Loss) -> list[Figures]:
        table, blank = rows_of(self.table, rows), [None] * len(rows)
        columns: dict[str, list[Any]] = {
            "id": [text or None for text in table[ID].texts()] if ID in table else blank,
            "timestamp": blank,
        }
        if TIME in table and self.schema.config.window:
            columns["timestamp"] = [
                None if x == NO_LABEL else format_time(x) for x in table[TIME].tolist()
            ]
        for role, kind in self.schema.task.roles.items():
            own = _plain(table[role], kind) if role in table else []
            if any(value is not None for value in own):
                columns[role] = own
        columns["loss"] = table[loss_column(loss.name)].tolist() if len(rows) else []
        others: dict[str, list[Any]] = {x: [y] * len(rows) for x, y in self.which.to_json().items()}
        others |= {name: _cells(values[rows]) for name, values in events.fields.items()}
        columns |= {name: cells for name, cells in others.items() if name not in columns}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _has_values(values: Values) -> bool:
    is_named = values.without(MISSING).codes != NO_CATEGORY
    return bool(is_named.any() or not np.isnan(values.numbers).all())


def _plain(column: Any, kind: ValueType) -> list[Any]:
    if kind is ValueType.RANKED_ITEMS:
        column = replace(column, is_ordered=True)
    values = as_plain(column)
    if kind is ValueType.GRADED_ITEMS:  # a block without an entry has no grades either
        return [each or {} for each in values]
    if isinstance(column, ClassRows):
        return values if kind.is_compound else [next(iter(each), None) for each in values]
    is_missing = np.isnan(column) if column.dtype.kind == "f" else column == NO_LABEL
    return [None if lacks else x for x, lacks in zip(values, is_missing.tolist(), strict=True)]


def _cells(values: Values) -> list[Any]:
    names = [*values.categories, None]
    pairs = zip(values.numbers.tolist(), values.without(MISSING).codes.tolist(), strict=True)
    return [number if number == number else names[code] for number, code in pairs]
