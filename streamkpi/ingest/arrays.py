"""Columns that Arrow cannot hold, behind the methods of an Arrow array."""

import builtins
from contextlib import suppress
from functools import cached_property
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.errors import storable
from streamkpi.ingest.paths import Several
from streamkpi.metrics.inputs.columns import Mask

Rows = NDArray[np.intp]

_PYTHON_TYPES = {pa.large_string(): str, pa.float64(): float, pa.int64(): int, pa.bool_(): bool}


class ObjectArray:
    """Mixed, nested or arbitrary Python values."""

    type = pa.opaque(pa.null(), "object", "python")

    def __init__(self, values: list[Any]) -> None:
        self._values = values

    @cached_property
    def value_types(self) -> set[Any]:
        return set(map(type, self._values)) - {NoneType}

    def __len__(self) -> int:
        return len(self._values)

    def to_pylist(self) -> list[Any]:
        return self._values

    def slice(self, offset: int, length: int) -> Any:
        return self.take(np.arange(offset, min(offset + length, len(self))))

    def take(self, rows: Rows) -> Any:
        return ObjectArray([self._values[row] for row in rows.tolist()])

    def strings(self) -> Any:
        """An Arrow array of the strings, with nulls for other values. None if there are none."""
        if not any(issubclass(each, str) for each in self.value_types):
            return None
        values = [value if isinstance(value, str) else None for value in self.to_pylist()]
        try:
            return pa.array(values, pa.large_string())
        except UnicodeError:
            return pa.array([value and storable(value) for value in values], pa.large_string())

    def numbers(self) -> Any:
        """The same for ints and floats. Also None if one Arrow type cannot hold them all."""
        if self.value_types & {int, float}:
            with suppress(pa.ArrowException, OverflowError):
                return pa.array([x if type(x) in (int, float) else None for x in self.to_pylist()])
        return None


class NestedArray(ObjectArray):
    """A list, a dict or a `Several` in each row, whose items are one column. So are dicts' keys."""

    def __init__(
        self, container: builtins.type, starts: Rows, lengths: Rows, items: Any, keys: Any = None
    ) -> None:
        """A length of -1 is a null."""
        self.container, self.starts, self.lengths = container, starts, lengths
        self.items, self.keys = items, keys

    @cached_property
    def value_types(self) -> set[Any]:
        return {self.container} if (self.lengths >= 0).any() else set()

    def __len__(self) -> int:
        return len(self.starts)

    def entries(self) -> tuple[Rows, Any, Any]:
        """The row, the key and the item of each entry, in the order of the rows."""
        lengths = self.lengths.clip(min=0)
        rows = np.repeat(np.arange(len(self)), lengths)
        shifts = self.starts - (np.cumsum(lengths) - lengths)
        if len(rows) == len(self.items) and not shifts[lengths > 0].any():
            return rows, self.keys, self.items
        places = np.arange(len(rows)) + shifts[rows]
        return rows, None if self.keys is None else self.keys.take(places), self.items.take(places)

    def to_pylist(self) -> list[Any]:
        _, keys, items = self.entries()
        values = items.to_pylist()
        values = values if keys is None else list(zip(keys.to_pylist(), values, strict=True))
        ends = np.cumsum(self.lengths.clip(min=0)).tolist()
        return [
            None if length < 0 else self.container(values[end - length : end])
            for end, length in zip(ends, self.lengths.tolist(), strict=True)
        ]

    def take(self, rows: Rows) -> "NestedArray":
        starts, lengths = self.starts[rows], self.lengths[rows]
        return NestedArray(self.container, starts, lengths, self.items, self.keys)


class MixedArray(ObjectArray):
    """An array with Python values in a few rows, so that they do not slow the others down."""

    def __init__(self, plain: Any, rows: Rows, others: list[Any]) -> None:
        """`plain` is an Arrow array or a `NestedArray`, and is null in the `rows`."""
        self.plain, self.rows, self.others = plain, rows, ObjectArray(others)

    @cached_property
    def value_types(self) -> set[Any]:
        if isinstance(self.plain, NestedArray):
            return self.others.value_types | self.plain.value_types
        has_values = self.plain.null_count < len(self)
        return self.others.value_types | ({_PYTHON_TYPES[self.plain.type]} if has_values else set())

    @cached_property
    def places(self) -> Rows:
        """Each row's place among the others, or -1."""
        places = np.full(len(self), -1)
        places[self.rows] = np.arange(len(self.rows))
        return places

    def __len__(self) -> int:
        return len(self.plain)

    def to_pylist(self) -> list[Any]:
        values: list[Any] = self.plain.to_pylist()
        for row, value in zip(self.rows.tolist(), self.others.to_pylist(), strict=True):
            values[row] = value
        return values

    def take(self, rows: Rows) -> Any:
        return take_or_null(self, rows)

    def strings(self) -> Any:
        return self._merged(self.plain.type == pa.large_string(), self.others.strings())

    def numbers(self) -> Any:
        is_numeric = self.plain.type in (pa.int64(), pa.float64())
        others = self.others.numbers()
        if is_numeric and others is not None and others.type != self.plain.type:
            return super().numbers()
        return self._merged(is_numeric, others)

    def _merged(self, takes_plain: bool, others: Any) -> Any:
        if others is None or not takes_plain:
            own = self.plain if takes_plain else None
            return own if others is None else take_or_null(others, self.places)
        rows = np.where(self.places < 0, np.arange(len(self)), len(self) + self.places)
        return pa.concat_arrays([self.plain, others]).take(rows)


def mixed(array: Any, rows: Rows, values: list[Any]) -> Any:
    """The array, with these values in rows where it is null."""
    kept = [at for at, value in enumerate(values) if value is not None]
    if not kept:
        return array
    rows, values = rows[kept], [values[at] for at in kept]
    if not isinstance(array, MixedArray):
        return MixedArray(array, rows, values)
    return MixedArray(array.plain, np.append(array.rows, rows), array.others.to_pylist() + values)


def take_or_null(array: Any, rows: Rows) -> Any:
    """As `take`, with a null for each -1. The array is Arrow's, nested or mixed."""
    if isinstance(array, MixedArray):
        own = np.flatnonzero(rows >= 0)
        own = own[array.places[rows[own]] >= 0]
        others = array.others.take(array.places[rows[own]]).to_pylist()
        return mixed(take_or_null(array.plain, rows), own, others)
    if isinstance(array, NestedArray):
        starts, lengths = np.append(array.starts, 0)[rows], np.append(array.lengths, -1)[rows]
        return NestedArray(array.container, starts, lengths, array.items, array.keys)
    return array.take(from_numpy(pa.int64(), rows >= 0, rows.astype(np.int64)))


def from_numpy(kind: Any, is_valid: Mask, *buffers: NDArray[Any]) -> Any:
    """An Arrow array over these buffers, without a copy."""
    validity = None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(is_valid), [validity, *map(pa.py_buffer, buffers)])


def holds_batches(array: Any) -> bool:
    return isinstance(array, ObjectArray) and Several in array.value_types


def has_any_value(column: Any) -> bool:
    if isinstance(column, ObjectArray):
        return bool(column.value_types)
    return bool(column.null_count < len(column))
