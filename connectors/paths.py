"""Finds a field in a record. A dotted name reaches into nested records."""

from collections.abc import Callable, Mapping
from typing import Any

from streamkpi.metrics.values import is_missing
from streamkpi.monitor.layout import Layout
from streamkpi.monitor.spread import listed_in, spread_over

__all__: list[str] = []


def dig(value: Any, path: str) -> Any:
    """The value at the path, or None. A key with a dot in it wins over the nested reading."""
    if not isinstance(value, Mapping):
        return None
    found = value.get(path)
    if found is None and "." in path:
        first, _, rest = path.partition(".")
        return dig(value.get(first), rest)
    return found


def finder(layout: Layout) -> Callable[[Any, str], Any]:
    """As `dig`, and gathers a field that is spread over keys into one mapping."""
    spread, taken = layout.spread, set(layout.fields)

    def gather(record: Any, field: str) -> Any:
        if not isinstance(record, Mapping):
            return None
        if keys := spread_over(field, record, taken):
            # A listed column that this record lacks is missing, as an empty cell is.
            values = {} if "*" in field else dict.fromkeys(listed_in(field))
            values |= {name: record[key] for key, name in keys.items()}
            return None if all(map(is_missing, values.values())) else values
        first, dot, rest = field.partition(".")
        return gather(record.get(first), rest) if dot and "," not in field else None

    def find(record: Any, field: str) -> Any:
        found = dig(record, field)
        return gather(record, field) if found is None and field in spread else found

    return find if spread else dig
