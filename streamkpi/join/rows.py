"""Predictions one row at a time, as Spark's checkpoints and a store of format 1 hold them."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, Self

import msgspec
import numpy as np

from streamkpi.config.features import Features
from streamkpi.config.schema import Config
from streamkpi.ingest.events import Events, FieldValues
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import encode
from streamkpi.metrics.inputs.plain import as_plain, from_plain
from streamkpi.metrics.task import TASKS, Columns
from streamkpi.state.checkpoint import Delta, MapState, StateReader
from streamkpi.state.tables import role_types
from streamkpi.state.thresholds import Thresholds
from streamkpi.times import Times

_LAYOUT: MapState[list[str]] = MapState("segments", list[str])


class PendingRow(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A prediction that waits. With no values, it is the marker of a label that waits."""

    key: bytes
    values: tuple[Any, ...] = ()  # the task's roles, but for y_true
    segments: tuple[str | None, ...] = ()  # in the order that the store first had their fields
    id_key: bytes | None = None  # where the join is on other fields
    extras: tuple[Any, ...] = ()  # features and a challenger's output, in the store's order


class RowLayout(msgspec.Struct):
    """All that rows have ever held, in order. It only grows, so that older rows stay readable."""

    segments: list[str]
    extras: list[str]

    @classmethod
    def restore(cls, state: StateReader) -> Self:
        stored = state.read(_LAYOUT)
        return cls(stored.get("fields", []), stored.get("extras", []))

    def extend(self, config: Config, delta: Delta) -> Self:
        self.segments = list(dict.fromkeys([*self.segments, *config.segment_columns]))
        self.extras = list(dict.fromkeys([*self.extras, *_extras_of(config)]))
        delta.put(_LAYOUT, "fields", self.segments)
        delta.put(_LAYOUT, "extras", self.extras)
        return self


class RowCodec:
    def __init__(self, config: Config, layout: RowLayout, thresholds: Thresholds) -> None:
        self.segments, self._thresholds = layout.segments, thresholds
        self._types = role_types(config)
        self._roles = [role for role in TASKS[config.task].roles if role != "y_true"]
        extras = _extras_of(config)
        self._extras = {at: extras[name] for at, name in enumerate(layout.extras) if name in extras}

    def pack(self, events: Events) -> list[PendingRow]:
        events = self._thresholds.to_wait(events)
        nothing, segments = [None] * len(events), events.segments
        names = [
            list(map(segments[field].distinct.__getitem__, segments[field].codes.tolist()))
            if field in segments
            else nothing
            for field in self.segments
        ]
        extras: list[list[Any]] = [nothing] * (max(self._extras, default=-1) + 1)
        for at, feature in self._extras.items():
            extras[at] = _plain(events.features[feature]) if feature else self._outputs(events)
        values = self._plain_roles(events.columns, len(events))
        return list(map(PendingRow, repeat(b""), values, _rows(names), repeat(None), _rows(extras)))

    def unpack(
        self, rows: list[PendingRow], labels: list[Any] | None, times: Times, fields: Sequence[str]
    ) -> Events:
        """With the segments of these fields. Without labels, the events count as new ones."""
        truth = None if labels is None else from_plain(labels, self._types["y_true"])
        events = Events(
            times,
            {"y_true": truth, **self._columns([row.values for row in rows])},
            np.zeros(len(rows), np.bool_) if labels is None else None,
            {field: encode(self._segment_values(field, rows)) for field in fields},
            are_new=labels is None,
        )
        features = {}
        for at, feature in self._extras.items():
            # None in a row from before the field was configured.
            values = [row.extras[at] if at < len(row.extras) else None for row in rows]
            if feature is None:
                events.challenger = self._challenger(values)
            else:
                features[feature] = FieldValues.of(values)
        events.features = features
        return self._thresholds.from_waiting(events)

    def _segment_values(self, field: str, rows: list[PendingRow]) -> list[str | None]:
        at = self.segments.index(field)
        return [row.segments[at] if at < len(row.segments) else None for row in rows]

    def _plain_roles(self, columns: Columns, size: int) -> Iterable[tuple[Any, ...]]:
        chosen = map(columns.__getitem__, self._roles)
        return _rows([[None] * size if column is None else as_plain(column) for column in chosen])

    def _columns(self, rows: list[Any]) -> Columns:
        return {
            role: from_plain([row[at] for row in rows], self._types[role])
            for at, role in enumerate(self._roles)
        }

    def _outputs(self, events: Events) -> list[Any]:
        assert events.challenger
        columns, has_output = events.challenger
        assert has_output is not None
        outputs = zip(has_output.tolist(), self._plain_roles(columns, len(events)), strict=True)
        return [output if has_one else None for has_one, output in outputs]

    def _challenger(self, values: list[Any]) -> Validated:
        blank: list[Any] = [
            {} if isinstance(self._types[x], ClassRows) else None for x in self._roles
        ]
        columns = self._columns([blank if each is None else each for each in values])
        return Validated(columns, np.array([each is not None for each in values], np.bool_))


def _extras_of(config: Config) -> dict[str, str | None]:
    """By its name in the layout: a feature, or None for the challenger's output."""
    watched = (
        name for rule in config.alerts for name in rule.watched if name in config.segment_fields
    )
    chosen = Features(config)
    features = [*chosen.named, *chosen.patterns, *watched] if config.window else []
    extras: dict[str, str | None] = {f"feature {name}": name for name in features}
    if config.fields.challenger:
        extras[f"challenger {config.fields.challenger}"] = None
    return extras


def _rows(columns: list[list[Any]]) -> Iterable[tuple[Any, ...]]:
    return zip(*columns, strict=True) if columns else repeat(())


def _plain(feature: FieldValues) -> list[Any]:
    assert feature.numbers is not None
    values: list[Any] = feature.numbers.tolist()
    if (categories := feature.categories) is not None:
        rows = np.flatnonzero(categories.is_filled).tolist()
        for row, code in zip(rows, categories.entry_codes().tolist(), strict=True):
            values[row] = categories.names[code]
    return values
