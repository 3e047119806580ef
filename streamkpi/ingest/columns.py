"""A batch's columns: `to_array` makes one, and the `as_` functions convert it for validation.

`as_coded`, `as_labels`, `as_text` and `as_numbers` also take a list, such as a sample's values.
"""

import re
import sys
from contextlib import suppress
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.ingest.arrays import MixedArray, NestedArray, ObjectArray
from streamkpi.ingest.parsing.numbers import read_numerals
from streamkpi.metrics.inputs.class_rows import Entries
from streamkpi.metrics.inputs.columns import Coded, Column, Numbers, encode
from streamkpi.metrics.values import is_nan

FEWEST_CONVERTED = 512  # shorter lists stay as objects, since each call to Arrow has a fixed cost

# Arrow gives these back unchanged. It would turn 1 beside 0.5 into 1.0, so types are never mixed.
_ARROW_TYPES = {str: pa.large_string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
# By type id: types that few of Arrow's compute functions take, and what each is cast to.
_WIDENED = {
    pa.string_view().id: pa.large_string(),
    pa.binary_view().id: pa.large_binary(),
    pa.float16().id: pa.float64(),
}
# A table with a null in a column of integers writes them all as floats, such as 3,0 or 3.0e+00.
WHOLE_WITH_COMMA = r"^\s*(-?(?:0|[1-9][0-9]{0,14})),0+\s*$"
_SCIENTIFIC = re.compile(r"\s*-?[0-9]\.[0-9]+e\+[01][0-9]\s*")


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


def as_values(column: Any) -> list[Any]:
    if pa.types.is_null(column.type):  # Arrow converts these one by one
        return [None] * len(column)
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        return list(column.cast(pa.large_binary()).to_pylist())
    except (OverflowError, ValueError):  # a time that Python's datetime cannot hold
        return list(column.cast(pa.string()).to_pylist())


def as_coded(column: Any) -> Coded:
    """Dictionary-encoded, so that each distinct value is validated once."""
    if isinstance(column := as_array(column), MixedArray):
        plain, others = as_coded(column.plain), as_coded(column.others)
        codes = plain.codes.astype(np.intp)
        codes[column.rows] = len(plain.distinct) + others.codes
        return Coded(plain.distinct + others.distinct, codes)
    if pa.types.is_null(column.type):
        return Coded([None], np.zeros(len(column), np.intp))
    if isinstance(column, pa.Array):
        with suppress(pa.ArrowNotImplementedError):
            coded = column.dictionary_encode(null_encoding="encode")
            return Coded(as_values(coded.dictionary), coded.indices.to_numpy())
    return encode(as_values(column))


def as_labels(column: Any, decimal: str | None = None) -> Coded:
    coded = as_coded(column)
    labels = [_as_integer(x, decimal) if type(x) is str else x for x in coded.distinct]
    return Coded(labels, coded.codes)


def as_text(column: Any) -> Any:
    """An Arrow array of the strings, with nulls for other values. None if there are none."""
    if isinstance(column := as_array(column), ObjectArray):
        return column.strings()
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return column if is_text else None


def as_numbers(column: Any, decimal: str | None = None) -> Column:
    """Parses the strings that are numbers. NaN is None, and the rest is left to validation."""
    column = as_array(column)
    if is_number(column.plain if isinstance(column, MixedArray) else column):
        return _of_numbers(column, decimal)
    if pa.types.is_null(column.type):
        return Numbers(np.zeros(len(column)), np.zeros(len(column), np.bool_), {})
    if (text := as_text(column)) is None:
        return _without_nan(as_values(column))
    numbers = _cast_to_floats(text) if decimal != "," else None
    numbers = read_numerals(text, decimal) if numbers is None else numbers
    if (is_plain := ~np.isnan(numbers)).all():
        return numbers
    rest = np.flatnonzero(~is_plain & (text is not column or np.asarray(text.is_valid())))
    values = _without_nan(as_values(take_rows(column, rest)))
    return Numbers(numbers, is_plain, dict(zip(rest.tolist(), values, strict=True)))


def as_compound(column: Any) -> list[Any]:
    """Python values, with Arrow's structs and maps as dicts."""
    values = as_values(column)
    if pa.types.is_struct(column.type):  # it has a field for every class, listed or not
        return [x and {name: p for name, p in x.items() if p is not None} for x in values]
    if pa.types.is_map(column.type) and not pa.types.is_nested(column.type.key_type):
        return [x if x is None else _as_dict(x) for x in values]
    if isinstance(column, ObjectArray) and list in column.value_types:  # pandas holds maps as pairs
        return [_as_dict(x) if type(x) is list and x and type(x[0]) is tuple else x for x in values]
    return values


def _as_dict(pairs: list[Any]) -> Any:
    """Pairs that name a key twice stay pairs, and are rejected."""
    with suppress(TypeError, ValueError):
        if len(mapping := dict(pairs)) == len(pairs):
            return mapping
    return pairs


def as_entries(column: Any, container: type) -> Entries | list[Any]:
    """Lists or dicts, as columns if they came so, and else as `as_compound` gives them."""
    nested = column.plain if isinstance(column, MixedArray) else column
    if not (isinstance(nested, NestedArray) and nested.container is container):
        return as_compound(column)
    rows, keys, items = nested.entries()
    return Entries(
        rows,
        as_coded(items if keys is None else keys),
        None if keys is None else _only_numbers(items),
        nested.lengths >= 0,
        rows[:0] if nested is column else column.rows,
        lambda chosen: as_values(column.take(chosen)),
    )


def as_quantiles(column: Any, decimal: str | None = None) -> Entries | Column:
    """Mappings or lists, or else the numbers of a forecast that has one level."""
    if isinstance(column, pa.Array) and not pa.types.is_nested(column.type):
        return as_numbers(column, decimal)
    entries = as_entries(column, dict)
    return as_numbers(entries, decimal) if isinstance(entries, list) else entries


def _only_numbers(column: Any) -> Column:
    """The numbers, with a gap for any other value."""
    plain = column.plain if isinstance(column, MixedArray) else column
    return as_numbers(plain if is_number(plain) else pa.nulls(len(column)))


def as_array(column: Any) -> Any:
    return ObjectArray(column) if isinstance(column, list) else column


def value_at(column: Any, row: int) -> object:
    return as_values(column.slice(row, 1))[0]


def take_rows(column: Any, rows: NDArray[np.intp]) -> Any:
    try:
        return column.take(rows)
    except pa.ArrowNotImplementedError:
        return to_array([value_at(column, row) for row in rows])


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _of_numbers(column: Any, decimal: str | None) -> Column:
    """For an Arrow array of numbers, which may be mixed with other values."""
    plain, others = column, {}
    if isinstance(column, MixedArray):
        values: Any = as_numbers(column.others, decimal)
        plain, others = column.plain, dict(zip(column.rows.tolist(), values, strict=True))
    numbers = np.asarray(plain.fill_null(0) if plain.null_count else plain)
    is_plain = ~np.isnan(numbers)
    if plain.null_count:
        is_plain &= np.asarray(plain.is_valid())
    return numbers if is_plain.all() else Numbers(numbers, is_plain, others)


def _without_nan(values: list[Any]) -> list[Any]:
    return [None if (isnan(x) if type(x) is float else is_nan(x)) else x for x in values]


def _as_integer(label: str, decimal: str | None) -> str:
    if decimal == "," and (whole := re.match(WHOLE_WITH_COMMA, label)):
        return whole[1]
    if _SCIENTIFIC.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return label


def _cast_to_floats(text: Any) -> NDArray[np.float64] | None:
    try:
        # A failing cast is slow, so a few values go first.
        text.slice(0, 64).cast(pa.float64())
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
