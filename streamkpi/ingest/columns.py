"""Turns a batch's columns, which are lists or Arrow arrays, into what each field's reader takes."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.errors import storable
from streamkpi.ingest.parsing.numbers import read_numerals
from streamkpi.metrics.inputs.columns import Coded, Column, encode

# A table that has a gap in a column of whole numbers writes them all as floats.
_WHOLE = re.compile(r"\s*(-?(?:0|[1-9][0-9]{0,14}))(?:,00?|,0{4,})\s*")
_SCIENTIFIC = re.compile(r"\s*-?[0-9]\.[0-9]+e\+[01][0-9]\s*")


def as_coded(column: Any) -> Coded:
    if isinstance(column, list):
        return encode(column)
    try:
        coded = unpacked(column).dictionary_encode(null_encoding="encode")
    except pa.ArrowNotImplementedError:
        return encode(_values(column))
    return Coded(_values(coded.dictionary), coded.indices.to_numpy())


def as_values(column: Any) -> list[Any]:
    return column if isinstance(column, list) else _values(column)


def as_labels(column: Any) -> Coded:
    coded = as_coded(column)
    return Coded([_whole(x) if type(x) is str else x for x in coded.distinct], coded.codes)


def as_text(column: Any) -> Any:
    """An Arrow array of the values that are text, with nulls for others. None if none are."""
    if not isinstance(column, list):
        column = unpacked(column)
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        return column if is_text else None
    kinds = set(map(type, column)) - {type(None)}
    if not any(issubclass(kind, str) for kind in kinds):
        return None
    if kinds != {str}:
        column = [value if isinstance(value, str) else None for value in column]
    try:
        return pa.array(column, pa.large_string())
    except UnicodeError:
        return pa.array([value and storable(value) for value in column], pa.large_string())


def as_numbers(column: Any, decimal: str | None = None) -> Column:
    """Floats where that is quick and safe. Whatever else there is stays as it came."""
    if (text := as_text(column)) is None:
        if isinstance(column, list):
            return column
        column = unpacked(column)
        return column.to_numpy() if is_number(column) and not column.null_count else _values(column)
    numbers = _cast(text) if decimal != "," else None
    numbers = read_numerals(text, decimal) if numbers is None else numbers
    if not len(others := np.flatnonzero(np.isnan(numbers))):
        return numbers
    values: list[Any] = numbers.tolist()
    for row, value in zip(others.tolist(), as_values(taken(column, others)), strict=True):
        values[row] = None if isinstance(value, str) and value.strip().lower() == "nan" else value
    return values


def as_compound(column: Any) -> list[Any]:
    """Lists of labels, or mappings."""
    if isinstance(column, list):
        return column
    values = _values(column)
    if pa.types.is_struct(column.type):  # it has a field for every class, listed or not
        return [x and {name: p for name, p in x.items() if p is not None} for x in values]
    if pa.types.is_map(column.type) and not pa.types.is_nested(column.type.key_type):
        # Pairs that name a class twice stay pairs, and are refused.
        return [dict(x) if x is not None and len(dict(x)) == len(x) else x for x in values]
    return values


def value_at(column: Any, row: int) -> object:
    return column[row] if isinstance(column, list) else _values(column.slice(row, 1))[0]


def _whole(label: str) -> str:
    if whole := _WHOLE.fullmatch(label):
        return whole[1]
    if _SCIENTIFIC.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return label


def _cast(text: Any) -> NDArray[np.float64] | None:
    try:
        # A failing cast is slow, so a few values go first.
        text.slice(0, 64).cast(pa.float64())
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _values(column: Any) -> list[Any]:
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        return list(column.cast(pa.large_binary()).to_pylist())
    except (OverflowError, ValueError):  # a time that Python's datetime cannot hold
        return list(column.cast(pa.string()).to_pylist())


def taken(column: Any, rows: NDArray[np.intp]) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    try:
        return unpacked(column).take(rows)
    except pa.ArrowNotImplementedError:
        return [value_at(column, row) for row in rows]


def unpacked(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        values = unpacked(column.dictionary)
        return values.take(column.indices)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_binary_view(column.type):
        return column.cast(pa.large_binary())
    return column.cast(pa.float64()) if pa.types.is_float16(column.type) else column


def is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
