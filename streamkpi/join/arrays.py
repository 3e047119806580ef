"""Arrays that are only ever appended to, one for each window, in blocks that fill a page.

An item's address is its window's number, and then its place in the window. A block's key is the
address of its first item. A block that is not full is written again when it grows.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.hash_index import grouped
from streamkpi.state.checkpoint import BlobChanges
from streamkpi.store.blobs import Blobs

Addresses = NDArray[np.int64]
Items = NDArray[Any]

PLACE_BITS = 32
PLACE = 2**PLACE_BITS - 1  # a mask
BLOCK_BYTES = 4000
_MOST_BLOCKS = 2048  # read at once


def span_of(number: int) -> tuple[int, int]:
    """The first address of a window, and the first of the next."""
    return number << PLACE_BITS, number + 1 << PLACE_BITS


def by_value(values: Items) -> Iterator[tuple[int, Addresses]]:
    """Each distinct value and its rows, in their order."""
    order, edges = grouped(values)
    distinct = values[order[edges[:-1]]].tolist()
    return zip(distinct, (order[a:b] for a, b in pairwise(edges.tolist())), strict=True)


def by_block(keys: Addresses, most: int) -> Iterator[tuple[list[int], Addresses, Addresses]]:
    """Some of the distinct keys at a time, with the rows that have them, and which each has."""
    order, edges = grouped(keys)
    for at in range(0, len(edges) - 1, most):
        some = edges[at : at + most + 1]
        which = np.repeat(np.arange(len(some) - 1), np.diff(some))
        yield keys[order[some[:-1]]].tolist(), order[some[0] : some[-1]], which


class WindowArrays:
    """One array for each window. Reads include unsaved items. The caller keeps the lengths."""

    def __init__(self, blobs: Blobs, table: str, dtype: Any) -> None:
        self._blobs, self._table, self.dtype = blobs, table, np.dtype(dtype)
        self._size = max(BLOCK_BYTES // self.dtype.itemsize, 1)  # items in a block
        self._appended: dict[int, tuple[int, list[bytes]]] = {}  # by number, with the first place
        self._unsaved: dict[int, bytes] = {}  # blocks
        self._dropped: list[int] = []

    def append(self, number: int, length: int, items: Items) -> int:
        """Returns the array's new length."""
        self._appended.setdefault(number, (length, []))[1].append(items.tobytes())
        return length + len(items)

    def drop(self, number: int) -> None:
        self._dropped.append(number)

    def read(self, number: int, start: int, stop: int) -> Items:
        if start >= stop:
            return np.zeros(0, self.dtype)
        self._cut_blocks()
        base, skipped = number << PLACE_BITS, start % self._size
        data = b"".join(self._blocks(list(range(base + start - skipped, base + stop, self._size))))
        if len(data) < (skipped + stop - start) * self.dtype.itemsize:
            raise self._missing()
        return np.frombuffer(data, self.dtype, stop - start, skipped * self.dtype.itemsize)

    def gather(self, addresses: Addresses) -> Items:
        items, width = np.empty(len(addresses), self.dtype), self.dtype.itemsize
        if len(addresses):
            self._cut_blocks()
        offsets = (addresses & PLACE) % self._size
        for keys, rows, which in by_block(addresses - offsets, _MOST_BLOCKS):
            blocks = self._blocks(keys)
            edges = np.cumsum([0, *map(len, blocks)]) // width
            if ((places := edges[which] + offsets[rows]) >= edges[which + 1]).any():
                raise self._missing()
            items.put(rows, np.frombuffer(b"".join(blocks), self.dtype).take(places))
        return items

    def stage(self, changes: BlobChanges) -> None:
        self._cut_blocks()
        changes.values[self._table] |= self._unsaved
        changes.dropped += [(self._table, *span_of(number)) for number in self._dropped]
        self._dropped.clear()

    def committed(self) -> None:
        self._unsaved.clear()

    def _cut_blocks(self) -> None:
        size, width, appended = self._size, self.dtype.itemsize, self._appended.items()
        firsts = {x: (x << PLACE_BITS) + place - place % size for x, (place, _) in appended}
        keys = [firsts[number] for number, (place, _) in appended if place % size]
        tails = dict(zip(keys, self._blocks(keys), strict=True))
        if any(len(tails.get(firsts[x], b"")) != at % size * width for x, (at, _) in appended):
            raise self._missing()
        for number, (_, pieces) in appended:
            data = b"".join([tails.get(first := firsts[number], b""), *pieces])
            for at in range(0, len(data), size * width):
                self._unsaved[first + at // width] = data[at : at + size * width]
        self._appended.clear()

    def _blocks(self, keys: list[int]) -> list[bytes]:
        unsaved = self._unsaved
        stored = self._blobs.get(self._table, [key for key in keys if key not in unsaved])
        try:
            return [unsaved.get(key) or stored[key] for key in keys]
        except KeyError:
            raise self._missing() from None

    def _missing(self) -> Exception:
        return self._blobs.damaged(f"a block of the table {self._table} is missing")
