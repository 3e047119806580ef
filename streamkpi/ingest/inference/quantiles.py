"""Finds the field of a sample, or the columns, that hold a quantile forecast."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from streamkpi.config.class_columns import is_spread, spread_over
from streamkpi.config.quantile_columns import lists_levels
from streamkpi.errors import shown
from streamkpi.ingest.inference.class_scores import is_in
from streamkpi.ingest.inference.field_names import AmbiguousSchema
from streamkpi.ingest.inference.sample import Sample
from streamkpi.ingest.inference.value_types import numbers_in
from streamkpi.metrics.inputs.compounds import parse_literal
from streamkpi.metrics.inputs.levels import levels_named, prefix_of

_ROWS = 200
_MOST_LISTED = 5  # more columns are written as a pattern
_LEAST_RISING = 0.8  # of the steps from one level to the next, since quantiles may cross


def may_hold_quantiles(name: str) -> bool:
    return prefix_of(name) is not None or name.lower().endswith(("quantiles", "percentiles"))


def holds_quantiles(sample: Sample, field: str | None) -> bool:
    """Whether the field is a mapping from levels to values, or stands for columns of levels."""
    if field and not sample.values(field) and is_spread(field):  # as no other task's y_pred is
        return "*" in field or lists_levels(field)
    return _is_mapping(sample, field)


def levels_in(sample: Sample, field: str | None) -> list[float]:
    """Those of the field's columns, or else the commonest in its mappings."""
    found = Counter(tuple(_levels(list(each))) for each in _mappings(sample, field))
    names = list(_spread(sample, field).values()) or [field or ""]
    return list(found.most_common(1)[0][0] if found else _levels(names))


def quantiles_among(sample: Sample, names: Collection[str]) -> str | None:
    """The mapping, or the list or pattern of columns, whose values rise with their levels."""
    found = [name for name in names if _is_mapping(sample, name)]
    families: dict[str, list[str]] = defaultdict(list)
    for name in names:
        prefix = prefix_of(name)
        # A bare number such as 10 may be a class, but 0.1 is a level.
        is_level = bool(prefix) or name.startswith("0.")
        if prefix is not None and is_level and not any(is_in(name, parent) for parent in found):
            families[prefix].append(name)
    for prefix, family in families.items():
        columns = [family[at] for at in _levels(family).values()]
        rows = range(min(sample.size, _ROWS))
        if _rise([[sample.cells[name].get(row) for row in rows] for name in columns]):
            is_short = len(columns) <= _MOST_LISTED and "," not in "".join(columns)
            found.append(",".join(columns) if is_short or not prefix else f"{prefix}*")
    if len(found) > 1:
        raise AmbiguousSchema(
            f"{sample.source} has {' and '.join(map(shown, found[:5]))}, and each could be "
            "y_pred. Say which with --y-pred (fields.y_pred)"
        )
    return found[0] if found else None


def columns_of(sample: Sample, field: str | None) -> list[str]:
    """The sampled fields that a forecast is made of."""
    if not field:
        return []
    columns = [
        name for name, level in _spread(sample, field).items() if prefix_of(level) is not None
    ]
    return columns + [name for name in sample.cells if is_in(name, field)]


def _spread(sample: Sample, field: str | None) -> dict[str, str]:
    if not field or sample.values(field) or not is_spread(field):
        return {}
    return spread_over(field, sample.cells, ())


def _mappings(sample: Sample, field: str | None) -> list[Mapping[Any, Any]]:
    """Empty unless most of the field's values are mappings."""
    values = list(map(parse_literal, sample.values(field)[:_ROWS]))
    mappings = [value for value in values if isinstance(value, Mapping)]
    return mappings if 2 * len(mappings) > len(values) else []


def _is_mapping(sample: Sample, field: str | None) -> bool:
    if not (mappings := _mappings(sample, field)):
        return False
    keys = list(mappings[0])
    # Classes may be numbered 10, 50 and 90, so whole numbers alone are not enough.
    if all(str(key).isdecimal() for key in keys):
        return False
    return _rise([[each.get(keys[at]) for each in mappings] for at in _levels(keys).values()])


def _levels(names: Sequence[object]) -> dict[float, int]:
    try:
        return levels_named(names)
    except ValueError:
        return {}


def _rise(columns: list[list[Any]]) -> bool:
    if len(columns) < 2:
        return False
    steps = np.diff([numbers_in(column) for column in columns], axis=0)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(rises and rises >= _LEAST_RISING * (rises + falls))
