"""Reads the columns whose distributions are kept: the prediction, and the features."""

from contextlib import suppress
from typing import Any

import numpy as np

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.analysis.fields import LONGEST_VALUE, MISSING, OTHER
from streamkpi.errors import InvalidEvent
from streamkpi.ingest.columns import as_array, as_coded, as_numbers, is_number, take_rows
from streamkpi.ingest.events import FieldValues
from streamkpi.metrics.inputs.class_rows import ClassRows, concatenate
from streamkpi.metrics.inputs.columns import NO_LABEL, Numbers
from streamkpi.metrics.values import is_missing_or_nan, read_number, text_of


def read_feature(column: Any, decimal: str | None) -> FieldValues:
    """No value is rejected: a bad feature must never keep a record out of the metrics."""
    column = as_array(column)
    if not (is_number(column) or _starts_with_numbers(column, decimal)):
        return _read_distinct(column, decimal)
    numbers: Any = as_numbers(column, decimal)
    others = np.array(list(numbers.others) if isinstance(numbers, Numbers) else [], np.intp)
    if isinstance(numbers, Numbers):
        numbers = np.where(numbers.is_plain, numbers.values, np.nan)
    elif isinstance(numbers, list) and not _are_floats(numbers):
        return _read_distinct(column, decimal)
    floats = np.asarray(numbers, np.float64)
    if floats.min(initial=0) >= -LARGEST_NUMBER and floats.max(initial=0) <= LARGEST_NUMBER:
        return FieldValues(floats)
    is_invalid = ~(np.abs(floats) <= LARGEST_NUMBER)
    codes = np.where(is_invalid, ~np.isnan(floats), NO_LABEL)
    floats, categories = (
        np.where(is_invalid, np.nan, floats),
        ClassRows.single([MISSING, OTHER], codes),
    )
    if not len(others):
        return FieldValues(floats, categories)
    rest, rows = _read_distinct(take_rows(column, others), decimal), np.arange(len(floats))
    assert rest.categories is not None
    floats[others], rows[others] = rest.numbers, len(rows) + np.arange(len(others))
    return FieldValues(floats, concatenate([categories, rest.categories])[rows])


def _read_distinct(column: Any, decimal: str | None) -> FieldValues:
    coded = as_coded(column)
    distinct: Any = as_numbers(coded.distinct, decimal)
    return FieldValues.of(list(map(_number_or_category, distinct)))[coded.codes]


def _starts_with_numbers(column: Any, decimal: str | None) -> bool:
    sample: Any = as_numbers(column.slice(0, 16), decimal)
    return 2 * sum(_are_floats([value]) for value in sample) > len(sample)


def _are_floats(values: list[Any]) -> bool:
    if not (kinds := set(map(type, values))) <= {float, np.float64, int, type(None)}:
        return False
    return int not in kinds or not any(abs(value or 0) > 1e300 for value in values)


def _number_or_category(value: object) -> float | str:
    if is_missing_or_nan(value):
        return MISSING
    if isinstance(value, int) and abs(value) > LARGEST_NUMBER:
        return OTHER
    if isinstance(value, bool | np.bool_ | str) and str(value).lower() in ("true", "false"):
        return str(value).lower()
    try:
        return read_number("a feature", value) or 0.0
    except InvalidEvent:
        with suppress(ValueError):
            if isinstance(value, str | float) and not abs(float(value)) <= LARGEST_NUMBER:
                return OTHER
    try:
        text = text_of("a feature", value).strip()
    except InvalidEvent:
        return OTHER
    return text if len(text) <= LONGEST_VALUE else OTHER
