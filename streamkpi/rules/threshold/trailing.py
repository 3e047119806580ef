"""A sliding span of windows, for threshold rules."""

import math
from collections.abc import Iterable

from streamkpi.query.reader import PaneReader
from streamkpi.state.panes import Panes, PaneSchema


class TrailingSpan:
    """The merge of the last n windows, at a few merges a step and with 2√n of them in memory.

    Nothing can be subtracted from a pane. So a span is the tail of its first block of windows,
    the whole blocks after that, and the head of its last. Windows are known here by their numbers.
    """

    def __init__(self, reader: PaneReader, schema: PaneSchema, count: int) -> None:
        self._reader, self._schema, self._windows = reader, schema, schema.windows
        self._count, self._block = count, math.isqrt(count)
        self._tails: dict[int, Panes] = {}
        self._blocks: dict[int, Panes] = {}
        self._middle: tuple[range, Panes] = range(0), {}
        self._head: tuple[range, Panes] = range(0), {}

    def ending_at(self, time: int) -> Panes:
        end = self._windows.number_of(time)
        first = end - self._count
        if self._count == 1:
            return self._read(first, end)
        inner = range(-(-first // self._block) * self._block, end - end % self._block, self._block)
        pieces = self._tail(first, inner.start), self._whole(inner), self._begun(inner.stop, end)
        return self._merged(pieces)

    def _tail(self, first: int, stop: int) -> Panes:
        if first < stop and first not in self._tails:
            self._tails, tail = {}, Panes()
            for number in reversed(range(first, stop)):
                tail = self._tails[number] = self._merged([self._read(number, number + 1), tail])
        return self._tails.get(first, {}) if first < stop else {}

    def _whole(self, firsts: range) -> Panes:
        if firsts != self._middle[0]:
            self._blocks = {
                at: self._blocks[at] if at in self._blocks else self._read(at, at + self._block)
                for at in firsts
            }
            self._middle = firsts, self._merged(self._blocks.values())
        return self._middle[1]

    def _begun(self, first: int, end: int) -> Panes:
        known, head = self._head
        since, head = (known.stop, head) if known and known.start == first else (first, {})
        self._head = range(first, end), self._merged([head, self._read(since, end)])
        return self._head[1]

    def _read(self, first: int, stop: int) -> Panes:
        return self._reader.merged(self._windows.numbered(first, stop))

    def _merged(self, several: Iterable[Panes]) -> Panes:
        merged: Panes = {}
        for panes in several:
            for which, pane in panes.items():
                self._schema.pane_in(merged, which).merge(pane)
        return merged
