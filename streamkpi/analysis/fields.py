"""One field's values, each of which is a number, a category or missing."""

import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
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
