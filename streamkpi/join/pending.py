"""A pending window still takes labels. All that it holds is only ever appended to.

It has its predictions' keys and rows, histories of labels, and matches. A history that changes is
written again, and the old one is listed as replaced. A correction is another match, which voids
the earlier ones of its row.
"""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np

from streamkpi.accumulators.histories import LABEL
from streamkpi.config.schema import Config
from streamkpi.ingest.parsing.ids import KEY, Keys
from streamkpi.join.arrays import (
    PLACE,
    PLACE_BITS,
    Addresses,
    Items,
    WindowArrays,
    by_block,
    by_value,
    span_of,
)
from streamkpi.join.label_codes import Codes, LabelCodes
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.state import column_blocks
from streamkpi.state.checkpoint import BlobChanges
from streamkpi.state.column_blocks import Table
from streamkpi.store.blobs import Blobs
from streamkpi.times import SECOND

# Labels that wait for a prediction expire by another clock, so each window has a second pending
# window for them. It starts this many microseconds later.
OF_LABELS = 1

_ROW_BLOCK_BYTES = 2**14, 2**18  # the least and the most
_FEWEST_ROWS = 16  # in a block
_MOST_BLOCKS = 64  # read at once
_MOST_ROWS = 2**16

_MATCH = np.dtype([("place", "<u4"), ("value", "<u8")])
_CORRECTION = np.dtype([("place", "<u4"), ("match", "<u4")])


class PendingWindow(msgspec.Struct, array_like=True):
    number: int
    start: int
    block_rows: int = 0
    # The lengths of its arrays.
    rows: int = 0
    labels: int = 0
    replaced: int = 0
    matches: int = 0
    corrections: int = 0
    due: int = 0  # the rows before this have waited long enough, or else the labels
    swept: int = 0  # the rows before this have left the index,
    labels_swept: int = 0  # and so have these labels
    aggregated: int = 0  # the window's provisional panes hold the matches before this

    def address(self, place: int) -> int:
        return (self.number << PLACE_BITS) + place

    @property
    def holds_labels(self) -> bool:
        """Whether it is the second window, for labels that wait for a prediction."""
        return self.start % SECOND == OF_LABELS

    @property
    def unaggregated(self) -> int:
        return self.matches - self.aggregated


