"""What is known under one key, and the rules that read it. They need no store and no clock.

Each answer depends on the set of records alone, and not on which side came first.
"""

from bisect import bisect_right
from collections import Counter
from itertools import pairwise
from operator import itemgetter
from typing import Any

import msgspec

Label = tuple[int, bool, Any]  # its time, whether that is the record's own, and its value
Tallies = Counter[tuple[int, str]]  # by window and fate

_MOST_LABELS = 32


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    # Each prediction's row, and the place and value of its label in its cohort's matches.
    rows: dict[int, tuple[int, Any] | None] = {}
    window: int | None = None  # the start of the latest window among the predictions
    labels: list[Label] = []  # by time, and then as they came
    marker: int | None = None  # the row that keeps the labels while no prediction does

    def add_label(self, label: Label) -> None:
        self.labels.insert(bisect_right(self.labels, label[0], key=itemgetter(0)), label)

    def trim(self) -> None:
        """Keeps the first label and the latest ones, however often it is sent."""
        del self.labels[1 : 1 - _MOST_LABELS]

    def label_by(self, deadline: float) -> Any:
        """The latest label that was in time, or None."""
        for time, is_dated, value in reversed(self.labels):
            if time < deadline or not is_dated:
                return value
        return None


class Bookkeeper:
    """Counts what became of each label's record."""

    def __init__(self, window: int | None, wait: int | None) -> None:
        self._window = window
        self.span = window + wait if window and wait else float("inf")  # from start to deadline

    def book(self, entry: Entry, tallies: Tallies, sign: int) -> None:
        """Adds an entry's labels to the tallies. A sign of -1 takes them out, before a change."""
        start, in_time, left = entry.window, [], []
        for label in entry.labels:
            if start is not None and (label[0] < start + self.span or not label[1]):
                in_time.append(label)
            else:
                left.append(label)
        if start is not None and in_time:
            _book(in_time, start, "matched", tallies, sign)
        if left:
            own = left[0][0] // self._window * self._window if self._window else 0
            _book(left, own, "unmatched" if start is None else "overdue", tallies, sign)


def _book(labels: list[Label], start: int, fate: str, tallies: Tallies, sign: int) -> None:
    tallies[start, fate] += sign
    if len(labels) > 1:
        for earlier, later in pairwise(labels):
            tallies[start, "duplicate" if earlier[2] == later[2] else "corrected"] += sign
