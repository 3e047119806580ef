"""Records that Python code hands over one at a time, from any number of threads."""

import threading
from collections.abc import Generator, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from streamkpi.errors import shown
from streamkpi.ingest.json_text import DEEPEST
from streamkpi.ingest.paths import find
from streamkpi.ingest.projection import matched_columns
from streamkpi.ingest.source import WHOLE, Batch, ReadRequest, Source
from streamkpi.metrics.values import defensive_copy
from streamkpi.times import SECOND, now

RECORDS_PER_BATCH = 2**14
_SAMPLE_RECORDS = 1000
_NAME = "the stream of records"


class Inbox:
    """Buffers records until they are collected as a batch."""

    def __init__(self, request: ReadRequest) -> None:
        self._side, projection = request.side, request.projection
        self._fields = projection.fields
        self._find = projection.find if projection.spread else find
        self._is_flat = not (projection.compounds or projection.paths or projection.spread)
        score = request.config.metric_fields().get("y_score")  # it may be a list
        self._score_at = self._fields.index(score) + 1 if score in self._fields else 0
        self._matched_in = projection.matched_in if projection.patterns else None
        self._lock = threading.Lock()
        self._rows: list[tuple[Any, ...]] = []
        self._unreadable: dict[int, str] = {}
        self._collected = 0
        self._closed = False

    def add(self, record: object) -> int | None:
        """Returns how many records now wait, or None if the inbox is closed."""
        error = None
        if type(record) is not dict and not isinstance(record, Mapping):
            error, record = f"a record must be a mapping, got {shown(record)}", {}
        # The values are taken now, because the caller may reuse the record.
        if self._is_flat:
            row = (now(), *map(record.get, self._fields))
            if self._score_at and type(row[self._score_at]) is not float:
                row = tuple(map(defensive_copy, row))
        else:
            row = (now(), *[defensive_copy(self._find(record, field)) for field in self._fields])
        if self._matched_in:
            row += (self._matched_in(record),)
        with self._lock:
            if self._closed:
                return None
            self._rows.append(row)
            if error:
                self._unreadable[len(self._rows) - 1] = error
            return len(self._rows)

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def collect(self) -> Batch | None:
        with self._lock:
            rows, decode_errors, before = self._rows, self._unreadable, self._collected
            self._rows, self._unreadable, self._collected = [], {}, before + len(rows)
        if not rows:
            return None
        arrival, *columns = ([row[at] for row in rows] for at in range(len(self._fields) + 1))
        matched = matched_columns([row[-1] for row in rows]) if self._matched_in else {}
        noun = "label" if self._side == "labels" else "record"
        return Batch(
            source=_NAME,
            side=self._side,
            size=len(rows),
            columns=matched | dict(zip(self._fields, columns, strict=True)),
            decode_errors=decode_errors,
            place=lambda row: f"{noun} {before + row + 1}",
            arrival=np.array(arrival),
        )


class RecordSource(Source):
    """An iterable that never waits long for its next record."""

    name = _NAME
    needs_callers_thread = True

    def __init__(self, records: Iterable[object]) -> None:
        self._records = records
        self.is_empty = isinstance(records, Sized) and not len(records)

    def batches(self, request: ReadRequest) -> Generator[Batch | None, None, None]:
        if request.sample_projection:
            yield self._sample(request)
            return
        inbox = Inbox(request)
        reread = partial(self.batches, request) if isinstance(self._records, Sequence) else None
        due = now() + SECOND // 2
        for record in self._records:
            if inbox.add(record) == RECORDS_PER_BATCH or now() > due:
                yield (batch := inbox.collect()) and replace(batch, reread=reread)
                due = now() + SECOND // 2
        yield (batch := inbox.collect()) and replace(batch, reread=reread)

    def _sample(self, request: ReadRequest) -> Batch:
        records = iter(self._records)
        # Copies, because a generator may yield the same object each time.
        first = [_copied(record) for record in islice(records, _SAMPLE_RECORDS)]
        if not isinstance(self._records, Sequence):
            self._records = chain(first, records)
        whole = [record for record in first if isinstance(record, dict)]
        columns = {key: [record.get(key) for record in whole] for key in request.projection.keys}
        return Batch(source=_NAME, size=len(whole), columns=columns | {WHOLE: whole})


def _copied(value: object, depth: int = 0) -> object:
    if depth < DEEPEST and isinstance(value, Mapping):
        return {key: _copied(each, depth + 1) for key, each in value.items()}
    if depth < DEEPEST and type(value) is list:
        return [_copied(each, depth + 1) for each in value]
    return defensive_copy(value) if depth else value
