"""PSI, Kolmogorov-Smirnov and Jensen-Shannon. They describe a change, and no rule reads them."""

import math

import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.binning import Binning
from streamkpi.metrics.inputs.columns import Floats

_LEAST_SHARE = 1e-4  # for PSI, which an empty bin would make infinite


class DistanceMeter:
    """Measures distributions against one baseline."""

    def __init__(self, baseline: FieldSketch) -> None:
        self._binning = Binning.of(baseline, quantiles=10, most_categories=100)
        self._baseline, self._shares = baseline, self._shares_of(baseline)

    def distances(self, sketch: FieldSketch) -> dict[str, float | None]:
        before, after = self._shares, self._shares_of(sketch)
        old, new = np.maximum(before, _LEAST_SHARE), np.maximum(after, _LEAST_SHARE)
        middle = (before + after) / 2
        divergence = (_relative_entropy(before, middle) + _relative_entropy(after, middle)) / 2
        return {
            "psi": float((new - old) @ np.log(new / old)),
            "ks": self._baseline.largest_gap(sketch),
            "js": math.sqrt(max(divergence, 0)),
        }

    def _shares_of(self, sketch: FieldSketch) -> Floats:
        counts = self._binning.counts(sketch)
        return np.array(counts, np.float64) / math.fsum(counts)


def _relative_entropy(shares: Floats, of: Floats) -> float:
    held = shares > 0
    return float(shares[held] @ np.log2(shares[held] / of[held]))
