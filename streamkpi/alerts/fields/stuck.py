"""Tells when a field has had one value for longer than its baseline makes likely."""

from typing import Self

import msgspec

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.fields.cuts import DistinctNumbers, edges_of
from streamkpi.analysis.fields import MISSING, OTHER

_COMMON = 0.1  # the least share of a value that may fill a window by chance
_MANY_VALUES = 100
_SHORT = 2  # the longest normal run in a field that varies
_VARIED_WINDOWS, _FEWEST_WINDOWS = 3, 8


class Runs(msgspec.Struct, array_like=True):
    """A run is the windows in a row that hold nothing but the same value."""

    common: list[tuple[float, float] | str]  # a number is known only by its bin's edges
    # The longest run that is normal, for a rare value and for a common one. None allows any.
    allowed: tuple[int | None, int | None] = (None, None)
    value: float | str | None = None
    length: int = 0
    # With reference data: so many more windows with several values show that the field varies.
    unproven: int = 0
    # While it learns: each run's length, and whether its value is common. No value is a run of 0.
    seen: list[tuple[int, bool]] | None = None

    @classmethod
    def of(cls, baseline: FieldSketch, numbers: DistinctNumbers) -> Self:
        least = _COMMON * baseline.total_weight()
        names = [name for name in baseline.heaviest() if baseline.weight_of(name) >= least]
        heavy = numbers.only(numbers.counts >= least)
        runs = cls([*map(edges_of, heavy.least, heavy.greatest), *names])
        # A reference has no windows to learn from. Values that repeat there may be set once a day.
        is_fine = (numbers.counts <= 2) | (numbers.least < numbers.greatest)
        if is_fine.sum() > max(_MANY_VALUES, len(is_fine) / 2):
            runs.allowed = _SHORT, None
        else:
            runs.unproven = _VARIED_WINDOWS
        return runs

    @property
    def is_stuck(self) -> bool:
        allowed = self.allowed[self._is_common(self.value)]
        return allowed is not None and self.length > allowed

    def restart(self) -> None:
        """Forgets what is normal, to learn it from the windows that follow."""
        self.allowed, self.value, self.length = (None, None), None, 0
        self.unproven, self.seen = 0, []

    def add(self, value: float | str | None, *, is_broken: bool) -> None:
        """`value` is the window's only value, or None. A broken one is not learnt as normal."""
        self.length = 0 if value is None else self.length + 1 if value == self.value else 1
        self.value = value
        if self.unproven and value is None:
            self.unproven -= 1
            self.allowed = self.allowed if self.unproven else (_SHORT, None)
        if self.seen is not None and not is_broken:
            if self.length > 1 and self.seen:
                self.seen.pop()
            self.seen.append((self.length, self._is_common(value)))

    def learn(self) -> bool:
        """Takes the windows so far for normal. False if they are nearly all one run."""
        runs, self.seen = sorted(self.seen or []), None
        if runs[1:] and runs[-1][0] > 4 * max(runs[-2][0], 1):  # it was stuck then too
            runs.pop()
        windows = sum(max(length, 1) for length, _ in runs)
        # A field such as the month's number is never stuck.
        if 2 * sum(max(length - 1, 0) for length, _ in runs) < windows:
            longest = runs[-1][0]
            is_steady = any(length > 1 and is_common for length, is_common in runs)
            self.allowed = 3 * longest if longest > 1 else _SHORT, None if is_steady else _SHORT
        return len(runs) > 1 and windows >= _FEWEST_WINDOWS

    def _is_common(self, value: float | str | None) -> bool:
        if isinstance(value, float):
            return any(x[0] <= value <= x[1] for x in self.common if not isinstance(x, str))
        return value in self.common


def only_value(
    sketch: FieldSketch, least: float | None, greatest: float | None
) -> float | str | None:
    """The one value that a window holds besides missing ones, given the ends of its numbers."""
    names = sketch.categories.keys() - {MISSING}
    if least is not None:
        return least if least == greatest and not names else None
    return next(iter(names)) if len(names) == 1 and OTHER not in names else None
