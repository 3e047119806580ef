"""Gathers the evidence that a series has risen past its baseline, and then that it is back."""

import math

import msgspec

from streamkpi.alerts.lines import LARGEST_STEP, Lines


class Level(msgspec.Struct, array_like=True, frozen=True):
    """The mean of some windows."""

    windows: int = 0
    events: float = 0.0
    mean: float = 0.0

    def plus(self, events: float, mean: float) -> "Level":
        total = self.events + events
        return Level(self.windows + 1, total, self.mean + (mean - self.mean) * (events / total))


class Cusum(msgspec.Struct, array_like=True):
    lines: Lines
    evidence: float = 0.0
    is_open: bool = False
    recent: Level = Level()  # the last windows that have each raised the evidence, or the last one
    high: Level = Level()  # those that have held it at its limit

    def update(self, count: float, mean: float, limit: float, *, may_open: bool = True) -> None:
        line = self.lines.clear if self.is_open else self.lines.alert
        step = min(self.lines.weight(count) * (mean - line), LARGEST_STEP)
        step = max(step, -LARGEST_STEP) if self.is_open else step
        is_rising = (
            step > 0 and self.recent.mean > line and self.evidence < limit and not self.is_open
        )
        self.recent = (self.recent if is_rising else Level()).plus(count, mean)
        self.evidence = min(max(self.evidence + step, 0.0), limit)
        if self.evidence == limit and (may_open or self.is_open):
            self.open(limit)
            self.high = self.high.plus(count, mean)
        elif not self.evidence:
            self.is_open = False

    def open(self, limit: float) -> None:
        if not self.is_open:
            self.high = Level()
        self.evidence, self.is_open = limit, True

    @property
    def was_plain(self) -> bool:
        """Whether the last episode stood so high that no trough of a cycle could have hidden it."""
        lines, high = self.lines, self.high
        doubt = 3 * lines.wander + 2 * math.sqrt(lines.variance / max(high.events, 1))
        return high.mean > lines.clear + 0.2 * lines.scale + doubt
