"""Ends each window's wait for labels, in three steps. A crash after any of them costs nothing.

1. Its rows leave the index, and those without a label take the default. It is now mature.
   Its labels follow.
2. The rest of its matches are aggregated into its provisional panes.
3. Those panes become final, and its rows are deleted.
"""

import time
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamkpi.join.matches import MatchAggregator, one_step
from streamkpi.join.matching import Matcher
from streamkpi.join.pending import PendingWindow, PendingWindows
from streamkpi.state.checkpoint import Delta
from streamkpi.state.clock import DUE_BEFORE, MATURE_BEFORE
from streamkpi.state.watermark import Watermark
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, now

# A pane's delta is far larger than a match, so a few matches are left for queries to aggregate.
FEWEST_AGGREGATED = 512
_LONGEST_LEFT = 30  # seconds
_LEFT_IN_A_BACKLOG = 5  # seconds, as more matches are about to come
_MOST_SWEPT = 2**16


class _Snapshot(NamedTuple):
    """How things stood at an instant. It applies once the sources are read up to that instant."""

    taken_at: int
    due_before: int
    rows: dict[int, int]  # the number in each window whose wait was over, by start


class Expiry:
    def __init__(
        self,
        store: Store,
        watermark: Watermark,
        matcher: Matcher,
        pending: PendingWindows,
        aggregator: MatchAggregator,
    ) -> None:
        self._watermark, self._matcher = watermark, matcher
        self._pending, self._aggregator = pending, aggregator
        self._default = store.config.label_of("default")
        self._snapshot: _Snapshot | None = None
        self._left_since: dict[int, float] = {}  # the windows with a few matches, by number
        self.due_before, self.mature_before = map(store.state.get, (DUE_BEFORE, MATURE_BEFORE))

    def advance(self, delta: Delta) -> None:
        """Finds the rows whose wait is over."""
        self._apply_snapshot(delta)
        if not self._snapshot and (end := self._watermark.due_before()) != NO_TIME:
            rows = self._rows_before(end, self._watermark.labels_due_before())
            self._snapshot = _Snapshot(now(), end, rows)
            self._apply_snapshot(delta)

    def end_every_wait(self, delta: Delta) -> None:
        self._make_due(END_OF_TIME, self._rows_before(END_OF_TIME, END_OF_TIME), delta)

    def step(self, keep_from: int, delta: Delta) -> bool:
        """Takes some windows one step further. Those from `keep_from` on keep their rows."""
        due = [window for window in self._pending.by_start.values() if window.due]
        due.sort(key=attrgetter("start"))
        if sweeping := [window for window in due if _unswept(window)]:
            for window in one_step(sweeping, _unswept):
                self._sweep(window, delta)
        elif ending := [window for window in due if can_end(window, keep_from)]:
            self.end(one_step(ending, attrgetter("unaggregated")), delta)
        else:
            return False
        self._update_maturity(delta)
        return True

    def aggregate(self, delta: Delta) -> bool:
        """Does some of step 2 early, where there are most matches or they have been left long."""
        windows = [window for window in self._pending.by_start.values() if window.unaggregated]
        present, since = time.monotonic(), self._left_since
        self._left_since = since = {x.number: since.get(x.number, present) for x in windows}
        overdue = [each for each in windows if present - since[each.number] >= _LONGEST_LEFT]
        overdue.sort(key=lambda window: since[window.number])
        full = [window for window in windows if window.unaggregated >= FEWEST_AGGREGATED]
        if self._watermark.feeds.has_backlog("labels"):
            full = [each for each in full if present - since[each.number] >= _LEFT_IN_A_BACKLOG]
        full.sort(key=attrgetter("unaggregated"), reverse=True)
        chosen = one_step(full or overdue, attrgetter("unaggregated"))
        self._aggregator.add_next(chosen, delta.panes)
        for window in chosen:
            del since[window.number]
        return bool(chosen)

    def _rows_before(self, end: int, labels_end: int) -> dict[int, int]:
        windows = self._pending.by_start.items()
        return {
            start: window.labels if window.holds_labels else window.rows
            for start, window in windows
            if start < (labels_end if window.holds_labels else end)
        }

    def _apply_snapshot(self, delta: Delta) -> None:
        if (snapshot := self._snapshot) and self._watermark.feeds.are_read_up_to(snapshot.taken_at):
            self._make_due(snapshot.due_before, snapshot.rows, delta)
            self._snapshot = None

    def _make_due(self, end: int, rows: dict[int, int], delta: Delta) -> None:
        for start, count in rows.items():
            if window := self._pending.by_start.get(start):
                window.due = count
                self._pending.changed(window)
        if end > self.due_before:
            self.due_before = end
            delta.set(DUE_BEFORE, end)
        self._update_maturity(delta)

    def _update_maturity(self, delta: Delta) -> None:
        unswept = (each.start for each in self._pending.of_predictions() if each.swept < each.due)
        if (end := min([self.due_before, *unswept])) > self.mature_before:
            self.mature_before = end
            delta.set(MATURE_BEFORE, end)

    def _sweep(self, window: PendingWindow, delta: Delta) -> None:
        self._pending.changed(window)
        count = min(_unswept(window), _MOST_SWEPT)
        if window.swept == window.rows:
            self._matcher.release_labels(window, window.labels_swept + count)
            return
        unlabelled = self._matcher.release_rows(window, window.swept + count)
        delta.settled["expired" if self._default is None else "labelled"] += len(unlabelled)
        if self._default is not None and len(unlabelled):
            codes = np.repeat(self._pending.codes.encode_plain([self._default]), len(unlabelled))
            self._pending.codes.keep(unlabelled[:1], codes[:1])
            self._pending.add_matches(window, unlabelled, codes)
            delta.counters[window.start, "defaulted"] += len(unlabelled)

    def end(self, windows: list[PendingWindow], delta: Delta) -> None:
        """Steps 2 and 3. A window with many matches needs several calls."""
        self._aggregator.add_next(windows, delta.panes)
        for window in windows:
            if not window.unaggregated:
                delta.finalised |= set() if window.holds_labels else {window.start}
                self._pending.remove(window)
                self._matcher.forget(window)
                if self._snapshot:  # a late prediction may open that window again
                    self._snapshot.rows.pop(window.start, None)


def _unswept(window: PendingWindow) -> int:
    """How many rows can leave now, or else how many labels."""
    if window.holds_labels:
        return window.due - window.labels_swept
    if window.swept < window.rows:
        return window.due - window.swept
    return window.labels - window.labels_swept


def can_end(window: PendingWindow, keep_from: int) -> bool:
    is_swept = window.swept == window.rows and window.labels_swept == window.labels
    return bool(window.due) and is_swept and window.start < keep_from
