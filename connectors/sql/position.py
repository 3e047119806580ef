"""Which of a query's rows have been read.

Rows do not commit in the order of their cursor. So the position is not one value: it is a floor,
and a digest of each row above that floor. Reading those rows again finds the ones that came late.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamkpi.errors import shown
from streamkpi.ingest.source import Positions
from streamkpi.times import HOUR, now

KEY = "sql"
# The latest rows are always remembered, and more of them for a while after they were read.
FEWEST_ROWS, MOST_ROWS, REMEMBERED_FOR = 200_000, 2_000_000, HOUR

_BLOCK_ROWS = 2000
_TYPES: dict[str, Any] = {"datetime": datetime, "date": date, "Decimal": Decimal}

Digests = NDArray[np.uint64]


class UnusableCursor(Exception):
    """Rows would be lost or counted twice by it."""


class _DigestBlock(msgspec.Struct):
    least: Any
    greatest: Any
    digests: bytes
    read_at: int


class SqlPosition:
    def __init__(self, positions: Positions) -> None:
        self.saved: dict[str, Any] = dict(positions.get(KEY) or {})  # but for the blocks
        self._blocks = {
            int(key.partition(":")[2]): _DigestBlock(
                loaded(at[0]), loaded(at[1]), base64.b64decode(at[2]), at[3]
            )
            for key, at in positions.items()
            if key.startswith(f"{KEY}:")
        }
        self._changed: set[int] = set()
        self._known: Digests = np.zeros(0, np.uint64)

    @property
    def floor(self) -> Any:
        """Rows up to this cursor are no longer told apart, and so are not read again."""
        return loaded(self.saved.get("floor"))

    @property
    def latest(self) -> Any:
        return max((block.greatest for block in self._blocks.values()), default=self.floor)

    def start_sweep(self) -> None:
        digests = b"".join(block.digests for block in self._blocks.values())
        self._known = np.sort(np.frombuffer(digests, "<u8"))

    def are_new(self, digests: Digests) -> NDArray[np.bool_]:
        """Against the rows that had been read when the sweep began."""
        known = self._known
        if not len(known):
            return np.ones(len(digests), np.bool_)
        return np.asarray(known.take(known.searchsorted(digests), mode="clip") != digests)

    def add(self, digests: Digests, least: Any, greatest: Any) -> None:
        number = max(self._blocks, default=0)
        if not (block := self._blocks.get(number)) or len(block.digests) >= 8 * _BLOCK_ROWS:
            block = self._blocks[number := number + 1] = _DigestBlock(least, greatest, b"", 0)
        block.least, block.greatest = min(block.least, least), max(block.greatest, greatest)
        block.digests, block.read_at = block.digests + digests.tobytes(), now()
        self._changed.add(number)

    def forget(self, swept_to: Any) -> None:
        """Raises the floor, but not to a cursor that the present sweep has yet to pass."""
        held, newest = 0, None
        for number, block in sorted(self._blocks.items(), reverse=True):
            most = MOST_ROWS if now() - block.read_at < REMEMBERED_FOR else FEWEST_ROWS
            newest = block.least if newest is None else newest
            # One cursor from far in the future must not lift the floor above all others.
            if held >= most and block.greatest < min(newest, swept_to):
                floor = block.greatest if self.floor is None else max(self.floor, block.greatest)
                self.saved["floor"] = dumped(floor)
                self._changed.add(number)
                del self._blocks[number]
            held += len(block.digests) // 8

    def reset(self) -> None:
        self._changed |= self._blocks.keys()
        self._blocks, self.saved = {}, {}

    def changes(self) -> Positions:
        changed, self._changed = self._changed, set()
        blocks = {f"{KEY}:{number}": self._blocks.get(number) for number in changed}
        return {KEY: dict(self.saved)} | {
            key: x
            and [
                dumped(x.least),
                dumped(x.greatest),
                base64.b64encode(x.digests).decode(),
                x.read_at,
            ]
            for key, x in blocks.items()
        }


def with_digests(
    batches: Iterable[Sequence[Any]], cursor: int, identifying: list[int], after: Any
) -> Iterator[tuple[list[Any], list[Any], Digests]]:
    """The rows after a cursor, their cursors and their digests. Equal rows are numbered."""
    current, counts = after, Counter[bytes]()
    for batch in batches:
        rows, cursors, digests = [], [], []
        for row in batch:
            if (value := _in_utc(row[cursor])) == after:  # the driver has rounded it
                continue
            if value != current:
                _check_order(current, value)
                current = value
                counts.clear()
            text = _ENCODER.encode([value, *(_in_utc(row[at]) for at in identifying)])
            counts[text] += 1
            digests.append(hashlib.blake2b(b"%d%s" % (counts[text], text), digest_size=8).digest())
            rows.append(row)
            cursors.append(value)
        if rows:
            yield rows, cursors, np.frombuffer(b"".join(digests), "<u8")


def _check_order(before: Any, value: Any) -> None:
    """The position compares cursors itself, so the database must sort them as Python does."""
    if not isinstance(value, int | float | str | date | Decimal):
        raise UnusableCursor(f"give a number or a time, got {shown(value)}")
    if before is not None and not value > before:
        remedy = 'Give a number or a time, or select the text with COLLATE "C"'
        raise UnusableCursor(f"the database sorts {shown(value)} after {shown(before)}. {remedy}")


def dumped(value: Any) -> Any:
    kind = type(value).__name__
    return [kind, str(value)] if kind in _TYPES else value


def loaded(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind = _TYPES[value[0]]
    return getattr(kind, "fromisoformat", kind)(value[1])


def _in_utc(value: Any) -> Any:
    """Python compares times of one zone by the wall clock, and the server's zone may change."""
    return value.astimezone(UTC) if type(value) is datetime and value.tzinfo else value


_ENCODER = msgspec.json.Encoder(enc_hook=str)
