"""Decodes JSON objects into columns. A bad message costs only its own row."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import astuple
from numpy.typing import NDArray

from streamkpi.connectors.formats.json_fields import FieldScanner, can_scan
from streamkpi.ingest.arrays import mixed
from streamkpi.ingest.columns import as_values
from streamkpi.ingest.explode import MOST_ROWS, TOO_MANY_ROWS, batch_lengths
from streamkpi.ingest.json_text import DEEPEST, is_too_deep, may_be_too_deep, parse_json
from streamkpi.ingest.paths import ROWS, Several, find
from streamkpi.ingest.projection import Projection, matched_columns
from streamkpi.ingest.source import LARGEST_RECORD, TOO_LARGE, WHOLE, Batch
from streamkpi.metrics.inputs.columns import RowErrors

_FEWEST_SCANNED = 32  # for fewer records, the scanner's set-up costs more than it saves
_MATCHED = "@matched"  # stands for the fields that patterns match
_KINDS = {list: "an array of values", str: "a string", bool: "a boolean", type(None): "null"}


class JsonDecoder:
    def __init__(self, projection: Projection, encoding: str | None = None) -> None:
        """`encoding` is that of the messages which are not UTF-8."""
        self._projection, self._encoding = projection, encoding
        self._keys = [*projection.keys, WHOLE] if projection.sample_filter else projection.keys
        self._keys = [*self._keys, _MATCHED] if projection.patterns else self._keys
        # A struct of the wanted keys lets msgspec skip the rest without building them.
        slots = [
            (f"key{at}", Any, msgspec.field(default=None, name=key))
            for at, key in enumerate(self._keys)
        ]
        self._decode: Callable[[Any], Any] = _refuse
        self._decode_needed: Callable[[Any], Any] = _refuse
        if not projection.needs_all_keys:
            needed = [
                x
                for x, key in zip(slots, self._keys, strict=True)
                if key not in projection.incidental
            ]
            with suppress(ValueError):  # a key with a quote or a backslash in it
                self._decode, self._decode_needed = map(_struct_decoder, (slots, needed))
        self._reshaped = [path for path in projection.paths if ROWS in path]
        self._scanner = FieldScanner(projection) if can_scan(projection) else None

    def decode(self, messages: Any) -> Batch:
        """A row for each message of an Arrow binary array, or of a list that `parse` takes.

        A null is not read: its row has no values and no error.
        """
        if not isinstance(messages, pa.Array):
            if set(map(type, messages)) != {bytes}:
                return self.parse(messages)
            sizes = np.fromiter(map(len, messages), np.int64, len(messages))
            messages = binary_array(b"".join(messages), np.cumsum(sizes))
        if self._scanner and len(messages) >= _FEWEST_SCANNED:
            batch = self._scan(self._scanner, messages.cast(pa.large_binary()))
            # The scanner does not take the step @rows, so it finds nothing by such a path.
            lacking = (batch_lengths(batch.columns[name]) < 0 for name in self._reshaped)
            if not any((rows & np.asarray(messages.is_valid())).any() for rows in lacking):
                return batch
        return self.parse([b"{}" if each is None else each for each in messages.to_pylist()])

    def _scan(self, scanner: FieldScanner, messages: Any) -> Batch:
        """The compiled scanner reads what it can, and `parse` only the other records."""
        columns, is_odd, has_arrays = scanner.scan(messages)
        errors: RowErrors = {}
        if len(rows := np.flatnonzero(is_odd)):
            odd = self.parse(messages.take(rows).to_pylist())
            errors = {int(rows[row]): reason for row, reason in odd.decode_errors.items()}
            has_arrays |= odd.has_arrays
            found = {key: as_values(column) for key, column in odd.columns.items()}
            records = [dict(zip(found, x, strict=True)) for x in zip(*found.values(), strict=True)]
            for name in filter(self._projection.is_matched, found.keys() - columns.keys()):
                columns[name] = pa.nulls(len(messages))
            for name in columns.keys() & found.keys():
                is_path = name in scanner.paths and name not in self._projection.spread
                values = [_follow(record, name) for record in records] if is_path else found[name]
                columns[name] = mixed(columns[name], rows, values)
        return Batch(
            size=len(messages),
            columns=columns,
            decode_errors=errors,
            has_arrays=has_arrays,
            has_paths=True,
        )

    def parse(self, messages: Sequence[Any]) -> Batch:
        """Each message is JSON bytes, a parsed record, or the ValueError that decoding raised."""
        values: list[Any] = []  # row after row
        errors: RowErrors = {}
        width, has_arrays = len(self._keys), False
        decode = self._decode if _is_within_limits(messages) else self._decode_within_limits
        for message in messages:
            try:
                values += astuple(decode(message))
            except (ValueError, TypeError, RecursionError):
                try:
                    record = _record_in(message, self._encoding)
                except ValueError as error:
                    if not (record := self._without_incidental(message)):
                        errors[len(values) // width] = str(error)
                has_arrays |= isinstance(record, list)
                values += (self._value(record, key) for key in self._keys)
        columns = {key: values[at::width] for at, key in enumerate(self._keys)}
        if self._projection.patterns:
            columns = matched_columns(columns.pop(_MATCHED)) | columns
        return Batch(
            size=len(messages), columns=columns, decode_errors=errors, has_arrays=has_arrays
        )

    def _decode_within_limits(self, message: Any) -> Any:
        return self._decode(_checked(message))

    def _without_incidental(self, message: Any) -> dict[str, Any]:
        """Empty unless only such a field was unreadable."""
        with suppress(ValueError, TypeError, RecursionError):
            keys = (key for key in self._keys if key not in self._projection.incidental)
            return dict(zip(keys, astuple(self._decode_needed(_checked(message))), strict=True))
        return {}

    def _value(self, record: Any, key: str) -> Any:
        if isinstance(record, list):
            blank: Any = {} if key == _MATCHED else None
            return Several([self._value(x, key) if type(x) is dict else blank for x in record])
        if key == WHOLE:
            return record
        projection = self._projection
        if key == _MATCHED:
            return projection.matched_in(record)
        return projection.find(record, key) if key in projection.spread else record.get(key)


def binary_array(text: bytes, ends: NDArray[np.int64]) -> Any:
    """The text cut at each of the `ends`, without a copy."""
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)


def is_whole_record(text: bytes) -> bool:
    try:
        _record_in(text, "latin-1")
    except ValueError:
        return False
    return True


def _follow(record: dict[str, Any], path: str) -> Any:
    """`record` is a row of what `parse` gives."""
    if type(record[path]) is not Several:
        return find(record, path)
    rows = zip(*(each.values for each in record.values()), strict=True)
    return Several([find(dict(zip(record, row, strict=True)), path) for row in rows])


def _struct_decoder(slots: Sequence[tuple[str, Any, Any]]) -> Callable[[Any], Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Record", slots, gc=False)).decode


def _checked(message: Any) -> bytes:
    if type(message) is not bytes or len(message) > LARGEST_RECORD or is_too_deep(message):
        raise ValueError
    return message


def _is_within_limits(messages: Sequence[Any]) -> bool:
    try:
        longest = max(map(len, messages), default=0)
        return longest <= LARGEST_RECORD and (longest <= DEEPEST or not may_be_too_deep(messages))
    except TypeError:  # some are not bytes
        return False


def _refuse(message: Any, /) -> Any:
    """Stands in for msgspec, and so sends every message to the full parser."""
    raise ValueError


def _record_in(message: Any, encoding: str | None) -> dict[str, Any] | list[Any]:
    """An object, or an array of them."""
    if isinstance(message, ValueError):
        raise message
    if isinstance(message, bytes):
        if len(message := message.removesuffix(b"\n")) > LARGEST_RECORD:
            raise ValueError(TOO_LARGE)
        message = parse_json(message, encoding)
    if isinstance(message, dict):
        return message
    if isinstance(message, list) and len(message) > MOST_ROWS:
        raise ValueError(TOO_MANY_ROWS)
    if isinstance(message, list) and (not message or dict in map(type, message)):
        return message
    raise ValueError(f"expected a JSON object, got {_KINDS.get(type(message), 'a number')}")
