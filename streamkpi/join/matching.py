"""Takes predictions and labels in either order, and matches them by key."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from streamkpi.config.schema import Config
from streamkpi.ingest.events import Events
from streamkpi.ingest.parsing.ids import KEY, OF_AN_ID, Ids
from streamkpi.ingest.validation.labels import ValidatedLabels
from streamkpi.join.digests import digests_of_keys
from streamkpi.join.entries import Entry, Label, LabelCounter, is_late
from streamkpi.join.index import Index
from streamkpi.join.match_log import MatchLog, needs_match_log
from streamkpi.join.pending import PendingRow, PendingWindow, PendingWindows
from streamkpi.join.rows import RowCodec
from streamkpi.join.seen import SeenDigests
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.metrics.inputs.plain import as_plain
from streamkpi.state.checkpoint import Delta
from streamkpi.state.windows import Windowing
from streamkpi.times import SECOND

_KEPT = 0  # an id's entry has no row of its own, and goes when its prediction does


class Matcher:
    def __init__(
        self,
        config: Config,
        index: Index,
        pending: PendingWindows,
        log: MatchLog,
        codec: RowCodec,
        matured: SeenDigests,
    ) -> None:
        """`matured` has the ids of the predictions that have left the index."""
        self._matured = matured
        self._index, self._pending, self._log, self._codec = index, pending, log, codec
        self._windows, self._counter = Windowing.of(config), LabelCounter(config)
        self._serves_many = bool(config.labels and config.labels.on)  # one label, many predictions
        self._is_logged = needs_match_log(config)

    def add_predictions(self, events: Events, join_ids: Ids, ids: Ids, delta: Delta) -> Mask:
        """Returns which of the events are not repeats."""
        keys, (id_keys, is_new) = join_ids.keys(), self._take_ids(ids, len(events))
        if not self._serves_many:
            is_new = (~self._matured.contain(digests_of_keys(keys))).tolist()
        starts = self._windows.start_of(events.times).tolist()
        rows = self._codec.pack(events, keys.tolist(), id_keys)
        add_row, serves_many = self._pending.add_row, self._serves_many
        for at, entry in enumerate(self._index.edit(keys)):
            start = starts[at]
            if not is_new[at] or (entry.rows and not serves_many):
                is_new[at] = False
                delta.counters[start, "duplicate"] += 1
            elif entry.labels or entry.rows:
                self._add_to_known(entry, add_row(start, rows[at]), start, delta)
            else:
                entry.rows[add_row(start, rows[at])], entry.window = None, start
        return np.array(is_new, np.bool_)

    def add_labels(self, labels: ValidatedLabels, delta: Delta) -> None:
        keys, span = labels.ids.keys(), self._counter.span
        of_row, add_match = self._pending.of_row, self._pending.add_match
        entries, matched = self._index.edit(keys), []
        each_label, is_logged = _each_label(labels), self._is_logged
        for entry, key, label in zip(entries, keys.tolist(), each_label, strict=True):
            start = entry.window
            if self._serves_many or entry.labels or start is None or is_late(label, start + span):
                self._add_label(entry, key, label, delta)
                continue
            # The fast path, for nearly every label: the first, in time, of one prediction.
            (row,) = entry.rows
            entry.rows[row] = add_match(of_row(row), row, label[2]), label[2]
            entry.labels, entry.span = (label,), span // SECOND
            matched.append(start)
            if is_logged:
                self._log.add(row, start, label)
        delta.counters.update(zip(matched, repeat("matched")))
        delta.settled["labelled"] += len(matched)

    def release(self, rows: list[tuple[int, PendingRow]]) -> list[int]:
        """Takes rows out of the index, and returns the predictions that never had a label."""
        unlabelled = []
        keys = np.array([row.key for _, row in rows], KEY)
        for entry, (number, row) in zip(self._index.edit(keys), rows, strict=True):
            if entry.marker == number:
                entry.marker = None
            if not row.values:
                continue
            if not entry.rows.pop(number):
                unlabelled.append(number)
            if entry.marker is not None and not self._serves_many:
                # A label that has served its one prediction must not serve a late repeat too.
                entry.labels, entry.window = entry.unmatched(), None
        for entry in self._index.edit(np.array([row.id_key for _, row in rows if row.id_key], KEY)):
            entry.marker = None
        self._remember_ids(rows)
        return unlabelled

    def _remember_ids(self, rows: list[tuple[int, PendingRow]]) -> None:
        ids = {at: row.id_key if self._serves_many else row.key for at, row in rows if row.values}
        known = {at: key for at, key in ids.items() if key}
        starts = np.array([self._pending.of_row(at).start for at in known], np.int64)
        self._matured.add(digests_of_keys(np.array(list(known.values()), KEY)), starts)

    def _take_ids(self, ids: Ids, size: int) -> tuple[list[bytes | None], list[bool]]:
        """Where the join is on other fields: the key of each id, and which ids are new."""
        id_keys: list[bytes | None] = [None] * size
        is_new = [True] * size
        known = np.flatnonzero(ids.is_filled).tolist()
        keys = ids.where(ids.is_filled).keys(OF_AN_ID)
        have_matured = self._matured.contain(digests_of_keys(keys)).tolist()
        found = zip(self._index.edit(keys), keys.tolist(), known, have_matured, strict=True)
        for entry, key, at, has_matured in found:
            id_keys[at], is_new[at] = key, entry.marker is None and not has_matured
            if is_new[at]:
                entry.marker = _KEPT
        return id_keys, is_new

    def _add_label(self, entry: Entry, key: bytes, label: Label, delta: Delta) -> None:
        span, before = self._counter.span, Entry(labels=entry.labels)
        self._counter.subtract(entry, delta.counters)
        entry.add_label(label)
        self._counter.add(entry, delta.counters)
        entry.trim()
        may_serve = self._serves_many or entry.window is None or is_late(label, entry.window + span)
        if may_serve and (entry.marker is None or entry.labels[-1] is label):
            entry.marker = self._pending.add_marker(self._windows.start_of(label[0]), key)
        for row in entry.rows:
            window = self._pending.of_row(row)
            if not is_late(label, window.start + span):
                self._match(entry, window, row, delta)
                self._log_change(before, entry, row, window.start)

    def _add_to_known(self, entry: Entry, row: int, start: int, delta: Delta) -> None:
        self._counter.subtract(entry, delta.counters)
        entry.rows[row] = None
        entry.window = start if entry.window is None else max(start, entry.window)
        self._counter.add(entry, delta.counters)
        self._match(entry, self._pending.of_row(row), row, delta)
        self._log_change(Entry(), entry, row, start)

    def _log_change(self, before: Entry, entry: Entry, row: int, start: int) -> None:
        if self._is_logged:
            labels = (each.in_time(start + self._counter.span) for each in (before, entry))
            self._log.change(row, start, *labels)

    def _match(self, entry: Entry, window: PendingWindow, row: int, delta: Delta) -> None:
        label, earlier = entry.label_by(window.start + self._counter.span), entry.rows[row]
        if label is None or (earlier and earlier[1] == label):
            return
        if earlier:
            self._pending.void(window, earlier[0])
            if earlier[0] < window.aggregated:
                # Nothing is ever subtracted from a pane, so the window is aggregated afresh.
                delta.discard_provisional(window.start)
                window.aggregated = 0
        else:
            delta.settled["labelled"] += 1
        entry.rows[row] = self._pending.add_match(window, row, label), label


def _each_label(labels: ValidatedLabels) -> Iterator[Label]:
    dated, times = labels.dated[labels.usable], labels.times[labels.usable]
    return zip(times.tolist(), dated.tolist(), as_plain(labels.values), repeat(None), strict=False)
