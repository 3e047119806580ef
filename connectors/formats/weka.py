"""Weka's predictions in CSV: 2:no is the class no, 1:? is unknown, and * marks the likeliest."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

from streamkpi.ingest.columns import as_coded, as_values
from streamkpi.ingest.source import Batch

_NUMBERED = re.compile(r"\s*'?(\d+):(.*?)'?\s*")
_PART = "@weka "


def weka_columns(names: list[str]) -> dict[str, list[int]]:
    """The columns that `WekaClasses` needs. There are none if the header is not Weka's."""
    places = {name.lower(): at for at, name in enumerate(names)}
    if not places.keys() >= {"inst#", "actual", "predicted"}:
        return {}
    found: dict[str, int] = {
        x: places[x] for x in ("actual", "predicted", "prediction") if x in places
    }
    if (first := places.get("distribution")) is not None:  # only its first column has a name
        more = takewhile(lambda at: not names[at], range(first + 1, len(names)))
        found |= {str(number): at for number, at in enumerate([first, *more], 1)}
    return {_PART + name: [at] for name, at in found.items()}


class WekaClasses:
    """Learns each number's class from the labels, since the header does not name them."""

    def __init__(self, positive: object) -> None:
        self._keeps_numbers = bool(_NUMBERED.fullmatch(str(positive)))
        self._names: dict[str, str] = {}

    def read(self, batch: Batch, wanted: dict[str, list[int]]) -> Batch:
        parts = {x.removeprefix(_PART): batch.columns[x] for x in wanted if x.startswith(_PART)}
        if not parts:
            return batch
        read: dict[str, list[Any]] = {x: self._labels(parts[x]) for x in ("actual", "predicted")}
        if "prediction" in parts:
            pairs = zip(read["predicted"], as_values(parts["prediction"]), strict=True)
            read["prediction"] = [[_scored(label, p)] if label else None for label, p in pairs]
        if numbers := list(filter(str.isdecimal, parts)):
            classes = [self._names.get(number, f"{number}:") for number in numbers]
            rows = zip(*(as_values(parts[number]) for number in numbers), strict=True)
            read["1"] = [list(map(_scored, classes, row)) for row in rows]
        at = {wanted[_PART + name][0]: column for name, column in read.items()}
        own = (name for name in wanted if not name.startswith(_PART))
        return replace(batch, columns={x: at.get(wanted[x][0], batch.columns[x]) for x in own})

    def _labels(self, column: Any) -> list[str | None]:
        coded = as_coded(column)
        labels = list(map(self._label, coded.distinct))
        return [labels[code] for code in coded.codes.tolist()]

    def _label(self, text: str | None) -> str | None:
        if not (numbered := _NUMBERED.fullmatch(text or "")):
            return None if (text or "").strip() == "?" else text
        if numbered[2] == "?":
            return None
        self._names[numbered[1]] = name = (
            numbered[0].strip() if self._keeps_numbers else numbered[2]
        )
        return name


def _scored(label: str, cell: str | None) -> dict[str, str | None]:
    score = (cell or "?").strip("* ").replace(",", ".")
    return {"label": label, "score": None if score == "?" else score}
