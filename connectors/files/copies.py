"""Tells a copy from a file that only begins alike.

A file is a copy if all of it is the start of another, or the whole. The longer of the two holds the
position that is read from, and the other's says `copy`. A copy that goes on to differ was another
file after all, and is read from its start. So the count does not depend on when a file was seen.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from streamkpi.connectors.files import content
from streamkpi.connectors.files.fingerprint import (
    MARK_SIZE,
    TAIL_BYTES,
    Position,
    TextFingerprint,
)
from streamkpi.connectors.files.partitions import may_be_copies
from streamkpi.ingest.columns import as_values

_FEWEST_DIGITS = 12
_FEW_LINES = 16


class CopyMatch(NamedTuple):
    original: Path
    position: Position  # for the file that was matched: `copy`, or where to read on


class CopyIndex:
    """Finds the known files that begin as another does."""

    def __init__(self, positions: Mapping[Path, Position], *, may_guess: bool = True) -> None:
        """`may_guess` lets the marks alone show that a file is the start of one that is gone."""
        self._positions, self._may_guess = positions, may_guess
        self._by_opening: dict[str, dict[Path, Position]] = defaultdict(dict)
        self._by_start: dict[str, dict[Path, Position]] = defaultdict(dict)  # of the opening
        for path in positions:
            self.add(path)

    def add(self, path: Path) -> None:
        """Call it whenever a path's position has changed."""
        opening = _opening_in(position := self._positions[path])
        self._by_opening[opening][path] = position
        for start in _starts(opening):
            self._by_start[start][path] = position

    def match(self, path: Path, opening: str) -> CopyMatch | None:
        """The known file that holds this one's unread records, or the first of them."""
        alike = dict(self._by_start.get(opening, {}))
        for start in _starts(opening):
            alike |= self._by_opening.get(start, {})
        alike.pop(path, None)
        others = [(other, at) for other, at in alike.items() if self._positions.get(other) is at]
        others = [(other, at) for other, at in others if may_be_copies(path, other)]
        if texts := [(other, at) for other, at in others if "marks" in at]:
            return self._match_text(path, texts)
        tables = [other for other, at in others if _opening_in(at) == opening]
        return self._match_table(path, tables) if tables else None

    def _match_table(self, path: Path, tables: list[Path]) -> CopyMatch | None:
        from pyarrow.parquet import ParquetFile  # it loads the clients of three clouds

        other = max(tables, key=self._rows_read)
        if "row" in self._positions.get(path, {}) and self._rows_read(other) <= self._rows_read(
            path
        ):
            return None
        with content.opened_table(path) as file:
            if file.seek(0) or file.read(4) != b"PAR1":  # a workbook holds the time of its making
                return CopyMatch(other, self._positions[other])
            rows = next(ParquetFile(file).iter_batches(TAIL_BYTES // 8))
        cells = zip(*map(as_values, rows.columns), strict=True)
        is_copy = is_distinctive("\n".join(map(str, cells)).encode()) or _are_namesakes(path, other)
        return CopyMatch(other, self._positions[other]) if is_copy else None

    def _rows_read(self, path: Path) -> int:
        return int(self._positions[path].get("row", 0))

    def _match_text(self, path: Path, others: list[tuple[Path, Position]]) -> CopyMatch | None:
        own, seen, found = self._positions.get(path, {}), TextFingerprint(), None
        own = own if "offset" in own else {}
        with content.opened_text(path) as stream:
            if own and not (seen.resume(stream, own) and stream.peek(1)):
                return None
            least = seen.offset + ("copy" not in own)
            for other, at in sorted(others, key=lambda item: item[1]["offset"]):
                if at["offset"] < least or not seen.agrees_with(at):
                    continue
                content.read_up_to(stream, seen, at)
                is_reached, has_ended = seen.offset == at["offset"], not stream.peek(1)
                is_alike = seen.crc == at["crc"] if is_reached else seen.agrees_with(at)
                if not (is_alike and (is_distinctive(seen.tail) or _are_namesakes(path, other))):
                    continue
                if has_ended and (is_reached or self._is_start_of(other, seen, path, own)):
                    return CopyMatch(other, seen.position() | {"copy": True})
                if is_reached and "copy" not in at:
                    found = CopyMatch(other, at)
        return found

    def _is_start_of(self, other: Path, seen: TextFingerprint, path: Path, own: Position) -> bool:
        """Compares the lines that follow the last mark."""
        if content.tail_of(other, self._positions[other]):
            with suppress(*content.UNREADABLE), content.opened_text(other) as stream:
                theirs = TextFingerprint()
                if not own or theirs.resume(stream, own):
                    content.read_up_to(stream, theirs, seen.position())
                return (theirs.offset, theirs.crc) == (seen.offset, seen.crc)
        if seen.line <= _FEW_LINES:
            return seen.tail.endswith(b"\n")  # each of these lines has a mark
        # A file that has replaced another is more likely a new export than a copy.
        return self._may_guess and path not in other.parents


def opening_of(path: Path) -> str:
    """A digest that copies share. It is empty if the file is, or if it cannot be read."""
    return _opening_in(content.fingerprint_of(path, lines=content.OPENING_LINES))


def alike_groups(openings: Mapping[Path, str]) -> Collection[list[Path]]:
    """The files by opening, in their order. In a group, the likeliest original comes first."""
    groups = defaultdict(list)
    for path, opening in openings.items():
        groups[opening or path].append(path)
    return [sorted(x, key=_originals_first) if x[1:] else x for x in groups.values()]


def is_distinctive(text: bytes) -> bool:
    """Whether two files would hardly share this text by chance, as they may a few bare labels."""
    lines = (line for line, _ in groupby(text.splitlines()))
    digits = (len(re.findall(rb"[0-9]", line)) or 1 for line in lines)
    return len(text) >= TAIL_BYTES or sum(digits) >= _FEWEST_DIGITS


def _are_namesakes(*paths: Path) -> bool:
    """As log.csv is with log.csv.1 and with Copy of log.csv, but not with log2.csv."""
    short, long = sorted((path.name for path in paths), key=len)
    stem = re.escape(short.rpartition(".")[0] or short)
    return len(short) < len(long) and bool(re.search(rf"(?<![^\W_]){stem}(?![^\W_])", long))


def _originals_first(path: Path) -> tuple[bool, int, int]:
    """Half a line must not be read from a copy, if the original has all of it."""
    with suppress(OSError):
        status = path.stat()
        return content.ends_within_a_line(path), -status.st_size, status.st_mtime_ns
    return True, 0, 0


def _opening_in(position: Position) -> str:
    if "sample" in position:
        return str(position["footer"] + position["sample"])
    return str(position.get("marks", "")[: content.OPENING_LINES * MARK_SIZE])


def _starts(opening: str) -> Iterable[str]:
    return (opening[:end] for end in range(MARK_SIZE, len(opening) + 1, MARK_SIZE))
