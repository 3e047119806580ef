"""An index entry is all that is known under one key. Its logic needs no store and no clock.

Each answer depends on the set of records alone, and not on which side came first.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

import msgspec

from streamkpi.config.schema import Config
from streamkpi.state.windows import Windowing
from streamkpi.times import EARLIEST, LATEST, SECOND

# Its time, whether that is the record's own, and its value. Format 1 had a use for the fourth item.
Label = tuple[int, bool, Any, int | None]
Counters = Counter[tuple[int, str]]  # by window and outcome

_MOST_LABELS = 32
_FOR_EVER = LATEST - EARLIEST


def is_late(label: Label, deadline: int) -> bool:
    """Only by its own timestamp, so that the answer is the same whenever it is read."""
    return label[1] and label[0] >= deadline


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    # Each prediction's row, and the place and value of its label in its window's matches.
    rows: dict[int, tuple[int, Any] | None] = {}
    window: int | None = None  # the start of the latest window among the predictions
    labels: tuple[Label, ...] = ()  # by time, and then as they came
    span: int = 0  # seconds from a window's start to its deadline, when the labels were counted
    marker: int | None = None  # the row that keeps the labels for predictions yet to come

    def add_label(self, label: Label) -> None:
        self.labels += (label,)
        # A record's own time and another's time of arrival cannot be compared.
        if len(self.labels) > 1 and all(each[1] == label[1] for each in self.labels):
            self.labels = tuple(sorted(self.labels, key=itemgetter(0)))

    def trim(self) -> None:
        """Keeps an entry small however often its label is sent. Repeats go before changes do."""
        if len(labels := self.labels) > _MOST_LABELS:
            inside = range(1, len(labels) - 1)
            repeats = (
                at for at in inside if labels[at - 1][2] == labels[at][2] == labels[at + 1][2]
            )
            at = next(repeats, 1)
            self.labels = labels[:at] + labels[at + 1 :]

    def unmatched(self) -> tuple[Label, ...]:
        """The labels that are in time for none of the predictions."""
        if self.window is None:
            return self.labels
        deadline = self.window + self.span * SECOND
        return tuple(label for label in self.labels if is_late(label, deadline))

    def in_time(self, deadline: int) -> list[Label]:
        return [label for label in self.labels if not is_late(label, deadline)]

    def label_by(self, deadline: int) -> Any:
        """The latest label that was in time, or None."""
        for label in reversed(self.labels):
            if not is_late(label, deadline):
                return label[2]
        return None


def label_span(config: Config) -> int:
    """The time from a window's start to its deadline for labels."""
    return Windowing.of(config).length + config.wait_length if config.wait_length else _FOR_EVER


class LabelCounter:
    """Counts what became of each label's record."""

    def __init__(self, config: Config) -> None:
        self._start_of, self.span = Windowing.of(config).start_of, label_span(config)

    def add(self, entry: Entry, counters: Counters) -> None:
        entry.span = self.span // SECOND
        self._count(entry, counters, 1)

    def subtract(self, entry: Entry, counters: Counters) -> None:
        """Takes an entry's labels out of the counters again, before a change."""
        if entry.labels:
            self._count(entry, counters, -1)

    def _count(self, entry: Entry, counters: Counters, sign: int) -> None:
        start, labels = entry.window, entry.labels
        left = entry.unmatched()
        if start is not None and len(left) < len(labels):
            in_time = [label for label in labels if label not in left] if left else labels
            _count_labels(in_time, start, "matched", counters, sign)
        if left:
            outcome = "unmatched" if start is None else "overdue"
            _count_labels(left, self._start_of(left[0][0]), outcome, counters, sign)


def _count_labels(
    labels: Sequence[Label], start: int, outcome: str, counters: Counters, sign: int
) -> None:
    counters[start, outcome] += sign
    if len(labels) > 1:
        for earlier, later in pairwise(labels):
            counters[start, "duplicate" if earlier[2] == later[2] else "corrected"] += sign
