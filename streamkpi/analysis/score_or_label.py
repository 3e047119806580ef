"""Tells whether each of a model's outputs is a score or a label, where one column holds either."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkpi.errors import InvalidEvent
from streamkpi.metrics.inputs.class_rows import Matrix
from streamkpi.metrics.inputs.compounds import read_mapping
from streamkpi.metrics.task import TASKS, ValueType


def by_role(task: str, outputs: Any, *, wholes_are_labels: Any) -> dict[str, Any]:
    """Splits outputs into y_score and y_pred, in each of which the other's rows are None.

    Where a score is one number, `wholes_are_labels` says whether whole numbers are labels instead.
    It is one flag, or one for each row.
    """
    score_type = TASKS[task].roles.get("y_score")
    if score_type is None:
        return {"y_pred": outputs}
    if isinstance(outputs, Matrix):
        return {"y_score": outputs}
    if not isinstance(outputs, np.ndarray):
        are_scores = np.array([is_score(score_type, value) for value in outputs], np.bool_)
    else:
        are_numbers = outputs.dtype.kind != "b"
        are_scores = np.full(len(outputs), score_type is ValueType.NUMBER and are_numbers)
    if score_type is ValueType.NUMBER and np.any(wholes_are_labels):
        are_scores &= ~(np.array(list(map(_is_whole, outputs)), np.bool_) & wholes_are_labels)
    if are_scores.all() or not are_scores.any():
        return {"y_score" if are_scores.any() else "y_pred": outputs}
    pairs = list(zip(outputs, are_scores.tolist(), strict=True))
    return {
        "y_score": [value if scored else None for value, scored in pairs],
        "y_pred": [None if scored else value for value, scored in pairs],
    }


def has_numbered_classes(positive: str | None) -> bool:
    """Whether the classes are numbers such as 1 and 2, which would be misread as scores."""
    return positive is not None and positive.lstrip("-").isdecimal()


def is_score(score_type: ValueType | None, value: object) -> bool:
    """`score_type` is that of the task's y_score, if it has one."""
    if score_type is ValueType.NUMBER:
        return isinstance(value, numbers.Number) and not isinstance(value, bool)
    if score_type is None or (isinstance(value, str) and not value.lstrip().startswith("{")):
        return False
    try:
        return isinstance(read_mapping("", value), Mapping)
    except InvalidEvent:
        return isinstance(value, str)  # a broken mapping is to be refused, and is no class


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) or (isinstance(value, float) and value.is_integer())
