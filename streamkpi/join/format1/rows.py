"""Predictions one row at a time, as a store of format 1 and its Spark checkpoint hold them."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np

from streamkpi.config.features import Features
from streamkpi.config.schema import Config
from streamkpi.ingest.events import Events, FieldValues
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import encode
from streamkpi.metrics.inputs.plain import from_plain
from streamkpi.metrics.task import TASKS, Columns
from streamkpi.state.checkpoint import MapState, StateReader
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


class RowCodec:
    def __init__(self, config: Config, layout: RowLayout, thresholds: Thresholds) -> None:
        self.segments, self._thresholds = layout.segments, thresholds
        self._types = role_types(config)
        self._roles = [role for role in TASKS[config.task].roles if role != "y_true"]
        extras = _extras_of(config)
        self._extras = {at: extras[name] for at, name in enumerate(layout.extras) if name in extras}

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

    def _columns(self, rows: list[Any]) -> Columns:
        return {
            role: from_plain([row[at] for row in rows], self._types[role])
            for at, role in enumerate(self._roles)
        }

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
