"""Validated columns as one plain value for each row, and back, so a row can be stored alone."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from streamkpi.metrics.inputs.class_rows import ClassRows, concatenate
from streamkpi.metrics.inputs.columns import NO_LABEL, Mask, encode
from streamkpi.metrics.values import composed


def as_plain(column: Any) -> list[Any]:
    """Numbers, lists of classes (sorted unless they are ranks), or a number for each class."""
    if not isinstance(column, ClassRows):
        return list(column.tolist())
    names = list(map(column.names.__getitem__, column.entry_codes().tolist()))
    spans = pairwise([0, *np.cumsum(column.stops - column.starts).tolist()])
    if column.values is None:
        lists = [names[start:stop] for start, stop in spans]
        return lists if column.is_ordered else list(map(sorted, lists))
    # The order is kept, since the first of the highest scores is the prediction.
    pairs = list(zip(names, column.values[column.entries()].tolist(), strict=True))
    return [dict(pairs[start:stop]) for start, stop in spans]


def from_plain(values: Sequence[Any], like: Any) -> Any:
    """A column of the same kind as `like`. None stands for a value that a record lacked."""
    if like is None:
        return None
    if not isinstance(like, ClassRows):
        floats = np.array(values, np.float64)
        if like.dtype == floats.dtype:
            return floats
        return np.where(np.isnan(floats), NO_LABEL, floats).astype(like.dtype)
    edges = np.cumsum([0, *map(len, values)], dtype=np.int64)
    coded = encode(list(chain.from_iterable(values)))
    numbers = None
    if like.values is not None:
        numbers = np.fromiter(chain.from_iterable(map(dict.values, values)), np.float64)
    names = encode(list(map(composed, coded.distinct)))  # format 1 kept any form of an accent
    codes = names.codes[coded.codes].astype(np.int32)
    return ClassRows(names.distinct, edges[:-1], edges[1:], codes, numbers, like.is_ordered)


def filled(column: Any, rows: Mask, value: Any) -> Any:
    """The column, with one plain value in these rows."""
    filler = from_plain([value], column)
    if not isinstance(column, ClassRows):
        return np.where(rows, filler, column)
    return concatenate([filler, column])[np.where(rows, 0, np.arange(1, len(rows) + 1))]
