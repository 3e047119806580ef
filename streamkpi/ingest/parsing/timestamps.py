"""Reads a column of times. Each value is parsed by the fastest parser that accepts it."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkpi.config.format_options import FormatOptions
from streamkpi.errors import InvalidEvent, shown
from streamkpi.ingest.arrays import ObjectArray
from streamkpi.ingest.columns import as_coded, as_text, is_number, take_rows, value_at
from streamkpi.ingest.parsing.dates import NO_SUCH_DATE, read_compact, read_dates
from streamkpi.ingest.parsing.matching import matching
from streamkpi.ingest.parsing.serial_dates import read_serial_dates
from streamkpi.metrics.inputs.columns import RowErrors, read_distinct
from streamkpi.times import EARLIEST, LATEST, NO_TIME, Times, from_epoch, read_time

_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,9})?)?"
# What Arrow's casts read. Nanoseconds end in 2262, and later times take a slower parser.
_PLAIN = {
    _ISO + _CLOCK + "(Z|[+-][0-9]{2}:?[0-9]{2})$": pa.timestamp("ns", "UTC"),
    f"{_ISO}({_CLOCK})?$": pa.timestamp("ns"),
    "^-?[0-9]{1,19}$": pa.int64(),
    r"^-?[0-9]{1,19}\.[0-9]+$": pa.float64(),
}


def read_times(column: Any, row_errors: RowErrors, options: FormatOptions) -> Times:
    """NO_TIME where a time is missing or invalid."""
    times = np.full(len(column), NO_TIME)
    rest = np.arange(len(column))
    for read in _READERS:
        if (found := read(column, options)) is not None:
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
    readings = read_distinct(coded, lambda value: _read_one(value, options), errors, NO_TIME)
    times[rest] = np.array(readings, np.int64)[coded.codes]
    for row, reason in errors.items():
        row_errors.setdefault(int(rest[row]), reason)
    return times


def _read_one(value: object, options: FormatOptions) -> int:
    try:
        instant = read_time("timestamp", value, options.zone)
    except InvalidEvent as error:
        hint = f" (date_order is {options.date_order})" if options.date_order else ""
        raise InvalidEvent(f"{error}{hint}") from None
    return NO_TIME if instant is None else instant


def _read_typed(column: Any, options: FormatOptions) -> Times | None:
    """Numbers, and Arrow's own times."""
    if isinstance(column, ObjectArray) and (column := column.numbers()) is None:
        return None
    if not (
        is_number(column) or pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    ):
        return None
    if column.null_count:
        times, found = np.full(len(column), NO_TIME), _read_typed(column.drop_null(), options)
        times[np.asarray(column.is_valid())] = NO_TIME if found is None else found
        return times
    if is_number(column):
        compact = read_compact(numbers := np.asarray(column))
        return from_epoch(numbers) if compact is None else options.instants(compact)
    with suppress(pa.ArrowInvalid):
        is_fine = getattr(column.type, "unit", None) == "ns"
        counts = np.asarray(
            (column if is_fine else column.cast(pa.timestamp("us"))).view(pa.int64())
        )
        times = counts // (1000 if is_fine else 1)
        return times if getattr(column.type, "tz", None) else options.instants(times)
    return None


def _read_serial(column: Any, options: FormatOptions) -> Times | None:
    return options.instants(read_serial_dates(column)) if options.has_serial_dates else None


def _read_cast(pattern: str, kind: Any, column: Any, options: FormatOptions) -> Times | None:
    if (text := as_text(column)) is None:
        return None
    # Python's own patterns, since each call to Arrow waits for the GIL behind a busy reader.
    first = (text.drop_null() if text.null_count else text).slice(0, 16).cast(pa.large_binary())
    if not any(fits := [re.fullmatch(pattern.encode(), each) for each in first.to_pylist()]):
        return None
    # A cast to a number also takes forms such as 0x10, so those are always matched first.
    if pa.types.is_timestamp(kind) and all(fits):
        with suppress(pa.ArrowInvalid):
            return _read_typed(text.cast(kind), options)
    with suppress(pa.ArrowInvalid):
        plain = pc.if_else(matching(text, pattern), text, None)
        return _read_typed(plain.cast(kind), options)
    return None


def _read_free_form(column: Any, options: FormatOptions) -> Times | None:
    return None if (text := as_text(column)) is None else read_dates(text, options)


_READERS: list[Callable[[Any, FormatOptions], Times | None]] = [
    *(_read_serial, _read_typed),
    *(partial(_read_cast, pattern, kind) for pattern, kind in _PLAIN.items()),
    _read_free_form,
]
