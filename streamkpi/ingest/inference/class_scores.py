"""Finds the fields of a sample that hold a score for each class."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamkpi.ingest.inference.sample import Sample
from streamkpi.ingest.inference.value_types import numbers_in
from streamkpi.ingest.scores import ByPosition, as_mapping
from streamkpi.metrics.inputs.compounds import parse_literal
from streamkpi.metrics.values import class_name

_LIST_NAME = re.compile(r"(?i)(probs?|probas?|probabilit(y|ies)|scores?|outputs?|distribution)$")
_COLUMN_NAME = re.compile(
    r"(?i)((?:(?:y|pred|predicted|prediction|class)[_ ])?"
    r"(?:p|pr|prob|probs|proba|probability|score|\.?pred)(?:[_. ]|(?=[01]$)))([^.\[*,]+)"
)
_ROWS = 200


class ScoredClasses(NamedTuple):
    classes: set[str]
    most: int  # in one row
    is_by_position: bool
    is_mapping: bool  # as it came


def may_hold_class_scores(name: str) -> bool:
    return bool(_LIST_NAME.search(name) or _COLUMN_NAME.fullmatch(name))


def scored_classes(values: list[Any]) -> ScoredClasses | None:
    """None unless most values are scores of classes. Whole numbers alone are more likely labels."""
    mappings = [x for x in map(as_mapping, values[:_ROWS]) if isinstance(x, Mapping)]
    numbers = numbers_in([score for each in mappings for score in each.values()])
    if 2 * len(mappings) <= len(values[:_ROWS]) or not (np.nan_to_num(numbers) % 1).any():
        return None
    is_by_position = type(mappings[0]) is ByPosition
    return ScoredClasses(
        {class_name("y_score", str(name)) for each in mappings for name in each},
        max(map(len, mappings)),
        is_by_position,
        isinstance(parse_literal(values[0]), Mapping) and not is_by_position,
    )


def column_patterns(sample: Sample, names: Collection[str]) -> dict[str, dict[str, str]]:
    """Each pattern such as p_* whose columns add up to 1, with its column for each class."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _COLUMN_NAME.fullmatch(name):
            families[f"{match[1]}*"][class_name("y_score", match[2])] = name
    return {
        pattern: columns
        for pattern, columns in families.items()
        if len(columns) > 1 and _add_up(sample, columns.values())
    }


def _add_up(sample: Sample, names: Collection[str]) -> bool:
    rows = range(min(sample.size, _ROWS))
    totals = np.sum([numbers_in([sample.cells[x].get(row) for row in rows]) for x in names], axis=0)
    return bool(2 * np.count_nonzero(np.abs(totals - 1) < 0.02) > np.count_nonzero(totals >= 0))
