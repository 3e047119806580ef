"""Splits a model server's flat output into its rows."""

import csv
import re
from collections.abc import Mapping
from typing import Any

from streamkpi.ingest.json_text import is_too_deep
from streamkpi.metrics.inputs.compounds import parse_literal

_SCORE = re.compile(r"-?[0-9]*(\.[0-9]*[1-9][0-9]*|(\.[0-9]*)?[eE]-[0-9]+)")
_FLOAT = re.compile(r"[0-9]*(\.[0-9]+|(\.[0-9]*)?[eE]-[0-9]+)")


def rows_in(value: Any) -> list[Any] | None:
    """Of a list, of an object's `predictions`, or of a tensor with a `shape` and flat `data`."""
    value = value.get("predictions", value) if isinstance(value, Mapping) else value
    if isinstance(value, list):
        return [x.get("score", x) if type(x) is dict and "label" not in x else x for x in value]
    if not isinstance(value, Mapping):
        return None
    shape, data = value.get("shape"), value.get("data")
    if not (isinstance(shape, list) and isinstance(data, list) and shape):
        return None
    count = shape[0]
    if type(count) is not int or count == len(data):
        return data
    width, rest = divmod(len(data), count) if count > 0 else (0, 0)
    return (
        [data[at : at + width] for at in range(0, len(data), width)] if width and not rest else None
    )


def lines_in(value: Any) -> list[Any] | None:
    """The rows of JSON Lines, or of CSV with its rows split by lines or else by commas."""
    if not isinstance(value, str) or not (lines := value.strip().splitlines()):
        return None
    if lines[0].startswith(("{", "[")):
        is_one_to_a_line = len(lines) > 1 and lines[0].rstrip().endswith(("}", "]"))
        is_plain = is_one_to_a_line and not any(
            is_too_deep(x.encode(errors="replace")) for x in lines
        )
        return list(map(parse_literal, lines)) if is_plain else None
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, skipinitialspace=True)]
    except csv.Error:
        return None
    if len(rows) == 1 and not (_has_label(rows[0]) or rows[0][-1].startswith("[")):
        return rows[0]
    return list(map(_output_in, rows))


def _has_label(cells: list[str]) -> bool:
    """Whether the line is a label and its probability, as Autopilot's is, and not two rows."""
    if len(cells) != 2 or _SCORE.fullmatch(cells[0]) or not _FLOAT.fullmatch(cells[1]):
        return False
    # 1.0 may be a saturated score, so it is a label only where it agrees with the probability.
    is_high = float(f"0{cells[1]}") >= 0.5
    return cells[0] not in ("0.0", "1.0") or (cells[0] == "1.0") == is_high


def _output_in(cells: list[str]) -> Any:
    """Of two cells, the second is the positive class's score, after a label or the other's."""
    lists: list[Any] = [parse_literal(cell) for cell in cells if cell.startswith("[")]
    if len(lists) == 2 and all(isinstance(x, list) for x in lists):  # Autopilot's labels and scores
        return dict(zip(map(str, lists[0]), lists[1], strict=False))
    if lists or len(cells) <= 2:
        return cells[-1] if cells else None
    return f"[{','.join(cells)}]"
