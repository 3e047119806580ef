"""Reads one list of labels, or one mapping of classes to probabilities. None if it is missing."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from streamkpi.errors import InvalidEvent, shown
from streamkpi.metrics.values import is_missing_or_nan, read_number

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
    value = parse_literal(value)
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) != 1
    if is_scalar or isinstance(value, Mapping) or not isinstance(value, Collection):
        raise InvalidEvent(f'{field} must be a list of labels, such as ["a"], got {shown(value)}')
    return list(value)


def read_mapping(field: str, value: object) -> Mapping[object, object] | None:
    if type(value) is dict:
        return value
    if is_missing_or_nan(value):
        return None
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


def parse_literal(value: object) -> object:
    """A list or a mapping in a cell of a table, as JSON or as pandas writes it."""
    if isinstance(value, str) and (array := _ARRAY.fullmatch(value)):
        with suppress(ValueError):
            numbers = array[1].replace(",", " ").split()
            return [int(x) if x.isdecimal() else float(x) for x in numbers]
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
