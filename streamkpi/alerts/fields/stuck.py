"""Tells when a field has had one value for longer than its baseline makes likely."""

from typing import Self

import msgspec

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.fields.cuts import DistinctNumbers
from streamkpi.analysis.fields import MISSING, OTHER

_COMMON = 0.1  # the least share of a value that may fill a window by chance
_MANY_VALUES = 100


class Runs(msgspec.Struct, array_like=True):
    """A run is the windows in a row that hold nothing but the same value."""

    common: list[float | str]
    # The longest run that is normal, for a rare value and for a common one. None: any is.
    allowed: tuple[int | None, int | None] = (None, None)
    value: float | str | None = None
    length: int = 0
    # What the windows since `restart` have shown:
    longest: tuple[int, int] = (0, 0)
    repeats: int = 0
    windows: int = 0

    @classmethod
    def of(cls, baseline: FieldSketch, numbers: DistinctNumbers) -> Self:
        least = _COMMON * baseline.total_weight()
        names = [name for name in baseline.heaviest() if baseline.weight_of(name) >= least]
        runs = cls([*numbers.least[numbers.counts >= least].tolist(), *names])
        # A reference has no windows to learn from, and a field with few values may seldom change.
        runs.allowed = (2, None) if len(numbers.counts) > _MANY_VALUES else (None, None)
        return runs

    @property
    def is_stuck(self) -> bool:
        allowed = self.allowed[self.value in self.common]
        return allowed is not None and self.length > allowed

    def restart(self) -> None:
        self.allowed, self.value, self.length = (None, None), None, 0
        self.longest, self.repeats, self.windows = (0, 0), 0, 0

    def add(self, value: float | str | None, *, is_broken: bool) -> None:
        """`value` is the window's only one, if so. A run of a broken one is no precedent."""
        self.length = 0 if value is None else self.length + 1 if value == self.value else 1
        self.value, self.windows = value, self.windows + 1
        if self.length and not is_broken:
            rare, common = self.longest
            is_common = value in self.common
            self.longest = (
                max(rare, self.length * (not is_common)),
                max(common, self.length * is_common),
            )
            self.repeats += self.length > 1

    def learn(self) -> None:
        """Takes the windows so far for normal. A field such as a month's number is never stuck."""
        rare, common = self.longest
        if 2 * self.repeats < self.windows:
            self.allowed = 2 * max(rare, common), 2 if common < 2 else None


def only_value(
    sketch: FieldSketch, least: float | None, greatest: float | None
) -> float | str | None:
    """The one value that a window holds besides missing ones, given the ends of its numbers."""
    names = sketch.categories.keys() - {MISSING}
    if least is not None:
        return least if least == greatest and not names else None
    return next(iter(names)) if len(names) == 1 and OTHER not in names else None
