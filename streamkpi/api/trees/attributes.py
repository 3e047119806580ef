"""Chooses the fields that `splits` and `tree` look at, and tells numbers from categories."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamkpi.errors import ConfigError, shown, suggestion
from streamkpi.ingest.inference.field_names import is_name_for
from streamkpi.ingest.inference.sample import Sample
from streamkpi.ingest.inference.value_types import kind_of, numbers_in

UNKNOWN = "?"  # as Weka writes a missing value

_CODE = re.compile(r"\s*0[0-9]+\s*")  # such as a postcode
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{1,2}[./][0-9]{1,2}[./][0-9]{4}")
_MOSTLY = 0.9
_FEWEST_TO_JUDGE = 10
_MOST_LISTED = 10


@dataclass
class Survey:
    numeric: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)  # by the reason

    @classmethod
    def of(cls, sample: Sample, taken: Collection[str], categorical: Collection[str]) -> "Survey":
        """Of every field but those that are `taken`."""
        survey = cls()
        for name in _leaves(sample):
            values = [x for x in sample.values(name) if not (isinstance(x, str) and x == UNKNOWN)]
            if name in taken:
                continue
            if name in categorical:
                survey.categorical.append(name)
            elif reason := _why_not(name, values):
                survey.left_out.setdefault(reason, []).append(name)
            else:
                (survey.numeric if _are_numbers(values) else survey.categorical).append(name)
        if not (survey.numeric or survey.categorical):
            told = "".join(f" {note}" for note in survey.notes())
            raise ConfigError(f"{sample.source} has no other field to split on.{told}")
        return survey

    def notes(self) -> Iterator[str]:
        for reason, names in self.left_out.items():
            more = ", and more" * (len(names) > _MOST_LISTED)
            yield f"Left out {', '.join(map(shown, names[:_MOST_LISTED]))}{more}: {reason}."


def check_fields(sample: Sample, flag: str, names: Collection[str]) -> None:
    for name in names:
        if name not in sample.cells:
            advice = suggestion(name, list(sample.cells)[:40])
            raise ConfigError(f"{flag}: {sample.source} has no field {shown(name)}: {advice}")


def _leaves(sample: Sample) -> Iterator[str]:
    for name in sample.cells:
        is_parent = any(other.startswith((f"{name}.", f"{name}[")) for other in sample.cells)
        is_parent = is_parent and kind_of(sample.values(name)) in ("lists", "mappings")
        # A path through a list would turn each record into several.
        if name and not is_parent and "[*]" not in name:
            yield name


def _why_not(name: str, values: list[Any]) -> str | None:
    if kind_of(values) in ("lists", "mappings"):
        return "a value is a list or a mapping"
    is_unique = len(set(map(str, values))) > 0.95 * len(values) >= _FEWEST_TO_JUDGE
    is_named_so = is_name_for("id", name) or is_name_for("timestamp", name)
    is_text = not _are_numbers(values)
    is_dated = is_text and all(_DATE.match(str(value)) for value in values[:_FEWEST_TO_JUDGE])
    if is_dated or is_unique + is_named_so + is_text >= 2:
        return "an id or a time, unless --categorical names it"
    return None


def _are_numbers(values: list[Any]) -> bool:
    """A field with no value yet counts, since each of its values will then be read by itself."""
    if any(isinstance(x, bool) or (isinstance(x, str) and _CODE.fullmatch(x)) for x in values):
        return False
    return not values or bool(np.mean(~np.isnan(numbers_in(values))) >= _MOSTLY)
