"""Recognises a table that has a column for each class, whichever library made it."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.class_rows import Matrix
from streamkpi.metrics.columns import Column, as_column


def as_matrix(field: str, values: Any, classes: Any, *, numbered: bool) -> Matrix | Column:
    """A Matrix for a table, else the plain column. With `numbered`, the columns need no names."""
    names: list[Any] | None = None
    columns: list[Any]
    if isinstance(values, Mapping):
        names, columns = list(values), list(values.values())
    elif hasattr(values, "column_names") or hasattr(values, "columns"):
        names = list(values.column_names if hasattr(values, "column_names") else values.columns)
        columns = [values[name] for name in names]
    else:
        if hasattr(values, "toarray"):
            values = values.toarray()
        elif classes is not None and isinstance(values, list | tuple) and values:
            values = _stacked(field, values)
        if getattr(values, "ndim", 1) != 2:
            return as_column(field, values)
        columns = list(np.asanyarray(values).T)

    if isinstance(classes, str | Set):
        raise InvalidEvent(f"classes must name the columns in order, got {shown(classes)}")
    if classes is not None:
        given = list(classes)
        # Named columns keep their own order, so that no class can get another's values.
        if names is None or set(map(str, names)) != set(map(str, given)):
            names = given
    elif names is None and numbered:
        names = list(range(len(columns)))
    if names is None:
        raise InvalidEvent(f"{field} is a matrix: name its columns with `classes`")
    if len(names) != len(columns) or not names:
        raise InvalidEvent(f"{field} has {len(columns)} columns for {len(names)} classes")
    read = [as_column(field, column) for column in columns]
    if len({len(column) for column in read}) > 1:
        raise InvalidEvent(f"the columns of {field} differ in length")
    return Matrix(names, read)


def _stacked(field: str, rows: list[Any] | tuple[Any, ...]) -> Any:
    if isinstance(rows[0], Mapping):
        return rows
    table = np.array(rows, object)
    if table.ndim != 2:
        raise InvalidEvent(f"with `classes`, each row of {field} must have a value for each class")
    return table
