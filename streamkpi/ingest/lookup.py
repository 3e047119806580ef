"""Finds a field in a whole record, even one that is spread over a key for each class."""

from collections.abc import Callable, Mapping
from typing import Any

from streamkpi.config.class_columns import listed_in, spread_over
from streamkpi.ingest.paths import find
from streamkpi.ingest.projection import Projection
from streamkpi.metrics.values import is_missing


def finder(projection: Projection) -> Callable[[Mapping[Any, Any], str], Any]:
    """A `find` that also gathers a field with a key for each class into one mapping."""
    spread, taken = projection.spread, set(projection.fields)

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

    def find_or_gather(record: Mapping[Any, Any], field: str) -> Any:
        found = find(record, field)
        return gather(record, field) if found is None and field in spread else found

    return find_or_gather if spread else find
