"""Names each record's segment, and keeps a column with too many values from taking over."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from streamkpi.analysis.fields import MISSING, OTHER, read_value
from streamkpi.metrics.inputs.columns import Coded, RowErrors, read_distinct

log = logging.getLogger("streamkpi")


def read_segment(field: str, column: Coded, row_errors: RowErrors) -> Coded:
    return Coded(
        read_distinct(column, partial(segment_name, field), row_errors, MISSING), column.codes
    )


def segment_name(field: str, value: object) -> str:
    return str(read_value(f"the segment {field}", value, True) or MISSING)


class Admission:
    """Admits each column's values as they come, up to a limit. The rest are pooled."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._admitted: dict[str, set[str]] = {}
        self._warned: set[str] = set()

    def reset(self, stored: Iterable[tuple[str, str]]) -> None:
        self._admitted = {}
        for field, value in stored:
            if value not in (OTHER, MISSING):
                self._admitted.setdefault(field, set()).add(value)

    def admitted(self) -> list[tuple[str, str]]:
        return [(field, value) for field, values in self._admitted.items() for value in values]

    def slices(self, columns: Mapping[str, Coded], rows: NDArray[np.intp]) -> dict[str, Coded]:
        """For each field, the slice that each of the rows belongs to."""
        return {field: self._slices(field, column, rows) for field, column in columns.items()}

    def _slices(self, field: str, column: Coded, rows: NDArray[np.intp]) -> Coded:
        codes = column.codes[rows]
        first_row = np.full(len(column.distinct), len(codes))
        first_row[codes[::-1]] = np.arange(len(codes))[::-1]
        present = np.argsort(first_row)[: np.count_nonzero(first_row < len(codes))]
        slices: dict[str, int] = {}
        slice_of = np.zeros(len(column.distinct), np.intp)
        for code in present.tolist():
            name = self.admit(field, column.distinct[code])
            slice_of[code] = slices.setdefault(name, len(slices))
        return Coded(list(slices), slice_of[codes])

    def admit(self, field: str, value: str) -> str:
        """The value, or the pool's name."""
        admitted = self._admitted.setdefault(field, set())
        if value in admitted or value in (OTHER, MISSING):
            return value
        if len(admitted) < self._limit:
            admitted.add(value)
            return value
        if field not in self._warned:
            self._warned.add(field)
            log.warning(
                "The segment %r has more than %d values, so the rest are pooled under %s. "
                "The key max_segment_values raises the limit.",
                *(field, self._limit, OTHER),
            )
        return OTHER
