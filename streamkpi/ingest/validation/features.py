"""Reads the columns whose distributions are kept: the prediction, and the features."""

from contextlib import suppress
from typing import Any

import numpy as np

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.analysis.fields import LONGEST_VALUE, MISSING, OTHER
from streamkpi.errors import InvalidEvent
from streamkpi.ingest.columns import as_array, as_coded, as_numbers, take_rows
from streamkpi.ingest.events import FieldValues
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL
from streamkpi.metrics.values import is_missing_or_nan, read_number, text_of


def read_feature(column: Any, decimal: str | None) -> FieldValues:
    """No value is rejected: a bad feature must never keep a record out of the metrics."""
    column = as_array(column)
    sample = as_numbers(take_rows(column, np.arange(min(len(column), 16))), decimal)
    if _is_numeric(sample) and _is_numeric(numbers := as_numbers(column, decimal)):
        floats = np.array(numbers, np.float64)
        is_invalid = ~(np.abs(floats) <= LARGEST_NUMBER)
        if not is_invalid.any():
            return FieldValues(floats)
        codes = np.where(is_invalid, ~np.isnan(floats), NO_LABEL)
        return FieldValues(
            np.where(is_invalid, np.nan, floats), ClassRows.single([MISSING, OTHER], codes)
        )
    coded = as_coded(column)
    distinct: Any = as_numbers(coded.distinct, decimal)
    return FieldValues.of(list(map(_number_or_category, distinct)))[coded.codes]


def _is_numeric(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return True
    if not (kinds := set(map(type, column))) <= {float, int, type(None)}:
        return False
    return int not in kinds or not any(abs(value or 0) > 1e300 for value in column)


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
