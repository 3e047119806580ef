"""Columns that have a set of classes in each row, or a value for each class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.inputs.columns import NO_LABEL, Coded, Column, Floats, Mask

Indexes = NDArray[np.int64]


@dataclass(frozen=True)
class Matrix:
    """A column for each class."""

    classes: list[Any]
    columns: list[Column]

    def __len__(self) -> int:
        return len(self.columns[0])


@dataclass(frozen=True)
class Entries:
    """A list of classes in each row, or a value for each class, as unvalidated columns."""

    rows: Indexes  # of each entry, in order
    classes: Coded
    values: Column | None
    is_given: Mask  # the rows that have a list or a mapping
    other_rows: Indexes  # those that have something else
    values_in: Callable[[Indexes], list[Any]]  # some rows, as Python values

    def __len__(self) -> int:
        return len(self.is_given)


@dataclass(frozen=True)
class ClassRows:
    """Row i lists the entries from starts[i] to stops[i], so choosing rows copies no entries."""

    names: list[str]
    starts: Indexes
    stops: Indexes
    codes: NDArray[np.int32] | None  # None where every row lists all the names, in order
    values: Floats | None = None
    is_ordered: bool = False  # whether the order of a row's entries matters, as a ranking's does

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls([], np.zeros(size, np.int64), np.zeros(size, np.int64), None, np.zeros(0))

    @classmethod
    def single(cls, names: list[str], codes: Any) -> Self:
        """One name for each row whose code is not NO_LABEL."""
        starts = np.arange(len(codes))
        return cls(names, starts, starts + (codes != NO_LABEL), codes.astype(np.int32))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, starts=self.starts[rows], stops=self.stops[rows])

    @property
    def is_filled(self) -> NDArray[np.bool_]:
        return self.stops > self.starts

    def listed(self) -> set[str]:
        """The names that some row lists."""
        if self.codes is None:
            return set(self.names) if self.is_filled.any() else set()
        return {self.names[code] for code in np.unique(self.codes[self.entries()]).tolist()}

    def entries(self) -> Indexes:
        """The index of each entry of each row, in order."""
        lengths = self.stops - self.starts
        return np.arange(lengths.sum()) + np.repeat(self.stops - np.cumsum(lengths), lengths)

    def entry_codes(self) -> Any:
        """For each entry of each row, the index of its class in `names`."""
        entries = self.entries()
        return entries % max(len(self.names), 1) if self.codes is None else self.codes[entries]


def concatenate(columns: Sequence[ClassRows]) -> ClassRows:
    """The rows of all the columns, one after another."""
    names: dict[str, int] = {}
    lengths, codes, values = [np.zeros(1, np.int64)], [], []
    for column in columns:
        places = np.array([names.setdefault(x, len(names)) for x in column.names], np.int32)
        lengths.append(column.stops - column.starts)
        codes.append(places[column.entry_codes()])
        if column.values is not None:
            values.append(column.values[column.entries()])
    edges = np.cumsum(np.concatenate(lengths))
    numbers = np.concatenate(values) if len(values) == len(columns) else None
    return ClassRows(list(names), edges[:-1], edges[1:], np.concatenate(codes), numbers)


def row_sums(rows: ClassRows, by_entry: Any) -> Any:
    return np.bincount(_row_numbers(rows), by_entry, len(rows))


def are_listed(rows: ClassRows, others: ClassRows) -> Any:
    """For each entry of `rows`, whether the same row of `others` lists its class."""
    places, width = {name: at for at, name in enumerate(others.names)}, len(others.names) + 1
    theirs = np.array([places.get(name, width - 1) for name in rows.names], np.int64)
    pairs = _row_numbers(rows) * width + theirs[rows.entry_codes()]
    return np.isin(pairs, _row_numbers(others) * width + others.entry_codes())


def predicted_classes(given: ClassRows, scores: ClassRows) -> ClassRows:
    """Each row's given class, or else the one with the highest score."""
    names = list(dict.fromkeys([*given.names, *scores.names]))
    places = {name: place for place, name in enumerate(names)}
    codes = np.full(len(given), NO_LABEL)
    scored = scores.is_filled & ~given.is_filled
    for rows, chosen in ((given.is_filled, given), (scored, _highest(scores, scored))):
        place_of = np.array([places[name] for name in chosen.names], np.int64)
        codes[rows] = place_of[chosen[rows].entry_codes()]
    return ClassRows.single(names, codes)


def _highest(scores: ClassRows, rows: Any) -> ClassRows:
    """The first of the highest scores, in each of the chosen rows."""
    starts = scores.starts.copy()
    if rows.any():
        assert scores.values is not None
        entries, lengths = scores[rows].entries(), (scores.stops - scores.starts)[rows]
        values, firsts = np.nan_to_num(scores.values[entries]), np.cumsum(lengths) - lengths
        tops = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, firsts), lengths))
        starts[rows] = entries[tops[np.searchsorted(tops, firsts)]]
    return ClassRows(scores.names, starts, starts + 1, scores.codes)


def _row_numbers(rows: ClassRows) -> Any:
    return np.repeat(np.arange(len(rows)), rows.stops - rows.starts)
