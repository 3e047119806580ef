"""Reads the columns whose distributions are kept: the prediction, and the features."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.alerts.profiles import POOLED, Profile
from streamkpi.errors import InvalidEvent
from streamkpi.metrics.base import Events
from streamkpi.metrics.class_rows import ClassRows
from streamkpi.metrics.columns import NO_LABEL, Floats
from streamkpi.metrics.values import is_missing_or_nan, read_number, text_of
from streamkpi.monitor.columns import as_coded, as_numbers, taken
from streamkpi.monitor.segments import LONGEST_VALUE, MISSING

_NO_LABELS = "(none)"


@dataclass(frozen=True)
class Observed:
    """Each row has a number, or else NaN and some categories."""

    numbers: Floats | None
    categories: ClassRows | None = None

    def __getitem__(self, rows: Any) -> "Observed":
        numbers, categories = self.numbers, self.categories
        return Observed(
            None if numbers is None else numbers[rows],
            None if categories is None else categories[rows],
        )

    def add_to(self, profile: Profile) -> None:
        numbers, categories = self.numbers, self.categories
        if numbers is not None:
            profile.add_numbers(numbers if categories is None else numbers[~np.isnan(numbers)])
        if categories is not None:
            codes, counts = np.unique(_codes(categories), return_counts=True)
            names = map(categories.names.__getitem__, codes.tolist())
            profile.add_categories(dict(zip(names, counts.tolist(), strict=True)))


def observe_prediction(task: str, events: Events) -> Observed:
    """The score or the number, and failing those, the predicted classes."""
    if task == "regression":
        return Observed(events.columns[1])
    if task == "multilabel":
        return Observed(None, _with_filler(events.columns[1]))
    if task == "multiclass":
        return Observed(None, _predicted_classes(*events.columns[1:3]))
    _, scores, labels, _ = events.columns
    if labels is None:
        return Observed(scores)
    codes = labels if scores is None else np.where(np.isnan(scores), labels, NO_LABEL)
    return Observed(scores, _single(["negative", "positive"], codes))


def observe_feature(column: Any, decimal: str | None) -> Observed:
    """No value is refused: a feature must never cost a record its place in the metrics."""
    sample = as_numbers(taken(column, np.arange(min(len(column), 16))), decimal)
    if _is_numeric(sample) and _is_numeric(numbers := as_numbers(column, decimal)):
        floats = np.array(numbers, np.float64)
        is_odd = ~(np.abs(floats) <= LARGEST_NUMBER)
        if not is_odd.any():
            return Observed(floats)
        codes = np.where(is_odd, ~np.isnan(floats), NO_LABEL)
        return Observed(np.where(is_odd, np.nan, floats), _single([MISSING, POOLED], codes))
    coded = as_coded(column)
    distinct: Any = as_numbers(list(coded.distinct), decimal)
    values = list(map(_number_or_category, distinct))
    floats = np.array([np.nan if isinstance(value, str) else value for value in values])
    names: dict[str, int] = {}
    codes = np.array(
        [names.setdefault(x, len(names)) if isinstance(x, str) else NO_LABEL for x in values]
    )
    return Observed(floats[coded.codes], _single(list(names), codes[coded.codes]))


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
        return POOLED
    if isinstance(value, bool | np.bool_ | str) and str(value).lower() in ("true", "false"):
        return str(value).lower()
    try:
        return read_number("a feature", value) or 0.0
    except InvalidEvent:
        with suppress(ValueError):
            if isinstance(value, str | float) and not abs(float(value)) <= LARGEST_NUMBER:
                return POOLED
    try:
        text = text_of("a feature", value).strip()
    except InvalidEvent:
        return POOLED
    return text if len(text) <= LONGEST_VALUE else POOLED


def _single(names: list[str], codes: Any) -> ClassRows:
    """A category for each row whose code is not NO_LABEL."""
    starts = np.arange(len(codes))
    return ClassRows(names, starts, starts + (codes != NO_LABEL), codes.astype(np.int32))


def _codes(rows: ClassRows) -> Any:
    entries = rows.entries()
    return entries % max(len(rows.names), 1) if rows.codes is None else rows.codes[entries]


def _with_filler(labels: ClassRows) -> ClassRows:
    """Gives the rows without a label one that says so."""
    codes, lengths = _codes(labels), labels.stops - labels.starts
    starts = np.where(lengths, np.cumsum(lengths) - lengths, len(codes))
    names = labels.names if _NO_LABELS in labels.names else [*labels.names, _NO_LABELS]
    codes = np.append(codes, names.index(_NO_LABELS)).astype(np.int32)
    return ClassRows(names, starts, starts + np.maximum(lengths, 1), codes)


def _predicted_classes(given: ClassRows, scores: ClassRows) -> ClassRows:
    names = list(dict.fromkeys([*given.names, *scores.names]))
    places = {name: place for place, name in enumerate(names)}
    codes = np.full(len(given), NO_LABEL)
    scored = scores.is_filled & ~given.is_filled
    for rows, chosen in ((given.is_filled, given), (scored, _highest(scores, scored))):
        place_of = np.array([places[name] for name in chosen.names], np.int64)
        codes[rows] = place_of[_codes(chosen[rows])]
    return _single(names, codes)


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
