"""A 64-bit digest of each value in a validated column. They are stored, so they never change."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.digests import combined, of_texts
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL, Coded

Digests = NDArray[np.uint64]


def digests_of_column(column: Any, size: int) -> Digests:
    """A missing value is 0, whether the column is absent or not."""
    if column is None:
        return np.zeros(size, np.uint64)
    if isinstance(column, Coded):
        return of_texts(list(map(str, column.distinct))).take(column.codes)
    if isinstance(column, ClassRows):
        entries = [of_texts(column.names)[column.entry_codes()]]
        if column.values is not None:
            entries.append(digests_of_column(column.values[column.entries()], 0))
        # A sum, since the order of a row's classes does not matter.
        sums = np.concatenate((np.zeros(1, np.uint64), np.cumsum(combined(entries))))
        ends = np.cumsum(column.stops - column.starts)
        return np.diff(sums[ends], prepend=np.uint64(0))
    numbers = np.asarray(column, np.float64) + 0.0  # which makes -0.0 zero
    is_missing = np.isnan(numbers) if column.dtype.kind == "f" else column == NO_LABEL
    return np.where(is_missing, 0, combined([numbers.view(np.uint64)]))
