"""Names each record's segment, and keeps a column with too many values from taking over."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from streamkpi.analysis.fields import MISSING, OTHER, read_value
from streamkpi.ingest.events import Events
from streamkpi.metrics.inputs.columns import Coded, RowErrors, read_distinct

log = logging.getLogger("streamkpi")


def read_segment(field: str, column: Coded, row_errors: RowErrors) -> Coded:
    names = read_distinct(column, partial(segment_name, field), row_errors, MISSING)
    return Coded(names, column.codes)


def segment_name(field: str, value: object) -> str:
    return str(read_value(f"the segment {field}", value, True) or MISSING)


class SegmentLimit:
    """Admits each segment field's values as they come, up to a limit. The rest are pooled."""

    def __init__(self, limit: int, admitted: Iterable[tuple[str, str]] = ()) -> None:
        self._limit = limit
        self._warned: set[str] = set()
        self.reset(admitted)

    def reset(self, admitted: Iterable[tuple[str, str]]) -> None:
        self._admitted: dict[str, set[str]] = {}
        for field, value in admitted:
            if value not in (OTHER, MISSING):
                self._admitted.setdefault(field, set()).add(value)

    def admitted(self) -> list[tuple[str, str]]:
        return [(field, value) for field, values in self._admitted.items() for value in values]

    def apply(self, events: Events) -> Events:
        """The events, with the pool's name in place of each value that is past the limit."""
        segments = {field: self._admit_column(field, x) for field, x in events.segments.items()}
        return replace(events, segments=segments)

    def _admit_column(self, field: str, column: Coded) -> Coded:
        codes = column.codes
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
