"""Reads the columns of the class tasks: labels, sets of labels, and a value for each class."""

from collections.abc import Callable, Container, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.inputs import columns
from streamkpi.metrics.inputs.class_rows import ClassRows, Entries, Indexes, Matrix, concatenate
from streamkpi.metrics.inputs.columns import Column, Floats, RowErrors
from streamkpi.metrics.inputs.compounds import (
    has_scores,
    read_collection,
    read_mapping,
    read_probability,
)
from streamkpi.metrics.values import (
    class_name,
    is_missing_or_nan,
    missing,
    read_number,
    refuse_formula_error,
    required,
)

MOST_CLASSES = 100_000


class ClassReader:
    """Turns raw labels into class names, and refuses more than `capacity` new classes."""

    def __init__(self, known: Container[object], capacity: float) -> None:
        self._known, self._capacity = known, capacity
        self._new: set[str] = set()
        self.raw_labels: list[tuple[str, object]] = []

    def name(self, field: str, value: object) -> str:
        if is_missing_or_nan(value):
            raise missing(field, value)
        if isinstance(value, Mapping) and field == "y_pred":
            raise InvalidEvent(f"y_pred must be a label, got {shown(value)}: that goes in y_score")
        name = class_name(field, value)
        if isinstance(value, float | np.floating) and np.isinf(value):
            raise InvalidEvent(f"{field} must be a label, got {name}")
        if name not in self._known and name not in self._new:
            refuse_formula_error(field, name)
            if len(self._new) >= self._capacity:
                raise InvalidEvent(past_the_limit(field, name))
            self._new.add(name)
        return name

    def label(self, field: str, value: object) -> str:
        """As `name`, and records the raw value, so that the kernel can cache it."""
        self.raw_labels.append((name := self.name(field, value), value))
        return name

    def label_set(self, field: str, value: object) -> list[str]:
        listed = required(field, value, read_collection)
        names = [self.label(f"a label in {field}", label) for label in listed]
        distinct = list(dict.fromkeys(names))
        if len(distinct) < len(names) and {"0", "1"}.issuperset(distinct):
            raise InvalidEvent(_indicator_row(field))
        return distinct

    def mapping(self, field: str, value: object) -> dict[str, float]:
        read = read_probability if field == "prior" else read_number
        given = required(field, value, read_mapping)
        values = {
            self.label(f"a class in {field}", label): required(field, number, read)
            for label, number in given.items()
        }
        if len(values) < len(given):
            raise InvalidEvent(_named_twice(field))
        return values

    def labels(
        self, field: str, column: Column, row_errors: RowErrors, *, optional: bool
    ) -> ClassRows:
        names, codes = self._codes(field, column, row_errors, optional=optional)
        starts = codes.clip(min=0).astype(np.int64)
        every_code = np.arange(len(names), dtype=np.int32)
        return ClassRows(names, starts, starts + (codes >= 0), every_code)

    def label_sets(
        self,
        field: str,
        column: Column | Matrix | Entries,
        row_errors: RowErrors,
        *,
        optional: bool,
    ) -> tuple[ClassRows, NDArray[np.bool_]]:
        """The sets, and which rows have one: an empty set is not a missing one."""
        if isinstance(column, Matrix):
            return self._indicators(field, column, row_errors), np.ones(len(column), np.bool_)
        if isinstance(column, Entries):
            given = column.is_given.copy()

            def read(values: list[Any], errors: RowErrors, rows: Indexes) -> ClassRows:
                own, given[rows] = self.label_sets(field, values, errors, optional=optional)
                return own

            return self._by_column(field, column, row_errors, read, optional=optional), given
        sets = _read_rows(field, column, row_errors, read_collection, optional=optional)
        rows, names, codes = self._entries(f"a label in {field}", sets, row_errors)
        rows, codes, repeating = _without_repeats(rows, codes)
        for row in repeating - row_errors.keys():
            if {"0", "1"}.issuperset(class_name(field, label) for label in sets[row]):
                row_errors[row] = _indicator_row(field)
        given = np.array([each is not None for each in sets], np.bool_)
        return _ragged(names, len(sets), rows, codes), given

    def mappings(
        self,
        field: str,
        column: Column | Matrix | Entries,
        row_errors: RowErrors,
        *,
        optional: bool,
    ) -> ClassRows:
        if isinstance(column, Matrix):
            return self._table(field, column, row_errors, optional=optional)
        if isinstance(column, Entries):

            def read(values: list[Any], errors: RowErrors, rows: Indexes) -> ClassRows:
                return self.mappings(field, values, errors, optional=optional)

            return self._by_column(field, column, row_errors, read, optional=optional)
        given = _read_rows(field, column, row_errors, read_mapping, optional=optional)
        rows, names, codes = self._entries(f"a class in {field}", given, row_errors)
        entry_errors: RowErrors = {}
        listed = [value for each in given if each for value in each.values()]
        values = _number_reader(field)(field, listed, entry_errors, optional=False)
        if optional and (gaps := [at for at in entry_errors if is_missing_or_nan(listed[at])]):
            if blank := {row for row in rows[gaps].tolist() if not has_scores(given[row])}:
                given = [None if row in blank else each for row, each in enumerate(given)]
                return self.mappings(field, given, row_errors, optional=True)  # as empty cells are
            entry_errors |= dict.fromkeys(gaps, str(missing(field, None)))
        _assign_to_rows(rows, entry_errors, row_errors)
        for row in _without_repeats(rows, codes)[2]:
            row_errors.setdefault(row, _named_twice(field))
        return _ragged(names, len(given), rows, codes, values)

    def _by_column(
        self,
        field: str,
        column: Entries,
        row_errors: RowErrors,
        read: Callable[[list[Any], RowErrors, Indexes], ClassRows],
        *,
        optional: bool,
    ) -> ClassRows:
        """Reads the sound rows at array speed. `read` judges the others, as Python values."""
        faults: RowErrors = {}
        names, codes = self._codes(field, column.classes, faults, optional=False)
        rows, values = column.rows, None
        is_odd = np.zeros(len(column), np.bool_) if optional else ~column.is_given
        *distinct, repeating = _without_repeats(rows, codes)
        if column.values is None:
            rows, codes = distinct
        else:
            values = _number_reader(field)(field, column.values, faults, optional=False)
        is_odd[column.other_rows] = is_odd[column.rows[list(faults)]] = True
        is_odd[list(repeating)] = True
        sound = _ragged(names, len(column), rows, codes, values)
        if not len(odd := np.flatnonzero(is_odd)):
            return sound
        errors: RowErrors = {}
        others, places = read(column.values_in(odd), errors, odd), np.arange(len(column))
        _assign_to_rows(odd, errors, row_errors)
        places[odd] = len(column) + np.arange(len(odd))
        return concatenate([sound, others])[places]

    def _table(
        self, field: str, matrix: Matrix, row_errors: RowErrors, *, optional: bool
    ) -> ClassRows:
        try:
            names = self._header(field, matrix)
        except InvalidEvent as error:
            if not optional:
                raise
            row_errors |= {row: str(error) for row in range(len(matrix)) if row not in row_errors}
            return ClassRows.empty(len(matrix))
        places = [f"{field}[{shown(name)}]" for name in names]
        numbers, pairs = _number_reader(field), zip(places, matrix.columns, strict=True)
        table = np.column_stack([numbers(*pair, row_errors, optional=optional) for pair in pairs])
        gaps = np.isnan(table)
        is_blank = gaps.all(axis=1)
        for row in np.flatnonzero(gaps.any(axis=1) & ~is_blank).tolist():
            row_errors.setdefault(row, str(missing(places[gaps[row].argmax()], None)))
        starts = np.arange(len(table), dtype=np.int64) * len(names)
        return ClassRows(names, starts, starts + len(names) * ~is_blank, None, table.ravel())

    def _codes(
        self, field: str, column: Column, row_errors: RowErrors, *, optional: bool
    ) -> tuple[list[str], Indexes]:
        """The names, and each row's index into them, or -1."""
        codes: dict[str, int] = {}

        def read(value: object) -> int:
            if optional and is_missing_or_nan(value):
                return -1
            return codes.setdefault(self.name(field, value), len(codes))

        coded = columns.encode(column)
        values = np.array(columns.read_distinct(coded, read, row_errors, -1), np.int64)
        return list(codes), values.take(coded.codes)

    def _entries(
        self, field: str, collections: list[Any], row_errors: RowErrors
    ) -> tuple[Indexes, list[str], Indexes]:
        """The row, the names and the code of each label that the collections list."""
        lengths = np.array([len(each or ()) for each in collections], np.int64)
        rows = np.repeat(np.arange(len(collections)), lengths)
        entry_errors: RowErrors = {}
        listed = list(chain.from_iterable(filter(None, collections)))
        names, codes = self._codes(field, listed, entry_errors, optional=False)
        _assign_to_rows(rows, entry_errors, row_errors)
        return rows, names, codes

    def _header(self, field: str, matrix: Matrix) -> list[str]:
        names = [self.name(f"a class in {field}", label) for label in matrix.classes]
        if len(set(names)) < len(names):
            raise InvalidEvent(_named_twice(field))
        return names

    def _indicators(self, field: str, matrix: Matrix, row_errors: RowErrors) -> ClassRows:
        table = np.column_stack([_as_numbers(column) for column in matrix.columns])
        for row in np.flatnonzero(((table != 0) & (table != 1)).any(axis=1)).tolist():
            got = shown(table[row].tolist())
            row_errors.setdefault(row, f"{field} must hold only 0 and 1, got {got}")
        rows, codes = np.nonzero(table == 1)
        return _ragged(self._header(field, matrix), len(table), rows, codes)


