"""Gathers the evidence that a series has risen past its baseline, and then that it is back."""

import math

import msgspec

from streamkpi.alerts.lines import LARGEST_STEP, Lines


class Cusum(msgspec.Struct, array_like=True):
    lines: Lines
    evidence: float = 0.0
    is_open: bool = False
    # The events, and their sum, in the windows that have held the evidence at its limit.
    high_count: float = 0.0
    high_sum: float = 0.0

    def update(self, count: float, mean: float, limit: float, *, may_open: bool = True) -> None:
        lines = self.lines
        step = min(lines.weight(count) * (mean - self._line), LARGEST_STEP)
        step = max(step, -LARGEST_STEP) if self.is_open else step
        self.evidence = min(max(self.evidence + step, 0.0), limit)
        if self.evidence == limit and (may_open or self.is_open):
            self.open(limit)
            self.high_count += count
            self.high_sum += count * min(mean, lines.alert + 1e6 * (lines.alert - lines.mean))
        elif not self.evidence:
            self.is_open = False

    def open(self, limit: float) -> None:
        if not self.is_open:
            self.high_count = self.high_sum = 0.0
        self.evidence, self.is_open = limit, True

    @property
    def was_plain(self) -> bool:
        """Whether the last episode stood so high that no trough of a cycle could have hidden it."""
        if not self.high_count:
            return False
        lines = self.lines
        doubt = 3 * lines.wander + 2 * math.sqrt(lines.variance / self.high_count)
        return self.high_sum / self.high_count > lines.clear + 0.2 * lines.scale + doubt

    @property
    def _line(self) -> float:
        return self.lines.clear if self.is_open else self.lines.alert
