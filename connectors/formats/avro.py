"""Decodes Avro records with their writer's schema."""

import io
import json
from collections.abc import Iterator
from typing import Any

from streamkpi.errors import MissingExtra
from streamkpi.ingest.json_text import TOO_DEEP, is_too_deep

try:
    import fastavro
    from fastavro import _read_py
except ImportError:
    raise MissingExtra("reading Avro", "avro") from None


class AvroReader:
    def __init__(self, schema: str, referred_to: list[str]) -> None:
        """Raises ValueError if the schema is invalid."""
        named: dict[str, Any] = {}
        try:
            for text in [*referred_to, schema]:
                self._schema = fastavro.parse_schema(
                    json.loads(text), named, _ignore_default_error=True
                )
        except Exception as error:  # fastavro raises whatever it runs into
            raise ValueError(f"it is not a valid Avro schema: {error}") from None
        # The compiled reader overflows its stack on a deep record, and takes the process down.
        self._is_recursive = any(_refers_to_itself(name, named) for name in named)
        self._read = (_read_py if self._is_recursive else fastavro).schemaless_reader

    def __call__(self, payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        try:
            record = self._read(stream, self._schema)
            if self._is_recursive and is_too_deep(json.dumps(record, default=str).encode()):
                raise RecursionError
        except RecursionError:
            raise ValueError(TOO_DEEP) from None
        except Exception as error:
            cause = "it ends too soon" if isinstance(error, EOFError) else repr(error)
            raise ValueError(f"not Avro by its schema: {cause}") from None
        if stream.read(1):  # what came before was most likely misread
            raise ValueError("not Avro by its schema: bytes are left over")
        return record


def _refers_to_itself(name: str, named: dict[str, Any]) -> bool:
    seen: set[str] = set()
    pending = [name]
    while pending:
        fresh = set(_names_in(named[pending.pop()].get("fields"))) & named.keys() - seen
        seen |= fresh
        pending += fresh
    return name in seen


def _names_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, str):
        yield schema
    elif isinstance(schema, list):
        for each in schema:
            yield from _names_in(each)
    elif isinstance(schema, dict) and schema.get("type") in ("record", "error"):
        yield schema["name"]
    elif isinstance(schema, dict):
        yield from _names_in([schema.get(key) for key in ("type", "items", "values")])
