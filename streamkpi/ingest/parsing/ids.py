"""Turns the fields that identify a record into one text, and that into one short key."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamkpi.accumulators.ids import concatenated, keys, may_change
from streamkpi.errors import InvalidEvent, shown
from streamkpi.ingest.arrays import MixedArray, has_any_value
from streamkpi.ingest.columns import as_coded, as_values
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs.columns import Coded, Mask, RowErrors, read_distinct
from streamkpi.metrics.values import canonical_text, is_missing_or_nan, missing, text_of

Keys = NDArray[np.bytes_]
Offsets = NDArray[np.int64]

KEY = np.dtype("S16")
OF_AN_ID = b"\xff"  # no UTF-8 text starts with it, so an id's key is never a join key
_MAY_CHANGE = re.compile(r"\A(?:.{0,5}\Z|\s|-?[0-9]+\.0+\Z|[0-9]{4}-[0-9]{2}-)", re.DOTALL)
_DATE_AND_TIME = re.compile(r"[0-9-]{10}[T ][0-9:]{5,8}(\.[0-9]{1,6}0*)?(Z|[+-][0-9:]{2,5})?")


@dataclass(frozen=True)
class Ids:
    """A column of ids in UTF-8. Row i is `data` from starts[i] to stops[i], and empty if none."""

    data: NDArray[np.uint8]
    starts: Offsets
    stops: Offsets

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Ids":
        encoded = [text.encode(errors="surrogatepass") for text in texts]
        edges = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), edges[:-1], edges[1:])

    @classmethod
    def blank(cls, size: int) -> "Ids":
        return cls(np.zeros(0, np.uint8), np.zeros(size, np.int64), np.zeros(size, np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "Ids":
        return Ids(self.data, self.starts[rows], self.stops[rows])

    def where(self, mask: Mask) -> "Ids":
        """An empty column stays empty."""
        return self[mask] if len(self) and not mask.all() else self

    @property
    def spans(self) -> tuple[NDArray[np.uint8], Offsets, Offsets]:
        return self.data, self.starts, self.stops

    @property
    def is_filled(self) -> Mask:
        return self.stops > self.starts

    def texts(self) -> list[str]:
        spans = map(slice, self.starts.tolist(), self.stops.tolist())
        return [self.data[span].tobytes().decode(errors="surrogatepass") for span in spans]

    def replacing(self, rows: Any, others: "Ids") -> "Ids":
        starts, stops, end = self.starts.copy(), self.stops.copy(), len(self.data)
        starts[rows], stops[rows] = others.starts + end, others.stops + end
        return Ids(np.concatenate((self.data, others.data)), starts, stops)

    def keys(self, prefix: bytes = b"") -> Keys:
        """An id of under 16 bytes is its own key. A longer one's is its 128-bit BLAKE2s digest."""
        if not prefix:
            return self._keys
        data, edges, _ = concatenated([self.spans], [prefix, b""])
        return keys(data, edges[:-1], edges[1:])

    @cached_property
    def _keys(self) -> Keys:
        return keys(*self.spans)


NO_IDS = Ids.of([])


def read_ids(batch: Batch, fields: Sequence[str], row_errors: RowErrors) -> Ids:
    """Each row's id, which is the same for 7, 7.0 and "7". It is empty if a field is unusable."""
    errors: RowErrors = {}
    columns = [_read_column(field, batch.column(field), errors) for field in fields]
    ids = columns[0] if len(columns) == 1 else _as_tuples(columns)
    for row, reason in errors.items():
        row_errors.setdefault(row, reason)
    return ids.replacing(list(errors), Ids.of([""])) if errors else ids


def read_any_ids(batch: Batch, fields: Sequence[str], row_errors: RowErrors) -> Ids:
    """As `read_ids`, for ids that are optional: a row without one gets no error."""
    has_all = fields and all(has_any_value(batch.column(field)) for field in fields)
    return read_ids(batch, fields, {}) if has_all else Ids.blank(batch.size)


