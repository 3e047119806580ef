"""Reads quantile forecasts. A validated column is ClassRows, whose names are the levels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamkpi.errors import InvalidEvent, counted, shown
from streamkpi.metrics.inputs.class_rows import ClassRows, Entries, Indexes, Matrix, concatenate
from streamkpi.metrics.inputs.columns import Floats, Numbers, RowErrors, as_column, read_numbers
from streamkpi.metrics.inputs.compounds import parse_literal
from streamkpi.metrics.inputs.levels import EXAMPLE, Levels, levels_named, listed_levels
from streamkpi.metrics.inputs.matrices import as_table
from streamkpi.metrics.values import (
    has_named_index,
    is_missing_or_nan,
    missing,
    read_number,
    required,
)

_Names: TypeAlias = tuple[Any, ...]  # of a forecast's values. Each is None in a list
_Part: TypeAlias = tuple[Indexes, Matrix]  # rows whose forecasts have the same names

_NEARLY = 1e-6  # a level that was written with six decimals, or held in a float32


class Forecasts(NamedTuple):
    """The rows of a column that have the same levels."""

    rows: Indexes | slice
    levels: Levels  # rising
    values: Floats  # a column for each level


def as_forecasts(field: str, values: Any) -> Any:
    """A Matrix for a table with a column for each level, or else a forecast for each row."""
    table = None if isinstance(values, list | tuple) else as_table(field, values, classes=())
    if table is None:
        return as_column(field, values)
    columns = [as_column(field, column) for column in table.columns]
    if len({len(column) for column in columns}) != 1:
        raise InvalidEvent(f"{field} must have a column for each level, all of one length")
    return Matrix(table.names or [None] * len(columns), columns)


@lru_cache(256)
def places_of(names: _Names, fixed: Levels | None) -> tuple[Levels, tuple[int, ...]]:
    """The levels to score, rising, and where a forecast with these names has each."""
    if names.count(None) == len(names) > 0:
        if fixed is None:
            raise InvalidEvent("y_pred does not name its levels: set `levels`")
        if len(names) != len(fixed):
            values, levels = counted(len(names), "value"), counted(len(fixed), "level")
            raise InvalidEvent(f"y_pred has {values} for {levels}")
        found = dict(sorted((level, at) for at, level in enumerate(fixed)))
        return tuple(found), tuple(found.values())
    try:
        found = levels_named(names)
    except ValueError as error:
        raise InvalidEvent(f"y_pred: {error}") from None
    if not found:
        raise InvalidEvent(f"y_pred must name levels, {EXAMPLE}, got {shown(list(names))}")
    if fixed is not None:
        found = {level: found[_nearest(level, found)] for level in sorted(fixed)}
    return tuple(found), tuple(found.values())


def _nearest(level: float, found: Mapping[float, int]) -> float:
    nearest = level if level in found else min(found, key=lambda each: abs(each - level))
    if abs(nearest - level) > _NEARLY * min(1, 100 * level):
        raise InvalidEvent(f"y_pred lacks the level {level}: it has {listed_levels(found)}")
    return nearest


def read_forecast(value: object, fixed: Levels | None) -> tuple[Levels, list[float]]:
    names, values = _names_and_values(value)
    levels, places = places_of(names, fixed)
    pairs = zip(levels, places, strict=True)
    return levels, [required(_field_at(level), values[at], read_number) for level, at in pairs]


def read_forecasts(column: Any, fixed: Levels | None, row_errors: RowErrors) -> ClassRows:
    """A row that is refused has no levels, or NaN at some."""
    found, places = [ClassRows.empty(1)], np.zeros(len(column), np.int64)
    for rows, matrix in _parts(column, row_errors):
        errors: RowErrors = {}
        try:
            forecasts = _read_matrix(matrix, fixed, errors)
        except InvalidEvent as error:
            forecasts, errors = None, dict.fromkeys(range(len(rows)), str(error))
        for at, reason in errors.items():
            row_errors.setdefault(int(rows[at]), reason)
        if forecasts is not None:
            if len(rows) == len(column):
                return forecasts
            places[rows] = sum(map(len, found)) + np.arange(len(rows))
            found.append(forecasts)
    return concatenate(found)[places]


def by_levels(column: ClassRows) -> Iterator[Forecasts]:
    """A validated column's rows, but for the empty ones. Nearly always they make one group."""
    lengths = column.stops - column.starts
    if column.values is None or not lengths.any():
        return
    levels = np.array(column.names, np.float64)
    if column.codes is None and lengths.all():
        values = column.values.reshape(-1, len(levels)).take(column.starts // len(levels), axis=0)
        yield Forecasts(slice(None), tuple(levels.tolist()), values)
        return
    for length in np.unique(lengths[lengths > 0]).tolist():
        rows = np.flatnonzero(lengths == length)
        codes = column[rows].entry_codes().reshape(-1, length)
        for own in _equal_rows(codes):
            order = np.argsort(own_levels := levels[codes[own[0]]])
            values = column.values[column.starts[rows[own], np.newaxis] + order]
            yield Forecasts(rows[own], tuple(own_levels[order].tolist()), values)


def _equal_rows(codes: Any) -> list[Indexes]:
    if (codes == codes[0]).all():
        return [np.arange(len(codes))]
    groups = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def _field_at(level: float) -> str:
    return f"y_pred at the level {level}"


def _read_matrix(matrix: Matrix, fixed: Levels | None, row_errors: RowErrors) -> ClassRows:
    levels, places = places_of(tuple(matrix.classes), fixed)
    columns = [
        read_numbers(_field_at(level), matrix.columns[at], row_errors, optional=False)
        for level, at in zip(levels, places, strict=True)
    ]
    starts, values = np.arange(len(matrix)) * len(levels), np.stack(columns, axis=1).ravel()
    return ClassRows(list(map(str, levels)), starts, starts + len(levels), None, values)


def _parts(column: Any, row_errors: RowErrors) -> Iterator[_Part]:
    rows = np.arange(len(column))
    if isinstance(column, Matrix):
        yield rows, column
    elif isinstance(column, np.ndarray):
        yield rows, Matrix([None], [column])
    elif isinstance(column, Entries):
        is_left = np.ones(len(column), np.bool_)
        for part in _plain_parts(column):
            is_left[part[0]] = False
            yield part
        yield from _parts_of_values(column.values_in(rows[is_left]), rows[is_left], row_errors)
    else:
        values = column if isinstance(column, list) else [column[row] for row in rows.tolist()]
        yield from _parts_of_values(values, rows, row_errors)


def _plain_parts(column: Entries) -> Iterator[_Part]:
    """The rows that map distinct names to plain numbers, at array speed."""
    numbers: Any = column.values
    lengths = np.bincount(column.rows, minlength=len(column))
    starts = np.cumsum(lengths) - lengths
    if isinstance(numbers, Numbers):
        lengths[column.rows[~numbers.is_plain]] = 0
        numbers = numbers.values
    for length in np.unique(lengths[lengths > 0]).tolist():
        rows = np.flatnonzero(lengths == length)
        entries = starts[rows, np.newaxis] + np.arange(length)
        for own in _equal_rows(codes := column.classes.codes[entries]):
            names = [column.classes.distinct[code] for code in codes[own[0]].tolist()]
            if len(set(names)) == length:
                yield rows[own], Matrix(names, list(numbers[entries[own].T]))


def _parts_of_values(values: list[Any], rows: Indexes, row_errors: RowErrors) -> Iterator[_Part]:
    groups: dict[_Names, list[tuple[Any, ...]]] = defaultdict(list)
    for row, value in zip(rows.tolist(), values, strict=True):
        try:
            names, own = _names_and_values(value)
            groups[names].append((row, *own))
        except InvalidEvent as error:
            row_errors.setdefault(row, str(error))
    for names, group in groups.items():
        own_rows, *columns = map(list, zip(*group, strict=True))
        yield np.array(own_rows), Matrix(list(names), list(columns))


def _names_and_values(value: Any) -> tuple[_Names, Sequence[Any]]:
    if type(value) not in (dict, list):
        if is_missing_or_nan(value):
            raise missing("y_pred", value)
        value = _as_plain(parse_literal(value))
    if not len(value):
        raise missing("y_pred", value)
    if isinstance(value, dict):
        return tuple(value), list(value.values())
    return (None,) * len(value), value


def _as_plain(value: Any) -> dict[Any, Any] | list[Any]:
    """A single number is the forecast at a single level."""
    if isinstance(value, Mapping) or has_named_index(value):
        return dict(value.items())
    if isinstance(value, str | bytes | Set) or not hasattr(value, "__len__"):
        return [required("y_pred", value, read_number)]
    return list(value) if getattr(value, "ndim", 1) else [value]
