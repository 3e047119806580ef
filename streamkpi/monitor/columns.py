"""Turns a batch's columns, which are lists or Arrow arrays, into what each field's reader takes."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkpi.metrics.columns import Coded, Column, Faults, encode, read_distinct
from streamkpi.monitor.times import EARLIEST, LATEST, NO_TIME, Times, from_epoch, read_time

_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$"
_ISO_DATE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_REFUSED = (pa.ArrowException, OverflowError, UnicodeError)


def as_coded(column: Any) -> Coded:
    if isinstance(column, list):
        return encode(column)
    try:
        coded = _decoded(column).dictionary_encode(null_encoding="encode")
    except pa.ArrowNotImplementedError:
        return encode(_values(column))
    return Coded(_values(coded.dictionary), coded.indices.to_numpy())


def as_values(column: Any) -> list[Any]:
    return column if isinstance(column, list) else _values(column)


def as_numbers(column: Any) -> Column:
    """Floats where that is quick and safe. Whatever else there is stays as it came."""
    if isinstance(column, list):
        return column
    column = _decoded(column)
    if _is_text(column):
        try:
            column = column.cast(pa.float64())
        except pa.ArrowInvalid:
            return _mostly_numbers(column)
    return column.to_numpy() if _is_number(column) and not column.null_count else _values(column)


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


def read_times(column: Any, faults: Faults) -> Times:
    """NO_TIME where a time is missing or refused."""
    times = _plain_times(column)
    rest = np.flatnonzero((times < EARLIEST) | (times >= LATEST))
    if len(rest):
        is_list = isinstance(column, list)
        coded = as_coded([column[row] for row in rest] if is_list else _taken(column, rest))
        refused: Faults = {}
        readings = read_distinct(coded, lambda value: read_time("timestamp", value), refused, None)
        times = times.copy()
        times[rest] = np.array([NO_TIME if at is None else at for at in readings])[coded.codes]
        for row, reason in refused.items():
            faults.setdefault(int(rest[row]), reason)
    return times


def value_at(column: Any, row: int) -> object:
    return column[row] if isinstance(column, list) else _values(column.slice(row, 1))[0]


def _plain_times(column: Any) -> Times:
    """The times that Arrow can read in one go, with NO_TIME for those that need a closer look."""
    unread = np.full(len(column), NO_TIME)
    if isinstance(column, list):
        if set(map(type, column)) - {type(None)} not in ({str}, {int}, {float}, {int, float}):
            return unread
        try:
            column = pa.array(column)
        except _REFUSED:
            return unread
    column = _decoded(column)
    if _is_text(column):
        column = _parsed_times(column)
    if _is_number(column):
        return np.where(np.asarray(column.is_null()), NO_TIME, from_epoch(_filled(column, 0)))
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        times: Times = _filled(column.cast(pa.int64()), 0) // 1000
        return np.where(np.asarray(column.is_null()), NO_TIME, times)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return _filled(column.cast(pa.timestamp("us")).cast(pa.int64()), NO_TIME)
    return unread


def _parsed_times(text: Any) -> Any:
    """Timestamps or numbers, if one spelling fits the whole column. Otherwise the text."""
    zones = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in ("UTC", None)]
    # A failing cast reads the whole column, so a few values choose the type.
    sample = text.drop_null().slice(0, 8)
    dated = pc.all(pc.match_substring_regex(sample, _ISO_DATE)).as_py()
    for kind in zones if dated else [pa.float64() if _has_point(sample) else pa.int64()]:
        with contextlib.suppress(pa.ArrowInvalid):
            sample.cast(kind)
            return text.cast(kind)
    return text


def _has_point(text: Any) -> bool:
    return bool(pc.any(pc.match_substring(text, ".")).as_py())


def _mostly_numbers(text: Any) -> list[Any]:
    plain = pc.match_substring_regex(text, _DECIMAL).fill_null(False)
    values: list[Any] = _filled(pc.if_else(plain, text, None).cast(pa.float64()), 0).tolist()
    others = np.flatnonzero(~np.asarray(plain))
    for row, value in zip(others.tolist(), _values(text.take(others)), strict=True):
        values[row] = value
    return values


def _values(column: Any) -> list[Any]:
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        return list(column.cast(pa.large_binary()).to_pylist())
    except (OverflowError, ValueError):  # a time that Python's datetime cannot hold
        return list(column.cast(pa.string()).to_pylist())


def _taken(column: Any, rows: NDArray[np.intp]) -> Any:
    try:
        return _decoded(column).take(rows)
    except pa.ArrowNotImplementedError:
        return [value_at(column, row) for row in rows]


def _filled(column: Any, instead: int) -> NDArray[Any]:
    return np.asarray(column.fill_null(instead))


def _decoded(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        values = _decoded(column.dictionary)
        return values.take(column.indices)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_binary_view(column.type):
        return column.cast(pa.large_binary())
    return column.cast(pa.float64()) if pa.types.is_float16(column.type) else column


def _is_text(column: Any) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _is_number(column: Any) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))
