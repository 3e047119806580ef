"""Turns records into the rows of the executors' join, as Arrow batches."""

import os
from collections import Counter
from enum import IntEnum
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.ingest.parsing.ids import KEY, OF_AN_ID, Ids
from streamkpi.ingest.source import Batch
from streamkpi.join.rows import RowCodec
from streamkpi.metrics.inputs.plain import as_plain
from streamkpi.times import EARLIEST, NO_TIME, SECOND, Times


class EntryKind(IntEnum):
    RECORD = 0
    MARKER = 1  # where a label serves many: there is now a prediction with this key
    RESULT = 2  # a partial result, which only passes through


# Spark's checkpoints hold rows of this schema, so its names cannot change.
ENTRY = pa.schema(
    [
        ("key", pa.binary()),
        ("role", pa.int8()),
        ("expiry", pa.int64()),  # on the watermark's scale
        ("start", pa.int64()),
        ("slot", pa.int64()),  # the window of a label's own time, or NO_TIME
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


def as_watermark(starts: Any) -> Any:
    """A watermark cannot be negative, so its scale starts before the earliest time."""
    return np.maximum(starts, EARLIEST) - EARLIEST + TICK


class JoinInput:
    def __init__(self, task: ExecutorTask) -> None:
        self._task, self._config, self._context = task, task.config, task.context
        self._codec = RowCodec(task.config, task.context.row_layout, task.context.thresholds)
        self._reached: dict[str, int] = {}
        self._places: Counter[str] = Counter()

    def of(self, batch: Batch) -> list[Any]:
        convert = self._of_labels if batch.side == "labels" else self._of_predictions
        tables = convert(batch) if batch.size else []
        self._task.note_progress(batch)
        return tables

    def of_result(self) -> Any:
        """One row with all else that the records so far have come to."""
        ((_, data),), context = self._task.flush(), self._context
        key = _NO_RECORDS + os.urandom(KEY.itemsize)
        expiry = as_watermark(max(context.evicted_before, context.due_before))  # or it is dropped
        row = {"key": key, "id": key, "role": EntryKind.RESULT, "expiry": expiry, "value": data}
        return pa.RecordBatch.from_pylist([row], ENTRY)

    def _of_predictions(self, batch: Batch) -> list[Any]:
        found = self._task.predictions(batch)
        events, keys = found.events, found.join_ids.keys().tolist()
        rows = self._codec.pack(events)
        columns = self._columns(batch, keys, events.times, rows)
        if not (self._config.labels and self._config.labels.on):
            return [_table(columns)]
        ids = self._ids(batch, found.ids.texts(), columns["place"].tolist())
        markers = {"role": EntryKind.MARKER, "id": [_NO_RECORDS + x for x in keys], "value": None}
        firsts = np.unique(np.array(keys, KEY), return_index=True)[1]
        return [_table(columns | {"id": ids}), _table(columns | markers).take(firsts)]

    def _of_labels(self, batch: Batch) -> list[Any]:
        task = self._task
        labels = task.ingestor.labels(batch, self._context.cutoffs, task.result.delta)
        times, dated = labels.times[labels.usable], labels.dated[labels.usable]
        columns = self._columns(batch, labels.ids.keys().tolist(), times, as_plain(labels.values))
        own = {"slot": columns["start"], "dated": times}
        return [_table(columns | {name: np.where(dated, x, NO_TIME) for name, x in own.items()})]

    def _columns(
        self, batch: Batch, keys: list[bytes], times: Times, values: list[Any]
    ) -> dict[str, Any]:
        context, name, result = self._context, batch.partition, self._task.result
        starts = result.schema.windows.start_of(times)
        # Each counts as a repeat, until it comes out of the deduplication.
        result.delta.count("duplicate", starts)
        reached = np.maximum.accumulate(np.append(self._reached.get(name, NO_TIME), times))
        first = self._places[name]
        self._reached[name], self._places[name] = int(reached[-1]), first + len(keys)
        return {
            "key": keys,
            "role": EntryKind.RECORD,
            # The watermark would drop a row of a window that is over, so it waits with the next.
            "expiry": as_watermark(np.maximum(starts, context.evicted_before)),
            "start": starts,
            "batch": context.batch,
            "value": list(map(_encode, values)),
            "id": keys,
            "reached": reached[1:],
            "partition": name,
            "place": np.arange(first, first + len(keys)),
        }

    def _ids(self, batch: Batch, ids: list[str], places: list[int]) -> list[bytes]:
        """A prediction without an id is never a repeat."""
        where = f"\0{self._context.batch} {batch.partition}"
        texts = [own or f"{where} {place}" for own, place in zip_longest(ids, places)]
        return list(Ids.of(texts).keys(OF_AN_ID).tolist())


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
