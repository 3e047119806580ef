"""What is known under one key, and the rules that read it. They need no store and no clock.

Each answer depends on the set of records alone, and not on which side came first.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

import msgspec

Label = tuple[int, bool, Any]  # its time, whether that is the record's own, and its value
Tallies = Counter[tuple[int, str]]  # by window and fate

_MOST_LABELS = 32


def is_late(label: Label, deadline: float) -> bool:
    """Only by its own timestamp, so that the answer is the same whenever it is read."""
    return label[1] and label[0] >= deadline


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    # Each prediction's row, and the place and value of its label in its cohort's matches.
    rows: dict[int, tuple[int, Any] | None] = {}
    window: int | None = None  # the start of the latest window among the predictions
    labels: tuple[Label, ...] = ()  # by time, and then as they came
    marker: int | None = None  # the row that keeps the labels for predictions yet to come

    def add_label(self, label: Label) -> None:
        self.labels = tuple(sorted((*self.labels, label), key=itemgetter(0)))

    def trim(self) -> None:
        """Keeps the first label and the latest ones, however often it is sent."""
        self.labels = self.labels[:1] + self.labels[1:][1 - _MOST_LABELS :]

    def label_by(self, deadline: float) -> Any:
        """The latest label that was in time, or None."""
        for label in reversed(self.labels):
            if not is_late(label, deadline):
                return label[2]
        return None


class Bookkeeper:
    """Counts what became of each label's record."""

    def __init__(self, window: int | None, wait: int | None) -> None:
        self._window = window
        self.span = window + wait if window and wait else float("inf")  # from start to deadline

    def book(self, entry: Entry, tallies: Tallies, sign: int) -> None:
        """Adds an entry's labels to the tallies. A sign of -1 takes them out, before a change."""
        start, labels = entry.window, entry.labels
        if start is not None and labels and labels[-1][0] < start + self.span:
            _book(labels, start, "matched", tallies, sign)
            return
        left = self.unmatched(entry)
        if start is not None and len(left) < len(labels):
            _book([each for each in labels if each not in left], start, "matched", tallies, sign)
        if left:
            own = left[0][0] // self._window * self._window if self._window else 0
            _book(left, own, "unmatched" if start is None else "overdue", tallies, sign)

    def unmatched(self, entry: Entry) -> tuple[Label, ...]:
        """The labels that are in time for none of the entry's predictions."""
        if entry.window is None:
            return entry.labels
        deadline = entry.window + self.span
        return tuple(label for label in entry.labels if is_late(label, deadline))


def _book(labels: Sequence[Label], start: int, fate: str, tallies: Tallies, sign: int) -> None:
    tallies[start, fate] += sign
    if len(labels) > 1:
        for earlier, later in pairwise(labels):
            tallies[start, "duplicate" if earlier[2] == later[2] else "corrected"] += sign
