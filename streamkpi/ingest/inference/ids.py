"""Finds the field that tells a sample's records apart."""

import re

from streamkpi.ingest.inference.field_names import is_name_for
from streamkpi.ingest.inference.sample import Sample

_ID_LIKE = re.compile(r"(?i:(^|[\W_])(id|uuid|guid))$|[a-z](Id|ID)$")
_FEWEST_RECORDS = 20


def unique_id(sample: Sample, *, has_times: bool) -> str | None:
    """A usual name for an id comes before one such as `order_id`, and a top-level field first."""
    names = [name for name in sample.cells if is_name_for("id", name)]
    # A user_id may be unique so far by chance. The time then keeps that user's records apart.
    if has_times and sample.size >= _FEWEST_RECORDS:
        names += filter(_ID_LIKE.search, sample.cells)
    names.sort(key=lambda name: "." in name)
    return next((name for name in names if _is_unique(sample, name)), None)


def _is_unique(sample: Sample, name: str) -> bool:
    """Records may share an id if they are equal throughout, as a producer's retries are."""
    first_rows: dict[str, object] = {}
    # A batch's rows are not sampled by record, and a retry may have other Kafka headers.
    columns = [
        x for field, x in sample.cells.items() if not ("[*]" in field or "@headers" in field)
    ]
    for row, value in sample.cells[name].items():
        first = first_rows.setdefault(str(value), row)
        if first != row and any(str(x.get(first)) != str(x.get(row)) for x in columns):
            return False
    is_retry_rare = len(first_rows) >= len(sample.cells[name]) / 2
    return is_retry_rare and len(sample.values(name)) > sample.size / 2
