"""Turns records into the rows of a join that runs elsewhere, as Arrow batches."""

import os
from collections import Counter
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamkpi.engine.distributed.executor import Share
from streamkpi.ingest.parsing.ids import KEY, OF_AN_ID, keys_of
from streamkpi.ingest.source import Batch
from streamkpi.ingest.validation.predictions import Reading
from streamkpi.join.rows import RowFormat
from streamkpi.state.aggregation import Rows
from streamkpi.times import EARLIEST, NO_TIME, SECOND, Times


class Role(IntEnum):
    RECORD = 0
    MARKER = 1  # where a label serves many: there is now a prediction with this key
    DELTA = 2  # it only passes through


ENTRY = pa.schema(
    [
        ("key", pa.binary()),
        ("role", pa.int8()),
        ("expiry", pa.int64()),  # on the watermark's scale
        ("start", pa.int64()),
        ("slot", pa.int64()),
        ("dated", pa.int64()),  # a label's own time, or NO_TIME
        ("batch", pa.int64()),
        ("value", pa.binary()),
        # These tell repeats, and which came first.
        ("id", pa.binary()),
        ("reached", pa.int64()),
        ("partition", pa.string()),
        ("place", pa.int64()),
    ]
)

TICK = SECOND // 1000  # a watermark is kept in milliseconds

_NO_RECORDS = b"\0" * KEY.itemsize  # what starts with this is longer than any record's key
_encode = msgspec.msgpack.Encoder().encode


def on_scale(starts: Any) -> Any:
    """A watermark cannot be negative, so its scale starts before the earliest time."""
    return np.maximum(starts, EARLIEST) - EARLIEST + TICK


class Entries:
    def __init__(self, share: Share) -> None:
        self._share, self._config, brief = share, share.config, share.brief
        self._format = RowFormat(share.config, brief.segment_fields, brief.kept_by_rows)
        self._reached: dict[str, int] = {}
        self._places: Counter[str] = Counter()

    def of(self, batch: Batch) -> list[Any]:
        read = self._of_labels if batch.side == "labels" else self._of_predictions
        tables = read(batch) if batch.size else []
        self._share.passed(batch)
        return tables

    def of_delta(self) -> Any:
        """All else that the records so far have come to."""
        ((_, data),) = self._share.hand_over()
        key = _NO_RECORDS + os.urandom(KEY.itemsize)
        brief = self._share.brief
        expiry = on_scale(max(brief.evicted_before, brief.due_before))  # no watermark may drop it
        row = {"key": key, "id": key, "role": Role.DELTA, "expiry": expiry, "value": data}
        return pa.RecordBatch.from_pylist([row], ENTRY)

    def _of_predictions(self, batch: Batch) -> list[Any]:
        intake, delta = self._share.intake, self._share.delta
        reading, slots = intake.read_predictions(batch, delta.changes)
        rows = np.flatnonzero(reading.usable)
        delta.hear(times := reading.times[rows])
        keys = keys_of([reading.joined_on[row] for row in rows.tolist()]).tolist()
        slices = intake.admission.slices(reading.segments, rows)
        values = self._format.pack(reading, rows, slices, [b""] * len(rows), [None] * len(rows))
        columns = self._columns(batch, keys, times, None if slots is None else slots[rows], values)
        if not (self._config.labels and self._config.labels.on):
            return [_table(columns)]
        ids = self._ids(batch, reading, rows, columns["place"])
        markers = {"role": Role.MARKER, "id": [_NO_RECORDS + key for key in keys], "value": None}
        firsts = np.unique(np.array(keys, KEY), return_index=True)[1]
        return [_table(columns | {"id": ids}), _table(columns | markers).take(firsts)]

    def _of_labels(self, batch: Batch) -> list[Any]:
        reading, slots = self._share.intake.read_labels(batch, self._share.delta.changes)
        times, dated = reading.times[reading.usable], reading.dated[reading.usable]
        slots = None if slots is None else np.where(dated, slots[reading.usable], NO_TIME)
        columns = self._columns(batch, keys_of(reading.ids).tolist(), times, slots, reading.values)
        return [_table(columns | {"dated": np.where(dated, times, NO_TIME)})]

    def _columns(
        self, batch: Batch, keys: list[bytes], times: Times, slots: Times | None, values: list[Any]
    ) -> dict[str, Any]:
        brief, name, starts = self._share.brief, batch.partition, self._config.start_of(times)
        # Each counts as a repeat, until it comes out of the deduplication.
        self._share.delta.changes.tally("duplicate", starts)
        reached = np.maximum.accumulate(np.append(self._reached.get(name, NO_TIME), times))
        first = self._places[name]
        self._reached[name], self._places[name] = int(reached[-1]), first + len(keys)
        return {
            "key": keys,
            "role": Role.RECORD,
            # The watermark would drop a row of a window that is over, so it waits with the next.
            "expiry": on_scale(np.maximum(starts, brief.evicted_before)),
            "start": starts,
            "slot": starts if slots is None else slots,
            "batch": brief.batch,
            "value": list(map(_encode, values)),
            "id": keys,
            "reached": reached[1:],
            "partition": name,
            "place": np.arange(first, first + len(keys)),
        }

    def _ids(self, batch: Batch, reading: Reading, rows: Rows, places: Rows) -> list[bytes]:
        """A prediction that has none is never a repeat."""
        where = f"\0{self._share.brief.batch} {batch.partition}"
        texts = [
            (reading.ids and reading.ids[row]) or f"{where} {place}"
            for row, place in zip(rows.tolist(), places.tolist(), strict=True)
        ]
        return list(keys_of(texts, prefix=OF_AN_ID).tolist())


def _table(columns: dict[str, Any]) -> Any:
    """A column may be one value for every row."""
    size = len(columns["key"])
    arrays = [
        pa.array(values, field.type)
        if isinstance(values := columns.get(field.name), list | np.ndarray)
        else pa.repeat(pa.scalar(values, field.type), size)
        for field in ENTRY
    ]
    return pa.record_batch(arrays, ENTRY)
