"""Aggregates what comes out of the executors' join.

Each record comes out alone and at once, unless it is a repeat. A prediction comes out a second
time, with its label or when its wait is over.
"""

from collections import Counter
from typing import Any

import msgspec
import numpy as np

from streamkpi.config.rules import PREDICTION
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.engine.distributed.join_input import EntryKind
from streamkpi.ingest.events import FieldValues
from streamkpi.join.match_log import needs_match_log
from streamkpi.join.matches import add_coverage
from streamkpi.join.rows import PendingRow, RowCodec
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.state.aggregation import aggregate
from streamkpi.state.panes import PaneKind
from streamkpi.times import NO_TIME, Times

# An output row has these of each side's entry, under the side's name, or null if it lacks one.
OUTPUT_COLUMNS = ("key", "role", "waits", "start", "slot", "batch", "value")

_NULL = -1
_decode_row = msgspec.msgpack.Decoder(PendingRow).decode
_decode_label = msgspec.msgpack.Decoder().decode


class _JoinSide:
    def __init__(self, table: Any, name: str) -> None:
        self._table, self._name = table, name
        self.role, self.start, self.slot, self.batch = (
            self._numbers(column) for column in ("role", "start", "slot", "batch")
        )
        self.waits = table[f"{name}_waits"].fill_null(False).to_numpy(zero_copy_only=False)
        self.is_record = self.role == EntryKind.RECORD

    def values(self, rows: Mask, column: str = "value") -> list[bytes]:
        return list(self._table[f"{self._name}_{column}"].filter(rows).to_pylist())

    def _numbers(self, column: str) -> Times:
        return np.asarray(self._table[f"{self._name}_{column}"].fill_null(_NULL))


class JoinOutput:
    def __init__(self, task: ExecutorTask) -> None:
        self._task, self._config, self._context = task, task.config, task.context
        self._codec = RowCodec(task.config, task.context.row_layout, task.context.thresholds)
        self._serves_many = bool(task.config.labels and task.config.labels.on)
        self._last_counted: tuple[bytes, int] = b"", 0  # a label's key, and where it is counted

    def add(self, table: Any) -> None:
        prediction, label = _JoinSide(table, "prediction"), _JoinSide(table, "label")
        result = self._task.result
        for side in (prediction, label):
            for data in side.values(side.role == EntryKind.RESULT):
                result.merge(data)
            result.delta.count("duplicate", side.start[side.is_record & ~side.waits], -1)
        result.delta.count("unmatched", label.start[label.is_record & ~label.waits])
        self._add_new(prediction, prediction.is_record & ~prediction.waits)
        is_over = prediction.is_record & prediction.waits
        self._count_waiting(prediction.start[is_over], -1)
        self._add_matches(prediction, label, is_over & label.is_record)
        self._add_expired(prediction, is_over & ~label.is_record)
        self._count_labels(prediction, label)

    def _add_new(self, prediction: _JoinSide, which: Mask) -> None:
        if not (rows := list(map(_decode_row, prediction.values(which)))):
            return
        result, starts = self._task.result, prediction.start[which]
        self._count_waiting(starts, 1)
        result.delta.count("late", starts[starts < self._context.evicted_before])
        events = self._codec.unpack(rows, None, starts, self._config.segment_columns)
        outputs = FieldValues(*result.schema.task.prediction(events.columns))
        events.features = {PREDICTION: outputs, **events.features}
        aggregate(result.delta.panes, result.schema, events)

    def _add_matches(self, prediction: _JoinSide, label: _JoinSide, which: Mask) -> None:
        labels = list(map(_decode_label, label.values(which)))
        rows = self._aggregate(prediction, which, labels)
        if not (rows and needs_match_log(self._config)):
            return
        result, context = self._task.result, self._context
        starts, own = prediction.start[which], label.slot[which]
        floors = np.where((own != NO_TIME) & context.labels_keep_up, own, context.closed_before)
        windows = np.maximum(np.maximum(starts, own), floors)
        events = self._codec.unpack(rows, labels, windows, self._config.segment_columns)
        aggregate(result.delta.panes, result.schema, events, PaneKind.FOR_RULES)
        add_coverage(result.delta.panes, result.schema, events, starts)
        result.report.latest_label = max(result.report.latest_label, int(windows.max()))

    def _add_expired(self, prediction: _JoinSide, which: Mask) -> None:
        delta, count = self._task.result.delta, int(which.sum())
        if self._config.has_default:
            self._aggregate(prediction, which, [self._config.label_of("default")] * count)
            delta.count("defaulted", prediction.start[which])
        else:
            delta.settled["expired"] += count

    def _aggregate(self, prediction: _JoinSide, which: Mask, labels: list[Any]) -> list[PendingRow]:
        delta, rows = self._task.result.delta, list(map(_decode_row, prediction.values(which)))
        if rows:
            events = self._codec.unpack(rows, labels, prediction.start[which], self._codec.segments)
            aggregate(delta.panes, self._task.result.schema, events, PaneKind.PROVISIONAL)
        delta.settled["labelled"] += len(rows)
        return rows

    def _count_labels(self, prediction: _JoinSide, label: _JoinSide) -> None:
        """A label counts as matched once, however many predictions it serves."""
        delta, are_first = self._task.result.delta, prediction.waits & label.waits
        if self._serves_many:
            is_new = label.batch == self._context.batch
            # One that came early is found by its key's marker. A new one meets all at once.
            meetings = are_first & is_new & prediction.is_record
            are_first &= ~is_new & (prediction.role == EntryKind.MARKER)
            starts = (side.start[meetings].tolist() for side in (prediction, label))
            for key, start, own in zip(label.values(meetings, "key"), *starts, strict=True):
                self._count_with_latest(key, start, own)
        delta.count("unmatched", label.start[are_first], -1)
        delta.count("matched", prediction.start[are_first])

    def _count_with_latest(self, key: bytes, start: int, own_start: int) -> None:
        """The join gives a new row's matches one after another."""
        counters, (last_key, counted) = self._task.result.delta.counters, self._last_counted
        if key == last_key:
            start = max(start, counted)
        counters[(counted, "matched") if key == last_key else (own_start, "unmatched")] -= 1
        counters[start, "matched"] += 1
        self._last_counted = key, start

    def _count_waiting(self, starts: Times, sign: int) -> None:
        counts = Counter(starts.tolist())
        self._task.result.add_waiting({start: sign * count for start, count in counts.items()})
