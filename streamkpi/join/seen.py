"""The digests of the records that were counted, kept for as long as their windows are.

The store has them by window, in blocks that are appended to. They are found in a hash index, which
is only a cache: of the windows in use where a repeat must fall in the same one, or else of all.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.hash_index import ABSENT
from streamkpi.join.arrays import BLOCK_BYTES, by_value
from streamkpi.join.digests import NO_DIGEST, Digests
from streamkpi.join.scratch import Scratch, new_index
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, Times

_TABLE = "digests"
_STORED = np.dtype("<u8")
# A block's key is its window's number, and then its place in the window.
_PLACE_BITS = 24
_FIRST_WINDOW = -(2**35)

MOST_CACHED = 2**21  # digests and windows, unless more are in use


class SeenDigests(Checkpointed):
    """Recognises repeats. In this class, a `window` is the key of that window's first block."""

    def __init__(self, store: Store, scratch: Scratch | None = None) -> None:
        """An index in the caller's `scratch` has every window."""
        self._blobs, self._windows, self._config = store.blobs, store.windows, store.config
        self._transaction, self._is_report = store.transaction, store.config.is_report
        self._index = (scratch or Scratch(self._config)).index("digests")  # of each one's window
        # A report saves no digests, so its index is all that it has.
        self._has_all = self._is_report or bool(scratch and scratch.is_filled)
        self._cached: Counter[int] = Counter()  # the size of each window in the index
        self._used: set[int] = set()  # since the last checkpoint
        self._unsaved: dict[int, list[Digests]] = defaultdict(list)
        if scratch:
            self._load_all()

    def contain(self, digests: Digests) -> Mask:
        """Whether each was seen, in any window."""
        self._load_all()
        found: Mask = self._index.find(digests) != ABSENT
        return found

    def add(self, digests: Digests, starts: Times) -> None:
        for window, rows in by_value(self._keys(starts)):
            if self._has_all or window in self._cached:
                self._cache(window, digests[rows])
            if not self._is_report:
                self._unsaved[window].append(digests[rows])

    def take_new(self, digests: Digests, starts: Times, *, is_by_window: bool) -> Mask:
        """Adds the digests, and returns which of them came for the first time."""
        groups = list(by_value(windows := self._keys(starts)))
        if not is_by_window:
            self._load_all()
        for window, _ in () if self._has_all else groups:
            self._used.add(window)
            if window not in self._cached:
                self._cached[window] = 0
                self._load(window, window + (1 << _PLACE_BITS))
        is_new: Mask = digests == NO_DIGEST
        named = np.flatnonzero(~is_new)
        is_added = np.zeros(len(digests), np.bool_)
        earlier = self._index.put(digests[named], _tags(windows[named]), replace=False)
        is_added[named] = earlier == ABSENT
        for window, rows in () if self._is_report else groups:
            if len(added := digests[rows[is_added[rows]]]):
                self._unsaved[window].append(added)
                self._cached[window] += len(added)
        return is_new | is_added

    def expire(self, before: int, delta: Delta) -> None:
        """Call it last before the checkpoint that deletes the windows."""
        if (end := self._keys(int(before))) <= 0:
            return
        delta.blobs.dropped.append((_TABLE, 0, end))
        expired = {window for window in self._cached if window < end}
        with self._transaction():
            for window, digests in self._read(0, end) if expired or self._has_all else ():
                self._index.remove(digests, _tags(np.full(len(digests), window)))
        for window in expired:
            del self._cached[window]

    def stage(self, delta: Delta) -> None:
        """It can be repeated, since it starts from what the store has."""
        for window, arrays in self._unsaved.items():
            with self._transaction():
                last = self._blobs.last(_TABLE, window, window + (1 << _PLACE_BITS))
            key, tail = next(iter(last.items()), (window, b""))
            data = tail + np.concatenate(arrays).astype(_STORED).tobytes()
            for place, at in enumerate(range(0, len(data), BLOCK_BYTES)):
                delta.blobs.values[_TABLE][key + place] = data[at : at + BLOCK_BYTES]

    def committed(self) -> None:
        self._unsaved.clear()
        if self._used and not self._has_all:
            in_use = sum(self._cached[window] + 1 for window in self._used)
            if len(self._index) + len(self._cached) > max(MOST_CACHED, 4 * in_use):
                self._index, self._cached = new_index(self._config), Counter()
        self._used.clear()

    def _load_all(self) -> None:
        if not self._has_all:
            self._has_all, self._cached = True, Counter()
            self._load(0, END_OF_TIME)

    def _load(self, start: int, stop: int) -> None:
        for window, digests in self._read(start, stop):
            self._cache(window, digests)

    def _cache(self, window: int, digests: Digests) -> None:
        self._index.put(digests, _tags(np.full(len(digests), window)))
        self._cached[window] += len(digests)

    def _read(self, start: int, stop: int) -> Iterator[tuple[int, Digests]]:
        """The digests of the windows in a span of keys, some of one window at a time."""
        for blocks in self._blobs.pieces(_TABLE, start, stop):
            by_window = defaultdict(list)
            for key, block in blocks.items():
                by_window[key >> _PLACE_BITS << _PLACE_BITS].append(block)
            yield from ((x, np.frombuffer(b"".join(y), _STORED)) for x, y in by_window.items())
        for window, arrays in self._unsaved.items():
            if start <= window < stop:
                yield window, np.concatenate(arrays)

    def _keys(self, starts: Any) -> Any:
        return (self._windows.number_of(starts) - _FIRST_WINDOW) << _PLACE_BITS


def _tags(windows: Times) -> NDArray[np.uint32]:
    """Enough of their numbers to tell apart the windows that are kept at one time."""
    return (windows >> _PLACE_BITS & 2**31 - 1).astype(np.uint32)
