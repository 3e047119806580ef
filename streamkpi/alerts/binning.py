"""Cuts a baseline's distribution into a few bins, whose shares can then be compared."""

import math
import zlib
from typing import Self

import msgspec
import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.analysis.fields import OTHER
from streamkpi.analysis.sketch import NumberBins
from streamkpi.errors import shown

_GROUPS = 5


class Binning(msgspec.Struct, array_like=True):
    """The numbers up to each cut, those above the last, each category, and then all the rest."""

    cuts: list[float]
    categories: list[str]
    points: list[int]  # the bins that hold one number
    groups: int = 1  # the bins that the rest are spread over

    @classmethod
    def of(cls, baseline: FieldSketch, quantiles: int, most_categories: int) -> Self:
        numbers = NumberBins(baseline)
        ranks = numbers.count * np.arange(1, quantiles) / quantiles
        bins = np.unique(np.searchsorted(numbers.before[1:], ranks[ranks > 0]))
        cuts = {float(numbers.greatest[at]) for at in bins}
        # A value that fills a bin by itself would otherwise hide its neighbours below.
        heavy = [at for at in bins if numbers.counts[at] * quantiles > numbers.count]
        edges = sorted(cuts | {float(np.nextafter(numbers.least[at], -np.inf)) for at in heavy})
        points = [edges.index(numbers.greatest[at]) for at in heavy]
        return cls(edges, baseline.heaviest()[:most_categories], points)

    def without_chance_categories(self, baseline: FieldSketch) -> Self:
        """Among many categories, some are in the top by chance, and the rest would seem to rise.

        So those join the rest, which is cut into groups to show a rise in any of its values.
        """
        if not (others := baseline.heaviest()[len(self.categories) :]):
            return self
        least = (next_count := baseline.weight_of(others[0])) + 3 * math.sqrt(next_count)
        common = [name for name in self.categories if baseline.weight_of(name) > least]
        return msgspec.structs.replace(self, categories=common, groups=_GROUPS)

    def counts(self, sketch: FieldSketch) -> list[float]:
        named = [sketch.weight_of(name) for name in self.categories]
        rest = [sketch.weight_of(OTHER) / self.groups] * self.groups
        for name in sketch.categories.keys() - {OTHER, *self.categories}:
            rest[zlib.crc32(name.encode()) % self.groups] += sketch.weight_of(name)
        return [*sketch.weights_between(self.cuts), *named, *rest]

    def single_values(self) -> list[int]:
        """The bins whose fall need not show as another's rise, since the rest are many."""
        first = len(self.cuts) + 1
        return [*self.points, *range(first, first + len(self.categories))]

    def describe(self, at: int) -> str:
        cuts = [f"{cut:.4g}" if abs(cut) > 1e-300 else "0" for cut in self.cuts]
        if at > len(cuts) + len(self.categories):
            return "missing, rare or new values" if self.groups == 1 else "some rare or new values"
        if at > len(cuts):
            return shown(self.categories[at - len(cuts) - 1])
        if at in self.points:
            return f"the value {cuts[at]}"
        if at == len(cuts):
            return f"values above {cuts[-1]}" if cuts else "numbers"
        if at == 0:
            return f"values {'below' if 1 in self.points else 'up to'} {cuts[0]}"
        return f"values from {cuts[at - 1]} to {cuts[at]}"
