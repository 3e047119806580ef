"""One field's distribution: a histogram of its numbers, and a table of its categories."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.analysis.fields import MOST_CATEGORIES, OTHER
from streamkpi.metrics.inputs.columns import Floats

Pair = tuple[float, float]
SketchDump = tuple[bytes, dict[str, Pair]]

DISTRIBUTION_BINS = 2048
LOSS_BINS = 1024


class FieldSketch:
    """Each value has two weights, such as its events and their losses. The second may stay 0.

    A value is a number or a category by itself, so no column needs a type, and the order of the
    values changes nothing.
    """

    def __init__(self, bins: int) -> None:
        self.numbers = Histogram(bins, True)
        self.categories: dict[str, Pair] = {}

    def add_categories(self, entries: Iterable[tuple[str, Pair]]) -> None:
        """Past the limit, the lightest are pooled."""
        known = self.categories
        for name, (first, second) in list(entries):
            before = known.get(name, (0, 0))
            known[name] = before[0] + first, before[1] + second
        if len(known) > MOST_CATEGORIES + 1:
            firsts, seconds = zip(*map(known.pop, self.heaviest()[MOST_CATEGORIES:]), strict=True)
            self.add_categories([(OTHER, (sum(firsts), sum(seconds)))])

    def add_counts(self, entries: Iterable[tuple[str, int]]) -> None:
        self.add_categories((name, (count, 0)) for name, count in entries)

    def merge(self, other: Self) -> None:
        self.numbers.merge(other.numbers)
        self.add_categories(other.categories.items())

    def dump(self) -> SketchDump:
        return self.numbers.dump(), dict(self.categories)

    def load(self, dump: SketchDump) -> Self:
        """Adds what `dump` gave."""
        self.numbers.merge_dump(dump[0])
        self.add_categories(dump[1].items())
        return self

    def weight_of(self, category: str) -> float:
        return self.categories.get(category, (0, 0))[0]

    def total_weight(self) -> float:
        named = sum(first for first, _ in self.categories.values())
        return float(self.numbers.bins()[:, 2].sum()) + named

    def heaviest(self) -> list[str]:
        """The categories but for the pool, by falling weight. Ties go by name."""
        known = self.categories
        return sorted(known.keys() - {OTHER}, key=lambda name: (-known[name][0], name))


class NumberBins:
    """A sketch's numbers by their first weight, in bins of rising value."""

    def __init__(self, sketch: FieldSketch) -> None:
        bins = sketch.numbers.bins()
        self.least, self.greatest, self.counts = bins[:, 0], bins[:, 1], bins[:, 2]
        self.before = np.concatenate(([0], np.cumsum(self.counts)))
        self.count = float(self.before[-1])

    def up_to(self, cuts: Any) -> Floats:
        """How many are at most each cut. Inside a bin, values are taken to be evenly spread."""
        cuts = np.asarray(cuts, np.float64)
        whole = np.searchsorted(self.greatest, cuts, side="right")
        counts: Floats = self.before[whole]
        inside = whole < np.searchsorted(self.least, cuts, side="right")
        bins = whole[inside]
        least, greatest = self.least[bins], self.greatest[bins]
        counts[inside] += self.counts[bins] * ((cuts[inside] - least) / (greatest - least))
        return counts
