"""Finds the fields of a sample that hold a score for each class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamkpi.errors import shown
from streamkpi.ingest.inference.field_names import (
    AmbiguousSchema,
    is_name_for,
    is_name_for_any_role,
)
from streamkpi.ingest.inference.sample import Sample, lists_labels
from streamkpi.ingest.inference.value_types import MIN_VALUES, numbers_in
from streamkpi.ingest.scores import ByPosition, as_mapping, no_position
from streamkpi.metrics.inputs.compounds import parse_literal
from streamkpi.metrics.values import class_name

_LIST_NAME = re.compile(r"(?i)(probs?|probas?|probabilit(y|ies)|scores?|outputs?|distribution)$")
_COLUMN_NAME = re.compile(
    r"(?i)((?:(?:y|pred|predicted|prediction|class)[_ ])?"
    r"(?:p|pr|prob|probs|proba|probability|score|\.?pred)(?:[_. ]|(?=[0-9]+$)))([^.\[*,]+)"
)
_ROWS = 200


class ScoredClasses(NamedTuple):
    classes: set[str]
    most: int  # in one row
    is_by_position: bool
    is_mapping: bool  # as it came
    add_up: bool = True  # to 1, in most rows

    def misfit(self, labels: list[Any], field: str) -> str | None:
        """Why the labels cannot be of these classes, which would make every prediction wrong."""
        counts = Counter(class_name("y_true", str(value)) for value in labels)
        unknown = Counter({name: n for name, n in counts.items() if name not in self.classes})
        if self.is_by_position and unknown.total() > len(labels) / 100 + 1:
            return no_position(unknown.most_common(1)[0][0], self.most)
        if unknown.total() == len(labels) >= MIN_VALUES and not self.is_mapping:
            return (
                f"{shown(field)} scores the classes {shown(sorted(self.classes))}, but the labels "
                f"are {shown(sorted(counts))}"
            )
        return None


def may_hold_class_scores(name: str) -> bool:
    return bool(_LIST_NAME.search(name) or _COLUMN_NAME.fullmatch(name))


def scored_classes(values: list[Any]) -> ScoredClasses | None:
    """None unless most values are scores of classes. Whole numbers alone are more likely labels."""
    mappings = [x for x in map(as_mapping, values[:_ROWS]) if isinstance(x, Mapping)]
    numbers = numbers_in([score for each in mappings for score in each.values()])
    if 2 * len(mappings) <= len(values[:_ROWS]) or not (np.nan_to_num(numbers) % 1).any():
        return None
    is_by_position = type(mappings[0]) is ByPosition
    totals = np.array([numbers_in([*each.values()]).sum() for each in mappings])
    return ScoredClasses(
        {class_name("y_score", str(name)) for each in mappings for name in each},
        max(map(len, mappings)),
        is_by_position,
        isinstance(parse_literal(values[0]), Mapping) and not is_by_position,
        _are_ones(totals),
    )


def class_scores_among(sample: Sample, names: list[str]) -> str | None:
    """The list, or the pattern of columns, that has a score for each class."""
    scored = {
        name: scored_classes(sample.values(name))
        for name in names
        if is_name_for_any_role(name) or may_hold_class_scores(name) or _lists_objects(sample, name)
    }
    aliases = [name for name in names if is_name_for("y_score", name)]
    lists = {name: each for name, each in scored.items() if each and not each.is_mapping}
    # Attributions and a model's entities are lists of scores too, so a field named as a score wins.
    found = [name for name in aliases if name in lists]
    if not any(x not in lists and not any(is_in(x, y) for y in lists) for x in aliases):
        found = [
            name
            for name, each in lists.items()
            if name in aliases or each.add_up or not each.is_by_position
        ]
    found = [x for x in found if not any(x != y and is_in(x, y) for y in found)]
    found += [] if aliases else column_patterns(sample, names)
    if len(found) > 1:
        raise AmbiguousSchema(
            f"{sample.source} has {' and '.join(map(shown, found[:5]))}, and each could be "
            "y_score. Say which with --y-score (fields.y_score)"
        )
    return found[0] if found else None


def is_in(name: str, parent: str) -> bool:
    return name == parent or name.startswith((f"{parent}.", f"{parent}["))


def _lists_objects(sample: Sample, name: str) -> bool:
    return any(map(lists_labels, sample.values(name)[:1]))


def column_patterns(sample: Sample, names: Collection[str]) -> dict[str, dict[str, str]]:
    """Each pattern such as p_* whose columns add up to 1, with its column for each class."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if (match := _COLUMN_NAME.fullmatch(name)) and not is_name_for_any_role(name):
            families[f"{match[1]}*"][class_name("y_score", match[2])] = name
    return {
        pattern: columns
        for pattern, columns in families.items()
        if len(columns) > 1 and _add_up(sample, columns.values())
    }


def _add_up(sample: Sample, names: Collection[str]) -> bool:
    rows = range(min(sample.size, _ROWS))
    totals = np.sum([numbers_in([sample.cells[x].get(row) for row in rows]) for x in names], axis=0)
    return _are_ones(totals)


def _are_ones(totals: Any) -> bool:
    return bool(2 * np.count_nonzero(np.abs(totals - 1) < 0.02) > np.isfinite(totals).sum())