class PendingWindows:
    def __init__(self, blobs: Blobs, config: Config) -> None:
        self._blobs, self.codes = blobs, LabelCodes(blobs, config)
        decode = msgspec.msgpack.Decoder(PendingWindow).decode
        self.by_number = {at: decode(data) for at, data in blobs.scan("join_windows").items()}
        self.by_start = {window.start: window for window in self.by_number.values()}
        self._next_number = max(self.by_number, default=0) + 1
        self.keys = WindowArrays(blobs, "join_keys", KEY)
        self.labels = WindowArrays(blobs, "join_labels", LABEL)
        self.replaced = WindowArrays(blobs, "join_replaced", "<u4")  # places of labels
        self.matches = WindowArrays(blobs, "join_matches", _MATCH)
        self._corrections = WindowArrays(blobs, "join_corrections", _CORRECTION)
        self._arrays = self.keys, self.labels, self.replaced, self.matches, self._corrections
        self._changed: set[int] = set()
        self._rows: dict[int, list[bytes]] = defaultdict(list)  # the unsaved pieces of each block
        self._extended: list[int] = []  # those blocks whose first piece is in the store

    def of_predictions(self) -> Iterator[PendingWindow]:
        return (window for window in self.by_start.values() if not window.holds_labels)

    def at(self, start: int) -> PendingWindow:
        """The window that starts then, marked as changed. It is opened if there is none."""
        if (window := self.by_start.get(start)) is None:
            window = PendingWindow(self._next_number, start)
            self.by_start[start] = self.by_number[window.number] = window
            self._next_number += 1
        self.changed(window)
        return window

    def changed(self, window: PendingWindow) -> None:
        self._changed.add(window.number)

    def remove(self, window: PendingWindow) -> None:
        del self.by_number[window.number], self.by_start[window.start]
        self.changed(window)
        for each in (*self._arrays, self.codes):
            each.drop(window.number)

    def add_rows(self, window: PendingWindow, keys: Keys, table: Table, batch_size: int) -> None:
        """A window's last block is written at each checkpoint, so only a flood gets large ones."""
        if not window.block_rows:
            width = max(column_blocks.bytes_per_row(table, len(keys)), 8)
            fewest, most = (max(int(each / width), _FEWEST_ROWS) for each in _ROW_BLOCK_BYTES)
            window.block_rows = min(max(batch_size // 4, fewest), most)
        size, held = window.block_rows, window.rows % window.block_rows
        first = window.address(window.rows - held)
        if held and first not in self._rows:
            self._extended.append(first)
        edges = [0, *range(size - held, len(keys), size), len(keys)]
        for at, block in enumerate(column_blocks.pack(table, edges)):
            self._rows[first + at * size].append(block)
        window.rows = self.keys.append(window.number, window.rows, keys)

    def add_labels(self, window: PendingWindow, labels: Items) -> None:
        window.labels = self.labels.append(window.number, window.labels, labels)

    def add_replaced(self, window: PendingWindow, addresses: Addresses) -> None:
        places = (addresses & PLACE).astype(self.replaced.dtype)
        window.replaced = self.replaced.append(window.number, window.replaced, places)

    def add_matches(
        self, window: PendingWindow, rows: Addresses, codes: Codes, corrects: Mask | None = None
    ) -> None:
        matches, number = np.empty(len(rows), _MATCH), window.number
        matches["place"], matches["value"] = rows & PLACE, codes
        if corrects is not None and corrects.any():
            at = np.flatnonzero(corrects)
            items = np.empty(len(at), _CORRECTION)
            items["place"], items["match"] = matches["place"][at], window.matches + at
            window.corrections = self._corrections.append(number, window.corrections, items)
        window.matches = self.matches.append(number, window.matches, matches)

    def take_unaggregated(self, window: PendingWindow, most: int) -> tuple[Addresses, Codes]:
        """The next matches that are not void."""
        first, window.aggregated = window.aggregated, min(window.aggregated + most, window.matches)
        self.changed(window)
        matches = self.matches.read(window.number, first, window.aggregated)
        if window.corrections:
            latest_first = self._corrections.read(window.number, 0, window.corrections)[::-1]
            places, latest = np.unique(latest_first["place"], return_index=True)
            at = latest[places.searchsorted(matches["place"]).clip(max=len(places) - 1)]
            is_void = latest_first["place"][at] == matches["place"]
            is_void &= latest_first["match"][at] > np.arange(first, window.aggregated)
            matches = matches[~is_void]
        return window.address(0) + matches["place"].astype(np.int64), matches["value"].copy()

    def read_rows(self, rows: Addresses) -> Iterator[tuple[Addresses, Table]]:
        """Some of the rows at a time: which they are, and their table. They must be saved."""
        offsets = (rows & PLACE) % self.attribute_of(rows, "block_rows")
        for keys, chosen, which in by_block(rows - offsets, _MOST_BLOCKS):
            for at in range(0, len(chosen), _MOST_ROWS):
                some, blocks = chosen[at : at + _MOST_ROWS], which[at : at + _MOST_ROWS]
                data = self._row_blocks(keys[blocks[0] : blocks[-1] + 1])
                yield some, column_blocks.unpack(data, blocks - blocks[0], offsets[some])

    def attribute_of(self, rows: Addresses, name: str) -> Addresses:
        """For each row, the value of this attribute of its window."""
        values = np.empty(len(rows), np.int64)
        for number, at in by_value(rows >> PLACE_BITS):
            values[at] = getattr(self.by_number[number], name)
        return values

    def stage(self, changes: BlobChanges) -> None:
        for key, block in zip(self._extended, self._row_blocks(self._extended), strict=True):
            self._rows[key].insert(0, block)
        self._extended.clear()
        for key, pieces in self._rows.items():
            pieces[:] = [column_blocks.merge(pieces)]
            changes.values["join_rows"][key] = pieces[0]
        for each in (*self._arrays, self.codes):
            each.stage(changes)
        for number in self._changed:
            kept = self.by_number.get(number)
            changes.values["join_windows"][number] = msgspec.msgpack.encode(kept) if kept else None
            changes.dropped += [] if kept else [("join_rows", *span_of(number))]
        self._changed.clear()

    def committed(self) -> None:
        self._rows.clear()
        for each in (*self._arrays, self.codes):
            each.committed()

    def _row_blocks(self, keys: list[int]) -> list[bytes]:
        if len(blocks := self._blobs.get("join_rows", keys)) < len(keys):
            raise self._blobs.damaged("a window's predictions are missing")
        return [blocks[key] for key in keys]
