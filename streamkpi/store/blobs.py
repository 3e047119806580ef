"""Tables that map keys to checksummed bytes, read and written a thousand rows to a statement.

sqlite3 gives up the GIL for each step, and beside a busy thread it takes 5 ms to get it back. So
no statement here takes a step for each row.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

from streamkpi.state.checkpoint import BlobChanges
from streamkpi.store.database import Database, placeholders

_MOST_ROWS = 1024
_SHORT = "length(value) <= 32768"  # a thousand of these may be joined


class Blobs:
    def __init__(self, database: Database) -> None:
        self._database, self.damaged = database, database.damaged

    def get(self, table: str, keys: Sequence[Any]) -> dict[Any, bytes]:
        """The values of those of the keys that are there. Sorted keys are quicker."""
        found: dict[Any, bytes] = {}
        for piece in _pieces(keys):
            rows = f"{table} WHERE key IN ({placeholders(len(piece))})"
            found |= self._select(rows, piece, of_bytes=isinstance(piece[0], bytes))
        return found

    def scan(self, table: str, start: int = 0, stop: int = 2**63 - 1) -> dict[int, bytes]:
        """The values of the whole-number keys in [start, stop), in order."""
        return dict(sorted(x for piece in self.pieces(table, start, stop) for x in piece.items()))

    def last(self, table: str, start: int, stop: int) -> dict[int, bytes]:
        """The item with the greatest key in [start, stop), if there is one."""
        rows = f"(SELECT * FROM {table} WHERE key >= ? AND key < ? ORDER BY key DESC LIMIT 1)"
        return self._select(rows, [start, stop], of_bytes=False)

    def pieces(self, table: str, start: int, stop: int) -> Iterator[dict[int, bytes]]:
        """What `scan` gives, a thousand items at a time."""
        rows = f"(SELECT * FROM {table} WHERE key >= ? AND key < ? ORDER BY key LIMIT {_MOST_ROWS})"
        while piece := self._select(rows, [start, stop], of_bytes=False):
            yield piece
            start = max(piece) + 1 if len(piece) == _MOST_ROWS else stop

    def keys(self, table: str) -> Iterator[list[bytes]]:
        """The keys of a table whose keys are bytes, a thousand at a time."""
        query = f"SELECT key FROM {table} WHERE key > ? ORDER BY key LIMIT {_MOST_ROWS}"
        keys = [b""]
        while keys := [key for (key,) in self._database.execute(query, keys[-1:])]:
            yield keys

    def has(self, table: str) -> bool:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return bool(self._database.execute(query, [table]).fetchall())

    def drop(self, table: str) -> None:
        self._database.execute(f"DROP TABLE {table}")

    def save(self, changes: BlobChanges) -> None:
        for table, values in changes.values.items():
            self._put(table, values)
        for table, *span in changes.dropped:
            self._database.execute(f"DELETE FROM {table} WHERE key >= ? AND key < ?", span)

    def _put(self, table: str, values: Mapping[Any, bytes | None]) -> None:
        for piece in _pieces([key for key, value in values.items() if value is None]):
            marks = placeholders(len(piece))
            self._database.execute(f"DELETE FROM {table} WHERE key IN ({marks})", piece)
        keys = [key for key, value in values.items() if value is not None]
        blobs = [value for value in values.values() if value is not None]
        for some_keys, piece in zip(_pieces(keys), _pieces(blobs), strict=True):
            # sqlite3 binds a bytearray at once, but searches for an adapter for bytes.
            bound = map(bytearray, some_keys) if isinstance(some_keys[0], bytes) else some_keys
            rows = zip(bound, map(zlib.crc32, piece), map(bytearray, piece), strict=True)
            self._database.execute(
                f"INSERT OR REPLACE INTO {table} VALUES {', '.join(['(?, ?, ?)'] * len(piece))}",
                list(chain.from_iterable(rows)),
            )

    def _select(self, rows: str, arguments: Sequence[Any], *, of_bytes: bool) -> dict[Any, bytes]:
        arguments = list(map(bytearray, arguments)) if of_bytes else arguments
        checksum, keys, lengths, joined = self._database.execute(
            f"SELECT sum(crc), group_concat({'hex(key)' if of_bytes else 'key'}),"
            " group_concat(length(value)),"
            f" CAST(group_concat(value, '') FILTER (WHERE {_SHORT}) AS BLOB) FROM {rows}",
            arguments,
        ).fetchone()
        if keys is None:
            return {}
        try:
            edges = [0, *accumulate(map(int, lengths.split(",")))]
            # Long values are left out, and some versions of SQLite stop at a byte of zero.
            if joined is not None and len(joined) == edges[-1]:
                read_key: Any = bytes.fromhex if of_bytes else int
                values = [joined[start:stop] for start, stop in pairwise(edges)]
                found = dict(zip(map(read_key, keys.split(",")), values, strict=True))
            else:
                found = dict(self._database.execute(f"SELECT key, value FROM {rows}", arguments))
            if sum(map(zlib.crc32, found.values())) == checksum:
                return found
        except (ValueError, TypeError, AttributeError):
            pass
        raise self.damaged("a checksum of the stored ids or labels does not match")


def _pieces(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Cuts the items into runs of 2**n, so that a few prepared statements serve for all."""
    at = 0
    while left := len(items) - at:
        size = min(_MOST_ROWS, 1 << left.bit_length() - 1)
        yield items[at : at + size]
        at += size
