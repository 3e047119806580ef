"""Folds what comes out of a join that runs elsewhere.

Each record comes out alone and at once, unless it is a repeat. A prediction comes out a second
time, with its label or when its wait is over.
"""

from collections import Counter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamkpi.config.rules import PREDICTION
from streamkpi.engine.distributed.executor import Share
from streamkpi.engine.distributed.join_input import Role
from streamkpi.ingest.validation.features import observe_prediction
from streamkpi.join.label_panes import Match, fold_matches
from streamkpi.join.match_log import keeps_verdicts
from streamkpi.join.pending import Row
from streamkpi.join.rows import RowFormat
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.state.aggregation import fold_new
from streamkpi.state.components import Context
from streamkpi.times import Times

# An outcome has these of each side's entry, under the side's name, and null for a side it lacks.
KEPT = ("key", "role", "waits", "start", "slot", "batch", "value")

_ABSENT = -1
_decode_row = msgspec.msgpack.Decoder(Row).decode
_decode_label = msgspec.msgpack.Decoder().decode


class _New(NamedTuple):
    events: Validated
    context: Context
    times: Times


class _Side:
    def __init__(self, table: Any, name: str) -> None:
        self._table, self._name = table, name
        self.role, self.start, self.slot, self.batch = (
            self._numbers(column) for column in ("role", "start", "slot", "batch")
        )
        self.waits = table[f"{name}_waits"].fill_null(False).to_numpy(zero_copy_only=False)
        self.is_record = self.role == Role.RECORD

    def values(self, rows: Mask, column: str = "value") -> list[bytes]:
        return list(self._table[f"{self._name}_{column}"].filter(rows).to_pylist())

    def _numbers(self, column: str) -> Times:
        return np.asarray(self._table[f"{self._name}_{column}"].fill_null(_ABSENT))


class Outcomes:
    def __init__(self, share: Share) -> None:
        self._share, self._config, self._brief = share, share.config, share.brief
        self._format = RowFormat(share.config, share.brief.segment_fields, share.brief.kept_by_rows)
        self._serves_many = bool(share.config.labels and share.config.labels.on)
        self._last_booked: tuple[bytes, int] = b"", 0  # a label's key, and where it is counted

    def add(self, table: Any) -> None:
        prediction, label = _Side(table, "prediction"), _Side(table, "label")
        delta = self._share.delta
        for side in (prediction, label):
            for data in side.values(side.role == Role.DELTA):
                delta.merge(data)
            delta.changes.tally("duplicate", side.start[side.is_record & ~side.waits], -1)
        delta.changes.tally("unmatched", label.start[label.is_record & ~label.waits])
        self._add_new(prediction, prediction.is_record & ~prediction.waits)
        is_over = prediction.is_record & prediction.waits
        self._count_waiting(prediction.start[is_over], -1)
        self._add_matches(prediction, label, is_over & label.is_record)
        self._add_expired(prediction, is_over & ~label.is_record)
        self._book_labels(prediction, label)

    def _add_new(self, prediction: _Side, which: Mask) -> None:
        if not (rows := list(map(_decode_row, prediction.values(which)))):
            return
        config, changes, starts = self._config, self._share.delta.changes, prediction.start[which]
        self._count_waiting(starts, 1)
        changes.tally("late", starts[starts < self._brief.evicted_before])
        events, context = self._format.unpack(rows, None)
        observed = {PREDICTION: observe_prediction(config.task, events), **context.observed}
        new, places = _New(events, Context(observed), starts), np.arange(len(rows))
        slices = self._format.slices_of(config.segments, rows)
        fold_new(changes, config, new, places, slices, prediction.slot[which])

    def _add_matches(self, prediction: _Side, label: _Side, which: Mask) -> None:
        labels = list(map(_decode_label, label.values(which)))
        rows = self._fold(prediction, which, labels)
        if not (rows and keeps_verdicts(self._config)):
            return
        delta, starts, slots = self._share.delta, prediction.start[which], prediction.slot[which]
        windows = np.maximum(np.maximum(slots, label.slot[which]), self._brief.closed_before)
        covered = np.where(slots == starts, starts.astype(object), np.array(None))
        matches = list(map(Match, rows, labels, windows.tolist(), covered.tolist()))
        fold_matches(self._config, self._format, matches, delta.changes.for_rules)
        delta.findings.latest_label = max(delta.findings.latest_label, int(windows.max()))

    def _add_expired(self, prediction: _Side, which: Mask) -> None:
        changes, count = self._share.delta.changes, int(which.sum())
        if self._config.has_default:
            self._fold(prediction, which, [self._config.label_of("default")] * count)
            changes.tally("defaulted", prediction.start[which])
        else:
            changes.outcomes["expired"] += count

    def _fold(self, prediction: _Side, which: Mask, labels: list[Any]) -> list[Row]:
        changes, rows = self._share.delta.changes, list(map(_decode_row, prediction.values(which)))
        fields = self._format.segment_fields
        self._format.fold_rows(rows, labels, prediction.start[which], changes.drafts, fields)
        changes.outcomes["labelled"] += len(rows)
        return rows

    def _book_labels(self, prediction: _Side, label: _Side) -> None:
        """A label counts as matched once, however many predictions it serves."""
        changes, are_first = self._share.delta.changes, prediction.waits & label.waits
        if self._serves_many:
            is_new = label.batch == self._brief.batch
            # One that came early is found by its key's marker. A new one meets all at once.
            meetings = are_first & is_new & prediction.is_record
            are_first &= ~is_new & (prediction.role == Role.MARKER)
            starts = (side.start[meetings].tolist() for side in (prediction, label))
            for key, start, own in zip(label.values(meetings, "key"), *starts, strict=True):
                self._book_with_latest(key, start, own)
        changes.tally("unmatched", label.start[are_first], -1)
        changes.tally("matched", prediction.start[are_first])

    def _book_with_latest(self, key: bytes, start: int, own_start: int) -> None:
        """The join gives a new row's matches one after another."""
        tallies, (last_key, booked) = self._share.delta.changes.tallies, self._last_booked
        if key == last_key:
            start = max(start, booked)
        tallies[(booked, "matched") if key == last_key else (own_start, "unmatched")] -= 1
        tallies[start, "matched"] += 1
        self._last_booked = key, start

    def _count_waiting(self, starts: Times, sign: int) -> None:
        counts = Counter(starts.tolist())
        self._share.delta.wait({start: sign * count for start, count in counts.items()})
