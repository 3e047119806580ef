"""Decodes Avro records with their writer's schema."""

import io
import json
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from streamkpi.errors import MissingExtra
from streamkpi.ingest.json_text import TOO_DEEP, is_too_deep

try:
    import fastavro
    from fastavro import _read_py
except ImportError:
    raise MissingExtra("reading Avro", "avro") from None


class AvroReader:
    """A record that fails is read again, with only the wanted fields converted."""

    def __init__(self, schema: str, referred_to: list[str], wanted: Container[str]) -> None:
        """`wanted` has the name of each field on the way to a wanted value."""
        texts = [*referred_to, schema]
        self._lenient = self._strict = _SchemaReader(texts, partial(_unconverted, wanted))
        with suppress(ValueError):
            self._strict = _SchemaReader(texts, lambda schema: schema)

    def __call__(self, payload: bytes) -> Any:
        try:
            return self._strict(payload)
        except ValueError:
            return self._lenient(payload)


class _SchemaReader:
    def __init__(self, texts: list[str], change: Callable[[Any], Any]) -> None:
        """Raises ValueError if the schema is invalid."""
        named: dict[str, Any] = {}
        try:
            for text in texts:
                self._schema = fastavro.parse_schema(
                    change(json.loads(text)), named, _ignore_default_error=True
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


def _unconverted(wanted: Container[str], schema: Any, *, is_wanted: bool = True) -> Any:
    """The schema, with plain numbers and bytes for the other fields' logical types and text."""
    same = partial(_unconverted, wanted, is_wanted=is_wanted)
    if isinstance(schema, list):
        return list(map(same, schema))
    if not isinstance(schema, dict):
        return "bytes" if schema == "string" and not is_wanted else schema
    changed = {
        key: same(x) if key in ("type", "items", "values") else x for key, x in schema.items()
    }
    if "fields" in schema:
        changed["fields"] = [
            x | {"type": _unconverted(wanted, x["type"], is_wanted=x["name"] in wanted)}
            for x in schema["fields"]
        ]
    return {key: x for key, x in changed.items() if is_wanted or key != "logicalType"}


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
