"""Decodes JSON objects into columns. One bad message costs only itself."""

import json
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec

from streamkpi.connectors.paths import dig
from streamkpi.metrics.columns import Faults
from streamkpi.monitor.source import LARGEST_RECORD, TOO_LARGE

__all__: list[str] = []

_KINDS = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class JsonDecoder:
    def __init__(self, fields: list[str]) -> None:
        self._fields = fields
        keys = dict.fromkeys([*fields, *(field.partition(".")[0] for field in fields)])
        self._attributes = {key: f"key{at}" for at, key in enumerate(keys)}
        # A struct of the wanted keys lets msgspec skip the rest without building them.
        self._record: Any = msgspec.defstruct(
            "Record", [(name, Any, None) for name in self._attributes.values()], gc=False
        )
        try:
            named = [
                (name, Any, msgspec.field(default=None, name=key))
                for key, name in self._attributes.items()
            ]
            self._decode = msgspec.json.Decoder(msgspec.defstruct("Record", named, gc=False)).decode
        except ValueError:  # a key with a quote or a backslash in it
            self._decode = self._decode_leniently

    def decode(self, messages: Sequence[bytes]) -> tuple[dict[str, list[Any]], Faults]:
        records: list[Any] = []
        faults: Faults = {}
        fits = max(map(len, messages), default=0) <= LARGEST_RECORD
        decode = self._decode if fits else self._decode_leniently
        for message in messages:
            try:
                records.append(decode(message))
            except (ValueError, RecursionError):
                try:
                    records.append(self._decode_leniently(message))
                except ValueError as error:
                    faults[len(records)] = str(error)
                    records.append(self._record())
        return {field: self._column(records, field) for field in self._fields}, faults

    def _decode_leniently(self, message: Any) -> Any:
        """Python writes NaN and Infinity into JSON, and only its own parser takes them."""
        if len(message) > LARGEST_RECORD:
            raise ValueError(TOO_LARGE)
        try:
            value = json.loads(message.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise ValueError(f"not JSON: byte {error.start + 1} is not UTF-8") from None
        except json.JSONDecodeError as error:
            raise ValueError(
                f"not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
            ) from None
        except RecursionError:
            raise ValueError("the record is nested too deeply") from None
        if not isinstance(value, dict):
            raise ValueError(f"expected a JSON object, got {_KINDS.get(type(value), 'a number')}")
        return self._record(*map(value.get, self._attributes))

    def _column(self, records: list[Any], field: str) -> list[Any]:
        values = list(map(attrgetter(self._attributes[field]), records))
        if "." not in field:
            return values
        first, _, rest = field.partition(".")
        parents = map(attrgetter(self._attributes[first]), records)
        return [
            dig(parent, rest) if value is None else value
            for value, parent in zip(values, parents, strict=True)
        ]
