"""What is kept of a prediction while it waits, and how it is counted once it has a label."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from streamkpi.metrics.base import Events
from streamkpi.metrics.columns import Coded, encode
from streamkpi.metrics.plain import as_plain, from_plain
from streamkpi.metrics.tasks import TASKS
from streamkpi.monitor.folding import Rows, fold
from streamkpi.monitor.join.cohorts import Cohort, Cohorts, Row
from streamkpi.monitor.join.extras import ExtrasFormat
from streamkpi.monitor.panes import Pane, PaneKey
from streamkpi.monitor.reading import Reading
from streamkpi.monitor.store import Store

MOST_AT_ONCE = 2**15
_MOST_IN_MEMORY = 2**13


class RowFormat:
    def __init__(self, store: Store) -> None:
        self._config = config = store.config
        self._segment_fields = store.segment_fields()
        roles = ["y_true", *TASKS[config.task]._PREDICTIONS]
        roles += ["weight"] if config.fields.weight else []
        empty: dict[str, list[Any]] = {role: [] for role in roles}
        self._kinds = config.new_metrics(bins=2)._read_columns(empty, {}, as_records=True).columns
        self._extras = ExtrasFormat(config, store.kept_by_rows(), self._kinds)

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
            for field in self._segment_fields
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
            self.fold_rows(chosen_rows, labels[some], times, panes, self._segment_fields)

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
        values = ([row.values[at] for row in rows] for at in range(len(self._kinds) - 1))
        events = Events(tuple(map(from_plain, [labels, *values], self._kinds)))
        slices = {field: encode(self.values_of(field, rows)) for field in fields}
        places, context = np.arange(len(rows)), self._extras.unpack(rows)
        fold(panes, self._config, events, places, starts, slices, context, are_new=False)

    def values_of(self, field: str, rows: list[Row]) -> list[str | None]:
        at = self._segment_fields.index(field)
        return [row.segments[at] if at < len(row.segments) else None for row in rows]
