"""Finds the predictions and the history of labels under each key.

It is only a cache, which is rebuilt from the pending windows at each start. So that a slot is
small, it holds a handle of 32 bits in place of an address.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators import chains
from streamkpi.accumulators.hash_index import ABSENT
from streamkpi.config.schema import Config
from streamkpi.ingest.parsing.ids import Keys
from streamkpi.join.arrays import PLACE_BITS, Addresses, by_value
from streamkpi.join.pending import PendingWindow, PendingWindows
from streamkpi.join.scratch import Scratch
from streamkpi.store.parts import in_chunks
from streamkpi.threads import use_while_reading
from streamkpi.times import Times

Handles = NDArray[np.uint32]

_PAGE = 256  # handles, for neighbouring places of one window
_OFFSETS = np.arange(_PAGE, dtype=np.uint32)
_MOST_READ = 2**16


class HandleSpace:
    """Gives windows their handles a page at a time, as virtual memory does with addresses."""

    def __init__(self, scratch: Scratch, name: str) -> None:
        self._scratch, self._name = scratch, name
        # By page. A free one has the address 0, since windows are numbered from 1.
        self._addresses: Addresses = scratch.array(f"{name} addresses", np.int64)
        self._starts = scratch.array(f"{name} starts", np.int64)
        # A bit for each handle.
        self._marks: NDArray[np.uint8] = scratch.array(f"{name} marks", (np.uint8, _PAGE // 8))
        order = np.argsort(self._addresses)
        numbers = self._addresses[order] >> PLACE_BITS
        self._pages: dict[int, list[int]] = {x: order[at].tolist() for x, at in by_value(numbers)}
        self._free = self._pages.pop(0, [])

    def __len__(self) -> int:
        return len(self._starts) * _PAGE

    def between(self, window: PendingWindow, start: int, stop: int) -> Handles:
        """The handles of a window's places from `start` to `stop`, allocated if they are new."""
        pages = self._pages.setdefault(window.number, [])
        if (more := -(-stop // _PAGE) - len(pages)) > 0:
            while len(self._free) < more:
                self._grow()
            new, self._free[-more:] = self._free[-more:], []
            self._addresses[new] = window.address(len(pages) * _PAGE) + _PAGE * np.arange(more)
            self._starts[new], self._marks[new] = window.start, 0
            pages += new
        firsts = np.array(pages[start // _PAGE : -(-stop // _PAGE)], np.uint32) * _PAGE
        return (firsts[:, None] + _OFFSETS).ravel()[start % _PAGE :][: stop - start]

    def addresses(self, handles: Handles) -> Addresses:
        return self._addresses.take(handles // _PAGE) + handles % _PAGE

    def starts(self, handles: Handles) -> Times:
        return self._starts.take(handles // _PAGE)

    def mark(self, handles: Handles) -> None:
        np.bitwise_or.at(
            self._marks.ravel(), handles >> 3, np.uint8(1) << (handles & 7).astype("u1")
        )

    def are_marked(self, handles: Handles) -> NDArray[np.bool_]:
        return (self._marks.take(handles >> 3) >> (handles & 7) & 1).astype(np.bool_)

    def release(self, window: PendingWindow) -> None:
        self._addresses[pages := self._pages.pop(window.number, [])] = 0
        self._free += pages

    def _grow(self) -> None:
        old = len(self._starts)
        if (size := min(old + old // 4 + 16, ABSENT // _PAGE)) == old:
            raise MemoryError("the label join holds at most four billion predictions")
        grown, name = self._scratch.grown, self._name
        self._addresses = grown(f"{name} addresses", self._addresses, size)
        self._starts = grown(f"{name} starts", self._starts, size)
        self._marks = grown(f"{name} marks", self._marks, size)
        self._free += range(old, size)


class PredictionIndex:
    """A prediction's handle is marked once it has a label.

    With `on`, a key has a list of predictions, and the hash index has the last of them.
    """

    def __init__(self, config: Config, pending: PendingWindows, scratch: Scratch) -> None:
        self._index, self.handles = scratch.index("rows"), HandleSpace(scratch, "rows")
        self._serves_many = bool(config.labels and config.labels.on)
        self._scratch, self._links = scratch, scratch.array("links", (np.uint32, 2))
        if scratch.is_filled:
            return
        if not self._serves_many:
            self._index.reserve(sum(each.rows - each.swept for each in pending.of_predictions()))
        stored = (
            (window, start, pending.keys.read(window.number, start, stop))
            for window in pending.of_predictions()
            for start, stop in _pieces(window.swept, window.rows)
        )
        use_while_reading(self._add_stored, in_chunks(stored, lambda piece: piece[2].nbytes))
        for window in pending.of_predictions():
            if window.matches and window.swept < window.rows:
                handles = self.handles.between(window, 0, window.rows)
                for span in _pieces(0, window.matches):
                    places = pending.matches.read(window.number, *span)["place"]
                    self.handles.mark(handles[places])

    def add(self, keys: Keys, handles: Handles) -> None:
        lasts = self._index.put(keys, handles)
        if self._serves_many:
            self._links = self._scratch.grown("links", self._links, len(self.handles))
            chains.link(self._links, handles, lasts)

    def remove(self, keys: Keys, handles: Handles) -> None:
        earlier = chains.unlink(self._links, handles) if self._serves_many else None
        self._index.remove(keys, handles, earlier)

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        return self._index.find(keys) != ABSENT  # type: ignore[no-any-return]

    def find(self, keys: Keys) -> tuple[Handles, Addresses]:
        """The predictions of all the keys, and the edges between one key's and the next's."""
        lasts = self._index.find(keys)
        if self._serves_many:
            return chains.walk(self._links, lasts)
        return lasts[is_found := lasts != ABSENT], edges_of(is_found)

    def _add_stored(self, pieces: list[tuple[PendingWindow, int, Keys]]) -> None:
        for window, start, keys in pieces:
            self.add(keys, self.handles.between(window, start, start + len(keys)))


class HistoryIndex:
    """A history's handle is that of its first label."""

    def __init__(self, pending: PendingWindows, scratch: Scratch) -> None:
        self._index, self.handles = scratch.index("labels"), HandleSpace(scratch, "labels")
        self.find, self.put, self.remove = self._index.find, self._index.put, self._index.remove
        if scratch.is_filled:
            return
        windows = [each for each in pending.by_start.values() if each.labels_swept < each.labels]
        self._index.reserve(sum(max(x.labels - x.labels_swept - x.replaced, 0) for x in windows))
        for window in windows:
            is_current = np.ones(window.labels, np.bool_)
            is_current[pending.replaced.read(window.number, 0, window.replaced)] = False
            for start, stop in _pieces(window.labels_swept, window.labels):
                if is_current[start:stop].any():
                    labels = pending.labels.read(window.number, start, stop)
                    firsts = is_current[start:stop] & (labels["count"] > 0)
                    self.put(
                        labels["key"][firsts], self.handles.between(window, start, stop)[firsts]
                    )


def edges_of(counts: NDArray[Any]) -> Addresses:
    edges = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=edges[1:])
    return edges


def _pieces(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return ((at, min(at + _MOST_READ, stop)) for at in range(start, stop, _MOST_READ))
