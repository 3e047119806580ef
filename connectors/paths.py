"""Finds a field in a record. A dotted name reaches into nested records."""

from collections.abc import Mapping
from typing import Any


def dig(value: Any, path: str) -> Any:
    """The value at the path, or None. A key with a dot in it wins over the nested reading."""
    if not isinstance(value, Mapping):
        return None
    found = value.get(path)
    if found is None and "." in path:
        first, _, rest = path.partition(".")
        return dig(value.get(first), rest)
    return found
