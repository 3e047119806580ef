"""How a prediction or a feature is distributed: a histogram of its numbers, and its categories.

Each value is one or the other by itself, so no column needs a type, and order changes nothing.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.analysis.fields import MOST_CATEGORIES, OTHER
from streamkpi.metrics.inputs.columns import Floats

Dump = tuple[bytes, dict[str, int]]

_BINS = 2048


class Profile:
    def __init__(self) -> None:
        self._histogram = Histogram(_BINS, True)
        self.categories: Counter[str] = Counter()

    def add_numbers(self, numbers: Floats) -> None:
        self._histogram.add(numbers)

    def add_categories(self, counts: Mapping[str, int]) -> None:
        self.categories.update(counts)
        if len(self.categories) > MOST_CATEGORIES + 1:
            pooled = self.categories.pop(OTHER, 0) + self.categories.total()
            self.categories = Counter(dict(self.commonest(MOST_CATEGORIES)))
            self.categories[OTHER] = pooled - self.categories.total()

    def merge(self, other: "Profile") -> None:
        self._histogram.merge(other._histogram)
        self.add_categories(other.categories)

    def dump(self) -> Dump:
        return self._histogram.dump(), dict(self.categories)

    def merge_dump(self, dump: Dump) -> None:
        self._histogram.merge_dump(dump[0])
        self.add_categories(dump[1])

    def commonest(self, most: int) -> list[tuple[str, int]]:
        """Ties go by name, and not by which came first."""
        named = (item for item in self.categories.items() if item[0] != OTHER)
        return sorted(named, key=lambda item: (-item[1], item[0]))[:most]

    def numbers(self) -> "Numbers":
        return Numbers(self._histogram.bins())

    def count(self) -> float:
        return self.numbers().count + self.categories.total()


class Numbers:
    """A histogram's bins, by rising value."""

    def __init__(self, bins: Floats) -> None:
        self.least, self.greatest, self.counts = bins[:, 0], bins[:, 1], bins[:, 2]
        self.before = np.concatenate(([0], np.cumsum(self.counts)))
        self.count = float(self.before[-1])

    def up_to(self, cuts: Any) -> Floats:
        """How many are at most each cut. Inside a bin, they are taken to be evenly spread."""
        cuts = np.asarray(cuts, np.float64)
        whole = np.searchsorted(self.greatest, cuts, side="right")
        counts: Floats = self.before[whole]
        inside = whole < np.searchsorted(self.least, cuts, side="right")
        bins = whole[inside]
        least, greatest = self.least[bins], self.greatest[bins]
        counts[inside] += self.counts[bins] * ((cuts[inside] - least) / (greatest - least))
        return counts
