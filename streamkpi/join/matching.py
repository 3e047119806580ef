"""Takes predictions and labels in either order, and matches them by key.

The rules are in accumulators/histories.pyx, or in unions.py where labels add up. This gathers all
that is known under a batch's keys for them, and stores what they make of it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamkpi.accumulators.hash_index import ABSENT, grouped
from streamkpi.accumulators.histories import LABEL, OUTCOMES, PREDICTION, Groups, HistoryUpdate
from streamkpi.config.schema import Config
from streamkpi.ingest.events import Events
from streamkpi.ingest.parsing.ids import OF_AN_ID, Ids, Keys
from streamkpi.join.arrays import PLACE_BITS, Addresses, Items, by_value
from streamkpi.join.digests import NO_DIGEST, digests_of_keys
from streamkpi.join.index import Handles, HistoryIndex, PredictionIndex, edges_of
from streamkpi.join.match_log import MatchLog, needs_match_log
from streamkpi.join.pending import OF_LABELS, PendingWindow, PendingWindows
from streamkpi.join.scratch import Scratch
from streamkpi.join.seen import SeenDigests
from streamkpi.join.unions import UnionUpdate
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.metrics.task import TASKS
from streamkpi.state.checkpoint import Delta
from streamkpi.state.column_blocks import rows_of
from streamkpi.state.maturity import label_span
from streamkpi.state.tables import TableCodec
from streamkpi.state.thresholds import Thresholds
from streamkpi.state.windows import Windowing
from streamkpi.times import NO_TIME, Times

_MOST_KEYS = 2**15  # at once, so that their arrays stay in the processor's cache


class Matcher:
    """A history is kept in its prediction's window, or else in that of its last label."""

    def __init__(
        self,
        config: Config,
        pending: PendingWindows,
        log: MatchLog,
        seen: SeenDigests,
        thresholds: Thresholds,
        scratch: Scratch,
    ) -> None:
        """`seen` has the ids of the predictions that are not in the index under them."""
        self._pending, self._codes, self._log, self._seen = pending, pending.codes, log, seen
        self._predictions = PredictionIndex(config, pending, scratch)
        self._histories = HistoryIndex(pending, scratch)
        self._windows, self._span = Windowing.of(config), label_span(config)
        self._serves_many = bool(config.labels and config.labels.on)  # one label, many predictions
        self._codec, self._is_logged = TableCodec(config, thresholds), needs_match_log(config)
        self._adds_up, self.last_swept = TASKS[config.task].labels_add_up, NO_TIME

    def add_predictions(self, events: Events, keys: Keys, ids: Ids, delta: Delta) -> Events:
        """Returns the events that are not repeats."""
        starts = self._windows.start_of(events.times)
        if not (is_new := self._are_new(keys, ids, starts)).all():
            delta.count("duplicate", starts[~is_new])
            events, keys, starts = events.where(is_new), keys[is_new], starts[is_new]
        table, handles = self._codec.table_of(events), np.empty(len(keys), np.uint32)
        for window, rows in self._by_window(starts):
            own = table if len(rows) == len(keys) else rows_of(table, rows)
            self._pending.add_rows(window, keys.take(rows), own, len(keys))
            span = window.rows - len(rows), window.rows
            handles[rows] = self._predictions.handles.between(window, *span)
        self._predictions.add(keys, handles)
        if len(rows := np.flatnonzero(self._histories.find(keys) != ABSENT)):
            order, edges = grouped(keys[rows])
            self._update(keys[rows[order[edges[:-1]]]], _none(len(edges) - 1), handles[rows], delta)
        return events

    def add_labels(self, keys: Keys, times: Times, dated: Mask, values: Any, delta: Delta) -> None:
        codes = self._codes.encode(values)
        for at in range(0, len(keys), _MOST_KEYS):
            order, edges = grouped(keys[at : at + _MOST_KEYS])
            labels, rows = np.zeros(len(order), LABEL), order + at
            labels["key"], labels["value"] = keys.take(rows), codes[rows]
            labels["time"], labels["is_dated"] = times[rows], dated[rows]
            new = Groups(labels, edges, self._windows.start_of(times[rows]))
            self._update(keys.take(rows[edges[:-1]]), new, np.zeros(0, np.uint32), delta)

    def add_served(self, keys: Keys, times: Times, dated: Mask, values: Any, window: int) -> None:
        """Labels of new and distinct keys, which count as matched in a window that has gone."""
        labels = np.zeros(len(keys), LABEL)
        labels["key"], labels["value"], labels["count"] = keys, self._codes.encode(values), 1
        labels["time"], labels["is_dated"] = times, dated
        labels["window"], labels["span"] = window, self._span
        self._store(labels, np.arange(len(keys) + 1), None)

    def release_rows(self, window: PendingWindow, stop: int) -> Addresses:
        """Takes the next rows out of the index, and returns those that never had a label."""
        start, window.swept, index = window.swept, stop, self._predictions
        self.last_swept = max(self.last_swept, window.start)
        keys = self._pending.keys.read(window.number, start, stop)
        index.remove(keys, handles := index.handles.between(window, start, stop))
        if not self._serves_many:
            self._seen.add(digests_of_keys(keys), np.full(len(keys), window.start))
        return window.address(start) + np.flatnonzero(~index.handles.are_marked(handles))

    def release_labels(self, window: PendingWindow, stop: int) -> None:
        """Takes the next histories out of the window. Those that may still serve move on."""
        start, window.labels_swept, index = window.labels_swept, stop, self._histories
        labels = self._pending.labels.read(window.number, start, stop)
        keys, handles = labels["key"].copy(), index.handles.between(window, start, stop)
        is_current = (labels["count"] > 0) & (index.find(keys) == handles)
        index.remove(keys[is_current], handles[is_current])
        if window.holds_labels:
            is_current &= self._predictions.has(keys)
        elif not self._serves_many:  # nearly all have one label, which has served
            soonest = labels["window"] + (labels["span"] - self._windows.slack)
            is_late = labels["is_dated"] & (labels["time"] >= soonest)
            is_current &= (labels["count"] > 1) | is_late
        keys, known = keys[is_current], self._load(handles[is_current])
        predictions, _ = self._predictions_of(keys)
        update = self._new_update(known, predictions)
        self._store(*update.run(known, _none(len(keys)), predictions), predictions)

    def forget(self, window: PendingWindow) -> None:
        self._predictions.handles.release(window)
        self._histories.handles.release(window)

    def waits_since(self, keys: Keys, start: int) -> Mask:
        """Which keys have a prediction or a label in that pending window, or in an earlier one."""
        predictions, _ = self._predictions_of(keys)
        waits = np.diff(edges_of(predictions.records["start"] <= start)[predictions.edges]) > 0
        rows = np.flatnonzero((handles := self._histories.find(keys)) != ABSENT)
        waits[rows] |= self._histories.handles.starts(handles[rows]) <= start
        return waits

    def are_lacking(self, keys: Keys, times: Times, dated: Mask) -> Mask:
        """Which labels have a prediction that waits without one, and are in no history."""
        predictions, handles = self._predictions_of(keys)
        is_bare = ~self._predictions.handles.are_marked(handles)
        lacks: Mask = np.diff(edges_of(is_bare)[predictions.edges]) > 0
        known = self._load(self._histories.find(keys))
        rows = np.flatnonzero(np.diff(known.edges))
        # A history loses its oldest labels first.
        lacks[rows] &= dated[rows] & (times[rows] < known.records["time"][known.edges[rows]])
        return lacks

    def _are_new(self, keys: Keys, ids: Ids, starts: Times) -> Mask:
        if not self._serves_many:
            (order, edges), is_first = grouped(keys), np.zeros(len(keys), np.bool_)
            is_first[order[edges[:-1]]] = True
            is_known = self._predictions.has(keys) | self._seen.contain(digests_of_keys(keys))
            return is_first & ~is_known
        if not len(ids):
            return np.ones(len(keys), np.bool_)
        digests = np.where(ids.is_filled, digests_of_keys(ids.keys(OF_AN_ID)), NO_DIGEST)
        return self._seen.take_new(digests, starts, is_by_window=False)

    def _update(self, keys: Keys, new: Groups, new_predictions: Handles, delta: Delta) -> None:
        """The keys are distinct, and each has new labels or a history."""
        old = self._histories.find(keys)
        predictions, handles = self._predictions_of(keys)
        if len(new_predictions):
            is_new = np.isin(handles, new_predictions) if self._serves_many else True
            predictions.records["is_new"] = is_new
        timeline = self._log.timeline if self._is_logged else None
        update = self._new_update(known := self._load(old), predictions, timeline)
        labels, edges = update.run(known, new, predictions)
        is_gone = edges[1:] == edges[:-1]
        self._histories.remove(keys[is_gone], old[is_gone])
        replaced = self._histories.handles.addresses(old[old != ABSENT])
        for number, rows in by_value(replaced >> PLACE_BITS):
            self._pending.changed(window := self._pending.by_number[number])
            self._pending.add_replaced(window, replaced[rows])
        self._store(labels, edges, None if self._serves_many else predictions)
        self._add_matches(predictions.records, handles, delta)
        self._log.add(update.log())
        outcomes = update.outcomes()
        for start, rows in by_value(outcomes["start"]):
            for outcome, count in zip(OUTCOMES, outcomes["of"][rows].sum(0).tolist(), strict=True):
                if count:
                    delta.counters[start, outcome] += count

    def _new_update(
        self, known: Groups, predictions: Groups, timeline: tuple[int, bool] | None = None
    ) -> HistoryUpdate | UnionUpdate:
        terms, windows = (self._span, self._serves_many, timeline), self._windows
        update = (
            UnionUpdate(self._codes, windows, *terms, self.last_swept)
            if self._adds_up
            else HistoryUpdate(*terms)
        )
        if windows.slack:
            starts = np.union1d(known.records["window"], predictions.records["start"])
            starts = starts[starts != NO_TIME]
            ends = windows.start_at(windows.number_of(starts) + 1)
            update.set_uneven(starts, ends - starts - windows.length)
        return update

    def _predictions_of(self, keys: Keys) -> tuple[Groups, Handles]:
        (handles, edges), space = self._predictions.find(keys), self._predictions.handles
        records = np.zeros(len(handles), PREDICTION)
        records["row"], records["start"] = space.addresses(handles), space.starts(handles)
        return Groups(records, edges), handles

    def _load(self, handles: Handles) -> Groups:
        addresses = self._histories.handles.addresses(handles[is_found := handles != ABSENT])
        labels, counts = self._pending.labels.gather(addresses), np.zeros(len(handles), np.int64)
        counts[is_found] = labels["count"]
        edges = edges_of(counts)
        if edges[-1] > len(labels):
            shifts = np.repeat(addresses - edges[:-1][is_found], counts[is_found])
            labels = self._pending.labels.gather(addresses := np.arange(edges[-1]) + shifts)
        self._codes.load(addresses, labels["value"])
        return Groups(labels, edges, self._windows.start_of(labels["time"].copy()))

    def _store(self, labels: Items, edges: Addresses, predictions: Groups | None) -> None:
        """Each history goes to the window of its latest prediction, if those are given."""
        counts, homes = np.diff(edges), np.full(len(edges) - 1, NO_TIME)
        if predictions:
            rows = np.flatnonzero(np.diff(predictions.edges))
            homes[rows] = np.maximum.reduceat(predictions.records["start"], predictions.edges[rows])
        rows = np.flatnonzero((homes == NO_TIME) & (counts > 0))
        homes[rows] = self._windows.start_of(labels["time"][edges[rows + 1] - 1]) + OF_LABELS
        handles, space = np.empty(len(labels), np.uint32), self._histories.handles
        for window, rows in self._by_window(np.repeat(homes, counts)):
            self._pending.add_labels(window, labels.take(rows))
            handles[rows] = space.between(window, window.labels - len(rows), window.labels)
        self._codes.keep(space.addresses(handles), labels["value"])
        firsts = edges[:-1][counts > 0]
        self._histories.put(labels["key"].take(firsts), handles[firsts])

    def _add_matches(self, predictions: Items, handles: Handles, delta: Delta) -> None:
        changed = np.flatnonzero(predictions["has_changed"])
        addresses, codes = predictions["row"][changed], predictions["value"][changed]
        corrects = self._predictions.handles.are_marked(handles[changed])
        self._predictions.handles.mark(handles[changed])
        delta.settled["labelled"] += len(changed) - int(corrects.sum())
        self._codes.keep(addresses, codes)
        for window, rows in self._by_window(predictions["start"][changed]):
            own = corrects[rows]
            self._pending.add_matches(window, addresses[rows], codes[rows], own)
            if window.aggregated and own.any():
                # Nothing is ever subtracted from a pane, so the window is aggregated afresh.
                delta.discard_provisional(window.start)
                window.aggregated = 0

    def _by_window(self, starts: Times) -> Iterator[tuple[PendingWindow, Addresses]]:
        return ((self._pending.at(start), rows) for start, rows in by_value(starts))


def _none(size: int) -> Groups:
    """An empty group of labels for each of `size` keys."""
    return Groups(np.zeros(0, LABEL), np.zeros(size + 1, np.int64), np.zeros(0, np.int64))
