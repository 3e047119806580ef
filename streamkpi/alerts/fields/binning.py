"""Reads a distribution as the shares of a few bins, which its baseline has chosen."""

import math
import zlib
from itertools import groupby
from typing import Self

import msgspec

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.control_limits import Scale
from streamkpi.alerts.fields.cuts import DistinctNumbers, Outline, cuts_of, edges_of
from streamkpi.alerts.fields.sample import Census, FieldSample
from streamkpi.alerts.fields.vocabulary import Vocabulary
from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.errors import shown

_QUANTILES = 5
_MOST_CATEGORIES = 20
_GROUPS = 5
_LEAST_SHARE = 0.05  # a rarer bin has this one's tolerance, or a handful of events would alert
_LEAST_TO_FALL = 0.01
_LEAST_TO_LEAD, _FEWEST_TO_LEAD = 0.1, 10  # as a share, and in events


class Binning(msgspec.Struct, array_like=True):
    """The bins that a drift rule watches in one field. Their order is that of these attributes.

    The ranges between the cuts, the categories and the groups hold every event once. The later
    bins overlap those, and show changes that would otherwise stay inside one bin.
    """

    cuts: list[float]
    categories: list[str]
    points: list[int]  # the bins that hold one number
    groups: int = 1  # the other categories are spread over so many bins
    vocabulary: Vocabulary | None = None  # for a bin of the categories that it lacks
    values: list[float] = []  # whole numbers, each with a bin. One more has the other numbers
    has_decisions: bool = False  # the share predicted positive is a reading too
    # The bins that are also watched for a fall. By default, those of single values.
    falls: list[int] | None = None
    # Pairs of ranges near either end. The first also counts all the ranges out to the second.
    tails: list[tuple[int, int]] = []
    leader: str | None = None  # a grouped category that had much of the latest sample
    outline: Outline = []  # of the baseline's numbers. Format 1 has none

    @classmethod
    def of(cls, census: Census) -> Self:
        total, numbers = census.total, DistinctNumbers.of(census.total)
        cuts, points = cuts_of(numbers, _QUANTILES)
        names = [name for name in total.heaviest() if name != MISSING]
        common, groups = names[:_MOST_CATEGORIES], int(bool(total.weight_of(OTHER)))
        if others := names[_MOST_CATEGORIES:]:
            # Categories that lead only by chance are grouped too, or the groups would seem to rise.
            least = (next_count := total.weight_of(others[0])) + 3 * math.sqrt(next_count)
            common, groups = [name for name in common if total.weight_of(name) > least], _GROUPS
        values = numbers.whole_values()
        values = values if len(values) > len(points) else []
        has_decisions = census.has_decisions and bool(cuts)
        made = cls(cuts, [*common, MISSING], points, groups, census.vocabulary, values)
        made.has_decisions, made.falls = has_decisions, []
        made.outline = numbers.outline(sorted(cuts + made._value_edges()))
        made.tails = _tails(total.weights_between(cuts, made.outline), points)
        shares, first = made.read(FieldSample(total, 1.0, ()))[1], made.unseen_at + 1
        singles = [*made._single_values(), *range(first, first + len(values))]
        made.falls = [at for at in singles if shares[at] >= _LEAST_TO_FALL]
        made.falls += [len(shares) - 1] if has_decisions else []
        return made

    @property
    def unseen_at(self) -> int:
        return len(self.cuts) + 1 + len(self.categories) + self.groups

    def read(self, sample: FieldSample) -> tuple[float, list[float]]:
        """The number of events, and each bin's share. A fall is read as the rise of the rest."""
        sketch = sample.sketch
        outline = self.outline or [(self.cuts[at - 1], self.cuts[at], 1) for at in self.points]
        counts, total = sketch.weights_between(self.cuts, outline), sketch.total_weight()
        numbers, ranges = math.fsum(counts), list(counts)
        for at, outermost in self.tails:
            counts[at] = sum(ranges[min(at, outermost) : max(at, outermost) + 1])
        counts += map(sketch.weight_of, self.categories)
        counts += self._grouped(sketch) if self.groups else ()
        if self.vocabulary:
            unseen = [*sample.unseen(self.vocabulary), *[OTHER] * (not self.groups)]
            counts.append(math.fsum(map(sketch.weight_of, unseen)))
        if self.values:
            own = sketch.weights_between(self._value_edges(), outline)[1::2]
            counts += [*own, max(numbers - math.fsum(own), 0)]
        shares = [each / total for each in counts]
        shares += [sample.positive_rate or 0.0] if self.has_decisions else []
        return total, shares + [1 - shares[at] for at in self._falls()]

    def scale_of(self, at: int) -> Scale:
        return _of_decisions if self.has_decisions and self._bin(at) == self._last else _of_share

    def rivals(self, at: int) -> int:
        """Among how many bins this one may have had a low baseline by chance."""
        return len(self.values) if self.values and self._bin(at) > self.unseen_at else 1

    def is_fall(self, at: int) -> bool:
        return at > self._last

    def describe(self, at: int) -> str:
        at, ranges = self._bin(at), len(self.cuts) + 1
        if at < ranges:
            return self._range(at)
        if at < ranges + len(self.categories):
            name = self.categories[at - ranges]
            return "missing values" if name == MISSING else shown(name)
        if at < self.unseen_at:
            values = "missing, rare or new values" if not self.vocabulary else "some rare values"
            if self.leader and at == self.unseen_at - self.groups + self._group_of(self.leader):
                return f"{values}, such as {shown(self.leader)},"
            return values
        if at == self.unseen_at:
            return "values that the baseline never saw"
        if self.has_decisions and at == self._last:
            return "positive decisions"
        at -= self.unseen_at + 1
        return (
            f"the value {self.values[at]:.15g}" if at < len(self.values) else "rare or new numbers"
        )

    @property
    def _last(self) -> int:
        """The last reading that is no fall."""
        more = bool(self.vocabulary) + len(self.values) + bool(self.values) + self.has_decisions
        return self.unseen_at - 1 + more

    def _bin(self, at: int) -> int:
        return self._falls()[at - self._last - 1] if self.is_fall(at) else at

    def _falls(self) -> list[int]:
        return self._single_values() if self.falls is None else self.falls

    def _single_values(self) -> list[int]:
        first = len(self.cuts) + 1
        return [*self.points, *range(first, first + len(self.categories))]

    def _value_edges(self) -> list[float]:
        return [edge for value in self.values for edge in edges_of(value, value)]

    def _grouped(self, sketch: FieldSketch) -> list[float]:
        groups = [sketch.weight_of(OTHER) / self.groups] * self.groups
        names = sketch.categories.keys() - {OTHER, *self.categories}
        weights = [(sketch.weight_of(name), name) for name in names]
        for weight, name in weights:
            groups[self._group_of(name)] += weight
        most, name = max(weights, default=(0, ""))
        leads = most >= max(_LEAST_TO_LEAD * sketch.total_weight(), _FEWEST_TO_LEAD)
        self.leader = name if leads else None
        return groups

    def _group_of(self, name: str) -> int:
        return zlib.crc32(name.encode()) % self.groups

    def _range(self, at: int) -> str:
        cuts = [f"{cut:.4g}" if abs(cut) > 1e-40 else "0" for cut in self.cuts]
        first, last = sorted((at, dict(self.tails).get(at, at)))
        if last == len(cuts):
            return f"values above {cuts[first - 1]}" if first else "numbers"
        if first == 0:
            return f"values {'below' if last + 1 in self.points else 'up to'} {cuts[last]}"
        if at in self.points and cuts[at - 1] == cuts[at]:
            return f"the value {cuts[at]}"
        return f"values between {cuts[first - 1]} and {cuts[last]}"


def _tails(counts: list[float], points: list[int]) -> list[tuple[int, int]]:
    """Outer ranges include the extremes, so that those count in a shift. A point mass ends one."""
    spread = [0 if at in points else count for at, count in enumerate(counts)]
    wide = [at for at, count in enumerate(spread) if count > sum(spread) / (2 * _QUANTILES)]
    found = []
    for inwards in (
        (range(wide[0] + 1), range(len(counts) - 1, wide[-1] - 1, -1)) if wide[1:] else ()
    ):
        for is_point, run in groupby(inwards, points.__contains__):
            outermost, *inner = run
            found += [] if is_point else [(at, outermost) for at in inner]
    return found


def _of_share(share: float) -> float:
    return max(min(share, 1 - share), _LEAST_SHARE)


def _of_decisions(share: float) -> float:
    """Positives may be far rarer than any bin, and still be all that matters."""
    return min(_of_share(share), 3 * min(share, 1 - share) + 0.002)
