"""Field paths, such as `meta.time`, `scores[1]`, `rows[*].score` and `new_name | old_name`."""

import base64
import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamkpi.ingest.json_text import DEEPEST, is_too_deep
from streamkpi.ingest.server_outputs import lines_in, rows_in
from streamkpi.metrics.inputs.compounds import parse_literal
from streamkpi.metrics.values import defensive_copy

ROW = "@row"  # a row's number in its batch, from 0
ROWS = "@rows"  # a step to the rows of a model server's flat output
ITEMS = "[:]"  # a step to a list's items that keeps them one value, where [*] makes them rows

_ALTERNATIVE = re.compile(r'(?:\["[^"]*+"\]|[^|])++')
_STEP = re.compile(
    r'\["(?P<quoted>[^"]*+)"\]|\[(?P<index>-?[0-9]{1,9}|\*)\]|(?P<items>\[:\])'
    r"|\.(?P<name>[^.\[\]]+)"
)
_INDEX = re.compile(r"-?[0-9]{1,9}")
_PLAIN_NAME = re.compile(r"[^.\[\]|]+(?<!\s)")


@dataclass(frozen=True, slots=True)
class Several:
    """A field's values in a record that holds a batch of rows, one for each row."""

    values: list[Any]


class Step(NamedTuple):
    key: str | None  # None takes every item
    item: int | None
    rest: str | None  # the path from here on, since a key with dots in it wins


class Route(NamedTuple):
    root: str
    steps: tuple[Step, ...]


@lru_cache(1024)
def routes_of(field: str) -> tuple[Route, ...]:
    """The field's alternative paths, in order. Empty for a plain name, or for an invalid path."""
    routes = [_route(text.strip()) for text in _ALTERNATIVE.findall(field)]
    if None in routes or routes == [Route(field.strip(), ())]:
        return ()
    return tuple(filter(None, routes))


def roots_of(field: str) -> set[str]:
    """The keys of a record that the field may be in."""
    return {route.root for route in routes_of(field)} or {field}


def has_batches(field: str) -> bool:
    return any(step.key is None for route in routes_of(field) for step in route.steps)


def find(record: Mapping[Any, Any], field: str) -> Any:
    """The field's value, or None."""
    found = record.get(field)
    for root, steps in routes_of(field):
        if not is_absent(found):
            break
        found = walk(record.get(root), steps)
    return found


def is_absent(value: object) -> bool:
    return value is None or (type(value) is str and not value)


def walk(value: Any, steps: tuple[Step, ...]) -> Any:
    for at, (key, item, rest) in enumerate(steps):
        if key == ROWS:
            value = rows_in(lines_in(value) or _as_container(value, in_lines=False))
            continue
        if key == ITEMS:
            items, inner = _as_container(value, in_lines=False), steps[at + 1 :]
            return [walk(each, inner) for each in items] if isinstance(items, list) else None
        if type(value) is not dict:
            value = _as_container(value, in_lines=key is None)
            if isinstance(value, list) and key is None:
                return Several([defensive_copy(walk(each, steps[at + 1 :])) for each in value])
            if isinstance(value, list) and item is not None and -len(value) <= item < len(value):
                value = value[item]
                continue
            if not isinstance(value, Mapping):
                return None
        if rest and (found := value.get(rest)) is not None:
            return found
        if key == "data" and value.get("encoding") == "BASE64":  # as SageMaker wraps payloads
            value = _from_base64(value.get(key))
        else:
            value = value.get(key if item is None or key in value else item)
    return value


def paths_in(record: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each value in a record, with its path. The items of a list share one path."""
    if path:
        yield path, record
    if depth == DEEPEST:
        return
    if isinstance(record, Mapping):
        for key, value in record.items():
            is_plain = not path or _PLAIN_NAME.fullmatch(str(key))
            step = f"{'.' if path else ''}{key}" if is_plain else f'["{key}"]'
            yield from paths_in(value, path + step, depth + 1)
    elif isinstance(record, list):
        for item in record:
            if isinstance(item, Mapping):
                yield from paths_in(item, path and f"{path}[*]", depth + 1)


def _route(text: str) -> Route | None:
    text = text if text.startswith("[") else f".{text}"
    matches = list(_STEP.finditer(text))
    if sum(len(match[0]) for match in matches) != len(text) or len(matches) > DEEPEST:
        return None
    steps = []
    for match in matches:
        key = None if match["index"] == "*" else match[match.lastgroup or 0]
        item = int(key) if key and not match["quoted"] and _INDEX.fullmatch(key) else None
        has_rest = match["name"] and match.end() < len(text)
        steps.append(Step(key, item, text[match.start() + 1 :] if has_rest else None))
    return None if steps[0].key is None else Route(steps[0].key, tuple(steps[1:]))


def _as_container(value: Any, *, in_lines: bool) -> Any:
    """The value as a list or a mapping, if it encodes one. A string may hold JSON or CSV."""
    if isinstance(value, str):
        text = value.strip()
        with suppress(ValueError, csv.Error):
            if text.startswith(("{", "[", "array(", "tensor(")):
                return None if is_too_deep(text.encode()) else parse_literal(text)
            if in_lines:
                return text.splitlines()
            if "\n" not in text:  # one cell of several rows would lose the others
                return next(csv.reader([text], skipinitialspace=True))
        return None
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list) and value and all(type(each) is tuple for each in value):
        with suppress(ValueError, TypeError):
            if type(value[0][:1] and value[0][0]) is str:
                return dict(value)  # Arrow's form of a map
    return list(value) if isinstance(value, tuple) else value


def _from_base64(text: Any) -> Any:
    try:
        return base64.b64decode(text, validate=True).decode()
    except (ValueError, TypeError):
        return None
