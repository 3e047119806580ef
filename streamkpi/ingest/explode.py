"""Explodes a record that holds a batch of predictions into a row for each."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.ingest.columns import ObjectArray, as_values, take_rows
from streamkpi.ingest.paths import Several
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs.columns import RowErrors

MOST_ROWS = 1_000_000
TOO_MANY_ROWS = f"the record has more rows than the limit of {MOST_ROWS:,}"


def split_rows(batch: Batch) -> tuple[Batch, NDArray[np.intp]]:
    """A row for each item of the batches, with the index of the record that each came from."""
    origins = np.arange(batch.size)
    while listed := [name for name, column in batch.columns.items() if _has_several(column)]:
        batch, parents = _split_once(batch, listed)
        origins = origins[parents]
    return batch, origins


def numbered(origins: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each row's number among those of its record, from 0."""
    return np.arange(len(origins)) - np.searchsorted(origins, origins)


def _has_several(column: Any) -> bool:
    return isinstance(column, ObjectArray) and Several in column.value_types


def _split_once(batch: Batch, listed: list[str]) -> tuple[Batch, NDArray[np.intp]]:
    cells = {name: as_values(batch.columns[name]) for name in listed}
    lengths = np.array(
        [[len(x.values) if type(x) is Several else -1 for x in each] for each in cells.values()]
    )
    longest = lengths.max(axis=0)
    row_errors = _length_errors(listed, lengths, longest) | batch.decode_errors
    is_split = longest >= 0
    is_split[list(row_errors)] = False
    counts = np.where(is_split, longest, 1)
    parents = np.repeat(np.arange(batch.size), counts)
    numbers, firsts = numbered(parents), np.cumsum(counts) - counts

    def rows_of(column: list[Any]) -> list[Any]:
        chunks = (
            ([cell] * count) if type(cell) is not Several else cell.values if split else [None]
            for cell, count, split in zip(column, counts.tolist(), is_split.tolist(), strict=True)
        )
        return list(chain.from_iterable(chunks))

    def place(row: int) -> str:
        item = f", item {numbers[row] + 1}" if is_split[parents[row]] else ""
        return batch.place(int(parents[row])) + item

    raw = batch.raw
    split = replace(
        batch,
        size=len(parents),
        columns={
            name: rows_of(cells[name]) if name in cells else take_rows(column, parents)
            for name, column in batch.columns.items()
        },
        decode_errors={int(firsts[row]): reason for row, reason in row_errors.items()},
        place=place,
        raw=(lambda row: raw(int(parents[row]))) if raw else None,
        arrival=None if batch.arrival is None else batch.arrival[parents],
    )
    return split, parents


def _length_errors(listed: list[str], lengths: NDArray[Any], longest: NDArray[Any]) -> RowErrors:
    row_errors: RowErrors = {}
    for row in np.flatnonzero(((lengths >= 0) & (lengths != longest)).any(axis=0)).tolist():
        sizes = zip(listed, lengths[:, row].tolist(), strict=True)
        found = ", ".join(f"{name} has {size:,}" for name, size in sizes if size >= 0)
        row_errors[row] = f"the lists of a batch must be equally long, but {found}"
    for row in np.flatnonzero(longest > MOST_ROWS).tolist():
        row_errors[row] = TOO_MANY_ROWS
    return row_errors