def _as_tuples(columns: list[Ids]) -> Ids:
    """As Python's `ascii` writes a tuple of texts."""
    marks = [b"('", *[b"', '"] * (len(columns) - 1), b"')"]
    data, edges, is_escaped = concatenated([each.spans for each in columns], marks)
    ids = Ids(data, edges[:-1], edges[1:])
    if not is_escaped.any():
        return ids
    rows = zip(*(each[is_escaped].texts() for each in columns), strict=True)
    return ids.replacing(is_escaped, Ids.of(list(map(ascii, rows))))


def _read_column(field: str, column: Any, row_errors: RowErrors) -> Ids:
    if isinstance(column, MixedArray):
        return _read_mixed(field, column, row_errors)
    if not isinstance(column, pa.Array):
        values = as_values(column)
        return _read_coded(field, Coded(values, np.arange(len(values))), row_errors)
    if (ids := _as_written(column)) is None:
        return _read_coded(field, as_coded(column), row_errors)
    is_odd = may_change(*ids.spans)
    if column.null_count:
        is_odd |= column.is_null().to_numpy(zero_copy_only=False)
    if not len(rows := np.flatnonzero(is_odd)):
        return ids
    errors: RowErrors = {}
    ids = ids.replacing(rows, _read_coded(field, as_coded(column.take(rows)), errors))
    for at, reason in errors.items():
        row_errors.setdefault(int(rows[at]), reason)
    return ids


def _as_written(column: Any) -> Ids | None:
    """None unless the column has whole numbers, or text that is all UTF-8."""
    kinds = pa.types.is_integer, pa.types.is_string, pa.types.is_large_string
    if not (len(column) and any(is_kind(column.type) for is_kind in kinds)):
        return None
    column = column.cast(pa.large_string())
    _, offsets, buffer = column.buffers()
    edges = np.frombuffer(offsets, np.int64, len(column) + 1, column.offset * 8)
    data = np.frombuffer(buffer or b"", np.uint8)[edges[0] : edges[-1]]
    if data.max(initial=0) > 127:
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            return None
    edges = edges - edges[0]
    return Ids(data, edges[:-1], edges[1:])


def _read_mixed(field: str, column: MixedArray, row_errors: RowErrors) -> Ids:
    of_plain, of_others = RowErrors(), RowErrors()
    plain = _read_column(field, column.plain, of_plain)
    others = _read_column(field, column.others, of_others)
    errors = {row: reason for row, reason in of_plain.items() if column.places[row] < 0}
    errors |= {int(column.rows[at]): reason for at, reason in of_others.items()}
    row_errors |= errors | row_errors
    return plain.replacing(column.rows, others)


def _read_coded(field: str, column: Coded, row_errors: RowErrors) -> Ids:
    return Ids.of(read_distinct(column, lambda x: _text(field, x), row_errors, ""))[column.codes]


def _text(field: str, value: Any) -> str:
    if type(value) is str and not _MAY_CHANGE.match(value) and not value[-1].isspace():
        return value
    if type(value) is int and abs(value) < 2**64:
        return str(value)
    # Text stays text: "NA" is Namibia.
    if not value.strip() if isinstance(value, str) else is_missing_or_nan(value):
        raise missing(field, value)
    if isinstance(value, float | np.floating) and not abs(np.spacing(value)) <= 1:
        raise InvalidEvent(f"{field} is a float too large to be exact, {shown(value)}: give text")
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, str) and _DATE_AND_TIME.fullmatch(value.strip()):
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip())
    if isinstance(value, datetime):
        with suppress(OverflowError):
            value = value.astimezone(UTC) if value.utcoffset() else value
        # A table's dates are midnights.
        return str(value.date() if value.time() == time.min else value.replace(tzinfo=None))
    word = text_of(field, value).strip().lower()  # as classes, but not as ids, true and 1 are one
    return word if word in ("true", "false") else canonical_text(field, value)
