"""Reads JSON objects straight into Arrow arrays, where each key's values are of one plain kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.connectors.formats.json_scanner import Kind, gather, scan

_TYPES = {
    int(kinds): arrow_type
    for kinds, arrow_type in (
        (Kind.STRING, pa.large_string()),
        (Kind.BOOLEAN, pa.bool_()),
        (Kind.WHOLE, pa.int64()),
        (Kind.LONG_WHOLE, pa.int64()),
        (Kind.WHOLE | Kind.LONG_WHOLE, pa.int64()),
        (Kind.FRACTION, pa.float64()),
        (Kind.WHOLE | Kind.FRACTION, pa.float64()),
    )
}


def plain_columns(
    text: bytes, ends: NDArray[np.int64], keys: Sequence[str]
) -> tuple[dict[str, Any], list[int]] | None:
    """The columns, and the odd records, which are null in them. None if a column is not plain."""
    odd, kinds, spans = scan(text, ends, [key.encode(errors="surrogatepass") for key in keys])
    columns: dict[str, Any] = {}
    for key, its_kinds, its_spans in zip(keys, kinds, spans, strict=True):
        if not (found := int(np.bitwise_or.reduce(its_kinds))):
            columns[key] = [None] * len(ends)
            continue
        if found not in _TYPES:
            return None
        is_there = None if its_kinds.all() else np.packbits(its_kinds, bitorder="little")
        buffers = (is_there, *gather(text, its_kinds, its_spans))
        written = pa.Array.from_buffers(
            pa.large_string(), len(ends), [x if x is None else pa.py_buffer(x) for x in buffers]
        )
        try:
            written.validate(full=found == Kind.STRING)  # as UTF-8
            columns[key] = written.cast(_TYPES[found])
        except pa.ArrowInvalid:
            return None
    return columns, np.flatnonzero(odd).tolist()
