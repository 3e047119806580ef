"""A pending window still takes labels. It has the rows of its predictions, and their matches.

Both are only ever appended to. A correction voids the earlier match, and appends another.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.state.checkpoint import BlobChanges
from streamkpi.store.blobs import Blobs
from streamkpi.times import SECOND

# A row's key, like a match's, is its window's number and then its place in the window.
_PLACE_BITS = 32
# Rows are stored in blocks, under the first one's key. Each checkpoint starts a new block.
_BLOCK = 16
# Labels that wait for a prediction expire by another clock, so each window has a second pending
# window for them. It starts this many microseconds later.
_OF_LABELS = 1

Matches = tuple[list[int], list[Any]]  # rows, and their labels

_encode = msgspec.msgpack.Encoder().encode
_decode_matches = msgspec.msgpack.Decoder(Matches).decode


class PendingRow(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A prediction that waits. With no values, it is the marker of a label that waits."""

    key: bytes
    values: tuple[Any, ...] = ()  # the task's roles, but for y_true
    segments: tuple[str | None, ...] = ()  # in the order that the store first had their fields
    id_key: bytes | None = None  # where the join is on other fields
    extras: tuple[Any, ...] = ()  # features and a challenger's output, in the store's order


_decode_row = msgspec.msgpack.Decoder(PendingRow).decode
_decode_block = msgspec.msgpack.Decoder(list[PendingRow]).decode
_split_block = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class PendingWindow(msgspec.Struct, array_like=True):
    number: int
    start: int
    rows: int = 0
    due: int = 0  # the rows before this have waited long enough,
    swept: int = 0  # and those before this have left the index
    matches: int = 0
    aggregated: int = 0  # the window's provisional panes hold the matches before this

    def key(self, place: int) -> int:
        return (self.number << _PLACE_BITS) + place

    @property
    def holds_labels(self) -> bool:
        return self.start % SECOND == _OF_LABELS

    @property
    def end(self) -> int:
        """Where the last block ends, full or not."""
        return -(-self.rows // _BLOCK) * _BLOCK

    @property
    def unaggregated(self) -> int:
        return self.matches - self.aggregated


class PendingWindows:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        decode = msgspec.msgpack.Decoder(PendingWindow).decode
        self._by_number = {
            number: decode(data) for number, data in blobs.scan("pending_windows").items()
        }
        self.by_start = {window.start: window for window in self._by_number.values()}
        self._next_number = max(self._by_number, default=0) + 1
        self._changed: set[int] = set()
        self._rows: dict[int, list[PendingRow]] = defaultdict(list)
        self._matches: dict[int, Matches] = defaultdict(lambda: ([], []))
        self._voided: list[int] = []
        self._removed: list[PendingWindow] = []

    def of_row(self, row: int) -> PendingWindow:
        return self._by_number[row >> _PLACE_BITS]

    def of_predictions(self) -> Iterator[PendingWindow]:
        return (window for window in self.by_start.values() if not window.holds_labels)

    def add_marker(self, start: int, key: bytes) -> int:
        return self.add_row(start + _OF_LABELS, PendingRow(key))

    def add_row(self, start: int, row: PendingRow) -> int:
        """Returns the row's key."""
        if (window := self.by_start.get(start)) is None:
            window = PendingWindow(self._next_number, start)
            self.by_start[start] = self._by_number[window.number] = window
            self._next_number += 1
        self._rows[window.number].append(row)
        window.rows += 1
        return window.key(window.rows - 1)

    def add_match(self, window: PendingWindow, row: int, label: Any) -> int:
        """Returns the match's place in the window."""
        rows, labels = self._matches[window.number]
        rows.append(row)
        labels.append(label)
        window.matches += 1
        return window.matches - 1

    def void(self, window: PendingWindow, place: int) -> None:
        self._voided.append(window.key(place))

    def changed(self, window: PendingWindow) -> None:
        self._changed.add(window.number)

    def remove(self, window: PendingWindow) -> None:
        del self._by_number[window.number], self.by_start[window.start]
        self._changed.add(window.number)
        self._removed.append(window)

    def stage(self, changes: BlobChanges) -> None:
        for number, rows in self._rows.items():
            window = self._by_number[number]
            first = window.key(window.rows - len(rows))
            for at in range(0, len(rows), _BLOCK):
                changes.values["rows"][first + at] = _encode(rows[at : at + _BLOCK])
            window.rows = window.end
        changes.values["voided"] |= dict.fromkeys(self._voided, b"")
        for number, matches in self._matches.items():
            window = self._by_number[number]
            first = window.key(window.matches - len(matches[0]))
            changes.values["matches"][first] = _encode(matches)
        for number in self._changed.union(self._rows, self._matches):
            kept = self._by_number.get(number)
            changes.values["pending_windows"][number] = _encode(kept) if kept else None
        for window in self._removed:
            span = window.key(0), window.key(1 << _PLACE_BITS)
            changes.dropped += [(table, *span) for table in ("rows", "matches", "voided")]
        self._changed, self._voided, self._removed = set(), [], []
        self._rows.clear()
        self._matches.clear()

    # These read the store, so they see nothing that is unsaved.

    def read_rows(self, keys: list[int]) -> list[PendingRow]:
        """Sorted keys are quicker."""
        blocks = self._blocks(sorted({key & -_BLOCK for key in keys}))
        rows, first, block = [], None, []
        for key in keys:
            if key & -_BLOCK != first:
                block = _split_block(blocks[first := key & -_BLOCK])
            rows.append(_decode_row(block[key % _BLOCK]))
        return rows

    def take_unswept(self, window: PendingWindow, most: int) -> Iterator[tuple[int, PendingRow]]:
        """The next rows that are due, in whole blocks, with their keys."""
        places = range(window.swept, min(window.due, window.swept + most), _BLOCK)
        window.swept += len(places) * _BLOCK
        self.changed(window)
        blocks = self._blocks(list(map(window.key, places))).items()
        return (row for first, data in blocks for row in enumerate(_decode_block(data), first))

    def take_unaggregated(self, window: PendingWindow, most: int) -> Matches:
        """The next matches that are not void, by row. It takes whole chunks, as they were saved."""
        first, rows, labels = window.key(window.aggregated), [], []
        for data in self._blobs.scan("matches", first, first + most).values():
            chunk = _decode_matches(data)
            rows += chunk[0]
            labels += chunk[1]
        if not min(most, window.unaggregated) <= len(rows) <= window.unaggregated:
            raise self._blobs.damaged("a window's labels are missing")
        window.aggregated += len(rows)
        self.changed(window)
        order = sorted(range(len(rows)), key=rows.__getitem__)
        if voided := self._blobs.scan("voided", first, first + len(rows)):
            order = [at for at in order if first + at not in voided]
        return [rows[at] for at in order], [labels[at] for at in order]

    def _blocks(self, keys: list[int]) -> dict[int, bytes]:
        blocks = self._blobs.get("rows", keys)
        if len(blocks) < len(keys):
            raise self._blobs.damaged("a window's predictions are missing")
        return blocks
