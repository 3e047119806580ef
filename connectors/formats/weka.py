"""Weka's predictions in CSV: 2:no is the class no, 1:? is unknown, and * marks the likeliest."""

import re
from dataclasses import replace
from typing import Any

from streamkpi.ingest.columns import as_coded, as_values
from streamkpi.ingest.source import Batch

_START = ["inst#", "actual", "predicted", "error"]
_NUMBERED = re.compile(r"'?(\d+):(.*?)'?")
_PART = "@weka {}"


def weka_columns(names: list[str]) -> dict[str, list[int]]:
    """The columns that `WekaClasses` needs. There are none if the header is not Weka's."""
    if names[:4] != _START or len(names) < 5:
        return {_PART.format(1): [1]} if names == _START else {}
    width = 5 + next((at for at, name in enumerate(names[5:]) if name), len(names) - 5)
    return {_PART.format(at): [at] for at in range(1, width)}


class WekaClasses:
    """Learns each number's class from the labels, since the header does not name them."""

    def __init__(self, positive: object) -> None:
        self._keeps_numbers = bool(_NUMBERED.fullmatch(str(positive)))
        self._names: dict[int, str] = {}

    def read(self, batch: Batch, wanted: dict[str, list[int]], names: list[str]) -> Batch:
        parts = [batch.columns[name] for name in weka_columns(names)]
        read: dict[int, list[Any]] = dict(enumerate(map(self._labels, parts[:2]), 1))
        if names[4:5] == ["prediction"]:
            pairs = zip(read[2], as_values(parts[3]), strict=True)
            read[4] = [[_scored(label, p)] if label else None for label, p in pairs]
        elif names[4:5] == ["distribution"]:
            classes = [self._names.get(at, f"{at}:") for at in range(1, len(parts) - 2)]
            rows = zip(*map(as_values, parts[3:]), strict=True)
            read[4] = [list(map(_scored, classes, row)) for row in rows]
        own = (name for name in batch.columns if not name.startswith("@weka"))
        return replace(batch, columns={x: read.get(wanted[x][0], batch.columns[x]) for x in own})

    def _labels(self, column: Any) -> list[str | None]:
        coded = as_coded(column)
        labels = list(map(self._label, coded.distinct))
        return [labels[code] for code in coded.codes.tolist()]

    def _label(self, text: str | None) -> str | None:
        if not (numbered := _NUMBERED.fullmatch(text or "")):
            return None if text == "?" else text
        if numbered[2] == "?":
            return None
        self._names[int(numbered[1])] = name = numbered[0] if self._keeps_numbers else numbered[2]
        return name


def _scored(label: str, cell: str | None) -> dict[str, str | None]:
    return {"label": label, "score": None if cell in (None, "?") else str(cell).removeprefix("*")}
