"""A cohort is the rows of one window that still takes labels, and the labels that they have got.

Both are only ever appended to. A correction voids the earlier match, and appends another.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.store.blobs import BlobChanges, Blobs

# A row's key, like a match's, is its cohort's number and then its place in the cohort.
_PLACE_BITS = 32
# Rows are stored in blocks, under the first one's key. Each checkpoint starts a new block.
_BLOCK = 16

Matches = tuple[list[int], list[Any]]  # rows, and their labels

_encode = msgspec.msgpack.Encoder().encode
_decode_matches = msgspec.msgpack.Decoder(Matches).decode


class Row(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A prediction that waits. With no values, it is the marker of a label that does."""

    key: bytes
    values: tuple[Any, ...] = ()  # the metrics' columns, but for the truth
    segments: tuple[str | None, ...] = ()  # in the order that the store first had their fields
    id_key: bytes | None = None  # where the join is on other fields
    extras: tuple[Any, ...] = ()  # features and a challenger's output, in the store's order


_decode_row = msgspec.msgpack.Decoder(Row).decode
_decode_block = msgspec.msgpack.Decoder(list[Row]).decode
_split_block = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class Cohort(msgspec.Struct, array_like=True):
    number: int
    start: int
    rows: int = 0
    due: int = 0  # the rows before this have waited long enough,
    swept: int = 0  # and those before this have left the index
    matches: int = 0
    folded: int = 0  # the window's draft panes hold the matches before this

    def key(self, place: int) -> int:
        return (self.number << _PLACE_BITS) + place

    @property
    def end(self) -> int:
        """Where the last block ends, full or not."""
        return -(-self.rows // _BLOCK) * _BLOCK

    @property
    def unfolded(self) -> int:
        return self.matches - self.folded


class Cohorts:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        decode = msgspec.msgpack.Decoder(Cohort).decode
        self._by_number = {number: decode(data) for number, data in blobs.scan("cohorts").items()}
        self.by_start = {cohort.start: cohort for cohort in self._by_number.values()}
        self._next_number = max(self._by_number, default=0) + 1
        self._changed: set[int] = set()
        self._rows: dict[int, list[Row]] = defaultdict(list)
        self._matches: dict[int, Matches] = defaultdict(lambda: ([], []))
        self._voided: list[int] = []
        self._removed: list[Cohort] = []

    def of_row(self, row: int) -> Cohort:
        return self._by_number[row >> _PLACE_BITS]

    def add_row(self, start: int, row: Row) -> int:
        """Returns its key."""
        if (cohort := self.by_start.get(start)) is None:
            cohort = Cohort(self._next_number, start)
            self.by_start[start] = self._by_number[cohort.number] = cohort
            self._next_number += 1
        self._rows[cohort.number].append(row)
        cohort.rows += 1
        return cohort.key(cohort.rows - 1)

    def add_match(self, cohort: Cohort, row: int, label: Any) -> int:
        """Returns its place."""
        rows, labels = self._matches[cohort.number]
        rows.append(row)
        labels.append(label)
        cohort.matches += 1
        return cohort.matches - 1

    def void(self, cohort: Cohort, place: int) -> None:
        self._voided.append(cohort.key(place))

    def changed(self, cohort: Cohort) -> None:
        self._changed.add(cohort.number)

    def remove(self, cohort: Cohort) -> None:
        del self._by_number[cohort.number], self.by_start[cohort.start]
        self._changed.add(cohort.number)
        self._removed.append(cohort)

    def stage(self, changes: BlobChanges) -> None:
        for number, rows in self._rows.items():
            cohort = self._by_number[number]
            first = cohort.key(cohort.rows - len(rows))
            for at in range(0, len(rows), _BLOCK):
                changes.values["rows"][first + at] = _encode(rows[at : at + _BLOCK])
            cohort.rows = cohort.end
        changes.values["voided"] |= dict.fromkeys(self._voided, b"")
        for number, matches in self._matches.items():
            cohort = self._by_number[number]
            first = cohort.key(cohort.matches - len(matches[0]))
            changes.values["matches"][first] = _encode(matches)
        for number in self._changed.union(self._rows, self._matches):
            kept = self._by_number.get(number)
            changes.values["cohorts"][number] = _encode(kept) if kept else None
        for cohort in self._removed:
            span = cohort.key(0), cohort.key(1 << _PLACE_BITS)
            changes.dropped += [(table, *span) for table in ("rows", "matches", "voided")]
        self._changed, self._voided, self._removed = set(), [], []
        self._rows.clear()
        self._matches.clear()

    # These read the store, so they see nothing that is unsaved.

    def read_rows(self, keys: list[int]) -> list[Row]:
        """Sorted keys are quicker."""
        blocks = self._blocks(sorted({key & -_BLOCK for key in keys}))
        rows, first, block = [], None, []
        for key in keys:
            if key & -_BLOCK != first:
                block = _split_block(blocks[first := key & -_BLOCK])
            rows.append(_decode_row(block[key % _BLOCK]))
        return rows

    def take_unswept(self, cohort: Cohort, most: int) -> Iterator[tuple[int, Row]]:
        """The next rows that are due, in whole blocks, with their keys."""
        places = range(cohort.swept, min(cohort.due, cohort.swept + most), _BLOCK)
        cohort.swept += len(places) * _BLOCK
        self.changed(cohort)
        blocks = self._blocks(list(map(cohort.key, places))).items()
        return (row for first, data in blocks for row in enumerate(_decode_block(data), first))

    def take_unfolded(self, cohort: Cohort, most: int) -> Matches:
        """The next matches that stand, by row. It takes whole lots, as they were saved."""
        first, rows, labels = cohort.key(cohort.folded), [], []
        for data in self._blobs.scan("matches", first, first + most).values():
            lot = _decode_matches(data)
            rows += lot[0]
            labels += lot[1]
        if not min(most, cohort.unfolded) <= len(rows) <= cohort.unfolded:
            raise self._blobs.damaged("a window's labels are missing")
        cohort.folded += len(rows)
        self.changed(cohort)
        order = sorted(range(len(rows)), key=rows.__getitem__)
        if voided := self._blobs.scan("voided", first, first + len(rows)):
            order = [at for at in order if first + at not in voided]
        return [rows[at] for at in order], [labels[at] for at in order]

    def _blocks(self, keys: list[int]) -> dict[int, bytes]:
        blocks = self._blobs.get("rows", keys)
        if len(blocks) < len(keys):
            raise self._blobs.damaged("a window's predictions are missing")
        return blocks
