"""PSI, Kolmogorov-Smirnov and Jensen-Shannon: how far a distribution is from its baseline."""

import math

import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.fields.cuts import DistinctNumbers, cuts_of, edges_of
from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.metrics.inputs.columns import Floats

_QUANTILES = 10
_MOST_CATEGORIES = 100
_LEAST_SHARE = 1e-4  # for PSI, which an empty bin would make infinite


class DistanceMeter:
    """Measures distributions against one baseline."""

    def __init__(self, baseline: FieldSketch) -> None:
        numbers, names = DistinctNumbers.of(baseline), baseline.heaviest()
        singles = {edge for value in numbers.whole_values() for edge in edges_of(value, value)}
        self._cuts = sorted(singles.union(cuts_of(numbers, _QUANTILES)[0]))
        self._outline = numbers.outline(self._cuts)
        self._named = list(dict.fromkeys([*names[:_MOST_CATEGORIES], MISSING]))
        # Those seen once count as unseen, and so give that bin about its natural share.
        self._rare = {x for x in names if baseline.weight_of(x) > 1}.difference(self._named)
        self.baseline = baseline
        self._shares = self._shares_of(baseline)

    def distances(self, sketch: FieldSketch) -> dict[str, float | None]:
        before, after = self._shares, self._shares_of(sketch)
        middle = (before + after) / 2
        divergence = (_relative_entropy(before, middle) + _relative_entropy(after, middle)) / 2
        return {
            "psi": self._psi(after),
            "ks": self.baseline.largest_gap(sketch),
            "js": math.sqrt(max(divergence, 0)),
        }

    def psi(self, sketch: FieldSketch) -> float:
        return self._psi(self._shares_of(sketch))

    def chance_psi(self, count: float) -> float:
        """A PSI that so many events from the baseline's distribution seldom exceed.

        It is far in the tail of the chi-squared law, since empty bins make PSI's own tail longer.
        """
        bins = int(np.count_nonzero(self._shares))
        return (bins + 8 * math.sqrt(2 * bins)) * (1 / count + 1 / self.baseline.total_weight())

    def _psi(self, shares: Floats) -> float:
        old, new = np.maximum(self._shares, _LEAST_SHARE), np.maximum(shares, _LEAST_SHARE)
        return float((new - old) @ np.log(new / old))

    def _shares_of(self, sketch: FieldSketch) -> Floats:
        counts = sketch.weights_between(self._cuts, self._outline)
        counts += map(sketch.weight_of, self._named)
        others = sketch.categories.keys() - self._named
        # Past a sketch's limit, nobody knows which of the rarest the baseline has seen.
        rare = others if self.baseline.weight_of(OTHER) else others & self._rare
        counts += (math.fsum(map(sketch.weight_of, names)) for names in (rare, others - rare))
        return np.array(counts, np.float64) / math.fsum(counts)


def _relative_entropy(shares: Floats, of: Floats) -> float:
    held = shares > 0
    return float(shares[held] @ np.log2(shares[held] / of[held]))
