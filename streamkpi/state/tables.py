"""Turns events into a table, which waits for their labels or is sampled, and back."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from streamkpi.config.features import Features
from streamkpi.config.schema import Config
from streamkpi.ingest.events import Events, FieldValues, Identities
from streamkpi.ingest.parsing.ids import Ids
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL, Coded
from streamkpi.metrics.task import Columns
from streamkpi.state.column_blocks import Table, missing
from streamkpi.state.thresholds import Thresholds
from streamkpi.times import Times

ID, TIME = "id", "time"

_SEGMENT, _CROSSED, _OPERAND = "segment ", "crossed ", "operand "
_OF_FEATURES = "numbers ", "categories "


def role_types(config: Config) -> Columns:
    """Empty columns, which show the type of each role."""
    template = config.new_metrics(bins=2)
    roles = ["y_true", *template.task.outputs, *(["weight"] if config.fields.weight else [])]
    return template.read_columns({role: [] for role in roles}, {}, as_records=True).columns


def table_of_fields(events: Events, features: Features) -> Table:
    """The events' segments, features, ids and times: all but the task's inputs."""
    table: Table = {_SEGMENT + name: _as_lists(column) for name, column in events.segments.items()}
    table |= {_CROSSED + name: _as_lists(column) for name, column in events.crossed.items()}
    for name in features.among(events.features):
        values = events.features[name]
        table[f"numbers {name}"], table[f"categories {name}"] = values.numbers, values.categories
    if events.identities:
        table |= {ID: events.identities.ids, TIME: events.identities.times}
    return {name: column for name, column in table.items() if column is not None}


def segments_in(table: Table, only: Collection[str] | None = None) -> dict[str, Coded]:
    names = (name.removeprefix(_SEGMENT) for name in table if name.startswith(_SEGMENT))
    return {x: _as_coded(table[_SEGMENT + x]) for x in names if only is None or x in only}


def crossed_in(table: Table) -> dict[str, Coded]:
    names = (name for name in table if name.startswith(_CROSSED))
    return {name.removeprefix(_CROSSED): _as_coded(table[name]) for name in names}


def feature_names_in(table: Table) -> set[str]:
    return {name.partition(" ")[2] for name in table if name.startswith(_OF_FEATURES)}


def feature_in(table: Table, name: str, size: int) -> FieldValues:
    numbers = table[key] if (key := f"numbers {name}") in table else missing(np.float64, size)
    return FieldValues(numbers, table.get(f"categories {name}"))


class TableCodec:
    """A table that lacks a column is from before its field was configured."""

    def __init__(self, config: Config, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._types = {role: like for role, like in role_types(config).items() if role != "y_true"}
        self._features, self._has_windows = Features(config), bool(config.window)
        self._challenger = f"challenger {field}" if (field := config.fields.challenger) else None

    def table_of(self, events: Events) -> Table:
        events = self._thresholds.to_wait(events)
        table = self._of_roles("", events.columns) | table_of_fields(events, self._features)
        table |= {_OPERAND + key: column for key, column in events.operands.items()}
        if self._challenger and events.challenger:
            table |= self._of_roles(f"{self._challenger} ", events.challenger.columns)
            table[self._challenger] = events.challenger.labelled
        return {name: column for name, column in table.items() if column is not None}

    def events_of(self, table: Table, times: Times, fields: Collection[str] | None) -> Events:
        """The rows as events without labels. `fields` limits the segments, unless it is None."""
        size = len(times)
        segments = segments_in(table, fields)
        kept = self._features.matched(feature_names_in(table))
        names = [*self._features.named, *kept] if self._has_windows else []
        features = {name: feature_in(table, name, size) for name in names}
        identities = None
        if TIME in table:
            own_times = np.where(table[TIME] == NO_LABEL, times, table[TIME])
            identities = Identities(table.get(ID) or Ids.blank(size), own_times)
        challenger = None
        if name := self._challenger:
            has_output = table.get(name, missing(np.bool_, size))
            challenger = Validated(self._roles(f"{name} ", table, size), has_output)
        columns = self._roles("", table, size)
        events = Events(
            times,
            columns,
            None,
            segments,
            features,
            challenger,
            False,
            identities,
            crossed_in(table),
            {x.removeprefix(_OPERAND): table[x] for x in table if x.startswith(_OPERAND)},
        )
        return self._thresholds.from_waiting(events)

    def _of_roles(self, prefix: str, columns: Columns) -> Table:
        return {
            prefix + role: column if isinstance(like, ClassRows) else np.asarray(column, like.dtype)
            for role, like in self._types.items()
            if like is not None and (column := columns[role]) is not None
        }

    def _roles(self, prefix: str, table: Table, size: int) -> Columns:
        types = self._types.items()
        return {role: role_column(table.get(prefix + role), like, size) for role, like in types}


def role_column(column: Any, like: Any, size: int) -> Any:
    """A block's column in the type of its role. If the block lacks it, its values are missing."""
    if like is None:
        return None
    if not isinstance(like, ClassRows):
        return missing(like.dtype, size) if column is None else column
    column = ClassRows.empty(size) if column is None else column
    values = None if like.values is None else column.values
    return replace(column, values=values, is_ordered=like.is_ordered)


def _as_lists(column: Coded) -> ClassRows:
    """A value of None is an empty list."""
    codes = column.codes
    if None in column.distinct:
        codes = np.where(np.array([x is None for x in column.distinct])[codes], NO_LABEL, codes)
    return ClassRows.single(column.distinct, codes)


def _as_coded(column: ClassRows) -> Coded:
    assert column.codes is not None
    if len(column.codes) == len(column) and column.is_filled.all():
        return Coded(column.names, column.codes[column.starts])
    codes = np.full(len(column), len(column.names))
    codes[column.is_filled] = column.entry_codes()
    return Coded([*column.names, None], codes)
