"""Reads the join's tables of format 1, for queries and for the migration. All is MessagePack."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from streamkpi.ingest.events import Events
from streamkpi.ingest.parsing.ids import KEY
from streamkpi.join.arrays import span_of
from streamkpi.join.format1.rows import PendingRow, RowCodec, RowLayout
from streamkpi.store.store import Store

_BLOCK = 16  # rows, under the first one's address. Each checkpoint started a new block
_MOST_ROWS = 2**13

_decode = msgspec.msgpack.decode
_decode_block = msgspec.msgpack.Decoder(list[PendingRow]).decode


class Format1Window(msgspec.Struct, array_like=True):
    number: int
    start: int
    rows: int = 0
    due: int = 0
    swept: int = 0
    matches: int = 0
    aggregated: int = 0


class Format1Entry(msgspec.Struct, array_like=True, gc=False):
    """All that was known under one key."""

    rows: dict[int, Any] = {}
    window: int | None = None
    labels: list[tuple[int, bool, Any, Any]] = []  # the time, whether it is its own, and the value
    span: int = 0  # in seconds


class Format1Tables:
    def __init__(self, store: Store) -> None:
        self._store, self._blobs = store, store.blobs
        windows = (_decode(x, type=Format1Window) for x in self._blobs.scan("cohorts").values())
        self.by_start = {window.start: window for window in windows}

    @classmethod
    def of(cls, store: Store) -> Self | None:
        return cls(store) if store.blobs.has("cohorts") else None

    def events(self, rows: list[PendingRow], labels: list[Any] | None, start: int) -> Events:
        return self._codec.unpack(rows, labels, np.full(len(rows), start), self._codec.segments)

    def unaggregated(self, start: int) -> Iterator[Events]:
        window = self.by_start.get(start)
        matches = sorted(x[1:] for x in self.matches(window, window.aggregated)) if window else []
        for at in range(0, len(matches), _MOST_ROWS):
            rows, labels = zip(*matches[at : at + _MOST_ROWS], strict=True)
            keys = sorted({row & -_BLOCK for row in rows})
            if len(found := self._blobs.get("rows", keys)) < len(keys):
                raise self._blobs.damaged("a window's predictions are missing")
            blocks = {key: _decode_block(data) for key, data in found.items()}
            yield self.events([blocks[x & -_BLOCK][x % _BLOCK] for x in rows], list(labels), start)

    def predictions(self, window: Format1Window) -> Iterator[dict[int, PendingRow]]:
        """Some at a time, by address and in order. A row with no values only marked a label."""
        count = 0
        for blocks in self._blobs.pieces("rows", *span_of(window.number)):
            count += len(blocks)
            rows = (x for at in sorted(blocks) for x in enumerate(_decode_block(blocks[at]), at))
            yield {address: row for address, row in rows if row.values}
        if count * _BLOCK < window.rows:
            raise self._blobs.damaged("a window's predictions are missing")

    def matches(self, window: Format1Window, first: int) -> Iterator[tuple[int, int, Any]]:
        """The place, the row and the label of each that is not void, from the first on."""
        if not (left := window.matches - first):
            return
        base, end = span_of(window.number)
        voided = self._blobs.scan("voided", base + first, end)
        for chunks in self._blobs.pieces("matches", base + first, end):
            for key in sorted(chunks):
                rows, labels = _decode(chunks[key])
                left -= len(rows)
                for at, (row, label) in enumerate(zip(rows, labels, strict=True), key):
                    if at not in voided:
                        yield at - base, row, label
        if left:
            raise self._blobs.damaged("a window's labels are missing")

    def entries(self) -> Iterator[dict[bytes, Format1Entry]]:
        """Some at a time, by key. The journal has the latest changes, and no bytes for none."""
        latest: dict[bytes, bytes] = {}
        for page in self._blobs.scan("journal").values():
            keys, values = _decode(page)
            latest.update(zip(np.frombuffer(keys, KEY).tolist(), values, strict=True))
        for keys in self._blobs.keys("entries"):
            yield _entries(self._blobs.get("entries", [x for x in keys if x not in latest]))
        keys = list(latest)
        for at in range(0, len(keys), _MOST_ROWS):
            yield _entries({key: latest[key] for key in keys[at : at + _MOST_ROWS]})

    def logged(self, start: int, first: int) -> Iterator[list[Any]]:
        """The match log's chunks for a window: rows and labels, and then the amendments.

        A chunk's key is its window's number, whether it holds amendments, and its place.
        """
        base = (int(self._store.windows.number_of(start)) + 2**35) << 24
        for chunks in self._blobs.pieces("verdicts", base + first, base + 2**24):
            yield [match for key in sorted(chunks) for match in _decode(chunks[key])]

    @cached_property
    def _codec(self) -> RowCodec:
        store = self._store
        return RowCodec(store.config, RowLayout.restore(store.state), store.thresholds)


def _entries(found: dict[bytes, bytes]) -> dict[bytes, Format1Entry]:
    return {key: _decode(data, type=Format1Entry) for key, data in found.items() if data}
