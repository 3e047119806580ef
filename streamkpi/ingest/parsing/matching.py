"""Fast tests of a column of text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkpi.metrics.inputs.columns import Mask


def matching(text: Any, pattern: str, *, among: Mask | None = None) -> Mask:
    """Which values match. `among` is a prefilter: a regex costs ten times a test of the bytes."""
    if among is None or among.all():
        return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))
    found = among.copy()
    if among.any():
        found[among] = matching(text.filter(among), pattern)
    return found


def start_with_digits(text: Any, count: int) -> Mask:
    offsets, data = _buffers(text)
    found: Mask = np.diff(offsets) >= count
    for place in range(count if len(data) else 0):
        found &= data.take(offsets[:-1] + place, mode="clip") - np.uint8(ord("0")) < 10
    return found


def count_of(text: Any, mark: str) -> int:
    """How often a character occurs in all the values."""
    offsets, data = _buffers(text)
    return int(np.count_nonzero(data[offsets[0] : offsets[-1]] == ord(mark)))


def _buffers(text: Any) -> tuple[NDArray[np.integer[Any]], NDArray[np.uint8]]:
    """The offsets and the data buffer of an Arrow string or binary array."""
    _, offsets, data = text.buffers()
    kind = np.int64 if text.type in (pa.large_string(), pa.large_binary()) else np.int32
    starts = np.frombuffer(offsets, kind, text.offset + len(text) + 1) if len(text) else [0]
    return np.asarray(starts[-len(text) - 1 :]), np.frombuffer(data or b"", np.uint8)
