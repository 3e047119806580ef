"""The fields in a message's key and headers, as columns."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkpi.connectors.kafka.framing import Refused, Schemas, frame_of
from streamkpi.connectors.kafka.messages import Messages
from streamkpi.ingest.json_text import parse_json
from streamkpi.ingest.paths import roots_of, routes_of
from streamkpi.ingest.projection import Projection
from streamkpi.ingest.source import HEADERS


def header_columns(messages: Messages, projection: Projection) -> dict[str, Any]:
    """A column for each field that is simply a header.

    If any field is more than that, they all take their path from a mapping for each message.
    """
    fields = [field for field in projection.fields if HEADERS in roots_of(field)]
    names = {field: _header_named_by(field, messages) for field in fields}
    if projection.sample_filter or None in names.values() or set(fields) & set(projection.spread):
        lists = messages.header_lists()
        return {HEADERS: [{name: _as_text(value) for name, value in each} for each in lists]}
    columns = {}
    for field, name in names.items():
        values = messages.header(name or "")
        columns[field] = pa.nulls(len(messages)) if values is None else _texts(values, _as_text)
    return columns


def key_column(messages: Messages, schemas: Schemas) -> tuple[Any, dict[int, Refused]]:
    """The keys, and the rows whose key has a schema that cannot be had."""

    def decoded(key: bytes | None, header: bytes | None = None) -> Any:
        if key and (frame := frame_of(key, header)):
            try:
                unframed = schemas.open(frame)
                return parse_json(unframed) if isinstance(unframed, bytes) else unframed
            except ValueError as error:  # a number's bytes start with zeros too
                if isinstance(error, Refused):
                    return error
        text = _as_text(key)
        if text and text.startswith('"'):
            with suppress(ValueError):
                return json.loads(text)
        return text

    if (headers := messages.header("__key_schema_id")) is not None:
        keys = list(map(decoded, messages.keys.to_pylist(), headers.to_pylist()))
    elif pc.any(pc.starts_with(messages.keys, '"')).as_py():
        keys = _each_distinct(messages.keys, decoded)
    elif isinstance(keys := _texts(messages.keys, decoded), pa.Array):
        return keys, {}
    refused = {row: key for row, key in enumerate(keys) if type(key) is Refused}
    return [None if type(key) is Refused else key for key in keys], refused


def _header_named_by(field: str, messages: Messages) -> str | None:
    """None if the path has alternatives, or may lead into a header's content."""
    routes = routes_of(field)
    if len(routes) != 1 or not routes[0].steps or any(x.key is None for x in routes[0].steps):
        return None
    name, _, dotted_name = routes[0].steps[0]
    if len(routes[0].steps) == 1:
        return name
    return dotted_name if name and messages.header(name) is None else None


def _texts(column: Any, convert: Callable[[bytes], Any]) -> Any:
    """The column itself if it is all printable ASCII, which needs no `convert`. Else a list."""
    text = column.view(pa.large_string())
    if pc.all(pc.ascii_is_printable(text), min_count=0).as_py():
        return text
    return _each_distinct(column, convert)


def _each_distinct(column: Any, convert: Callable[[bytes], Any]) -> list[Any]:
    coded = column.dictionary_encode(null_encoding="encode")
    converted = np.fromiter(map(convert, coded.dictionary.to_pylist()), object)
    return list(converted[coded.indices.to_numpy()])


def _as_text(data: bytes | None) -> str | None:
    """Hexadecimal for bytes that are no text, so that no two become the same."""
    if data is None:
        return None
    with suppress(UnicodeDecodeError):
        if (text := data.decode()).isprintable() or text.startswith("{"):
            return text
    return f"0x{data.hex()}"
