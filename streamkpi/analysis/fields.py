"""One field's values, and the class counts for each value."""

import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.accumulators.histogram import Histogram
from streamkpi.accumulators.sketch import MOST_CATEGORIES as MOST_CATEGORIES
from streamkpi.accumulators.sketch import OTHER as OTHER
from streamkpi.metrics.inputs.columns import Column, Floats, RowErrors, encode, read_distinct
from streamkpi.metrics.values import composed, is_missing_or_nan, read_number, text_of

MISSING = "(missing)"
LONGEST_VALUE = 500
NO_CATEGORY = -1
# The quantiles at which a number is cut into ranges, where those are searched for errors.
RANGE_ENDS = np.array([1, 2.5, *range(5, 100, 5), 97.5, 99]) / 100

Codes = NDArray[np.intp]

_BINS = 4096


@dataclass(frozen=True)
class Values:
    """Each row has a number or a category. With NaN and NO_CATEGORY, it is missing."""

    numbers: Floats
    categories: list[str]
    codes: Codes

    @classmethod
    def read(
        cls, field: str, column: Column, row_errors: RowErrors, *, is_categorical: bool
    ) -> Self:
        """Text is a category, even if it looks like a number."""
        if isinstance(column, np.ndarray) and column.dtype.kind != "b" and not is_categorical:
            floats = column.astype(np.float64)
            if not (np.abs(floats) > LARGEST_NUMBER).any():
                return cls(floats, [], np.full(len(floats), NO_CATEGORY))
        coded = encode(column)
        found = read_distinct(
            coded, lambda x: read_value(field, x, is_categorical), row_errors, None
        )
        names: dict[str, int] = {}
        codes = [names.setdefault(x, len(names)) if isinstance(x, str) else -1 for x in found]
        floats = np.array([x if isinstance(x, float) else np.nan for x in found], np.float64)
        return cls(floats[coded.codes], list(names), np.array(codes, np.intp)[coded.codes])

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.numbers[rows], self.categories, self.codes[rows])

    def are(self, category: str) -> NDArray[np.bool_]:
        return np.array([*(name == category for name in self.categories), False])[self.codes]

    def without(self, category: str) -> Self:
        """A copy in which that category's rows are missing."""
        if category not in self.categories:
            return self
        codes = np.where(self.codes == self.categories.index(category), NO_CATEGORY, self.codes)
        return type(self)(self.numbers, self.categories, codes)


def read_value(field: str, value: object, is_categorical: bool) -> float | str | None:
    # Text stays text: "NA" is Namibia.
    if not isinstance(value, str) and is_missing_or_nan(value):
        return None
    if isinstance(value, numbers.Number) and not isinstance(value, bool) and not is_categorical:
        return read_number(field, value)
    text = composed(text_of(field, value).strip())
    return OTHER if len(text) > LONGEST_VALUE else None if text in ("", MISSING) else text


class ClassCounts:
    """A row for each bin of the numbers and for each category, and a column for each class."""

    def __init__(self) -> None:
        self.histogram = Histogram(_BINS, True)
        self.edges: Floats = np.zeros(0)  # each bin's greatest number
        self.by_bin: Floats = np.zeros((0, 0))
        self.categories: dict[str, int] = {}
        self.by_category: Floats = np.zeros((0, 0))

    def add(self, values: Values, classes: Codes, weights: Floats) -> None:
        width = int(classes.max(initial=-1)) + 1
        if (rows := ~np.isnan(values.numbers)).any():
            self.histogram.add(found := np.ascontiguousarray(values.numbers[rows]))
            self._rebin(width)
            np.add.at(self.by_bin, (self._bins_of(found), classes[rows]), weights[rows])
        if (rows := values.codes != NO_CATEGORY).any():
            present, codes = np.unique(values.codes[rows], return_inverse=True)
            places = self._category_rows([values.categories[code] for code in present], width)
            np.add.at(self.by_category, (places[codes], classes[rows]), weights[rows])

    def merge(self, other: Self, classes: Codes) -> None:
        """`classes` maps each of the other's class columns to a column here."""
        width = int(classes.max(initial=-1)) + 1
        edges, by_bin, by_category = other.edges, other.by_bin.copy(), other.by_category.copy()
        self.histogram.merge(other.histogram)
        self._rebin(width)
        rows = self._category_rows(list(other.categories), width)
        for own, places, counts in (
            (self.by_bin, self._bins_of(edges), by_bin),
            (self.by_category, rows, by_category),
        ):
            np.add.at(own, np.ix_(places, classes[: counts.shape[1]]), counts)

    def _bins_of(self, values: Floats) -> Codes:
        return np.searchsorted(self.edges, values)

    def _rebin(self, width: int) -> None:
        """Moves the counts to the histogram's current bins. Each old bin lies inside a new one."""
        old_edges, old = self.edges, self.by_bin
        self.edges = self.histogram.bins()[:, 1].copy()
        self.by_bin = np.zeros((len(self.edges), max(width, old.shape[1])))
        np.add.at(self.by_bin[:, : old.shape[1]], self._bins_of(old_edges), old)

    def _category_rows(self, names: list[str], width: int) -> Codes:
        known, places = self.categories, []
        for name in names:
            has_room = name in known or len(known) - (OTHER in known) < MOST_CATEGORIES
            places.append(known.setdefault(name if has_room else OTHER, len(known)))
        self.by_category = padded(self.by_category, len(known), width)
        return np.array(places, np.intp)


def padded(counts: Floats, rows: int, columns: int) -> Floats:
    """Adds zeros, to have at least that many rows and columns."""
    return np.pad(counts, [(0, max(rows - len(counts), 0)), (0, max(columns - counts.shape[1], 0))])
