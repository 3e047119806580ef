"""A cohort is the rows of one window that still takes labels, and the labels that they have got.

Both are only ever appended to. A correction voids the earlier match, and appends another.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from streamkpi.monitor.blobs import BlobChanges, Blobs

# A row's key, like a match's, is its cohort's number and then its place in the cohort.
_PLACE_BITS = 32

Match = tuple[int, Any]  # a row, and its label

_encode = msgspec.msgpack.Encoder().encode
_decode_matches = msgspec.msgpack.Decoder(list[Match]).decode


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
        self._rows: dict[int, bytes] = {}
        self._matches: dict[int, list[Match]] = defaultdict(list)
        self._voided: list[int] = []
        self._removed: list[Cohort] = []

    def of_row(self, row: int) -> Cohort:
        return self._by_number[row >> _PLACE_BITS]

    def add_row(self, start: int, data: bytes) -> int:
        if (cohort := self.by_start.get(start)) is None:
            cohort = Cohort(self._next_number, start)
            self.by_start[start] = self._by_number[cohort.number] = cohort
            self._next_number += 1
        self._rows[row := cohort.key(cohort.rows)] = data
        cohort.rows += 1
        self._changed.add(cohort.number)
        return row

    def add_match(self, cohort: Cohort, row: int, label: Any) -> int:
        """Returns its place."""
        self._matches[cohort.number].append((row, label))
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
        changes.values["rows"] |= self._rows
        changes.values["voided"] |= dict.fromkeys(self._voided, b"")
        for number, matches in self._matches.items():
            cohort = self._by_number[number]
            changes.values["matches"][cohort.key(cohort.matches - len(matches))] = _encode(matches)
        for number in self._changed | self._matches.keys():
            kept = self._by_number.get(number)
            changes.values["cohorts"][number] = _encode(kept) if kept else None
        for cohort in self._removed:
            span = cohort.key(0), cohort.key(1 << _PLACE_BITS)
            changes.dropped += [(table, *span) for table in ("rows", "matches", "voided")]
        self._changed, self._rows, self._voided, self._removed = set(), {}, [], []
        self._matches.clear()

    # These read the store, so they see nothing that is unsaved.

    def read_rows(self, rows: Iterable[int]) -> list[bytes]:
        rows = list(rows)
        found = self._blobs.get("rows", sorted(rows))
        if len(found) < len(rows):
            raise self._blobs.damaged("a prediction's row is missing")
        return list(map(found.__getitem__, rows))

    def take_unfolded(self, cohort: Cohort, most: int) -> list[Match]:
        """The next matches that stand, in whole lots as they were saved."""
        first, matches = cohort.key(cohort.folded), []
        for data in self._blobs.scan("matches", first, first + most).values():
            matches += _decode_matches(data)
        if not min(most, cohort.unfolded) <= len(matches) <= cohort.unfolded:
            raise self._blobs.damaged("a window's labels are missing")
        cohort.folded += len(matches)
        self.changed(cohort)
        voided = self._blobs.scan("voided", first, first + len(matches))
        return [match for at, match in enumerate(matches, first) if at not in voided]
