"""A rule's view of the store: the panes of one field, window by window."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from streamkpi.state.panes import Extra, Kind, Pane, pane_in
from streamkpi.store.store import Store

Slices = dict[str, Pane]  # by the field's value


class Windows:
    def __init__(self, store: Store, field: str, kinds: Collection[Kind], extras: Extra) -> None:
        self._store, self._field, self._kinds = store, field, kinds
        self._extras = extras
        self.length = store.config.window_length or 1

    def first(self, since: int, until: int) -> int | None:
        return self._store.first_start(since, until, self._kinds)

    def at(self, start: int) -> Slices:
        return dict(self.between(start, start + 1)).get(start, {})

    def between(
        self, since: int, until: int, values: Collection[str] = ()
    ) -> Iterator[tuple[int, Slices]]:
        """Those that have records, of these values or of all."""
        parts = self._store.parts(since, until, [self._field], self._kinds, values)
        for start, its_parts in groupby(parts, key=attrgetter("start")):
            slices: Slices = {}
            for part in its_parts:
                pane = self._pane_in(slices, part.value)
                self._store.merge_part(part, pane, self._extras)
            yield start, slices

    def merged(self, several: Iterable[Slices]) -> Slices:
        merged: Slices = {}
        for slices in several:
            for value, pane in slices.items():
                self._pane_in(merged, value).merge(pane)
        return merged

    def _pane_in(self, slices: Slices, value: str) -> Pane:
        return pane_in(slices, value, self._store.config, self._field)


class TrailingSpan:
    """The merge of the last n windows, at a few merges a step and with 2√n of them in memory.

    Nothing can be subtracted from a pane. So a span is the tail of its first block of windows,
    the whole blocks after that, and the head of its last.
    """

    def __init__(self, windows: Windows, count: int) -> None:
        self._windows, self._count = windows, count
        self._block = math.isqrt(count) * windows.length
        self._tails: dict[int, Slices] = {}
        self._blocks: dict[int, Slices] = {}
        self._middle: tuple[range, Slices] = range(0), {}
        self._head: tuple[range, Slices] = range(0), {}

    def ending_at(self, end: int) -> Slices:
        first = end - self._count * self._windows.length
        if self._count == 1:
            return self._windows.at(first)
        inner = range(-(-first // self._block) * self._block, end - end % self._block, self._block)
        pieces = self._tail(first, inner.start), self._whole(inner), self._begun(inner.stop, end)
        return self._windows.merged(pieces)

    def _tail(self, first: int, stop: int) -> Slices:
        if first < stop and first not in self._tails:
            windows, tail = dict(self._windows.between(first, stop)), Slices()
            self._tails = {}
            for start in reversed(range(first, stop, self._windows.length)):
                tail = self._tails[start] = self._windows.merged([windows.pop(start, {}), tail])
        return self._tails.get(first, {}) if first < stop else {}

    def _whole(self, starts: range) -> Slices:
        if starts != self._middle[0]:
            self._blocks = {
                at: self._blocks[at] if at in self._blocks else self._read(at, at + self._block)
                for at in starts
            }
            self._middle = starts, self._windows.merged(self._blocks.values())
        return self._middle[1]

    def _begun(self, first: int, end: int) -> Slices:
        known, head = self._head
        since, head = (known.stop, head) if known and known.start == first else (first, {})
        self._head = range(first, end), self._windows.merged([head, self._read(since, end)])
        return self._head[1]

    def _read(self, since: int, until: int) -> Slices:
        return self._windows.merged(slices for _, slices in self._windows.between(since, until))
