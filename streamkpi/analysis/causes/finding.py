"""What a search for causes returns: the causes, and a verdict."""

import math
from typing import Any, Literal, NamedTuple

import msgspec

Kind = Literal["decline", "change", "new", "mix", "shift"]
Verdict = Literal["decline", "mix", "unclear", "unchanged", "improved"]

MOST_CAUSES = 5
_MIN_RELATIVE_GAIN = 0.1

Ends = list[float | None]  # the least and the greatest number in a range, where it has them


class Cause(msgspec.Struct):
    field: str | None  # these two are None for a cause of several fields
    value: str | None
    kind: Kind
    gain: float  # bits for each recent event
    before: float | None  # the slice's loss rate, or for a shift its share
    after: float | None
    share_before: float | None
    share_after: float | None
    range: Ends | None = None
    summary: str = ""
    segment: dict[str, str] = {}
    ranges: dict[str, Ends] = {}  # for those of its fields that are numbers
    estimated: bool = False  # its figures are from a sample

    def __post_init__(self) -> None:
        if self.field is not None and self.value is not None and not self.segment:
            self.segment = {self.field: self.value}
            self.ranges = {self.field: self.range} if self.range else {}
        is_one = len(self.segment) == 1
        self.field, self.value = next(iter(self.segment.items())) if is_one else (None, None)
        self.range = self.ranges.get(self.field or "")

    def to_json(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class Finding(NamedTuple):
    verdict: Verdict
    causes: list[Cause]
    at_old_rates: float | None  # the loss that the new mix alone would give


def rounded(value: float) -> float | None:
    """To nine digits, so that the order of a sum does not show."""
    return None if math.isnan(value) else float(f"{value:.9g}")


def bits(z: float, events: float) -> float:
    """A z-score as information gain for each event."""
    return float(f"{z**2 / (2 * math.log(2) * events):.9g}")


def strongest(causes: list[Cause]) -> list[Cause]:
    causes = sorted(causes, key=lambda cause: (-cause.gain, [*cause.segment.items()]))
    return [x for x in causes[:MOST_CAUSES] if x.gain >= _MIN_RELATIVE_GAIN * causes[0].gain]
