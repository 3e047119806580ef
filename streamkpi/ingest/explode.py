"""Explodes a record that holds a batch of predictions into a row for each."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.ingest.arrays import MixedArray, NestedArray, holds_batches, mixed, take_or_null
from streamkpi.ingest.columns import take_rows, to_array
from streamkpi.ingest.paths import Several
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs.columns import RowErrors

MOST_ROWS = 1_000_000
TOO_MANY_ROWS = f"the record has more rows than the limit of {MOST_ROWS:,}"


def split_rows(batch: Batch) -> tuple[Batch, NDArray[np.intp]]:
    """A row for each item of the batches, with the index of the record that each came from."""
    origins = np.arange(batch.size)
    while listed := [name for name, column in batch.columns.items() if holds_batches(column)]:
        batch, parents = _split_once(batch, listed)
        origins = origins[parents]
    return batch, origins


def numbered(origins: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each row's number among those of its record, from 0."""
    rows = np.arange(len(origins))
    return rows - np.maximum.accumulate(np.where(np.diff(origins, prepend=-1) != 0, rows, 0))


def _split_once(batch: Batch, listed: list[str]) -> tuple[Batch, NDArray[np.intp]]:
    lengths = np.array([batch_lengths(batch.columns[name]) for name in listed])
    longest = lengths.max(axis=0)
    row_errors = _length_errors(listed, lengths, longest) | batch.decode_errors
    is_split = longest >= 0
    is_split[list(row_errors)] = False
    counts = np.where(is_split, longest, 1)
    parents = np.repeat(np.arange(batch.size), counts)
    firsts = np.cumsum(counts) - counts
    numbers = np.where(is_split[parents], np.arange(len(parents)) - firsts[parents], -1)

    def place(row: int) -> str:
        item = f", item {numbers[row] + 1}" if numbers[row] >= 0 else ""
        return batch.place(int(parents[row])) + item

    raw = batch.raw
    split = replace(
        batch,
        size=len(parents),
        columns={name: _rows_of(each, parents, numbers) for name, each in batch.columns.items()},
        decode_errors={int(firsts[row]): reason for row, reason in row_errors.items()},
        place=place,
        raw=(lambda row: raw(int(parents[row]))) if raw else None,
        arrival=None if batch.arrival is None else batch.arrival[parents],
    )
    return split, parents


def batch_lengths(column: Any) -> NDArray[np.intp]:
    """The number of rows in each record, and -1 where it has one value for them all."""
    if not holds_batches(column):
        return np.full(len(column), -1)
    if isinstance(column, NestedArray):
        return column.lengths
    if isinstance(column, MixedArray):
        lengths = batch_lengths(column.plain).copy()
        lengths[column.rows] = batch_lengths(column.others)
        return lengths
    return np.array([len(x.values) if type(x) is Several else -1 for x in column.to_pylist()])


def _rows_of(column: Any, parents: NDArray[np.intp], numbers: NDArray[np.intp]) -> Any:
    """Each row's value, by its record and its number there. That is -1 for a rejected record."""
    if not holds_batches(column):
        return take_rows(column, parents)
    if isinstance(column, NestedArray):
        has_item = (column.lengths[parents] >= 0) & (numbers >= 0)
        return take_or_null(column.items, np.where(has_item, column.starts[parents] + numbers, -1))
    if isinstance(column, MixedArray):
        rows = np.flatnonzero(column.places[parents] >= 0)
        others = _rows_of(column.others, column.places[parents[rows]], numbers[rows])
        return mixed(_rows_of(column.plain, parents, numbers), rows, others.to_pylist())
    cells = zip(column.take(parents).to_pylist(), numbers.tolist(), strict=True)
    return to_array(
        [x if type(x) is not Several else x.values[at] if at >= 0 else None for x, at in cells]
    )


def _length_errors(listed: list[str], lengths: NDArray[Any], longest: NDArray[Any]) -> RowErrors:
    row_errors: RowErrors = {}
    for row in np.flatnonzero(((lengths >= 0) & (lengths != longest)).any(axis=0)).tolist():
        sizes = zip(listed, lengths[:, row].tolist(), strict=True)
        found = ", ".join(f"{name} has {size:,}" for name, size in sizes if size >= 0)
        row_errors[row] = f"the lists of a batch must be equally long, but {found}"
    for row in np.flatnonzero(longest > MOST_ROWS).tolist():
        row_errors[row] = TOO_MANY_ROWS
    return row_errors
