"""Reads a projection's fields from JSON messages with the compiled scanner."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamkpi.connectors.formats.json_columns import (
    ScannedColumn,
    array_of,
    class_mappings,
    member_columns,
)
from streamkpi.connectors.formats.json_plan import Plan
from streamkpi.connectors.formats.json_scanner import Mode, Verdict
from streamkpi.ingest.arrays import take_or_null
from streamkpi.ingest.fields import comparable
from streamkpi.ingest.paths import ITEMS, Step, has_batches, roots_of, routes_of
from streamkpi.ingest.projection import MOST_MATCHED, Projection, first_step
from streamkpi.ingest.source import HEADERS, KEY, is_on_envelope
from streamkpi.metrics.inputs.columns import Mask


class ScannedFields(NamedTuple):
    columns: dict[str, Any]  # null in the odd rows
    is_odd: Mask  # the records that are for a full parser
    has_arrays: bool


def can_scan(projection: Projection) -> bool:
    """Not for the step [:], nor where a path into a Kafka key or header needs the value too."""
    for field in projection.paths:
        has_envelope = not roots_of(field).isdisjoint((KEY, HEADERS))
        if ITEMS in field or (has_envelope and (has_batches(field) or not is_on_envelope(field))):
            return False
    return not projection.sample_filter


class FieldScanner:
    """It follows every path but those into a key or a header, whose roots it reads as keys."""

    def __init__(self, projection: Projection) -> None:
        self._projection, plan = projection, Plan()
        self.paths = [field for field in projection.paths if not is_on_envelope(field)]
        roots = (x.root for field in projection.paths for x in routes_of(field))
        names = [*projection.fields, *(root for root in roots if root in (KEY, HEADERS))]
        self._columns = {name: self._add(plan, name) for name in dict.fromkeys(names)}
        self._levels = {
            field: {pattern: plan.add([steps], Mode.MEMBERS) for pattern, steps in _levels(field)}
            for field in projection.spread
        }
        self._parents = {
            parent: plan.add(
                [list(map(_step, filter(None, parent.split("."))))], Mode.PLAIN_MEMBERS
            )
            for parent in projection.pattern_parents
        }
        self._scanner = plan.scanner()

    def _add(self, plan: Plan, field: str) -> int:
        projection = self._projection
        routes = routes_of(field) if field in self.paths else ()
        is_filter = field in projection.where and not is_on_envelope(field)
        return plan.add(
            [[_step(field)], *([_step(root), *steps] for root, steps in routes)],
            Mode.COMPOUND if field in projection.compounds else Mode.PLAIN,
            # Other models' records move the clock, and each of their rows is counted.
            is_always_read=field in (projection.time, *projection.where) or has_batches(field),
            passes=_filter_for(projection.where[field]) if is_filter else None,
        )

    def scan(self, messages: Any) -> ScannedFields:
        """`messages` is a large binary array."""
        _, offsets, data = messages.buffers()
        is_wanted = np.ones(len(messages), np.uint8)
        if messages.null_count:
            is_wanted = np.asarray(messages.is_valid()).view(np.uint8)
        verdicts, found = self._scanner.scan(
            np.frombuffer(data or b"", np.uint8),
            np.frombuffer(offsets, np.int64, len(messages) + 1, 8 * messages.offset),
            is_wanted,
        )
        scanned = [ScannedColumn(*column) for column in found]
        is_odd, is_array = verdicts == int(Verdict.ODD), verdicts == int(Verdict.READ_AS_ARRAY)
        spread = {}
        for field in self._levels:
            spread[field], is_unclear = self._spread(field, scanned)
            is_odd |= is_unclear | is_array
        found_by_name = {name: scanned[at] for name, at in self._columns.items()}
        if self._parents:
            is_odd |= is_array
            found_by_name = dict(islice(self._matched(scanned), MOST_MATCHED)) | found_by_name
        odd = is_odd if is_odd.any() else None
        columns = {name: array_of(column, odd) for name, column in found_by_name.items()}
        for field, column in spread.items():
            columns[field] = take_or_null(column, np.where(is_odd, -1, np.arange(len(is_odd))))
        return ScannedFields(columns, is_odd, bool(is_array.any()))

    def _matched(self, scanned: list[ScannedColumn]) -> Iterator[tuple[str, ScannedColumn]]:
        for parent, at in self._parents.items():
            yield from member_columns(scanned[at], partial(self._projection.matched_name, parent))

    def _spread(self, field: str, scanned: list[ScannedColumn]) -> tuple[Any, Mask]:
        """A field that has a key for each class, and the rows that have it in another form."""
        is_odd = scanned[self._columns[field]].kinds != 0
        levels = (
            class_mappings(scanned[at], pattern, self._projection.taken)
            for pattern, at in self._levels[field].items()
        )
        if not (found := [level for level in levels if level]):
            return pa.nulls(len(is_odd)), is_odd
        for other, _ in found[1:]:
            is_odd |= other.lengths >= 0
        return found[0][0], is_odd | found[0][1]


def _step(key: str) -> Step:
    return Step(key, None, None)


def _levels(field: str) -> Iterator[tuple[str, list[Step]]]:
    """Each pattern that `Projection.find` tries, with the way to the object that it is tried in."""
    yield field, []
    if inner := first_step(field):
        yield from ((pattern, [_step(inner[0]), *steps]) for pattern, steps in _levels(inner[1]))


def _filter_for(wanted: object) -> Callable[[bytes], bool]:
    return lambda text: comparable(json.loads(text)) == comparable(wanted)
