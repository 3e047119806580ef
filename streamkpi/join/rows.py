"""What is kept of a prediction while it waits, and how it is counted once it has a label."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from streamkpi.config.schema import Config
from streamkpi.ingest.validation.predictions import Reading
from streamkpi.join.pending import Cohort, Cohorts, Row
from streamkpi.join.row_extras import ExtrasFormat
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.columns import Coded, encode
from streamkpi.metrics.inputs.plain import as_plain, from_plain
from streamkpi.metrics.task import TASKS
from streamkpi.state.aggregation import Rows, fold
from streamkpi.state.components import Context
from streamkpi.state.panes import Pane, PaneKey
from streamkpi.store.store import Store

MOST_AT_ONCE = 2**15
_MOST_IN_MEMORY = 2**13


class RowFormat:
    def __init__(self, config: Config, segment_fields: list[str], kept: list[str]) -> None:
        """The lists hold all that rows have ever kept, in order."""
        self._config, self.segment_fields = config, segment_fields
        roles = ["y_true", *TASKS[config.task].outputs]
        roles += ["weight"] if config.fields.weight else []
        empty: dict[str, list[Any]] = {role: [] for role in roles}
        self._kinds = config.new_metrics(bins=2).read_columns(empty, {}, as_records=True).columns
        self._extras = ExtrasFormat(config, kept, self._kinds)

    @classmethod
    def of(cls, store: Store) -> "RowFormat":
        return cls(store.config, store.segment_fields(), store.kept_by_rows())

    def pack(
        self,
        reading: Reading,
        rows: Rows,
        slices: Mapping[str, Coded],
        keys: Sequence[bytes],
        id_keys: Sequence[bytes | None],
    ) -> list[Row]:
        """All but `reading` have an item for each of the `rows`."""
        events, extras = reading.events, self._extras.pack(reading.context, rows)
        nothing = [None] * len(rows)
        values = [
            nothing if each is None else as_plain(each[rows])
            for each in list(events.columns.values())[1:]
        ]
        names = [
            list(map(slices[field].distinct.__getitem__, slices[field].codes.tolist()))
            if field in slices
            else nothing
            for field in self.segment_fields
        ]
        segments = zip(*names, strict=True) if names else repeat(())
        return list(map(Row, keys, zip(*values, strict=True), segments, id_keys, extras))

    def fold_next(
        self, cohorts: Cohorts, chosen: Sequence[Cohort], panes: dict[PaneKey, Pane]
    ) -> None:
        """Folds some more of each chosen cohort's matches into `panes`."""
        rows: list[int] = []
        labels: list[Any] = []
        starts: list[int] = []
        for cohort in chosen:
            its_rows, its_labels = cohorts.take_unfolded(cohort, MOST_AT_ONCE)
            rows += its_rows
            labels += its_labels
            starts += [cohort.start] * len(its_rows)
        for at in range(0, len(rows), _MOST_IN_MEMORY):
            some = slice(at, at + _MOST_IN_MEMORY)
            chosen_rows, times = cohorts.read_rows(rows[some]), np.array(starts[some])
            self.fold_rows(chosen_rows, labels[some], times, panes, self.segment_fields)

    def fold_rows(
        self,
        rows: list[Row],
        labels: list[Any],
        starts: Rows,
        panes: dict[PaneKey, Pane],
        fields: Iterable[str],
    ) -> None:
        if not rows:
            return
        (events, context), places = self.unpack(rows, labels), np.arange(len(rows))
        slices = self.slices_of(fields, rows)
        fold(panes, self._config, events, places, starts, slices, context, are_new=False)

    def unpack(self, rows: list[Row], labels: list[Any] | None) -> tuple[Validated, Context]:
        values = ([row.values[at] for row in rows] for at in range(len(self._kinds) - 1))
        roles, kinds = list(self._kinds), list(self._kinds.values())
        columns = dict(zip(roles[1:], map(from_plain, values, kinds[1:]), strict=True))
        if labels is None:
            events = Validated({"y_true": None, **columns}, np.zeros(len(rows), np.bool_))
        else:
            events = Validated({"y_true": from_plain(labels, kinds[0]), **columns})
        return events, self._extras.unpack(rows)

    def slices_of(self, fields: Iterable[str], rows: list[Row]) -> dict[str, Coded]:
        return {field: encode(self.values_of(field, rows)) for field in fields}

    def values_of(self, field: str, rows: list[Row]) -> list[str | None]:
        at = self.segment_fields.index(field)
        return [row.segments[at] if at < len(row.segments) else None for row in rows]
