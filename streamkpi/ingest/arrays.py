"""Converts whatever a source gives for a field into the array that a `Batch` holds."""

import sys
from contextlib import suppress
from functools import cached_property
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.errors import storable

FEWEST_CONVERTED = 512  # shorter lists stay as objects, since each call to Arrow has a fixed cost

# Arrow gives these back unchanged. It would turn 1 beside 0.5 into 1.0, so types are never mixed.
_ARROW_TYPES = {str: pa.large_string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
# By type id: types that few of Arrow's compute functions take, and what each is cast to.
_WIDENED = {
    pa.string_view().id: pa.large_string(),
    pa.binary_view().id: pa.large_binary(),
    pa.float16().id: pa.float64(),
}


class ObjectArray:
    """Mixed, nested or arbitrary Python values, behind the methods of an Arrow array."""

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

    def slice(self, offset: int, length: int) -> "ObjectArray":
        return ObjectArray(self._values[offset : offset + length])

    def take(self, rows: NDArray[np.intp]) -> "ObjectArray":
        return ObjectArray([self._values[row] for row in rows.tolist()])

    def strings(self) -> Any:
        """An Arrow array of the strings, with nulls for other values. None if there are none."""
        if not any(issubclass(each, str) for each in self.value_types):
            return None
        values = [value if isinstance(value, str) else None for value in self._values]
        try:
            return pa.array(values, pa.large_string())
        except UnicodeError:
            return pa.array([value and storable(value) for value in values], pa.large_string())

    def numbers(self) -> Any:
        """The same for ints and floats. Also None if one Arrow type cannot hold them all."""
        if self.value_types & {int, float}:
            with suppress(pa.ArrowException, OverflowError):
                return pa.array([x if type(x) in (int, float) else None for x in self._values])
        return None


def to_array(column: Any) -> Any:
    """A plain Arrow array for a list or any Arrow array, or else an `ObjectArray`."""
    if isinstance(column, list):
        return _from_list(column)
    if isinstance(column, pa.DictionaryArray):
        return to_array(column.dictionary).take(column.indices)
    return column.cast(_WIDENED[column.type.id]) if column.type.id in _WIDENED else column


def _from_list(values: list[Any]) -> Any:
    objects = ObjectArray(values)
    # Arrow imports pandas to convert a list, and only about a million records would repay that.
    if len(values) < FEWEST_CONVERTED or "pandas" not in sys.modules:
        return objects
    if not objects.value_types:
        return pa.nulls(len(values))
    first, *others = objects.value_types
    if first in _ARROW_TYPES and not others:
        with suppress(OverflowError, UnicodeError):  # past 64 bits, or a lone surrogate
            return pa.array(values, _ARROW_TYPES[first])
    return objects
