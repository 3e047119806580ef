"""Reads a ranker's values: items in rank order, and the relevant items with their grades."""

from collections.abc import Collection, Iterable, Mapping, Set
from numbers import Number
from typing import Any

import numpy as np

from streamkpi.accumulators.ranking import ItemReader, is_plain_item
from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import Column, Mask, RowErrors, as_column
from streamkpi.metrics.inputs.compounds import parse_names
from streamkpi.metrics.values import (
    composed,
    has_named_index,
    is_missing_or_nan,
    missing,
    read_number,
    text_of,
    without_zero_decimals,
)

Grades = Mapping[str, float]

_ID_KEYS = ("id", "item", "item_id", "doc_id")  # in an object that stands for a ranked item


def item_name(field: str, item: object) -> str:
    """7, 7.0 and "7" are one item. Unlike a class, an item may be called "NA" or "true"."""
    place = f"an item in {field}"
    if not item.strip() if isinstance(item, str) else is_missing_or_nan(item):
        raise missing(place, item)
    if isinstance(item, bool | np.bool_) or item is Ellipsis:
        raise InvalidEvent(f"{place} must be an item's id, got {shown(item)}")
    if isinstance(item, float | np.floating) and not _is_exact(item):
        raise InvalidEvent(f"{place} must be text or an exact whole number, got {shown(item)}")
    return composed(without_zero_decimals(text_of(place, item).strip()))


def united(labels: Iterable[Grades]) -> dict[str, float]:
    """Each item once, with its highest grade."""
    grades: dict[str, float] = {}
    for label in labels:
        for item, grade in label.items():
            if grade > grades.get(item, 0):
                grades[item] = grade
    return grades


def as_item_column(field: str, values: Any) -> list[Any]:
    """As `as_column`, but a matrix has a list of items in each row."""
    if hasattr(values, "to_pylist") and not hasattr(values, "column_names"):
        rows, is_map = values.to_pylist(), hasattr(values.type, "key_type")
        return [dict(row) if is_map and row else row for row in rows]
    if len(getattr(values, "shape", ())) == 2:
        matrix = np.asanyarray(values)
        return list(matrix if matrix.dtype.kind == "f" else matrix.tolist())
    return _as_list(as_column(field, values))


class Items(ItemReader):
    """The kernel calls the `read_` methods for the values that are not plain."""

    def rankings(self, column: Column, row_errors: RowErrors) -> ClassRows:
        """The first k items of each row."""
        names, edges, codes, _ = self.encode(_as_list(column), row_errors, False)
        return ClassRows(names, edges[:-1], edges[1:], codes, is_ordered=True)

    def truths(
        self, column: Column, row_errors: RowErrors, *, optional: bool
    ) -> tuple[ClassRows, Mask]:
        """The items with a grade above 0, and which rows have a label: an empty list is one."""
        values = _as_list(column)
        is_given = list(map(_is_given, values)) if optional else [True] * len(values)
        given = [x if has_one else () for x, has_one in zip(values, is_given, strict=True)]
        names, edges, codes, grades = self.encode(given, row_errors, True)
        return ClassRows(names, edges[:-1], edges[1:], codes, grades), np.array(is_given, np.bool_)

    def read_item(self, field: str, item: object) -> str:
        if field == "y_pred" and isinstance(item, Mapping):
            keys = [key for key in _ID_KEYS if key in item]
            if len(keys) != 1:
                raise InvalidEvent(
                    f"an object in y_pred needs one of the keys {', '.join(_ID_KEYS)}, "
                    f"got {shown(item)}. To use another key, name the field as in items[:].sku"
                )
            item = item[keys[0]]
        return item_name(field, item)

    def read_grade(self, name: str, grade: object) -> float:
        """A null is no judgement, as where a table has a field for every item."""
        if isinstance(grade, bool | np.bool_):
            return float(grade)
        return read_number(f"y_true[{shown(name)}]", grade) or 0.0

    def read_ranking(self, value: object) -> list[object]:
        value = _parsed("y_pred", value)
        if _is_series_of_numbers(value) and _is_indexed_by_name(value):
            raise InvalidEvent(
                "y_pred is a Series of numbers by name, so either could be the items: give "
                "its .index or its .tolist(), in rank order"
            )
        if not _is_collection(value) or isinstance(value, Set | Mapping):
            raise InvalidEvent(
                f'y_pred must list the items in rank order, such as ["a", "b"], got {shown(value)}'
            )
        return _listed(value)

    def read_truth(self, value: object) -> Collection[object]:
        value = _parsed("y_true", value)
        if isinstance(value, Mapping):
            return dict(value)
        if _is_series_of_numbers(value):
            # A filtered column of ids has an index of whole numbers too.
            if not _is_indexed_by_name(value):
                raise InvalidEvent(
                    "y_true is a Series of numbers, which could be items or grades: give its "
                    ".tolist() for items, or its .to_dict() for grades"
                )
            return dict(value.dropna().items())
        # A list in a form that we cannot read must not pass for an item's id.
        if isinstance(value, str) and value.lstrip().startswith(("[", "{", "array(")):
            raise InvalidEvent(
                'y_true must be an item, a list such as ["a"], or grades such as {"a": 2}, '
                f"got {shown(value)}"
            )
        return _listed(value) if _is_collection(value) else [value]


def _is_exact(number: Any) -> bool:
    """A fraction is a score and no id, and a float that is too large has lost its last digits."""
    bits = np.finfo(number.dtype if isinstance(number, np.floating) else float).nmant + 1
    return float(number).is_integer() and abs(int(number)) < 1 << int(bits)


def _is_series_of_numbers(value: Any) -> bool:
    """Whether it is a pandas Series that may map the items in its index to grades or scores."""
    if not (has_named_index(value) and value.ndim == 1):
        return False
    return all(isinstance(each, Number | np.bool_) for each in value.dropna())


def _is_indexed_by_name(series: Any) -> bool:
    return series.index.is_unique and all(isinstance(key, str) for key in series.index)


def _is_given(value: object) -> bool:
    if value is None or type(value) in (list, dict):
        return value is not None
    return is_plain_item(value) or not is_missing_or_nan(value)


def _parsed(field: str, value: object) -> Any:
    if is_missing_or_nan(value):
        raise missing(field, value)
    if isinstance(value, str) and value[0] + value[-1] == "()":  # a tuple, as pandas writes it
        listed = parse_names(f"[{value[1:-1]}]")
        return listed if isinstance(listed, list) else value
    return parse_names(value)


def _is_collection(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return not is_scalar and (isinstance(value, Collection) or hasattr(value, "tolist"))


def _listed(value: Any) -> list[object]:
    # A float32 stays one, since it holds fewer whole numbers exactly.
    is_float = getattr(getattr(value, "dtype", None), "kind", "") == "f"
    return list(value.tolist() if hasattr(value, "tolist") and not is_float else value)


def _as_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    return (
        _listed(column)
        if isinstance(column, np.ndarray)
        else [column[x] for x in range(len(column))]
    )
