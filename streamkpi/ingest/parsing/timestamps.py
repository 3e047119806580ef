"""Reads a column of times. Each value is parsed by the fastest parser that accepts it."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkpi.config.format_options import FormatOptions
from streamkpi.errors import InvalidEvent, shown
from streamkpi.ingest.arrays import ObjectArray
from streamkpi.ingest.columns import as_coded, as_numbers, as_text, is_number, take_rows, value_at
from streamkpi.ingest.parsing.dates import NO_SUCH_DATE, read_compact, read_dates
from streamkpi.ingest.parsing.matching import matching
from streamkpi.metrics.inputs.columns import RowErrors, read_distinct
from streamkpi.times import EARLIEST, LATEST, NO_TIME, SECOND, Times, from_epoch, read_time

_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,9})?)?"
# What Arrow's casts read. Nanoseconds end in 2262, and later times take a slower parser.
_PLAIN = {
    _ISO + _CLOCK + "(Z|[+-][0-9]{2}:?[0-9]{2})$": pa.timestamp("ns", "UTC"),
    f"{_ISO}({_CLOCK})?$": pa.timestamp("ns"),
    "^-?[0-9]{1,19}$": pa.int64(),
    r"^-?[0-9]{1,19}\.[0-9]+$": pa.float64(),
}
_SERIAL_EPOCH = 25_569  # 1 January 1970


def read_times(column: Any, row_errors: RowErrors, format_options: FormatOptions) -> Times:
    """NO_TIME where a time is missing or invalid."""
    times = np.full(len(column), NO_TIME)
    rest = np.arange(len(column))
    for read in _READERS:
        if (found := read(column, format_options)) is not None:
            known = (found >= EARLIEST) & (found < LATEST)
            if len(rest) == len(times) and known.all():
                return found
            times[rest[known]] = found[known]
            for row in np.flatnonzero(found == NO_SUCH_DATE).tolist():
                reason = f"timestamp is no date of the calendar: {shown(value_at(column, row))}"
                row_errors.setdefault(int(rest[row]), reason)
                known[row] = True
            if isinstance(column, pa.Array) and column.null_count:
                known |= np.asarray(column.is_null())
            if known.all():
                return times
            column, rest = take_rows(column, np.flatnonzero(~known)), rest[~known]
    coded = as_coded(column)
    errors: RowErrors = {}
    readings = read_distinct(coded, lambda value: _read_one(value, format_options), errors, NO_TIME)
    times[rest] = np.array(readings, np.int64)[coded.codes]
    for row, reason in errors.items():
        row_errors.setdefault(int(rest[row]), reason)
    return times


def _read_one(value: object, format_options: FormatOptions) -> int:
    try:
        instant = read_time("timestamp", value, format_options.zone)
    except InvalidEvent as error:
        hint = f" (date_order is {format_options.date_order})" if format_options.date_order else ""
        raise InvalidEvent(f"{error}{hint}") from None
    return NO_TIME if instant is None else instant


def _read_typed(column: Any, format_options: FormatOptions) -> Times | None:
    """Numbers, and Arrow's own times."""
    if isinstance(column, ObjectArray) and (column := column.numbers()) is None:
        return None
    is_time = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    if not (is_time or is_number(column)):
        return None
    try:
        given = column.drop_null() if column.null_count else column
        found = (_from_arrow if is_time else _from_numbers)(given, format_options)
    except pa.ArrowInvalid:
        return None
    if not column.null_count:
        return found
    times = np.full(len(column), NO_TIME)
    times[np.asarray(column.is_valid())] = found
    return times


def _from_arrow(column: Any, format_options: FormatOptions) -> Times:
    if getattr(column.type, "unit", None) == "ns":
        times = np.asarray(column.view(pa.int64())) // 1000
    else:
        times = np.array(column.cast(pa.timestamp("us")).view(pa.int64()))
    return times if getattr(column.type, "tz", None) else format_options.instants(times)


def _from_numbers(column: Any, format_options: FormatOptions) -> Times:
    numbers = np.asarray(column)
    compact = read_compact(numbers) if numbers.itemsize >= 4 else None
    return from_epoch(numbers) if compact is None else format_options.instants(compact)


def _read_serial(column: Any, format_options: FormatOptions) -> Times | None:
    if not format_options.has_serial_dates:
        return None
    days = serial_days(column)
    # Spreadsheets keep milliseconds at best, and write 13:00 as 0.541666666.
    seconds = np.round(np.nan_to_num(days - _SERIAL_EPOCH) * 86_400).astype(np.int64)
    return format_options.instants(np.where(np.isnan(days), NO_TIME, seconds * SECOND))


def serial_days(column: Any) -> NDArray[np.float64]:
    """The numbers that a spreadsheet has for the days from 1982 to 2064, and NaN for all else."""
    numbers: Any = as_numbers(column)
    days = (
        x if isinstance(x, int | float | np.number) and 30_000 <= x < 60_000 else np.nan
        for x in numbers
    )
    return np.fromiter(days, np.float64)


def _read_cast(pattern: str, kind: Any, column: Any, format_options: FormatOptions) -> Times | None:
    if (text := as_text(column)) is None:
        return None
    # Python's own patterns, since each call to Arrow waits for the GIL behind a busy reader.
    first = (text.drop_null() if text.null_count else text).slice(0, 16).cast(pa.large_binary())
    if not any(fits := [re.fullmatch(pattern.encode(), each) for each in first.to_pylist()]):
        return None
    # A cast to a number also takes forms such as 0x10, so those are always matched first.
    if pa.types.is_timestamp(kind) and all(fits):
        with suppress(pa.ArrowInvalid):
            return _read_typed(text.cast(kind), format_options)
    with suppress(pa.ArrowInvalid):
        plain = pc.if_else(matching(text, pattern), text, None)
        return _read_typed(plain.cast(kind), format_options)
    return None


def _read_free_form(column: Any, format_options: FormatOptions) -> Times | None:
    return None if (text := as_text(column)) is None else read_dates(text, format_options)


_READERS: list[Callable[[Any, FormatOptions], Times | None]] = [
    *(_read_serial, _read_typed),
    *(partial(_read_cast, pattern, kind) for pattern, kind in _PLAIN.items()),
    _read_free_form,
]
