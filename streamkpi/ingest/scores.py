"""Scores as models give them: a list by position, Spark's vector, or label and score objects."""

import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.inputs.class_rows import Entries, Matrix
from streamkpi.metrics.inputs.columns import Coded, Numbers, RowErrors
from streamkpi.metrics.inputs.compounds import has_scores, parse_literal
from streamkpi.metrics.task import ValueType
from streamkpi.metrics.values import BinaryLabels, class_name, is_missing_or_nan, read_number

_LABEL_KEYS = ("label", "class", "class_name", "className", "displayName", "name", "category")
_SCORE_KEYS = ("score", "prob", "probability", "confidence", "proba")
_SPECIAL_KEYS = {"values", *_LABEL_KEYS}
_SPARSE = re.compile(r"\((\d{1,6}),(\[[^\]]*\]),(\[[^\]]*\])\)")  # as Spark prints a vector
_UNNAMED = re.compile(r"LABEL_(?=[01]$)")  # Hugging Face's names for a model that has none
_MOST_POSITIONS = 100_000


class ByPosition(dict[Any, Any]):
    """Scores whose classes are their positions, from 0."""


def as_mapping(value: Any) -> Any:
    """Each class's score, if the value holds those. Any other value is returned as it is."""
    parsed = parse_literal(value)
    if isinstance(parsed, str) and (sparse := _SPARSE.fullmatch(parsed)):
        size, indices, values = int(sparse[1]), parse_literal(sparse[2]), parse_literal(sparse[3])
        parsed = {"type": 0, "size": size, "indices": indices, "values": values}
    if isinstance(parsed, Mapping):
        pair = _pair(parsed)  # a label and its score, as a pipeline gives its top class
        is_top = pair and isinstance(pair[0], str)
        return dict([pair]) if pair and is_top else _of_vector(parsed) or parsed
    parsed = parsed.toArray() if hasattr(parsed, "toArray") else parsed
    items = parsed.tolist() if isinstance(parsed, np.ndarray) else parsed
    if not (isinstance(items, list | tuple) and items):
        return value
    items = items[0] if len(items) == 1 and isinstance(items[0], list) else items  # a batch of one
    if all(x is None or (isinstance(x, Real) and not isinstance(x, bool)) for x in items):
        return ByPosition(enumerate(items))
    pairs = list(map(_pair, items))
    try:
        scores = dict(pairs)  # type: ignore[arg-type]
    except TypeError:
        return value
    return scores if len(scores) == len(pairs) else value


def label_key(item: object) -> str | None:
    return next((x for x in _LABEL_KEYS if x in item), None) if isinstance(item, Mapping) else None


def plain_scores(template: Metrics, column: Any, truths: Any, row_errors: RowErrors) -> Any:
    """A column of scores, in the form that the task validates."""
    if template.task.has_positive_class:
        return _positive_scores(column, truths, template.settings.get("positive"), row_errors)
    if template.task.roles.get("y_score") is ValueType.CLASS_SCORES:
        return _class_scores(column, truths, row_errors)
    return column


def _class_scores(column: Any, truths: Coded, row_errors: RowErrors) -> Any:
    def converted(values: list[Any], rows: Any) -> list[Any]:
        mappings = [
            x if type(x) is dict and _SPECIAL_KEYS.isdisjoint(x) else as_mapping(x) for x in values
        ]
        for row, scores in zip(rows, mappings, strict=True):
            if type(scores) is ByPosition and not is_position(truth := truths[row], len(scores)):
                row_errors.setdefault(int(row), no_position(truth, len(scores)))
        return mappings

    if isinstance(column, Entries):
        return replace(column, values_in=lambda rows: converted(column.values_in(rows), rows))
    return converted(column, range(len(column))) if isinstance(column, list) else column


def is_position(label: object, size: int) -> bool:
    if is_missing_or_nan(label) or not isinstance(label, str | Real):
        return True  # it is not for the scores to judge
    name = class_name("y_true", label)
    return name.isascii() and name.isdecimal() and len(name) < 7 and int(name) < size


