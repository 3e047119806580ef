"""Cuts a baseline's distribution into a few cells, whose shares can then be compared."""

import math
import zlib
from typing import Self

import msgspec
import numpy as np

from streamkpi.alerts.profiles import Profile
from streamkpi.analysis.fields import OTHER
from streamkpi.errors import shown
from streamkpi.metrics.inputs.columns import Floats

_GROUPS = 5


class Binning(msgspec.Struct, array_like=True):
    """The numbers up to each cut, those above the last, each category, and then all the rest."""

    cuts: list[float]
    categories: list[str]
    points: list[int]  # the cells that hold one number
    groups: int = 1  # the cells that the rest are spread over

    @classmethod
    def of(cls, baseline: Profile, quantiles: int, most_categories: int) -> Self:
        numbers = baseline.numbers()
        ranks = numbers.count * np.arange(1, quantiles) / quantiles
        bins = np.unique(np.searchsorted(numbers.before[1:], ranks[ranks > 0]))
        cuts = {float(numbers.greatest[at]) for at in bins}
        # A value that fills a cell by itself would otherwise hide its neighbours below.
        heavy = [at for at in bins if numbers.counts[at] * quantiles > numbers.count]
        edges = sorted(cuts | {float(np.nextafter(numbers.least[at], -np.inf)) for at in heavy})
        points = [edges.index(numbers.greatest[at]) for at in heavy]
        return cls(edges, [name for name, _ in baseline.commonest(most_categories)], points)

    def without_luck(self, baseline: Profile) -> Self:
        """Among many categories, some are in the top by chance, and the rest would seem to rise.

        So those join the rest, which is cut into groups to show a rise in any of its values.
        """
        if not (others := baseline.commonest(len(self.categories) + 1)[len(self.categories) :]):
            return self
        least = others[0][1] + 3 * math.sqrt(others[0][1])
        common = [name for name in self.categories if baseline.categories[name] > least]
        return msgspec.structs.replace(self, categories=common, groups=_GROUPS)

    def counts(self, profile: Profile) -> Floats:
        numbers = profile.numbers()
        ranges = np.diff(numbers.up_to(self.cuts), prepend=0, append=numbers.count)
        named = [profile.categories[name] for name in self.categories]
        rest = [profile.categories[OTHER] / self.groups] * self.groups
        for name in profile.categories.keys() - {OTHER, *self.categories}:
            rest[zlib.crc32(name.encode()) % self.groups] += profile.categories[name]
        return np.array([*ranges, *named, *rest], np.float64)

    def single_values(self) -> list[int]:
        """The cells whose fall need not show as another's rise, since the rest are many."""
        first = len(self.cuts) + 1
        return [*self.points, *range(first, first + len(self.categories))]

    def describe(self, cell: int) -> str:
        cuts = [f"{cut:.4g}" if abs(cut) > 1e-300 else "0" for cut in self.cuts]
        if cell > len(cuts) + len(self.categories):
            return "missing, rare or new values" if self.groups == 1 else "some rare or new values"
        if cell > len(cuts):
            return shown(self.categories[cell - len(cuts) - 1])
        if cell in self.points:
            return f"the value {cuts[cell]}"
        if cell == len(cuts):
            return f"values above {cuts[-1]}" if cuts else "numbers"
        if cell == 0:
            return f"values {'below' if 1 in self.points else 'up to'} {cuts[0]}"
        return f"values from {cuts[cell - 1]} to {cuts[cell]}"
