"""What is kept of a prediction while it waits, and how it is counted once it has a label."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from streamkpi.metrics.base import Events
from streamkpi.metrics.columns import Coded, encode
from streamkpi.metrics.plain import as_plain, from_plain
from streamkpi.metrics.tasks import TASKS
from streamkpi.monitor.config import Config
from streamkpi.monitor.extras import Context
from streamkpi.monitor.folding import Rows, fold
from streamkpi.monitor.join.cohorts import Cohort, Cohorts, Row
from streamkpi.monitor.join.extras import ExtrasFormat
from streamkpi.monitor.panes import Pane, PaneKey
from streamkpi.monitor.reading import Reading
from streamkpi.monitor.store import Store

MOST_AT_ONCE = 2**15
_MOST_IN_MEMORY = 2**13


class RowFormat:
    def __init__(self, config: Config, segment_fields: list[str], kept: list[str]) -> None:
        """The lists hold all that rows have ever kept, in order."""
        self._config, self.segment_fields = config, segment_fields
        roles = ["y_true", *TASKS[config.task]._PREDICTIONS]
        roles += ["weight"] if config.fields.weight else []
        empty: dict[str, list[Any]] = {role: [] for role in roles}
        self._kinds = config.new_metrics(bins=2)._read_columns(empty, {}, as_records=True).columns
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
        values = [nothing if each is None else as_plain(each[rows]) for each in events.columns[1:]]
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

    def unpack(self, rows: list[Row], labels: list[Any] | None) -> tuple[Events, Context]:
        values = ([row.values[at] for row in rows] for at in range(len(self._kinds) - 1))
        columns = tuple(map(from_plain, values, self._kinds[1:]))
        if labels is None:
            events = Events((None, *columns), np.zeros(len(rows), np.bool_))
        else:
            events = Events((from_plain(labels, self._kinds[0]), *columns))
        return events, self._extras.unpack(rows)

    def slices_of(self, fields: Iterable[str], rows: list[Row]) -> dict[str, Coded]:
        return {field: encode(self.values_of(field, rows)) for field in fields}

    def values_of(self, field: str, rows: list[Row]) -> list[str | None]:
        at = self.segment_fields.index(field)
        return [row.segments[at] if at < len(row.segments) else None for row in rows]
