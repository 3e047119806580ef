"""Validated events, as columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamkpi.accumulators.sketch import FieldColumn
from streamkpi.ingest.parsing.ids import Ids
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.class_rows import ClassRows, Indexes
from streamkpi.metrics.inputs.columns import NO_LABEL, Coded, Floats, Mask
from streamkpi.metrics.task import Columns, select_rows
from streamkpi.times import Times

# In an operand or a custom metric's value: the record gives no number. NaN there means that it was
# read before the metric was defined, and the field was not kept.
LACKING = np.inf


@dataclass(frozen=True)
class FieldValues:
    """A feature, or the prediction. Each row has a number, or else NaN and some categories."""

    numbers: Floats | None
    categories: ClassRows | None = None

    @classmethod
    def of(cls, values: Sequence[float | str | None]) -> "FieldValues":
        """Text is a category, and None is neither a number nor a category."""
        names: dict[str, int] = {}
        codes = [
            names.setdefault(x, len(names)) if isinstance(x, str) else NO_LABEL for x in values
        ]
        numbers = np.array([None if isinstance(x, str) else x for x in values], np.float64)
        return cls(numbers, ClassRows.single(list(names), np.array(codes)))

    def __getitem__(self, rows: Any) -> "FieldValues":
        return FieldValues(_taken(self.numbers, rows), _taken(self.categories, rows))


class FieldRows(Mapping[str, FieldValues]):
    """Some rows of several fields. Choosing rows costs the same however many fields there are."""

    def __init__(self, fields: Mapping[str, FieldValues], rows: Indexes) -> None:
        self._fields, self.rows = fields, rows
        self._columns: dict[str | None, list[FieldColumn]] = {}  # shared with those taken from it

    @classmethod
    def of(cls, fields: Mapping[str, FieldValues], size: int) -> "FieldRows":
        return fields if type(fields) is cls else cls(fields, np.arange(size, dtype=np.int64))

    def __getitem__(self, name: str) -> FieldValues:
        return self._fields[name][self.rows]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def take(self, rows: Any) -> "FieldRows":
        taken = FieldRows(self._fields, np.ascontiguousarray(self.rows[rows]))
        taken._columns = self._columns
        return taken

    def columns(self, without: str | None = None) -> list[FieldColumn]:
        """The whole fields, of which `rows` are meant, as sketches read them."""
        if without not in self._columns:
            self._columns[without] = [
                FieldColumn(name, values.numbers, values.categories)
                for name, values in self._fields.items()
                if name != without
            ]
        return self._columns[without]


@dataclass(frozen=True)
class Identities:
    """What finds each event's record again. It stays with the event through the label join."""

    ids: Ids
    times: Times

    def __getitem__(self, rows: Any) -> "Identities":
        return Identities(self.ids[rows], self.times[rows])


@dataclass(slots=True)
class Events:
    """Predictions, with a label or without. Every column has an item for each event."""

    times: Times
    columns: Columns  # the task's inputs, by role
    labelled: Mask | None = None  # None if every event has a label
    segments: Mapping[str, Coded] = field(default_factory=dict)  # a value of None is in no slice
    features: Mapping[str, FieldValues] = field(default_factory=dict)
    challenger: Validated | None = None  # its `labelled` marks the events that it has output for
    # False for events that were counted as predictions before, and now come with their labels.
    are_new: bool = True
    # These two are only for the sample.
    identities: Identities | None = None
    crossed: Mapping[str, Coded] = field(default_factory=dict)  # a cross may pool their values
    # For custom metrics: the fields that they read, and once evaluated, their values by key.
    operands: Mapping[str, Floats] = field(default_factory=dict)
    custom: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Any) -> "Events":
        challenger = self.challenger
        return Events(
            self.times[rows],
            select_rows(self.columns, rows),
            _taken(self.labelled, rows),
            _coded_rows(self.segments, rows),
            FieldRows.of(self.features, len(self)).take(rows) if self.features else {},
            challenger
            and Validated(select_rows(challenger.columns, rows), _taken(challenger.labelled, rows)),
            self.are_new,
            _taken(self.identities, rows),
            _coded_rows(self.crossed, rows),
            self.operands and select_rows(self.operands, rows),
            self.custom and select_rows(self.custom, rows),
        )

    def where(self, mask: Mask) -> "Events":
        return self if mask.all() else self[np.flatnonzero(mask)]


def _coded_rows(columns: Mapping[str, Coded], rows: Any) -> dict[str, Coded]:
    return {name: Coded(each.distinct, each.codes[rows]) for name, each in columns.items()}


def _taken(column: Any, rows: Any) -> Any:
    return None if column is None else column[rows]
