"""Tells a ranker's log from a multilabel classifier's, whose predictions are lists too."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from streamkpi.ingest.inference.field_names import field_for, is_name_for
from streamkpi.ingest.inference.sample import Sample
from streamkpi.ingest.inference.value_types import MIN_VALUES, ValueKind
from streamkpi.metrics.inputs.items import Items

_ROWS = 200
_MOST_ITEMS = 1000
_FEWEST_RANKS = 3
_MIN_SHARE = 0.9

_NAMES = {
    "y_pred": "ranking ranked ranked_items ranked_ids recommendations recommended "
    "recommended_items recs retrieved results top_k items item_ids",
    "y_true": "relevant relevant_items relevance qrels judgments judgements clicks clicked "
    "clicked_item clicked_items click item item_id",
}


def may_hold_items(name: str) -> bool:
    return any(is_name_for(role, name, _NAMES) for role in _NAMES)


def ranking_among(
    sample: Sample, names: Collection[str], *, is_required: bool = False
) -> str | None:
    """The field that is named as rankings are, and that lists items.

    With `is_required` its name may do, so that the rejects say what is wrong with its values.
    """
    named = [x for x in names if is_name_for("y_pred", x, _NAMES) and "[*]" not in x]
    found = [x for x in named if _lengths(sample, x)] or (named if is_required else [])
    return field_for("y_pred", found, sample.source, _NAMES)


def relevance_among(sample: Sample, names: Collection[str]) -> str | None:
    return field_for("y_true", [x for x in names if "[*]" not in x], sample.source, _NAMES)


def holds_rankings(sample: Sample, field: str | None, truths: ValueKind) -> bool:
    """A classifier's truth would be a list too, and neither one item nor grades."""
    if not field or max(_lengths(sample, field), default=0) < 2:  # or a value in brackets
        return False
    is_named = is_name_for("y_pred", field, _NAMES) and not is_name_for("y_pred", field)
    return is_named or truths in ("mappings", "text", "whole numbers")


def common_length(sample: Sample, field: str | None) -> int | None:
    """The length of nearly every list, as where a ranker gives its best ten."""
    if len(lengths := _lengths(sample, field)) < MIN_VALUES:
        return None
    ((length, count),) = Counter(lengths).most_common(1)
    return length if length >= _FEWEST_RANKS and count >= _MIN_SHARE * len(lengths) else None


def _lengths(sample: Sample, field: str | None) -> list[int]:
    """Of the field's lists. Empty unless most of its values are lists of items."""
    values, errors = sample.values(field)[:_ROWS], dict[int, Any]()
    lists = Items(_MOST_ITEMS).rankings(values, errors)
    lengths: list[int] = (lists.stops - lists.starts).tolist()
    # Lists of nothing but 0 and 1 are rows of a matrix.
    if len(errors) > len(values) / 2 or {"0", "1"}.issuperset(lists.names):
        return []
    return [length for row, length in enumerate(lengths) if row not in errors]
