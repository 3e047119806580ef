"""A whole table as one JSON object, as pandas' `to_json` writes it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from streamkpi.ingest.json_text import parse_json

LARGEST_TABLE = 64 * 2**20
# An object of objects, or the orient "split".
TABLE_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*(?:"[^"]*"\s*:\s*\{\s*"|"columns"\s*:\s*\[)')

_INDEX = re.compile(r"-?[0-9][-0-9T:.Z+ ]*")  # a row's number or time
_FEWEST_NAMED_ROWS = 20


def table_as_lines(text: bytes, encoding: str) -> bytes | None:
    """A record on each line. None if the text is no table, but an ordinary record."""
    try:
        lines = (json.dumps(row).encode() + b"\n" for row in _rows(parse_json(text, encoding)))
        return b"".join(lines) or None
    except (ValueError, TypeError):
        return None


def _rows(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The index has lost its name, and is called `index`."""
    if table.keys() - {"index"} == {"columns", "data"}:
        index = table.get("index", range(len(table["data"])))
        for name, row in zip(index, table["data"], strict=True):
            yield {"index": name, **dict(zip(map(str, table["columns"]), row, strict=True))}
        return
    first = next(iter(table.values()))
    if len(table) < 2 or not all(
        type(x) is dict and x.keys() == first.keys() for x in table.values()
    ):
        return
    has_index = [all(map(_INDEX.fullmatch, keys)) for keys in (table, first)]
    if not any(has_index) and max(len(table), len(first)) < _FEWEST_NAMED_ROWS:
        return
    if has_index[0] if any(has_index) else len(table) > len(first):  # the orient "index"
        yield from ({"index": name, **row} for name, row in table.items())
    else:
        yield from ({"index": row, **{name: x[row] for name, x in table.items()}} for row in first)
