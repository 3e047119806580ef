"""Reads the columns whose distributions are kept: the prediction, and the features."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.analysis.fields import LONGEST_VALUE, MISSING, OTHER
from streamkpi.config.features import Features
from streamkpi.config.patterns import matches
from streamkpi.config.rules import PREDICTION
from streamkpi.config.schema import Config
from streamkpi.errors import InvalidEvent, shown
from streamkpi.ingest.columns import (
    as_array,
    as_coded,
    as_labels,
    as_numbers,
    as_text,
    is_number,
    take_rows,
)
from streamkpi.ingest.events import FieldValues
from streamkpi.ingest.parsing.evidence import decimal_evidence, decisive_format
from streamkpi.ingest.parsing.matching import count_of
from streamkpi.ingest.projection import MOST_MATCHED
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs.class_rows import ClassRows, concatenate
from streamkpi.metrics.inputs.columns import NO_LABEL, Numbers
from streamkpi.metrics.values import class_name, composed, is_missing_or_nan, read_number, text_of

log = logging.getLogger("streamkpi")


class FeatureReader:
    """Reads every field of a batch whose distribution is kept, but for the prediction."""

    def __init__(self, config: Config) -> None:
        self._features = features = Features(config)
        sketched = features.sketched()
        self.has_prediction = PREDICTION in sketched
        self._named = [x for x in sketched if x != PREDICTION and x not in features.patterns]
        self._patterns = [x for x in sketched if x in features.patterns]
        self._admitted: set[str] = set()
        self._has_warned = False

    def read(self, batch: Batch) -> dict[str, FieldValues]:
        found = {}
        for name in (*self._named, *filter(self._admits, self._matched(batch))):
            read = _read_codes if self._features.is_categorical(name) else read_feature
            found[name] = read(batch.column(name), batch.format_options.decimal)
        return found

    def _matched(self, batch: Batch) -> list[str]:
        """A field's exact name wins over its meaning as a pattern."""
        matched = self._features.matched(batch.columns) if self._patterns else []
        if exact := set(self._patterns).intersection(matched):
            others = set(self._patterns) - exact
            return [x for x in matched if x in exact or any(matches(y, x) for y in others)]
        return matched

    def _admits(self, name: str) -> bool:
        if len(self._admitted) < MOST_MATCHED:
            self._admitted.add(name)
        elif name not in self._admitted and not self._has_warned:
            self._has_warned = True
            log.warning(
                "`features` matches over %s fields, so %s and later ones are left out.",
                *(f"{MOST_MATCHED:,}", shown(name)),
            )
        return name in self._admitted


def _read_codes(column: Any, decimal: str | None) -> FieldValues:
    """Each value is a category: 7.0 is the same one as 7, and 5.10 another than 5.1."""
    coded = as_labels(column, decimal)
    return FieldValues.of(list(map(_code, coded.distinct)))[coded.codes]


def _code(value: object) -> str:
    found = _number_or_category(value)
    if isinstance(found, str):
        return found
    return name if len(name := class_name("a feature", value)) <= LONGEST_VALUE else OTHER


def read_feature(column: Any, decimal: str | None) -> FieldValues:
    """No value is rejected: a bad feature must never keep a record out of the metrics."""
    column = as_array(column)
    if (text := as_text(column)) is not None and count_of(text, "." if decimal == "," else ","):
        # Whatever the file's mark is, 0,750 and 1,250 in one column have the same.
        decimal = decisive_format(decimal_evidence(text).votes) or decimal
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
        text = composed(text_of("a feature", value).strip())
    except InvalidEvent:
        return OTHER
    return text if len(text) <= LONGEST_VALUE else OTHER
