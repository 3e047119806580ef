"""Reads the columns whose distributions are kept: the prediction, and the features."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.alerts.profiles import Profile
from streamkpi.analysis.fields import LONGEST_VALUE, MISSING, OTHER
from streamkpi.analysis.ledger import Ledger
from streamkpi.errors import InvalidEvent
from streamkpi.metrics.base import Events
from streamkpi.metrics.class_rows import ClassRows
from streamkpi.metrics.columns import NO_LABEL, Floats
from streamkpi.metrics.predicted import predicted_classes
from streamkpi.metrics.values import is_missing_or_nan, read_number, text_of
from streamkpi.monitor.columns import as_coded, as_numbers, taken

_NO_LABELS = "(none)"


@dataclass(frozen=True)
class Observed:
    """Each row has a number, or else NaN and some categories."""

    numbers: Floats | None
    categories: ClassRows | None = None

    @classmethod
    def of(cls, values: Sequence[float | str | None]) -> "Observed":
        """Text is a category, and None is neither."""
        names: dict[str, int] = {}
        codes = [
            names.setdefault(x, len(names)) if isinstance(x, str) else NO_LABEL for x in values
        ]
        numbers = np.array([None if isinstance(x, str) else x for x in values], np.float64)
        return cls(numbers, ClassRows.single(list(names), np.array(codes)))

    def __getitem__(self, rows: Any) -> "Observed":
        numbers, categories = self.numbers, self.categories
        return Observed(
            None if numbers is None else numbers[rows],
            None if categories is None else categories[rows],
        )

    def add_to(self, profile: Profile) -> None:
        numbers, categories = self.numbers, self.categories
        if numbers is not None:
            profile.add_numbers(numbers)
        if categories is not None:
            codes, counts = np.unique(categories.entry_codes(), return_counts=True)
            names = map(categories.names.__getitem__, codes.tolist())
            profile.add_categories(dict(zip(names, counts.tolist(), strict=True)))

    def weigh(self, ledger: Ledger, weights: Floats, losses: Floats) -> None:
        """Of a feature, whose rows have one category at most."""
        if self.numbers is not None:
            ledger.numbers.add(self.numbers, weights, losses)
        if (categories := self.categories) is not None:
            rows = categories.is_filled & (weights > 0)
            codes, places = np.unique(categories[rows].entry_codes(), return_inverse=True)
            sums = (np.bincount(places, each[rows]).tolist() for each in (weights, losses))
            names = map(categories.names.__getitem__, codes.tolist())
            ledger.add_categories(zip(names, zip(*sums, strict=True), strict=True))


def observe_prediction(task: str, events: Events) -> Observed:
    """The score or the number, and failing those, the predicted classes."""
    if task == "regression":
        return Observed(events.columns[1])
    if task == "multilabel":
        return Observed(None, _with_filler(events.columns[1]))
    if task == "multiclass":
        return Observed(None, predicted_classes(*events.columns[1:3]))
    _, scores, labels, _ = events.columns
    if labels is None:
        return Observed(scores)
    codes = labels if scores is None else np.where(np.isnan(scores), labels, NO_LABEL)
    return Observed(scores, ClassRows.single(["negative", "positive"], codes))


def observe_feature(column: Any, decimal: str | None) -> Observed:
    """No value is refused: a feature must never cost a record its place in the metrics."""
    sample = as_numbers(taken(column, np.arange(min(len(column), 16))), decimal)
    if _is_numeric(sample) and _is_numeric(numbers := as_numbers(column, decimal)):
        floats = np.array(numbers, np.float64)
        is_odd = ~(np.abs(floats) <= LARGEST_NUMBER)
        if not is_odd.any():
            return Observed(floats)
        codes = np.where(is_odd, ~np.isnan(floats), NO_LABEL)
        return Observed(np.where(is_odd, np.nan, floats), ClassRows.single([MISSING, OTHER], codes))
    coded = as_coded(column)
    distinct: Any = as_numbers(list(coded.distinct), decimal)
    return Observed.of(list(map(_number_or_category, distinct)))[coded.codes]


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


def _with_filler(labels: ClassRows) -> ClassRows:
    """Gives the rows without a label one that says so."""
    codes, lengths = labels.entry_codes(), labels.stops - labels.starts
    starts = np.where(lengths, np.cumsum(lengths) - lengths, len(codes))
    names = labels.names if _NO_LABELS in labels.names else [*labels.names, _NO_LABELS]
    codes = np.append(codes, names.index(_NO_LABELS)).astype(np.int32)
    return ClassRows(names, starts, starts + np.maximum(lengths, 1), codes)
