"""Reads one list of labels, or one mapping of classes to probabilities. None if it is missing."""

import ast
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.values import has_named_index, is_missing_or_nan, read_number

_LONGEST_LITERAL = 100_000
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# NumPy prints np.str_('a') for a value, and ['a' 'b'] for an array, which Python reads as ['ab'].
_NUMPY = re.compile(rf"({_QUOTED})(\s+(?=['\"]))?|\bnp\.(?:str_|u?int\d+|float\d+)(?=\()|\b(nan)\b")
# [0.2 0.8], array([0.2, 0.8], dtype=float32), a tensor's likewise, and PostgreSQL's {0.2,0.8}.
_ARRAY = re.compile(
    r"\s*(?:array\(|tensor\()?[\[{](\s*+[-+.\dn][-+.,\deEna\s]*+)[\]}](?:[^\]]*\))?\s*"
)


def read_probability(field: str, value: object) -> float | None:
    number = read_number(field, value)
    if number is not None and not 0 <= number <= 1:
        raise InvalidEvent(f"{field} must be from 0 to 1, got {number}")
    return number


def read_collection(field: str, value: object) -> Collection[object] | None:
    if type(value) is list:
        return value
    if is_missing_or_nan(value):
        return None
    value = parse_names(value)
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) != 1
    if is_scalar or isinstance(value, Mapping) or not isinstance(value, Collection):
        raise InvalidEvent(f'{field} must be a list of labels, such as ["a"], got {shown(value)}')
    return list(value)


def read_mapping(field: str, value: Any) -> Mapping[object, object] | None:
    if type(value) is dict:
        return value
    if is_missing_or_nan(value):
        return None
    if has_named_index(value):
        return dict(value.items())
    if not isinstance(value := parse_literal(value), Mapping):
        hint = ": a predicted label goes in y_pred" if isinstance(value, bool | str) else ""
        raise InvalidEvent(
            f"{field} must map each class to its probability, got {shown(value)}{hint}"
        )
    return value


def has_scores(value: object) -> bool:
    """Whether a score, or any class's in a mapping, is given. NaN is none."""
    value = parse_literal(value)
    return not all(
        map(is_missing_or_nan, value.values() if isinstance(value, Mapping) else [value])
    )


def parse_names(value: object) -> object:
    """As `parse_literal`, where the cell lists labels or ids. As a number, 007 would become 7."""
    if not isinstance(value, str):
        return value
    if value.strip() == "{}":  # PostgreSQL's empty array
        return []
    is_unquoted = value.lstrip().startswith("{")  # PostgreSQL writes text without quotes

    def read(text: str) -> object:
        number = _as_number(text)
        return text if str(number) != text and (is_unquoted or text.isdecimal()) else number

    return parse_literal(value, read)


def _as_number(text: str) -> float:
    """A whole number stays exact, however long."""
    return int(text) if text.removeprefix("-").isdecimal() else float(text)


def parse_literal(value: object, read_item: Callable[[str], object] = _as_number) -> object:
    """A list or a mapping in a cell of a table, as JSON or as pandas writes it."""
    if isinstance(value, str) and (array := _ARRAY.fullmatch(value)):
        with suppress(ValueError):
            return list(map(read_item, array[1].replace(",", " ").split()))
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{", "set()"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    if len(value) > _LONGEST_LITERAL:
        return value
    plain = _NUMPY.sub(_as_python, value.strip())
    try:
        return ast.literal_eval(plain)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value


def _as_python(match: re.Match[str]) -> str:
    return "None" if match[3] else (match[1] or "") + "," * bool(match[2])
