"""Reads a distribution as the shares of its values that are broken, each in its own way."""

import math
from functools import partial
from typing import Literal, Self

import msgspec
import numpy as np

from streamkpi.alerts.control_limits import Scale
from streamkpi.alerts.fields.cuts import DistinctNumbers
from streamkpi.alerts.fields.fences import Fences
from streamkpi.alerts.fields.sample import Census, FieldSample
from streamkpi.alerts.fields.stuck import Runs, only_value
from streamkpi.alerts.fields.vocabulary import Vocabulary
from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.errors import shown
from streamkpi.metrics.inputs.columns import Floats

Check = Literal["missing", "text", "low", "high", "numbers", "unseen", "stuck"]

TOLERANCE = 0.25  # of a check's scale, which is four times the rise that it allows

_LEAST_RISE = 0.02
_OPEN_ENDED = 0.05  # where the baseline has this share of new categories, they are no fault
_SUBJECTS: dict[Check, str] = {
    "missing": "missing values",
    "text": "values that are no numbers, such as {},",
    "low": "values far below the usual range, such as {},",
    "high": "values far above the usual range, such as {},",
    "numbers": "numbers in place of text, such as {},",
    "unseen": "values that the baseline never saw, such as {},",
    "stuck": "values stuck at {}",
}


class QualityChecks(msgspec.Struct, array_like=True):
    """The checks that a quality rule makes of one field. Give it each window once, in order."""

    checks: list[Check]
    runs: Runs
    fences: Fences | None = None  # for a field of numbers
    vocabulary: Vocabulary | None = None  # for a field of categories
    examples: dict[Check, float | str] = {}  # the latest offending value

    @classmethod
    def of(cls, census: Census) -> Self:
        total, numbers = census.total, DistinctNumbers.of(census.total)
        present, runs = total.total_weight() - total.weight_of(MISSING), Runs.of(total, numbers)
        if not present:
            return cls(["missing"], runs)
        if 2 * numbers.counts.sum() >= present:
            return cls(["missing", "text", "low", "high", "stuck"], runs, Fences.of(numbers))
        if census.vocabulary.novel > _OPEN_ENDED * present:
            return cls(["missing", "numbers", "stuck"], runs)
        return cls(["missing", "numbers", "unseen", "stuck"], runs, None, census.vocabulary)

    @property
    def unseen_at(self) -> int | None:
        return self.checks.index("unseen") if self.vocabulary else None

    def read(self, sample: FieldSample) -> tuple[float, list[float]]:
        sketch = sample.sketch
        bins, total = sketch.numbers.bins(), sketch.total_weight()
        counts: dict[Check, float] = {"missing": sketch.weight_of(MISSING)}
        names: list[str] = []
        ends = (float(bins[0, 0]), float(bins[-1, 1])) if len(bins) else (None, None)
        value = only_value(sketch, *ends)
        is_broken = bool(self.fences and isinstance(value, float) and not self.fences.holds(value))
        if self.fences:
            names = [name for name in sketch.categories if name != MISSING]
            counts |= self._beyond(self.fences, bins)
        else:
            names = sample.unseen(self.vocabulary) if self.vocabulary else []
            counts["numbers"] = self._tally("numbers", bins)
        check: Check = "text" if self.fences else "unseen"
        counts[check] = math.fsum(map(sketch.weight_of, names))
        if names:
            self.examples[check] = min(names, key=lambda name: (-sketch.weight_of(name), name))
        self.runs.add(value, is_broken=is_broken or value in names)
        counts["stuck"] = total * self.runs.is_stuck
        if value is not None and self.runs.is_stuck:
            self.examples["stuck"] = value
        return total, [counts[check] / total for check in self.checks]

    def scale_of(self, at: int) -> Scale:
        # A season can treble the share of a heavy tail.
        return partial(_scale, 3 if self.checks[at] in ("low", "high") else 1)

    def rivals(self, at: int) -> int:
        return 1

    def is_fall(self, at: int) -> bool:
        return False

    def describe(self, at: int) -> str:
        value = self.examples.get(check := self.checks[at], "")
        text = f"{value:.7g}" if isinstance(value, float) else shown(value)
        return _SUBJECTS[check].format("infinity or a list" if value == OTHER else text)

    def _beyond(self, fences: Fences, bins: Floats) -> dict[Check, float]:
        counts: dict[Check, float] = {"low": 0, "high": 0}
        low, high = fences.limits
        if len(bins):
            if bins[0, 0] < low:
                counts["low"] = self._tally("low", bins[bins[:, 1] < low])
            if bins[-1, 1] > high:
                counts["high"] = self._tally("high", bins[bins[:, 0] > high])
            reached = bins[:, 2].cumsum()
            fences.follow(float(bins[reached.searchsorted(reached[-1] / 2), 1]))
        return counts

    def _tally(self, check: Check, bins: Floats) -> float:
        """The events in these bins. The example is their commonest value, or else their median."""
        if not len(bins):
            return 0
        counts = bins[:, 2]
        at = int(np.argmax(counts)) if counts.max() > 2 * counts.mean() else len(bins) // 2
        self.examples[check] = float(bins[at, 1])
        return float(counts.sum())


def _scale(factor: float, share: float) -> float:
    return min(factor * share + _LEAST_RISE, (1 - share) / 2) / TOLERANCE
