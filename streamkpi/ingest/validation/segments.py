"""Names each record's segment, and keeps a column with too many values from taking over."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from streamkpi.analysis.fields import MISSING, OTHER, read_value
from streamkpi.config.schema import Config
from streamkpi.config.segments import column_name, segment_in, segment_title
from streamkpi.ingest.events import Events
from streamkpi.metrics.inputs.columns import Coded, RowErrors, encode, read_distinct
from streamkpi.times import DAY, END_OF_TIME, NO_TIME, Times, parse_duration

# By a segment's column and a slice's key: the starts of its first and last windows.
SegmentUses: TypeAlias = dict[str, dict[str, tuple[int, int]]]

log = logging.getLogger("streamkpi")


def read_segments(
    config: Config, column_of: Callable[[str], Coded], row_errors: RowErrors
) -> tuple[dict[str, Coded], dict[str, Coded]]:
    """The key of each record's slice, by segment, and the fields that are only in crosses."""
    fields = {}
    for field in config.segment_fields:
        column = column_of(field)
        names = read_distinct(column, partial(segment_name, field), row_errors, MISSING)
        fields[field] = Coded(names, column.codes)
    keys = {column_name(x): _crossed([fields[field] for field in x]) for x in config.all_segments}
    return keys, {field: column for field, column in fields.items() if field not in keys}


def _crossed(columns: list[Coded]) -> Coded:
    if len(columns) == 1:
        return columns[0]
    codes, slices = np.zeros(len(columns[0]), np.int64), [tuple[str, ...]()]
    for column in columns:
        size = len(column.distinct)
        coded = pa.array(codes * size + column.codes).dictionary_encode()
        pairs = (divmod(pair, size) for pair in coded.dictionary.to_pylist())
        slices = [(*slices[before], column.distinct[code]) for before, code in pairs]
        codes = coded.indices.to_numpy().astype(np.int64)
    return Coded(list(map(slice_key, slices)), codes)


@lru_cache(2**14)
def slice_key(values: tuple[str, ...]) -> str:
    """A cross has one pool, and one slice for the records that lack all of its fields."""
    if len(values) < 2 or set(values) in ({OTHER}, {MISSING}):
        return "".join(values[:1])
    return json.dumps(values)


@lru_cache(2**14)
def values_in(key: str, fields: int) -> tuple[str, ...]:
    is_one = fields < 2 or key in (OTHER, MISSING)
    return (key,) * fields if is_one else tuple(json.loads(key))


def segment_name(field: str, value: object) -> str:
    return str(read_value(f"the segment {field}", value, True) or MISSING)


class SegmentLimit:
    """Gives each value of a segment its own slice, as long as few enough are in use at the time.

    The rest are pooled. A value that has a slice keeps it.
    """

    def __init__(self, config: Config, uses: SegmentUses) -> None:
        self._limit = config.max_segment_values
        # A value is in use for a while around its events. Where some were pooled, as a user's id
        # would be, that is longer, or the store would fill up with them.
        self._short = 2 * parse_duration(config.window) if config.window else 0
        self._long = max(config.absence_length, self._short, DAY)
        self._warned: set[str] = set()
        self.reset(uses)

    def reset(self, uses: SegmentUses) -> None:
        self._uses = {field: dict(values) for field, values in uses.items()}
        self._rooms: dict[tuple[str, int], int] = {}  # for new values, by field and window

    def uses(self) -> SegmentUses:
        return {field: dict(values) for field, values in self._uses.items()}

    def apply(self, events: Events, starts: Times) -> Events:
        """The events, with the pool's name in place of each value that is past the limit."""
        segments = {
            name: self._admit_column(name, x, starts) for name, x in events.segments.items()
        }
        return replace(events, segments=segments)

    def admit(self, field: str, value: str, start: int) -> str:
        """The value, or the pool's name, for an event in the window that starts then."""
        uses = self._uses.setdefault(field, {})
        is_limited = value not in uses and value not in (OTHER, MISSING)
        if is_limited and len(uses) >= self._limit and not self._take_room(field, start):
            self._warn(field)
            value = OTHER
        first, last = uses.get(value, (start, start))
        uses[value] = min(first, start), max(last, start)
        return value

    def _admit_column(self, field: str, column: Coded, starts: Times) -> Coded:
        if not len(starts):
            return column
        uses, size = self._uses.get(field, {}), len(column.distinct)
        if len(uses) + sum(value not in uses for value in column.distinct) <= self._limit:
            # All have room, so each value's first and last windows are all there is to note.
            codes, edges = column.codes, [np.full(size, END_OF_TIME), np.full(size, NO_TIME)]
            np.minimum.at(edges[0], codes, starts)
            np.maximum.at(edges[1], codes, starts)
            places = np.flatnonzero(edges[1] != NO_TIME)
            names = [column.distinct[place] for place in places.tolist()]
            for edge in edges:
                for name, start in zip(names, edge[places].tolist(), strict=True):
                    self.admit(field, name, start)
        else:
            pairs = np.unique(starts, return_inverse=True)[1] * size + column.codes
            _, rows, codes = np.unique(pairs, return_index=True, return_inverse=True)
            places = np.argsort(rows)  # values are admitted as they come
            values = map(column.distinct.__getitem__, column.codes[rows[places]].tolist())
            names = list(map(partial(self.admit, field), values, starts[rows[places]].tolist()))
        slices, slice_of = encode(names), np.zeros(places.max() + 1, np.intp)
        slice_of[places] = slices.codes
        return Coded(slices.distinct, slice_of[codes])

    def _take_room(self, field: str, start: int) -> bool:
        if (room := self._rooms.get((field, start))) is None:
            uses = self._uses[field]

            def is_in_use(value: str, within: int) -> bool:
                return uses[value][0] - within <= start <= uses[value][1] + within

            within = self._long if OTHER in uses and is_in_use(OTHER, self._long) else self._short
            values = uses.keys() - {OTHER, MISSING}
            room = self._limit - sum(is_in_use(value, within) for value in values)
            # A value that is admitted here takes room in other windows too.
            if room > 0:
                self._rooms = {key: left for key, left in self._rooms.items() if left <= 0}
        self._rooms[field, start] = room - 1
        return room > 0

    def _warn(self, field: str) -> None:
        if field not in self._warned:
            self._warned.add(field)
            log.warning(
                "The segment %r has more than %d values in use, so the rest are pooled under %s. "
                "The key max_segment_values raises the limit.",
                *(segment_title(segment_in(field)), self._limit, OTHER),
            )
