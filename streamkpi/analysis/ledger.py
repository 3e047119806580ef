"""Two weights for each value of a field, such as its events and their losses."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.analysis.fields import MOST_CATEGORIES, OTHER

Pair = tuple[float, float]
LedgerDump = tuple[bytes, dict[str, Pair]]

_BINS = 1024


class Ledger:
    def __init__(self) -> None:
        self.numbers = Histogram(_BINS, True)
        self.categories: dict[str, Pair] = {}

    def add_categories(self, entries: Iterable[tuple[str, Pair]]) -> None:
        """Past the limit, the lightest are pooled."""
        known = self.categories
        for name, (first, second) in list(entries):
            before = known.get(name, (0, 0))
            known[name] = before[0] + first, before[1] + second
        if len(known) > MOST_CATEGORIES + 1:
            ranked = sorted(known.keys() - {OTHER}, key=lambda name: (-known[name][0], name))
            rest = np.sum([known.pop(name) for name in ranked[MOST_CATEGORIES:]], axis=0)
            self.add_categories([(OTHER, tuple(rest.tolist()))])

    def merge(self, other: Self) -> None:
        self.numbers.merge(other.numbers)
        self.add_categories(other.categories.items())

    def dump(self) -> LedgerDump:
        return self.numbers.dump(), dict(self.categories)

    def merge_dump(self, dump: LedgerDump) -> Self:
        self.numbers.merge_dump(dump[0])
        self.add_categories(dump[1].items())
        return self
