"""Selects the fields that `splits` and `tree` may split on, each numeric or categorical."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from streamkpi.analysis.trees.rows import is_padded
from streamkpi.errors import ConfigError, shown, suggestion
from streamkpi.ingest.inference.field_names import is_name_for
from streamkpi.ingest.inference.sample import Sample
from streamkpi.ingest.inference.value_types import numbers_in, value_kind

UNKNOWN = "?"  # as Weka writes a missing value

_CODE = re.compile(r"\s*0[0-9]+\s*")  # such as a postcode
_VERSION = re.compile(r"(?i)(version|release|build|firmware)$")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{1,2}[./][0-9]{1,2}[./][0-9]{4}")
_MIN_NUMERIC_SHARE = 0.9
_MIN_VALUES = 10
_MAX_LISTED = 10
_MOST_VERSIONS = 50


class AttributeSelection:
    def __init__(
        self, sample: Sample, excluded: Collection[str], categorical: Collection[str]
    ) -> None:
        self.names: list[str] = []
        self.numeric: list[str] = []
        self.unpadded: set[str] = set()  # numeric fields in which a later 5.10 would be a code
        self._left_out: dict[str, list[str]] = {}  # by the reason
        for name in _leaves(sample):
            if name in excluded:
                continue
            values = [x for x in sample.values(name) if not (isinstance(x, str) and x == UNKNOWN)]
            if name not in categorical and (reason := _reason_to_skip(name, values)):
                self._left_out.setdefault(reason, []).append(name)
                continue
            self.names.append(name)
            if name not in categorical and _are_numbers(values) and not _are_versions(name, values):
                self.numeric.append(name)
                self.unpadded |= (
                    {name}
                    if _may_be_versions(values) and not any(map(is_padded, values))
                    else set()
                )
        if not self.names:
            notes = "".join(f" {note}" for note in self.notes())
            raise ConfigError(f"{sample.source} has no other field to split on.{notes}")

    def notes(self) -> Iterator[str]:
        for reason, names in self._left_out.items():
            more = ", and more" * (len(names) > _MAX_LISTED)
            yield f"Left out {', '.join(map(shown, names[:_MAX_LISTED]))}{more}: {reason}."


def check_fields(sample: Sample, flag: str, names: Collection[str]) -> None:
    for name in names:
        if name not in sample.cells:
            advice = suggestion(name, list(sample.cells)[:40])
            raise ConfigError(f"{flag}: {sample.source} has no field {shown(name)}: {advice}")


def _leaves(sample: Sample) -> Iterator[str]:
    for name in sample.cells:
        is_parent = any(other.startswith((f"{name}.", f"{name}[")) for other in sample.cells)
        is_parent = is_parent and value_kind(sample.values(name)) in ("lists", "mappings")
        # A path through a list would turn each record into several.
        if name and not is_parent and "[*]" not in name:
            yield name


def _reason_to_skip(name: str, values: list[Any]) -> str | None:
    if value_kind(values) in ("lists", "mappings"):
        return "a value is a list or a mapping"
    is_unique = len(set(map(str, values))) > 0.95 * len(values) >= _MIN_VALUES
    has_id_or_time_name = is_name_for("id", name) or is_name_for("timestamp", name)
    is_text = not _are_numbers(values)
    is_dated = is_text and all(_DATE.match(str(value)) for value in values[:_MIN_VALUES])
    if is_dated or is_unique + has_id_or_time_name + is_text >= 2:
        return "an id or a time, unless --categorical names it"
    return None


def _are_numbers(values: list[Any]) -> bool:
    """A field with no sampled value counts as numeric, which parses each value on its own."""
    if any(isinstance(x, bool) or (isinstance(x, str) and _CODE.fullmatch(x)) for x in values):
        return False
    return not values or bool(np.mean(~np.isnan(numbers_in(values))) >= _MIN_NUMERIC_SHARE)


def _may_be_versions(values: list[Any]) -> bool:
    return 0 < len({x for x in values if isinstance(x, str) and "." in x}) <= _MOST_VERSIONS


def _are_versions(name: str, values: list[Any]) -> bool:
    """Numbers end in a zero only where all have as many decimals."""
    widths = {len(x.strip().partition(".")[2]) for x in values if isinstance(x, str)} - {0}
    has_odd_zero = len(widths) > 1 and any(map(is_padded, values))
    return _may_be_versions(values) and (has_odd_zero or bool(_VERSION.search(name)))
