"""Tables that map keys to checksummed bytes, read and written a thousand rows to a statement.

sqlite3 gives up the GIL for each step, and beside a busy thread it takes 5 ms to get it back. So
no statement here takes a step for each row.
"""

import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

_MOST_ROWS = 1024
_LONGEST_PACKED = 2**16  # a thousand such values, as hex, are well within SQLite's longest text
_SHORT = f"length(value) <= {_LONGEST_PACKED}"


@dataclass
class BlobChanges:
    """By table. The ranges are deleted last, and a value of None deletes its key."""

    values: dict[str, dict[Any, bytes | None]] = field(default_factory=lambda: defaultdict(dict))
    dropped: list[tuple[str, int, int]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(self.values.values()) or bool(self.dropped)


class Blobs:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, table: str, keys: Sequence[Any]) -> dict[Any, bytes]:
        """The values of those of the keys that are there. Sorted keys are quicker."""
        found: dict[Any, bytes] = {}
        for piece in _pieces(keys):
            condition = f"key IN ({', '.join('?' * len(piece))})"
            found |= self._select(table, condition, piece, of_bytes=isinstance(piece[0], bytes))
        return found

    def scan(self, table: str, start: int = 0, stop: int = 2**63 - 1) -> dict[int, bytes]:
        """The values of the whole-number keys in [start, stop), in order."""
        found: dict[int, bytes] = {}
        while piece := self._select(table, "key >= ? AND key < ?", [start, stop], of_bytes=False):
            found |= sorted(piece.items())
            start = max(piece) + 1 if len(piece) == _MOST_ROWS else stop
        return found

    def save(self, changes: BlobChanges) -> None:
        for table, values in changes.values.items():
            self._put(table, values)
        for table, *span in changes.dropped:
            self._database.execute(f"DELETE FROM {table} WHERE key >= ? AND key < ?", span)

    @staticmethod
    def damaged(cause: str) -> sqlite3.Error:
        error = sqlite3.DatabaseError(cause)
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        return error

    def _put(self, table: str, values: Mapping[Any, bytes | None]) -> None:
        keys = sorted(values)
        for piece in _pieces([key for key in keys if values[key] is None]):
            marks = ", ".join("?" * len(piece))
            self._database.execute(f"DELETE FROM {table} WHERE key IN ({marks})", piece)
        for piece in _pieces([key for key in keys if values[key] is not None]):
            blobs: list[Any] = list(map(values.__getitem__, piece))
            # sqlite3 binds a bytearray at once, but searches for an adapter for bytes.
            bound = map(bytearray, piece) if isinstance(piece[0], bytes) else piece
            rows = zip(bound, map(zlib.crc32, blobs), map(bytearray, blobs), strict=True)
            self._database.execute(
                f"INSERT OR REPLACE INTO {table} VALUES {', '.join(['(?, ?, ?)'] * len(piece))}",
                list(chain.from_iterable(rows)),
            )

    def _select(
        self, table: str, condition: str, arguments: Sequence[Any], *, of_bytes: bool
    ) -> dict[Any, bytes]:
        rows = f"(SELECT * FROM {table} WHERE {condition} ORDER BY key LIMIT {_MOST_ROWS})"
        arguments = list(map(bytearray, arguments)) if of_bytes else arguments
        count, checksum, keys, values = self._database.execute(
            f"SELECT count(*), sum(crc), group_concat({'hex(key)' if of_bytes else 'key'}),"
            f" group_concat(hex(value)) FILTER (WHERE {_SHORT}) FROM {rows}",
            arguments,
        ).fetchone()
        if not count:
            return {}
        try:
            if values is not None and values.count(",") == count - 1:
                read_key: Any = bytes.fromhex if of_bytes else int
                blobs = map(bytes.fromhex, values.split(","))
                found = dict(zip(map(read_key, keys.split(",")), blobs, strict=True))
            else:
                found = dict(self._database.execute(f"SELECT key, value FROM {rows}", arguments))
            if sum(map(zlib.crc32, found.values())) == checksum:
                return found
        except (ValueError, TypeError):
            pass
        raise self.damaged(f"a checksum in the table {table} does not match")


def _pieces(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Their lengths are powers of two, so that a few prepared statements serve for all."""
    at = 0
    while left := len(items) - at:
        size = min(_MOST_ROWS, 1 << left.bit_length() - 1)
        yield items[at : at + size]
        at += size
