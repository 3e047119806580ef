"""A block holds some rows of a table, column by column. It names its columns and its classes."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np

from streamkpi.accumulators.ids import concatenated
from streamkpi.ingest.parsing.ids import Ids
from streamkpi.metrics.inputs.class_rows import ClassRows, Indexes
from streamkpi.metrics.inputs.columns import NO_LABEL, encode

Table = dict[str, Any]  # each column is an array, ClassRows or Ids

_MISSING = {"f": np.nan, "i": NO_LABEL, "b": False}  # by the kind of an array
_NAMES_MEASURED = 64


class _Lists(msgspec.Struct, array_like=True, gc=False):
    names: list[str]
    codes: memoryview  # of the narrowest type that holds them
    lengths: memoryview | None  # u32, or None if each row has one entry
    values: memoryview  # float64, or empty


class _ColumnBlock(msgspec.Struct, array_like=True, gc=False):
    size: int
    arrays: dict[str, tuple[str, memoryview]]  # with the name of their type
    lists: dict[str, _Lists]
    texts: dict[str, tuple[str, memoryview, memoryview]] = {}  # lengths, with their type, and data


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_ColumnBlock).decode


def bytes_per_row(table: Table, size: int) -> float:
    def width(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return column.itemsize
        entries = (column.stops - column.starts).sum() / size
        if not isinstance(column, ClassRows):
            return entries
        # A block names what it lists, and a ranking's items seldom repeat.
        names = column.names[:_NAMES_MEASURED] if column.is_ordered else []
        name = sum(map(len, names)) / len(names) if names else 0
        return entries * (name + (1 if column.values is None else 9))

    return float(sum(map(width, table.values())))


def rows_of(table: Table, rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def pack(table: Table, edges: list[int]) -> list[bytes]:
    """A block from each edge to the next."""
    spans = list(pairwise(edges))
    blocks = [_ColumnBlock(stop - start, {}, {}) for start, stop in spans]
    for name, column in table.items():
        if isinstance(column, ClassRows):
            for block, lists in zip(blocks, _cut_lists(column, spans), strict=True):
                if lists.names:
                    block.lists[name] = lists
            continue
        if isinstance(column, Ids):
            for block, texts in zip(blocks, _cut_texts(column, spans), strict=True):
                if len(texts[2]):
                    block.texts[name] = texts
            continue
        kind, data = column.dtype.str, np.ascontiguousarray(column).data
        for block, (start, stop) in zip(blocks, spans, strict=True):
            block.arrays[name] = kind, data[start:stop]
    return list(map(_encode, blocks))


def merge(blocks: list[bytes]) -> bytes:
    if len(blocks) == 1:
        return blocks[0]
    size = sum(_decode(block).size for block in blocks)
    return pack(unpack_all(blocks, size), [0, size])[0]


def unpack_all(blocks: Sequence[bytes], size: int) -> Table:
    return unpack(blocks, np.zeros(size, np.int64), np.arange(size))


def unpack(data: Sequence[bytes], which: Indexes, places: Indexes) -> Table:
    """The rows at these places of these blocks. A column that a block lacks has missing values."""
    blocks = list(map(_decode, data))
    rows = np.cumsum([0, *(block.size for block in blocks)])[which] + places
    kinds = {name: kind for block in blocks for name, (kind, _) in block.arrays.items()}
    table: Table = {}
    for name, kind in kinds.items():
        pieces = (x.arrays[name][1] if name in x.arrays else missing(kind, x.size) for x in blocks)
        table[name] = np.frombuffer(b"".join(pieces), kind).take(rows)
    for name in dict.fromkeys(chain.from_iterable(block.lists for block in blocks)):
        table[name] = _take_lists(blocks, name, rows)
    for name in dict.fromkeys(chain.from_iterable(block.texts for block in blocks)):
        table[name] = _joined_texts(blocks, name)[rows]
    return table


def missing(kind: Any, size: int) -> Any:
    return np.full(size, _MISSING[np.dtype(kind).kind], kind)


def _code_type(names: list[str]) -> type[np.unsignedinteger[Any]]:
    return np.uint8 if len(names) <= 2**8 else np.uint16 if len(names) <= 2**16 else np.uint32


def _cut_lists(column: ClassRows, spans: list[tuple[int, int]]) -> Iterator[_Lists]:
    lengths = (column.stops - column.starts).astype(np.uint32)
    if (are_single := (lengths == 1).all()) and column.codes is not None:
        codes, entries = column.codes[column.starts], column.starts
    else:
        codes, entries = column.entry_codes(), column.entries()
    values = np.zeros(0) if column.values is None else column.values[entries]
    ends = np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))
    for start, stop in spans:
        own = slice(ends[start], ends[stop])
        is_used = np.zeros(len(column.names), np.bool_)
        is_used[codes[own]] = True
        names = [column.names[code] for code in np.flatnonzero(is_used).tolist()]
        renamed = (np.cumsum(is_used) - 1).astype(_code_type(names)).take(codes[own])
        own_lengths = None if are_single else lengths[start:stop].data
        yield _Lists(names, renamed.data, own_lengths, values[own].data)


def _take_lists(blocks: list[_ColumnBlock], name: str, rows: Indexes) -> ClassRows:
    found = [block.lists.get(name) for block in blocks]
    parts = [each for each in found if each]
    codes = [np.frombuffer(each.codes, _code_type(each.names)) for each in parts]
    if all(each and each.lengths is None for each in found):
        entries, edges = rows, np.arange(len(rows) + 1)
    else:
        lengths = np.concatenate(list(map(_lengths, blocks, found)), dtype=np.int64)
        stops = np.cumsum(lengths)[rows]
        entries = ClassRows([], stops - lengths[rows], stops, None).entries()
        edges = np.concatenate(([0], np.cumsum(lengths[rows])))
    # Each block has names of its own, so an entry's code counts from the first of those.
    names = encode(list(chain.from_iterable(each.names for each in parts)))
    firsts = np.cumsum([0, *(len(each.names) for each in parts)])
    part_of = np.cumsum(list(map(len, codes))).searchsorted(entries, "right")
    chosen = names.codes.astype(np.int32)[firsts[part_of] + np.concatenate(codes)[entries]]
    values = np.frombuffer(b"".join(each.values for each in parts))
    numbers = values[entries] if len(values) else None
    return ClassRows(names.distinct, edges[:-1], edges[1:], chosen, numbers)


def _lengths(block: _ColumnBlock, lists: _Lists | None) -> Any:
    if lists is None or lists.lengths is None:
        return np.full(block.size, lists is not None)
    return np.frombuffer(lists.lengths, np.uint32)


def _cut_texts(
    column: Ids, spans: list[tuple[int, int]]
) -> Iterator[tuple[str, memoryview, memoryview]]:
    data, starts, stops = column.spans
    if (starts[1:] != stops[:-1]).any():
        data, edges, _ = concatenated([column.spans], [b"", b""])
        starts, stops = edges[:-1], edges[1:]
    lengths = stops - starts
    lengths = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))
    for start, stop in spans:
        own = data[starts[start] : stops[stop - 1]] if stop > start else data[:0]
        yield lengths.dtype.str, lengths[start:stop].data, own.data


def _joined_texts(blocks: list[_ColumnBlock], name: str) -> Ids:
    found = [x.texts.get(name) or ("u1", bytes(x.size), b"") for x in blocks]
    lengths = np.concatenate([np.frombuffer(own, kind) for kind, own, _ in found], dtype=np.int64)
    stops, data = np.cumsum(lengths), b"".join(own for _, _, own in found)
    return Ids(np.frombuffer(data, np.uint8), stops - lengths, stops)
