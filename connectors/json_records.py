"""Decodes JSON objects into columns. One bad message costs only itself."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from streamkpi.connectors.paths import dig, finder
from streamkpi.metrics.columns import Faults
from streamkpi.monitor.layout import Layout
from streamkpi.monitor.source import LARGEST_RECORD, TOO_LARGE

__all__: list[str] = []

_KINDS = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class JsonDecoder:
    def __init__(self, layout: Layout) -> None:
        self._fields = fields = layout.fields
        self._find = finder(layout) if layout.spread else None
        self._keys = list(dict.fromkeys([*fields, *(field.partition(".")[0] for field in fields)]))
        # A struct of the wanted keys lets msgspec skip the rest without building them.
        slots = [
            (f"key{at}", Any, msgspec.field(default=None, name=key))
            for at, key in enumerate(self._keys)
        ]
        try:
            self._decode = msgspec.json.Decoder(msgspec.defstruct("Record", slots, gc=False)).decode
        except ValueError:  # a key with a quote or a backslash in it
            self._decode = _refuse

    def decode(self, messages: Sequence[bytes]) -> tuple[dict[str, list[Any]], Faults]:
        if self._find:
            return self._decode_whole(messages, self._find)
        values: list[Any] = []  # row after row
        faults: Faults = {}
        width = len(self._keys)
        decode = self._decode if max(map(len, messages), default=0) <= LARGEST_RECORD else _refuse
        for message in messages:
            try:
                values += astuple(decode(message))
            except (ValueError, RecursionError):
                try:
                    values += map(_parse_leniently(message).get, self._keys)
                except ValueError as error:
                    faults[len(values) // width] = str(error)
                    values += [None] * width
        by_key = {key: values[at::width] for at, key in enumerate(self._keys)}
        return {field: _column(by_key, field) for field in self._fields}, faults

    def _decode_whole(
        self, messages: Sequence[bytes], find: Callable[[Any, str], Any]
    ) -> tuple[dict[str, list[Any]], Faults]:
        """For when the wanted keys are not known beforehand."""
        records: list[Any] = []
        faults: Faults = {}
        for message in messages:
            try:
                records.append(_parse_leniently(message))
            except ValueError as error:
                faults[len(records)] = str(error)
                records.append(None)
        return {field: [find(each, field) for each in records] for field in self._fields}, faults


def is_json_object(text: bytes) -> bool:
    try:
        _parse_leniently(text)
    except ValueError:
        return False
    return True


def _refuse(message: Any, /) -> Any:
    raise ValueError


def _parse_leniently(message: bytes) -> dict[str, Any]:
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
    return value


def _column(by_key: dict[str, list[Any]], field: str) -> list[Any]:
    if "." not in field:
        return by_key[field]
    first, _, rest = field.partition(".")
    return [
        dig(parent, rest) if value is None else value
        for value, parent in zip(by_key[field], by_key[first], strict=True)
    ]