def _number_reader(field: str) -> Callable[..., Floats]:
    """A prior must be a probability, while a score may be any number."""
    read_priors = partial(columns.read_numbers, read=read_probability, least=0, most=1)
    return read_priors if field == "prior" else columns.read_numbers


def _as_numbers(column: Any) -> NDArray[Any]:
    if isinstance(column, np.ndarray):
        return column
    return np.array(
        [x if isinstance(x, int | float | np.number | np.bool_) else np.nan for x in column]
    )


def _read_rows(
    field: str,
    column: Column,
    row_errors: RowErrors,
    read: Callable[[str, object], Any],
    *,
    optional: bool,
) -> list[Any]:
    values: list[Any] = [None] * len(column)
    for row in range(len(column)):
        try:
            values[row] = read(field, column[row])
            if values[row] is None and not optional:
                raise missing(field, column[row])
        except InvalidEvent as error:
            row_errors.setdefault(row, str(error))
    return values


def _assign_to_rows(rows: Indexes, entry_errors: RowErrors, row_errors: RowErrors) -> None:
    for entry in sorted(entry_errors):
        row_errors.setdefault(int(rows[entry]), entry_errors[entry])


def _ragged(
    names: list[str], size: int, rows: Indexes, codes: Indexes, values: Floats | None = None
) -> ClassRows:
    """Builds rows from entries that are sorted by row. A code of -1 is left out."""
    kept = codes >= 0
    edges = np.cumsum(np.bincount(rows[kept] + 1, minlength=size + 1), dtype=np.int64)
    kept_values = None if values is None else values[kept]
    return ClassRows(names, edges[:-1], edges[1:], codes[kept].astype(np.int32), kept_values)


def _without_repeats(rows: Indexes, codes: Indexes) -> tuple[Indexes, Indexes, set[int]]:
    """The distinct entries, and the rows that repeat one."""
    width = codes.max(initial=0) + 2
    if (np.diff(pairs := rows * width + codes + 1) > 0).all():
        return rows, codes, set()
    pairs, repeats = np.unique(pairs, return_counts=True)
    rows, shifted = np.divmod(pairs, width)
    return rows, shifted - 1, set(rows[repeats > 1].tolist())


def past_the_limit(field: str, name: str) -> str:
    return f"{field} is {shown(name)}, past the limit of {MOST_CLASSES:,} classes"


def _named_twice(field: str) -> str:
    return f'{field} names a class twice, as 1 and "1" would'


def _indicator_row(field: str) -> str:
    return f"{field} looks like a row of 0s and 1s: list the labels that apply, or pass `classes`"
