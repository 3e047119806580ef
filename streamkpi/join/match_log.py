"""The match log has the matches by the window of their label's time, as the rules read them.

A prediction counts in the window of its first label, and again wherever a correction changes it.
A window's matches are appended while it is open, and aggregated into panes once it has closed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from streamkpi.config.rules import REJECTED
from streamkpi.config.schema import Config
from streamkpi.join.entries import Label
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.watermark import Watermark
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME

_CHUNK = 256
_CHUNKS_AT_ONCE = 64
# A chunk's key is its window's number, whether it holds amendments, and its place.
_PLACE_BITS = 23
_FIRST_WINDOW = -(2**35)


class LoggedMatch(NamedTuple):
    row: int
    label: Any  # None takes back an earlier one
    is_first: bool | None  # it is the prediction's first label. None leaves that as it was


_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(list[tuple[int, Any]]).decode
_decode_amendments = msgspec.msgpack.Decoder(list[LoggedMatch]).decode


class _LabelWindow(msgspec.Struct, array_like=True):
    first_needed: int  # the start of the earliest pending window that holds one of its rows
    chunks: int = 0
    amendments: int = 0
    aggregated: int = 0


_WINDOWS: MapState[_LabelWindow] = MapState("match log", _LabelWindow)


def needs_match_log(config: Config) -> bool:
    rules = config.alerts
    return any(rule.timeline(config) == "labels" and rule.metric != REJECTED for rule in rules)


class MatchLog:
    def __init__(self, store: Store, watermark: Watermark) -> None:
        self._blobs, self._number_of = store.blobs, store.windows.number_of
        self._start_of, self._watermark = store.windows.start_of, watermark
        self._labels = watermark.timelines["labels"]
        self._windows = {int(start): each for start, each in store.state.read(_WINDOWS).items()}
        self._new: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        self._amendments: dict[int, list[LoggedMatch]] = defaultdict(list)

    @property
    def earliest(self) -> int:
        return min(self._windows, default=END_OF_TIME)

    @property
    def latest(self) -> int | None:
        return max(self._windows, default=None)

    @property
    def first_needed(self) -> int:
        """The start of the first pending window whose rows the log still needs."""
        return min((each.first_needed for each in self._windows.values()), default=END_OF_TIME)

    def add(self, row: int, start: int, label: Label) -> None:
        """A prediction's first label."""
        window = self._window_of(label, start)
        self._new[window].append((row, label[2]))
        self._note(window, start)

    def change(self, row: int, start: int, before: Sequence[Label], after: Sequence[Label]) -> None:
        """A prediction's labels have changed."""
        old, new = self._by_window(before, start), self._by_window(after, start)
        own = (max(start, self._start_of(time)) if dated else start for time, dated, *_ in before)
        was_read = min(own, default=END_OF_TIME) < self._labels.closed_before
        firsts = min(old, default=None), min(new, default=None)
        for window in old.keys() | new.keys():
            label, is_first = new.get(window), window == firsts[1]
            if is_first and not old:
                self._new[window].append((row, label))
            elif label != old.get(window) or (window in firsts and firsts[0] != firsts[1]):
                amendment = LoggedMatch(row, label, None if was_read else is_first)
                self._amendments[window].append(amendment)
            else:
                continue
            self._note(window, start)

    def stage(self, delta: Delta) -> None:
        chunks = delta.blobs.values["match_log"]
        for start in self._new.keys() | self._amendments.keys():
            window, new = self._windows[start], self._new.pop(start, [])
            for at in range(0, len(new), _CHUNK):
                chunks[self._key(start, 0, window.chunks)] = _encode(new[at : at + _CHUNK])
                window.chunks += 1
            if amendments := self._amendments.pop(start, None):
                chunks[self._key(start, 1, window.amendments)] = _encode(amendments)
                window.amendments += 1
            delta.put(_WINDOWS, str(start), window)

    def take(self, delta: Delta) -> list[LoggedMatch]:
        """Some more matches of the earliest window. All else must have been saved."""
        window = self._windows[start := self.earliest]
        amended: dict[int, LoggedMatch] = {}
        for data in self._chunks(start, 1, 0, window.amendments):
            for row, label, is_first in _decode_amendments(data):
                keeps = is_first is None and row in amended
                amended[row] = LoggedMatch(row, label, amended[row].is_first if keeps else is_first)
        stop = min(window.aggregated + _CHUNKS_AT_ONCE, window.chunks)
        matches = [
            LoggedMatch(row, None, amended[row].is_first is None)
            if row in amended
            else LoggedMatch(row, label, True)
            for data in self._chunks(start, 0, window.aggregated, stop)
            for row, label in _decode_chunk(data)
        ]
        window.aggregated = stop
        delta.put(_WINDOWS, str(start), window)
        if stop == window.chunks:
            matches += amended.values()
            self._drop(start, delta)
        return sorted(matches, key=lambda match: match.row)

    def drop_all(self, delta: Delta) -> None:
        for start in list(self._windows):
            self._drop(start, delta)

    def _window_of(self, label: Label, start: int) -> int:
        """A label counts when it came, if its own time does not say when it was given."""
        window: int = max(start, self._start_of(label[0])) if label[1] else start
        is_own = label[1] and self._watermark.labels_keep_up
        return window if is_own else max(window, self._labels.closed_before)

    def _by_window(self, labels: Sequence[Label], start: int) -> dict[int, Any]:
        """The label that stands at the end of each window, where it has changed."""
        latest: list[tuple[int, Any]] = []
        for label in reversed(labels):
            window = self._window_of(label, start)
            if not latest or window < latest[-1][0]:
                latest.append((window, label[2]))
        pairs = pairwise([*latest, (NO_TIME, None)])
        return {window: label for (window, label), (_, earlier) in pairs if label != earlier}

    def _drop(self, start: int, delta: Delta) -> None:
        del self._windows[start]
        delta.put(_WINDOWS, str(start), None)
        delta.blobs.dropped.append(("match_log", self._key(start, 0, 0), self._key(start, 2, 0)))

    def _note(self, window: int, start: int) -> None:
        if (known := self._windows.get(window)) is None:
            self._windows[window] = _LabelWindow(start)
        elif start < known.first_needed:
            known.first_needed = start

    def _chunks(self, start: int, kind: int, first: int, stop: int) -> Iterator[bytes]:
        span = self._key(start, kind, first), self._key(start, kind, stop)
        chunks = self._blobs.scan("match_log", *span) if first < stop else {}
        if len(chunks) < stop - first:
            raise self._blobs.damaged("labels that the rules need are missing")
        return iter(chunks.values())

    def _key(self, start: int, kind: int, place: int) -> int:
        return ((int(self._number_of(start)) - _FIRST_WINDOW) * 2 + kind << _PLACE_BITS) + place
