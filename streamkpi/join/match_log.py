"""The matches by the window of their label's time, which is how the rules read them.

A prediction counts in the window of its first label, and again wherever a correction changes it.
A window's matches are appended while it is open, and folded into panes once it has closed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from streamkpi.config.rules import REJECTED
from streamkpi.config.schema import Config
from streamkpi.join.entries import Label
from streamkpi.state.panes import Changes
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME

_LOT = 256
_LOTS_AT_ONCE = 64
# A lot's key is its window's number, whether it holds amendments, and its place.
_PLACE_BITS = 23
_FIRST_WINDOW = -(2**35)


class Verdict(NamedTuple):
    row: int
    label: Any  # None takes back an earlier one
    is_first: bool | None  # it makes its prediction a labelled one. None leaves that as it was


_encode = msgspec.msgpack.Encoder().encode
_decode_lot = msgspec.msgpack.Decoder(list[tuple[int, Any]]).decode
_decode_amendments = msgspec.msgpack.Decoder(list[Verdict]).decode


class _Window(msgspec.Struct, array_like=True):
    first_cohort: int  # the start of the earliest that holds one of its rows
    lots: int = 0
    amendments: int = 0
    folded: int = 0


def keeps_verdicts(config: Config) -> bool:
    rules = config.alerts
    return any(rule.timeline(config) == "labels" and rule.metric != REJECTED for rule in rules)


class Verdicts:
    def __init__(self, store: Store) -> None:
        self._blobs, self._length = store.blobs, store.config.window_length or 1
        stored = store.progress("verdicts").items()
        self._windows = {int(start): _Window(*window) for start, window in stored}
        self._new: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        self._amendments: dict[int, list[Verdict]] = defaultdict(list)
        self.closed_before = NO_TIME  # a label for such a window goes to the first open one
        self.latest_elsewhere: int | None = None  # of the matches that executors have folded

    @property
    def earliest(self) -> int:
        return min(self._windows, default=END_OF_TIME)

    @property
    def latest(self) -> int | None:
        known = [*self._windows, self.latest_elsewhere]
        return max((start for start in known if start is not None), default=None)

    @property
    def first_cohort(self) -> int:
        """The rows of this one, and of those after it, are still needed."""
        return min((each.first_cohort for each in self._windows.values()), default=END_OF_TIME)

    def add(self, row: int, start: int, label: Label) -> None:
        """The first label of a prediction that came in time."""
        window = max(start, self.closed_before, start if label[3] is None else label[3])
        self._new[window].append((row, label[2]))
        self._note(window, start)

    def change(
        self, row: int, start: int, slot: int, before: Sequence[Label], after: Sequence[Label]
    ) -> None:
        """A prediction's labels have changed. `slot` is past `start` if it came late itself."""
        old, new = (_by_window(each, max(slot, self.closed_before)) for each in (before, after))
        was_read = min(_by_window(before, slot), default=END_OF_TIME) < self.closed_before
        firsts = min(old, default=None), min(new, default=None)
        for window in old.keys() | new.keys():
            label, is_first = new.get(window), window == firsts[1] and slot == start
            if is_first and not old:
                self._new[window].append((row, label))
            elif label != old.get(window) or (window in firsts and firsts[0] != firsts[1]):
                self._amendments[window].append(Verdict(row, label, None if was_read else is_first))
            else:
                continue
            self._note(window, start)

    def stage(self, changes: Changes) -> None:
        lots = changes.blobs.values["verdicts"]
        for start in self._new.keys() | self._amendments.keys():
            window, new = self._windows[start], self._new.pop(start, [])
            for at in range(0, len(new), _LOT):
                lots[self._key(start, 0, window.lots)] = _encode(new[at : at + _LOT])
                window.lots += 1
            if amendments := self._amendments.pop(start, None):
                lots[self._key(start, 1, window.amendments)] = _encode(amendments)
                window.amendments += 1
            changes.progress["verdicts", str(start)] = msgspec.to_builtins(window)

    def take(self, changes: Changes) -> list[Verdict]:
        """Some more of the earliest window's. All else must have been saved."""
        window = self._windows[start := self.earliest]
        amended: dict[int, Verdict] = {}
        for data in self._lots(start, 1, 0, window.amendments):
            for row, label, is_first in _decode_amendments(data):
                keeps = is_first is None and row in amended
                amended[row] = Verdict(row, label, amended[row].is_first if keeps else is_first)
        stop = min(window.folded + _LOTS_AT_ONCE, window.lots)
        verdicts = [
            Verdict(row, None, amended[row].is_first is None)
            if row in amended
            else Verdict(row, label, True)
            for data in self._lots(start, 0, window.folded, stop)
            for row, label in _decode_lot(data)
        ]
        window.folded = stop
        changes.progress["verdicts", str(start)] = msgspec.to_builtins(window)
        if stop == window.lots:
            verdicts += amended.values()
            self._drop(start, changes)
        return sorted(verdicts, key=lambda verdict: verdict.row)

    def drop_all(self, changes: Changes) -> None:
        for start in list(self._windows):
            self._drop(start, changes)

    def _drop(self, start: int, changes: Changes) -> None:
        del self._windows[start]
        changes.progress["verdicts", str(start)] = None
        changes.blobs.dropped.append(("verdicts", self._key(start, 0, 0), self._key(start, 2, 0)))

    def _note(self, window: int, start: int) -> None:
        if (known := self._windows.get(window)) is None:
            self._windows[window] = _Window(start)
        elif start < known.first_cohort:
            known.first_cohort = start

    def _lots(self, start: int, kind: int, first: int, stop: int) -> Iterator[bytes]:
        span = self._key(start, kind, first), self._key(start, kind, stop)
        lots = self._blobs.scan("verdicts", *span) if first < stop else {}
        if len(lots) < stop - first:
            raise self._blobs.damaged("labels that the rules need are missing")
        return iter(lots.values())

    def _key(self, start: int, kind: int, place: int) -> int:
        return ((start // self._length - _FIRST_WINDOW) * 2 + kind << _PLACE_BITS) + place


def _by_window(labels: Sequence[Label], first: int) -> dict[int, Any]:
    """The label that stands at the end of each window, where that is news."""
    standing: list[tuple[int, Any]] = []
    for _, _, label, slot in reversed(labels):
        window = first if slot is None else max(slot, first)
        if not standing or window < standing[-1][0]:
            standing.append((window, label))
    pairs = pairwise([*standing, (NO_TIME, None)])
    return {window: label for (window, label), (_, earlier) in pairs if label != earlier}
