"""The component that holds a sample, as blocks of a table with a row for each event."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from streamkpi.metrics.base import Metrics
from streamkpi.metrics.inputs.class_rows import Indexes
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.state.column_blocks import Table, pack, rows_of, unpack_all
from streamkpi.state.components import Component, encode
from streamkpi.state.samples.selection import Limits, draws_of
from streamkpi.state.tables import ID, TIME

KEY = "key"
PRIORITY = "priority"  # the default loss, times the event's weight
COPIES = "copies"  # how many events were the same in all that is kept
CHANCE = "chance"  # of being in the sample

_UNBOUNDED = 2**31


def loss_column(name: str) -> str:
    return f"loss {name}"


class _Dump(msgspec.Struct, array_like=True):
    size: int
    limits: Limits
    rows: int
    length: int
    block: bytes  # compressed


class EventSample(Component):
    TYPE = "sample"

    def __init__(self, template: Metrics, subject: str) -> None:
        self.limits, self._size, self.rows = Limits(), _UNBOUNDED, 0
        self.blocks: list[bytes] = []

    def add(self, blocks: list[bytes], rows: int, limits: Limits, size: int) -> None:
        """Adds a batch's sample. The blocks must hold all of its events that `limits` admit."""
        self.limits, self._size = self.limits.lowest(limits), min(self._size, size)
        self.blocks, self.rows = self.blocks + blocks, self.rows + rows
        if self.rows > 8 * self._size:
            self._trim()

    def add_anonymous(self, table: Table) -> None:
        """Takes all of a table that `weighted` gave, except its events' ids and times."""
        size = len(table[KEY])
        kept = {name: column for name, column in table.items() if name not in (ID, TIME)}
        blocks = pack(kept | {KEY: np.arange(size, dtype=np.uint64)}, [0, size])
        self.add(blocks, size, Limits(), _UNBOUNDED)

    def merge(self, other: Self) -> None:
        self.add(other.blocks, other.rows, other.limits, other._size)

    def dump(self) -> bytes:
        if len(self.blocks) > 1 or self.rows > self._size:
            self._trim()
        block = b"".join(self.blocks)
        packed = pa.compress(block, "zstd", asbytes=True)
        return encode(_Dump(self._size, self.limits, self.rows, len(block), packed))

    def load(self, data: bytes, version: int) -> None:
        own = msgspec.msgpack.decode(data, type=_Dump)
        blocks = [pa.decompress(own.block, own.length, "zstd", asbytes=True)] if own.rows else []
        self.add(blocks, own.rows, own.limits, own.size)

    def _trim(self) -> None:
        table = unpack_all(self.blocks, self.rows)
        rows, copies, self.limits = self.choose(table, slice(0, self.rows))
        self.rows, kept = len(rows), rows_of(table, rows) | {COPIES: copies}
        self.blocks = pack(kept, [0, len(rows)]) if len(rows) else []

    def choose(self, table: Table, own: slice) -> tuple[Indexes, Floats, Limits]:
        """Which of the rows `own` to keep, in key order, with their copies and the new limits."""
        keys, rows, places = np.unique(table[KEY][own], return_index=True, return_inverse=True)
        copies = np.bincount(places, table[COPIES][own]).astype(np.float64)
        draws, priorities = draws_of(keys), table[PRIORITY][own][rows]
        limits = self.limits.narrowed(draws, priorities, self._size, are_distinct=True)
        is_kept = limits.admit(draws, priorities)
        return own.start + rows[is_kept], copies[is_kept], limits


def weighted(samples: Sequence[EventSample]) -> Table:
    """The events of all the samples, with their CHANCE and COPIES. Empty if there are none."""
    if not (samples := [each for each in samples if each.rows]):
        return {}
    edges = [0, *accumulate(each.rows for each in samples)]
    table, found = unpack_all([x for each in samples for x in each.blocks], edges[-1]), []
    for each, (start, stop) in zip(samples, pairwise(edges), strict=True):
        rows, copies, limits = each.choose(table, slice(start, stop))
        found.append((rows, copies, limits.chances(table[PRIORITY][rows])))
    rows, copies, chances = map(np.concatenate, zip(*found, strict=True))
    table = rows_of(table, rows)
    return table | {COPIES: copies, CHANCE: chances * table.get(CHANCE, 1)} if len(rows) else {}
