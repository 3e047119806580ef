"""The digests of the records that were counted, kept for as long as their windows are.

The store has them by window, in blocks that are appended to. They are searched in sorted arrays,
which are only a cache: of single windows where a repeat must fall in the same one, or else of all.
"""

import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from streamkpi.join.digests import NO_DIGEST, Digests
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, Times

_TABLE = "digests"
_STORED = np.dtype("<u8")
_BLOCK = 500 * _STORED.itemsize  # bytes, so that a block fills one page
# A block's key is its window's number, and then its place in the window.
_PLACE_BITS = 24
_FIRST_WINDOW = -(2**35)
_ALL = END_OF_TIME  # in place of a window's start

MOST_IN_MEMORY = 2**22  # a longer run goes to a scratch file
_MOST_WINDOWS = 4096


class DigestSet:
    """Sorted runs, each a few times as long as the next, so that there are few to search."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self.size = folder, 0
        self._runs: list[Digests] = []
        self._spilled: list[Digests] = []

    def add(self, digests: Digests) -> None:
        if not len(digests):
            return
        self.size += len(digests)
        merged = [digests]
        while self._runs and len(self._runs[-1]) < 3 * sum(map(len, merged)):
            merged.append(self._runs.pop())
        run = np.concatenate(merged)
        run.sort()
        if len(run) <= MOST_IN_MEMORY:
            self._runs.append(run)
            return
        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.write(run.data)
            file.flush()
            self._spilled.append(np.memmap(file, np.uint64, "r"))

    def contain(self, digests: Digests) -> Mask:
        """Sorted digests are quicker."""
        found = np.zeros(len(digests), np.bool_)
        for run in (*self._runs, *self._spilled):
            found |= run.take(run.searchsorted(digests), mode="clip") == digests
        return found


class SeenDigests(Checkpointed):
    def __init__(self, store: Store) -> None:
        self._blobs, self._windows, state = store.blobs, store.windows, store.config.state
        self._folder = Path(state).parent if state else None
        self._is_report = store.config.is_report
        self._sets: dict[int, DigestSet] = {}  # by window, the last used at the end
        self._sizes: Counter[int] = Counter()  # of the windows in the set of all, by their keys
        self._unsaved: dict[int, list[Digests]] = defaultdict(list)
        self._transaction = store.transaction

    def contain(self, digests: Digests) -> Mask:
        """Whether each was seen, in any window."""
        if not (seen := self._set_of(_ALL)).size:
            return np.zeros(len(digests), np.bool_)
        distinct, places = np.unique(digests, return_inverse=True)
        return seen.contain(distinct)[places]

    def add(self, digests: Digests, starts: Times) -> None:
        if has_all := _ALL in self._sets:
            self._sets[_ALL].add(digests)
        for start, rows in () if self._is_report else _by_window(starts):
            self._unsaved[start].append(digests[rows])
            if has_all:
                self._sizes[self._key(start)] += len(rows)
            if start in self._sets:
                self._sets[start].add(digests[rows])

    def take_new(self, digests: Digests, starts: Times, *, is_by_window: bool) -> Mask:
        """Adds the digests, and returns which of them came for the first time."""
        distinct, rows = np.unique(digests, return_index=True)
        is_seen = distinct == NO_DIGEST
        if is_by_window and not self._is_report:
            for start, places in _by_window(starts[rows]):
                is_seen[places] |= self._set_of(start).contain(distinct[places])
        else:
            is_seen |= self._set_of(_ALL).contain(distinct)
        self.add(distinct[~is_seen], starts[rows := rows[~is_seen]])
        is_new: Mask = digests == NO_DIGEST
        is_new[rows] = True
        return is_new

    def expire(self, before: int, delta: Delta) -> None:
        """Call it last before the checkpoint that deletes the windows."""
        if (end := self._key(before)) <= 0:
            return
        delta.blobs.dropped.append((_TABLE, 0, end))
        self._sets = {start: each for start, each in self._sets.items() if start >= before}
        expired = sum(size for key, size in self._sizes.items() if key < end)
        size = self._sets[_ALL].size if _ALL in self._sets else 0
        # A large set is read afresh only once a good part of it has expired.
        if expired and (size < MOST_IN_MEMORY or 4 * expired > size):
            self._sets.pop(_ALL, None)
            self._sizes.clear()

    def stage(self, delta: Delta) -> None:
        """It can be repeated, since it starts from what the store has."""
        for start, arrays in self._unsaved.items():
            with self._transaction():
                last = self._blobs.last(_TABLE, *self._span(start))
            key, tail = next(iter(last.items()), (self._key(start), b""))
            data = tail + np.concatenate(arrays).astype(_STORED).tobytes()
            for place, at in enumerate(range(0, len(data), _BLOCK)):
                delta.blobs.values[_TABLE][key + place] = data[at : at + _BLOCK]

    def committed(self) -> None:
        self._unsaved.clear()
        size = sum(each.size for start, each in self._sets.items() if start != _ALL)
        # The two windows that were used last stay, however large they are.
        for start in [start for start in self._sets if start != _ALL][:-2]:
            if size <= MOST_IN_MEMORY and len(self._sets) <= _MOST_WINDOWS:
                break
            size -= self._sets.pop(start).size

    def _set_of(self, start: int) -> DigestSet:
        self._sets[start] = self._sets.pop(start) if start in self._sets else self._load(start)
        return self._sets[start]

    def _load(self, start: int) -> DigestSet:
        loaded, sizes = DigestSet(self._folder), Counter[int]()
        for blocks in self._blobs.pieces(_TABLE, *self._span(start)):
            loaded.add(np.frombuffer(b"".join(blocks.values()), _STORED))
            for key, block in blocks.items():
                sizes[key >> _PLACE_BITS << _PLACE_BITS] += len(block) // _STORED.itemsize
        for each, arrays in self._unsaved.items():
            if start in (_ALL, each):
                loaded.add(digests := np.concatenate(arrays))
                sizes[self._key(each)] += len(digests)
        if start == _ALL:
            self._sizes = sizes
        return loaded

    def _span(self, start: int) -> tuple[int, int]:
        if start == _ALL:
            return 0, END_OF_TIME
        return self._key(start), self._key(start) + (1 << _PLACE_BITS)

    def _key(self, start: int) -> int:
        return (int(self._windows.number_of(start)) - _FIRST_WINDOW) << _PLACE_BITS


def _by_window(starts: Times) -> list[tuple[int, Times]]:
    """Each window's start and its rows, in their order."""
    order = np.argsort(starts, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(starts[order])) + 1)
    return [(int(starts[rows[0]]), rows) for rows in groups if len(rows)]
