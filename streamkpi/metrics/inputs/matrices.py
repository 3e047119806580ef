"""Recognises a table that has a column for each class, whichever library made it."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.inputs.class_rows import Matrix
from streamkpi.metrics.inputs.columns import Column, as_column
from streamkpi.metrics.values import class_name


class _Table(NamedTuple):
    names: list[Any] | None
    columns: list[Any]


def as_matrix(field: str, values: Any, classes: Any) -> Matrix | Column:
    """A Matrix for a table, else the plain column."""
    table = as_table(field, values, classes)
    return _to_matrix(field, table, classes) if table else as_column(field, values)


def paired_matrices(y_true: Any, y_pred: Any, classes: Any) -> dict[str, Matrix | Column]:
    """As `as_matrix`, for both sides. An unnamed matrix takes the other side's column names."""
    sides = {"y_true": y_true, "y_pred": y_pred}
    tables = {side: table for side in sides if (table := as_table(side, sides[side], classes))}
    if classes is None and len(tables) == len(sides):
        names = tables["y_true"].names or tables["y_pred"].names
        names = names or list(range(len(tables["y_true"].columns)))
        tables = {
            side: _Table(table.names or names, table.columns) for side, table in tables.items()
        }
    return {
        side: _to_matrix(side, tables[side], classes) if side in tables else as_column(side, values)
        for side, values in sides.items()
    }


def as_table(field: str, values: Any, classes: Any) -> _Table | None:
    if isinstance(values, Mapping):
        return _Table(list(values), list(values.values()))
    if hasattr(values, "column_names") or hasattr(values, "columns"):
        header = values.column_names if hasattr(values, "column_names") else values.columns
        is_unnamed = classes is not None and type(header).__name__ == "RangeIndex"
        return _Table(None if is_unnamed else list(header), [values[name] for name in header])
    if hasattr(values, "toarray"):
        values = values.toarray()
    elif classes is not None and isinstance(values, list | tuple) and values:
        values = _stack_rows(field, values)
    return _Table(None, list(np.asanyarray(values).T)) if getattr(values, "ndim", 1) == 2 else None


def _to_matrix(field: str, table: _Table, classes: Any) -> Matrix:
    names = table.names if classes is None else _column_classes(field, table.names, classes)
    if names is None:
        raise InvalidEvent(f"{field} is a matrix: name its columns with `classes`")
    if len(names) != len(table.columns) or not names:
        raise InvalidEvent(f"{field} has {len(table.columns)} columns for {len(names)} classes")
    columns = [as_column(field, column) for column in table.columns]
    if len({len(column) for column in columns}) > 1:
        raise InvalidEvent(f"the columns of {field} differ in length")
    return Matrix(names, columns)


def _column_classes(field: str, names: list[Any] | None, classes: Any) -> list[Any]:
    """The class of each column. `classes` may not rename a column to another column's class."""
    if isinstance(classes, str | Set) or not isinstance(classes, Iterable):
        raise InvalidEvent(f"classes must name the columns in order, got {shown(classes)}")
    given = list(classes)
    own, wanted = ([class_name("classes", each) for each in side] for side in (names or [], given))
    if names and set(own) == set(wanted):
        return names
    named = set(wanted)
    if any(name in named and name != other for name, other in zip(own, wanted, strict=False)):
        raise InvalidEvent(f"the columns of {field}, {shown(names)}, do not match `classes`")
    return given


def _stack_rows(field: str, rows: list[Any] | tuple[Any, ...]) -> Any:
    if isinstance(rows[0], Mapping):
        return rows
    table = np.array(rows, object)
    if table.ndim != 2:
        raise InvalidEvent(f"with `classes`, each row of {field} must have a value for each class")
    return table
