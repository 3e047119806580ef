"""What is kept of a prediction while it waits, and how it is counted once it has a label."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from streamkpi.metrics.base import Events
from streamkpi.metrics.columns import Coded, encode
from streamkpi.metrics.plain import as_plain, from_plain
from streamkpi.metrics.tasks import TASKS
from streamkpi.monitor.config import Config
from streamkpi.monitor.folding import Rows, fold
from streamkpi.monitor.join.cohorts import Cohort, Cohorts
from streamkpi.monitor.panes import Pane, PaneKey

MOST_AT_ONCE = 2**15


class Row(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """With no values, it is the marker of a label that waits."""

    key: bytes
    values: tuple[Any, ...] = ()  # the metrics' columns, but for the truth
    segments: tuple[str | None, ...] = ()  # in the order that the store first had their fields
    id_key: bytes | None = None  # where the join is on other fields


encode_row = msgspec.msgpack.Encoder().encode
decode_row = msgspec.msgpack.Decoder(Row).decode


class RowFormat:
    def __init__(self, config: Config, segment_fields: list[str]) -> None:
        self._config, self._segment_fields = config, segment_fields
        roles = ["y_true", *TASKS[config.task]._PREDICTIONS]
        roles += ["weight"] if config.fields.weight else []
        empty: dict[str, list[Any]] = {role: [] for role in roles}
        self._kinds = config.new_metrics(bins=2)._read_columns(empty, {}, as_records=True).columns

    def pack(
        self,
        events: Events,
        rows: Rows,
        slices: Mapping[str, Coded],
        keys: Sequence[bytes],
        id_keys: Sequence[bytes | None],
    ) -> Iterator[bytes]:
        """All but `events` have an item for each of the `rows`."""
        nothing = [None] * len(rows)
        values = [nothing if each is None else as_plain(each[rows]) for each in events.columns[1:]]
        names = [
            list(map(slices[field].distinct.__getitem__, slices[field].codes.tolist()))
            if field in slices
            else nothing
            for field in self._segment_fields
        ]
        segments = zip(*names, strict=True) if names else repeat(())
        return map(encode_row, map(Row, keys, zip(*values, strict=True), segments, id_keys))

    def fold_next(
        self, cohorts: Cohorts, chosen: Sequence[Cohort], panes: dict[PaneKey, Pane]
    ) -> None:
        """Folds some more of each chosen cohort's matches into `panes`."""
        lots = [cohorts.take_unfolded(cohort, MOST_AT_ONCE) for cohort in chosen]
        matches = [match for lot in lots for match in lot]
        starts = np.repeat([cohort.start for cohort in chosen], list(map(len, lots)))
        for at in range(0, len(matches), MOST_AT_ONCE):
            some = matches[at : at + MOST_AT_ONCE]
            rows = list(map(decode_row, cohorts.read_rows(row for row, _ in some)))
            self._fold(rows, [label for _, label in some], starts[at : at + MOST_AT_ONCE], panes)

    def _fold(
        self, rows: list[Row], labels: list[Any], starts: Rows, panes: dict[PaneKey, Pane]
    ) -> None:
        values = ([row.values[at] for row in rows] for at in range(len(self._kinds) - 1))
        events = Events(tuple(map(from_plain, [labels, *values], self._kinds)))
        slices = {
            field: encode([row.segments[at] if at < len(row.segments) else None for row in rows])
            for at, field in enumerate(self._segment_fields)
        }
        fold(panes, self._config, events, np.arange(len(rows)), starts, slices, are_new=False)
