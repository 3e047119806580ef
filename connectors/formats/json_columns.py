"""Reads JSON objects straight into Arrow arrays, if each key's values have one scalar type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.connectors.formats.json_scanner import Kind, gather, scan

_TYPES: dict[int, Any] = {
    Kind.STRING: pa.large_string(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.WHOLE: pa.int64(),
    Kind.LONG_WHOLE: pa.int64(),
    Kind.WHOLE | Kind.LONG_WHOLE: pa.int64(),
    Kind.FRACTION: pa.float64(),
    Kind.WHOLE | Kind.FRACTION: pa.float64(),
}


def plain_columns(
    text: bytes, ends: NDArray[np.int64], keys: Sequence[str]
) -> tuple[dict[str, Any], list[int]] | None:
    """The columns, and the rows that need a full parser. None if a column is mixed or nested."""
    skipped, kinds, spans = scan(text, ends, [key.encode(errors="surrogatepass") for key in keys])
    columns: dict[str, Any] = {}
    for key, key_kinds, key_spans in zip(keys, kinds, spans, strict=True):
        if not (found := int(np.bitwise_or.reduce(key_kinds))):
            columns[key] = pa.nulls(len(ends))
            continue
        if found not in _TYPES:
            return None
        validity = None if key_kinds.all() else np.packbits(key_kinds, bitorder="little")
        buffers = (validity, *gather(text, key_kinds, key_spans))
        written = pa.Array.from_buffers(
            pa.large_string(), len(ends), [x if x is None else pa.py_buffer(x) for x in buffers]
        )
        try:
            written.validate(full=found == Kind.STRING)  # as UTF-8
            columns[key] = written.cast(_TYPES[found])
        except pa.ArrowInvalid:
            return None
    return columns, np.flatnonzero(skipped).tolist()
