"""Rejects the records whose classes would take a monitor past the limit."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs import class_reader
from streamkpi.metrics.inputs.class_reader import past_the_limit
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.task import Task


class ClassLimit:
    """Only records that are counted take up room."""

    def __init__(self, known: Iterable[str]) -> None:
        self.known = set(known)
        self._unsaved: set[str] = set()

    def take_unsaved(self) -> set[str]:
        unsaved, self._unsaved = self._unsaved, set()
        return unsaved

    def refusals(self, task: Task, events: Validated, usable: NDArray[np.bool_]) -> dict[int, str]:
        limited = (x for role, x in events.columns.items() if not task.roles[role].has_items)
        columns = [each for each in limited if isinstance(each, ClassRows)]
        if all(self.known.issuperset(column.names) for column in columns):
            return {}
        rows = np.flatnonzero(usable if events.labelled is None else usable & events.labelled)
        if self._admit(columns, rows) is None:
            return {}
        refused = ((row, self._admit(columns, np.array([row]))) for row in rows.tolist())
        return {row: past_the_limit("a class", name) for row, name in refused if name is not None}

    def _admit(self, columns: list[ClassRows], rows: NDArray[np.intp]) -> str | None:
        """Admits all the rows' classes, or none, and then returns one of them."""
        new = {name for column in columns for name in column[rows].listed()} - self.known
        if len(self.known) + len(new) > class_reader.MOST_CLASSES:
            return min(new)
        self.known |= new
        self._unsaved |= new
        return None