def no_position(label: object, size: int) -> str:
    return (
        f"y_score is a list, so its classes are 0 to {size - 1}, but y_true is {shown(label)}. "
        "Give a mapping of classes to scores, or a column for each class"
    )


def _positive_scores(column: Any, truths: Coded, positive: object, row_errors: RowErrors) -> Any:
    labels = BinaryLabels(positive)
    if isinstance(column, Matrix):
        own = [x for at, x in enumerate(column.columns) if _is_positive(column.classes[at], labels)]
        if len(own) == 1:
            return own[0]
        row_errors |= (
            dict.fromkeys(range(len(column)), _no_positive(column.classes, labels)) | row_errors
        )
        return [None] * len(column)

    def converted(row: int, value: Any) -> Any:
        try:
            is_plain = value is None or type(value) is float
            return value if is_plain else _positive_in(value, truths[row], labels)
        except InvalidEvent as error:
            row_errors.setdefault(row, str(error))
            return None

    if isinstance(column, Numbers):
        return replace(column, others={row: converted(row, x) for row, x in column.others.items()})
    return [converted(*each) for each in enumerate(column)] if isinstance(column, list) else column


def _positive_in(value: Any, truth: object, labels: BinaryLabels) -> Any:
    if not isinstance(scores := as_mapping(value), Mapping):
        return value
    if not has_scores(scores):
        return None
    if type(scores) is ByPosition:
        if len(scores) > 1 and (len(scores) > 2 or labels.positive not in (None, "0", "1")):
            return value  # validation says to pick an item
        # Of the classes 1 and 2, the class 1 would be the first item.
        if (
            len(scores) > 1
            and labels.positive
            and not (is_position(truth, 2) or truth in (-1, "-1"))
        ):
            raise InvalidEvent(no_position(truth, 2))
        return scores[0 if len(scores) == 1 or labels.positive == "0" else 1]
    own = [score for name, score in scores.items() if _is_positive(name, labels)]
    if len(own) == 1:
        return own[0]
    # Only the likeliest class is listed. Below a half, there are more classes than two.
    is_other = len(scores) == 1 and _is_positive(next(iter(scores)), labels) is False
    if is_other and (score := read_number("y_score", *scores.values()) or 0) >= 0.5:
        return 1 - score
    raise InvalidEvent(_no_positive(list(scores), labels))


def _is_positive(name: object, labels: BinaryLabels) -> bool | None:
    try:
        is_unnamed = isinstance(name, str) and not (labels.positive or "").startswith("LABEL_")
        return labels.read("a class", _UNNAMED.sub("", str(name)) if is_unnamed else name)
    except InvalidEvent:
        return None


def _no_positive(classes: list[Any], labels: BinaryLabels) -> str:
    if labels.positive:
        return f"y_score has the classes {shown(classes)}, and not {shown(labels.positive)}"
    return f"y_score has the classes {shown(classes)}: set `positive` to name one of them"


def _of_vector(vector: Mapping[Any, Any]) -> ByPosition | None:
    values, size, indices = (vector.get(key) for key in ("values", "size", "indices"))
    if not isinstance(values, list) or vector.get("type") not in (0, 1):
        return None
    if vector["type"] == 1:
        return ByPosition(enumerate(values))
    if type(size) is not int or size > _MOST_POSITIONS or not isinstance(indices, list):
        return None
    if len(indices) != len(values) or not all(type(at) is int for at in indices):
        return None
    return ByPosition(dict.fromkeys(range(size), 0.0) | dict(zip(indices, values, strict=True)))


def _pair(item: Any) -> tuple[Any, Any] | None:
    """A class and its score."""
    if isinstance(item, tuple) and len(item) == 2:  # as Arrow gives a map
        return item
    if key := label_key(item):
        return next(((item[key], item[x]) for x in _SCORE_KEYS if x in item), None)
    return None
