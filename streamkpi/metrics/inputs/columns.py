"""Validates whole columns: plain values at array speed, and the rest through `values`."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.values import BinaryLabels, read_number, read_weight, required

T = TypeVar("T")
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
RowErrors: TypeAlias = dict[int, str]  # the first thing wrong with each bad row

NO_LABEL = -1
_NONE = type(None)
_CHUNK_SIZE = 2**15  # floats, few enough that a second pass finds them in the CPU's cache


@dataclass(frozen=True)
class Coded:
    """A dictionary-encoded column, so that each distinct value is validated only once."""

    distinct: list[Any]
    codes: NDArray[np.integer[Any]]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> object:
        return self.distinct[self.codes[row]]


@dataclass(frozen=True)
class Numbers:
    """A column of numbers with gaps. A row in a gap has one of the `others`, or else None."""

    values: NDArray[Any]
    is_plain: Mask
    others: dict[int, Any]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> object:
        return self.values[row].item() if self.is_plain[row] else self.others.get(row)

    def __iter__(self) -> Iterator[object]:
        return map(self.__getitem__, range(len(self)))

    def is_given(self) -> Mask:
        given = self.is_plain.copy()
        given[list(self.others)] = True
        return given


Column: TypeAlias = list[Any] | NDArray[Any] | Coded | Numbers


def as_column(field: str, values: Any) -> Column:
    """A list, an iterable, or a NumPy, pandas, Polars or Arrow column, without importing those."""
    if isinstance(values, list):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        return list(values.tolist())
    if hasattr(values, "__array__"):
        if getattr(values, "null_count", 0) and hasattr(values, "to_pylist"):
            return list(values.to_pylist())  # Arrow turns some nulls into arbitrary values
        array = np.asarray(values)
        if array.ndim != 1:
            hint = ": pass the positive class's column, [:, 1]" if field == "y_score" else ""
            raise InvalidEvent(f"{field} must have one dimension, got shape {array.shape}{hint}")
        if array.dtype.kind in "mM":
            raise InvalidEvent(f"{field} must be numbers or labels, got {array.dtype}")
        return array if array.dtype.kind in "biuf" else list(array.astype(object))
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__iter__"):
        raise InvalidEvent(f"{field} must be a sequence of values, got {shown(values)}")
    return list(values)


def encode(column: Column) -> Coded:
    if isinstance(column, Coded):
        return column
    if isinstance(column, np.ndarray):
        distinct = np.unique(column)
        return Coded(distinct.tolist(), np.searchsorted(distinct, column))
    column = column if isinstance(column, list) else list(column)
    types = set(map(type, column))
    # A dict takes True for 1, and cannot hold every value.
    if not (types <= {str, int, float, _NONE} or types <= {str, bool, _NONE}):
        return Coded(column, np.arange(len(column)))
    codes = {value: code for code, value in enumerate(dict.fromkeys(column))}
    return Coded(list(codes), np.fromiter(map(codes.__getitem__, column), np.intp, len(column)))


def read_distinct(
    column: Coded, read: Callable[[object], T], row_errors: RowErrors, default: T
) -> list[T]:
    """Reads each distinct value. An invalid one gives its rows an error, and reads as `default`."""
    readings: list[T] = []
    reasons: dict[int, str] = {}
    for code, value in enumerate(column.distinct):
        try:
            readings.append(read(value))
        except InvalidEvent as error:
            readings.append(default)
            reasons[code] = str(error)
    if reasons:
        rows = np.flatnonzero(np.isin(column.codes, list(reasons)))
        for row, code in zip(rows.tolist(), column.codes[rows].tolist(), strict=True):
            row_errors.setdefault(row, reasons[code])
    return readings


def read_labels(
    field: str, column: Column, labels: BinaryLabels, row_errors: RowErrors, *, optional: bool
) -> NDArray[np.int8]:
    """1 for the positive class, 0 for the negative, and NO_LABEL for the rest."""
    if isinstance(column, np.ndarray) and labels.positive in (None, "1"):
        ones: NDArray[np.bool_] = column == 1
        if np.count_nonzero(ones) == np.count_nonzero(column):
            return ones.view(np.int8)

    def read(value: object) -> int:
        label = labels.read(field, value) if optional else required(field, value, labels.read)
        return NO_LABEL if label is None else label

    coded = encode(column)
    return np.array(read_distinct(coded, read, row_errors, NO_LABEL), np.int8).take(coded.codes)


def read_numbers(
    field: str,
    column: Column,
    row_errors: RowErrors,
    *,
    optional: bool,
    read: Callable[[str, object], float | None] = read_number,
    least: float = -LARGEST_NUMBER,
    most: float = LARGEST_NUMBER,
) -> Floats:
    """The numbers, with NaN where one is missing or refused."""

    def read_one(value: object) -> float:
        number = read(field, value) if optional else required(field, value, read)
        return np.nan if number is None else number

    if isinstance(column, Coded):
        return np.array(read_distinct(column, read_one, row_errors, np.nan)).take(column.codes)
    numbers = _plain_floats(column)
    chunks = (numbers[at : at + _CHUNK_SIZE] for at in range(0, len(numbers), _CHUNK_SIZE))
    if all(least <= chunk.min() and chunk.max() <= most for chunk in chunks):
        return numbers
    numbers = numbers.copy()  # it may be the caller's array
    is_unread = ~((least <= numbers) & (numbers <= most))
    if optional and isinstance(column, Numbers):
        is_unread &= column.is_given()
    for row in np.flatnonzero(is_unread).tolist():
        value = column[row]
        try:
            numbers[row] = np.nan if optional and value is None else read_one(value)
        except InvalidEvent as error:
            numbers[row] = np.nan
            row_errors.setdefault(row, str(error))
    return numbers


def read_weights(column: Column | None, row_errors: RowErrors) -> Floats | None:
    if column is None:
        return None
    return read_numbers("weight", column, row_errors, optional=False, read=read_weight, least=0)


def _plain_floats(column: list[Any] | NDArray[Any] | Numbers) -> Floats:
    """The floats and ints of a column, with NaN in place of any other value."""
    if isinstance(column, Numbers):
        return np.where(column.is_plain, column.values.astype(np.float64, copy=False), np.nan)
    if isinstance(column, np.ndarray):
        if column.dtype.kind == "b":
            return np.full(len(column), np.nan)
        return np.require(column, np.float64, ["C", "A"])
    if set(map(type, column)) <= {float, int, np.float64, np.float32, _NONE}:
        try:
            return np.array(column, np.float64)
        except OverflowError:
            pass
    return np.array([value if type(value) is float else np.nan for value in column], np.float64)
