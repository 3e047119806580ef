"""Makes arrays of the columns that the compiled scanner gives."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.config.class_columns import listed_in, spread_over
from streamkpi.connectors.formats.json_scanner import Kind
from streamkpi.ingest.arrays import NestedArray, from_numpy, mixed, take_or_null
from streamkpi.ingest.paths import Several
from streamkpi.metrics.inputs.columns import Mask

_STRING, _BOOLEAN, _FRACTION = int(Kind.STRING), int(Kind.BOOLEAN), int(Kind.FRACTION)
_WHOLES, _MAPPING = int(Kind.WHOLE | Kind.LONG_WHOLE), int(Kind.MAPPING)
# Each container's type, and the parts that hold its items and its keys.
_NESTED = {int(Kind.SEVERAL): (Several, 0), int(Kind.LIST): (list, 1), _MAPPING: (dict, 3)}
_KEYS = 2
# The kinds that one array holds. The first that has a kind takes it.
_GROUPS = _WHOLES, _FRACTION, _STRING, _BOOLEAN, *_NESTED
_GROUPS_WITH_FLOATS = _FRACTION | int(Kind.WHOLE), int(Kind.LONG_WHOLE), *_GROUPS[2:]


class ScannedColumn(NamedTuple):
    """As `Scanner.scan` describes it."""

    found: int
    kinds: NDArray[np.uint8]
    values: NDArray[np.int64]
    text: NDArray[np.uint8]
    parts: list[Any]

    def part(self, number: int) -> "ScannedColumn":
        return ScannedColumn(*self.parts[number])

    def lengths(self, kind: int) -> NDArray[np.int64]:
        return np.where(self.kinds == kind, self.values, 0)


def array_of(column: ScannedColumn, is_odd: Mask | None = None) -> Any:
    """The commonest type makes the array, and other values are objects. Odd rows are null."""
    kinds = column.kinds if is_odd is None else column.kinds * ~is_odd
    groups = _GROUPS_WITH_FLOATS if column.found & _FRACTION else _GROUPS
    masks = {group: kinds & group != 0 for group in groups if column.found & group}
    if not masks:
        return pa.nulls(len(kinds))
    commonest, *others = sorted(masks, key=lambda group: -np.count_nonzero(masks[group]))
    array = _array_of_group(column, commonest, masks[commonest])
    for group in others:
        rows = np.flatnonzero(masks[group])
        values = _array_of_group(column, group, masks[group]).take(rows).to_pylist()
        array = mixed(array, rows, values)
    return array


def _array_of_group(column: ScannedColumn, group: int, is_valid: Mask) -> Any:
    values = column.values
    if group in _NESTED:
        (container, items), lengths = _NESTED[group], column.lengths(group)
        keys = array_of(column.part(_KEYS)) if container is dict else None
        starts, lengths = np.cumsum(lengths) - lengths, np.where(is_valid, lengths, -1)
        return NestedArray(container, starts, lengths, array_of(column.part(items)), keys)
    if group == _STRING:
        offsets = np.zeros(len(values) + 1, np.int64)
        np.cumsum(values if column.found == group else column.lengths(group), out=offsets[1:])
        return from_numpy(pa.large_string(), is_valid, offsets, column.text)
    if group == _BOOLEAN:
        return from_numpy(pa.bool_(), is_valid, np.packbits(values != 0, bitorder="little"))
    if not group & _FRACTION:
        return from_numpy(pa.int64(), is_valid, values)
    floats = values.view(np.float64)
    if column.found & _WHOLES:
        floats = np.where(column.kinds == _FRACTION, floats, values)
    return from_numpy(pa.float64(), is_valid, floats)


def class_mappings(
    column: ScannedColumn, pattern: str, fields: list[str]
) -> tuple[NestedArray, Mask] | None:
    """The members that are the pattern's classes, and the rows where they are not plain numbers.

    `column` has the members of the object that may hold them. None if no record's does.
    """
    if not column.found & _MAPPING:
        return None
    keys, members = array_of(column.part(_KEYS)), column.part(_NESTED[_MAPPING][1])
    if not len(keys):
        return None
    coded = keys.dictionary_encode()
    names = coded.dictionary.to_pylist()
    if not (classes := spread_over(pattern, names, fields)):
        return None
    is_listed = "*" not in pattern
    order = list(dict.fromkeys(listed_in(pattern)) if is_listed else classes)
    rank_of = {name: rank for rank, name in enumerate(order)}
    ranks = np.array([rank_of.get(name, -1) for name in names])[np.asarray(coded.indices)]
    size, kept = len(column.kinds), np.flatnonzero(ranks >= 0)
    rows = np.repeat(np.arange(size), column.lengths(_MAPPING))[kept]
    lengths = np.bincount(rows, minlength=size)
    starts, is_odd = np.cumsum(lengths) - lengths, np.zeros(size, np.bool_)
    if is_listed:  # each must be there once, and their order decides ties
        kept = kept[np.argsort(rows * len(order) + ranks[kept], kind="stable")]
        is_odd = (lengths > 0) & (lengths != len(order))
        is_odd[rows[ranks[kept] != np.arange(len(kept)) - starts[rows]]] = True
    kinds, values = members.kinds[kept], members.values[kept]
    is_odd[rows[(kinds == 0) | ((kinds == _FRACTION) & np.isnan(values.view(np.float64)))]] = True
    numbers = ScannedColumn(int(np.bitwise_or.reduce(kinds)), kinds, values, members.text, [])
    labels = pa.array([classes.get(name, name) for name in order], pa.large_string())
    lengths = np.where(lengths > 0, lengths, -1)
    return NestedArray(dict, starts, lengths, array_of(numbers), labels.take(ranks[kept])), is_odd


def member_columns(
    column: ScannedColumn, name_of: Callable[[str], str | None]
) -> Iterator[tuple[str, ScannedColumn]]:
    """A column for each key of some objects, if `name_of` gives the key a name."""
    if not column.found & _MAPPING:
        return
    keys, members = array_of(column.part(_KEYS)), column.part(_NESTED[_MAPPING][1])
    if not len(keys):
        return
    coded, size = keys.dictionary_encode(), len(column.kinds)
    codes, rows = np.asarray(coded.indices), np.repeat(np.arange(size), column.lengths(_MAPPING))
    order, ends = np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))
    strings = _array_of_group(members, _STRING, members.kinds == _STRING)
    for key, entries in zip(coded.dictionary.to_pylist(), np.split(order, ends[:-1]), strict=True):
        if name := name_of(key):
            places = np.full(size, -1)
            places[rows[entries]] = entries  # of a repeated key, the last stands
            kinds = members.kinds[places] * (places >= 0)
            found, text = int(np.bitwise_or.reduce(kinds)), members.text[:0]
            if found & _STRING:
                data = take_or_null(strings, places[kinds == _STRING]).buffers()[2]
                text = np.frombuffer(data or b"", np.uint8)
            yield name, ScannedColumn(found, kinds, members.values[places] * (kinds > 0), text, [])
