"""Each feature's drift and missing share over time, and its distribution beside the baseline's."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.fields.cuts import DistinctNumbers, edges_of
from streamkpi.analysis.fields import MISSING
from streamkpi.query.drift import compared_fields
from streamkpi.query.summary.history import History
from streamkpi.state.panes import DISTRIBUTIONS, METRICS
from streamkpi.state.windows import OVERALL, Windowing
from streamkpi.store.pane_table import Selection

_MOST_FIELDS = 30
_MOST_BINS = 10
_MOST_SPLIT = 0.005  # the share of a sketch's bin that a cut may pass through
_FEWEST_TO_NAME = 5  # a rarer category might identify a record


class FeatureCell(NamedTuple):
    events: int
    missing: float
    psi: float | None = None  # None without a baseline
    drift: float = 0  # the PSI, or 0 if chance could give that


class FeatureTrend(NamedTuple):
    name: str
    cells: dict[int, FeatureCell]  # by a column's start
    peak: int | None  # the column that drifted most, if any did
    # Each bin's label, and its share of the baseline, of the range since, and of that column.
    distribution: list[tuple[str, list[float]]]


@dataclass
class _Series:
    cells: dict[int, FeatureCell] = field(default_factory=dict)
    peak: tuple[int, FieldSketch] | None = None

    @property
    def drift(self) -> float:
        return self.cells[self.peak[0]].drift if self.peak else 0

    def rank(self) -> tuple[float, float]:
        shares = [cell.missing for cell in self.cells.values()]
        return -self.drift, min(shares) - max(shares)


def feature_trends(history: History, columns: Windowing) -> tuple[list[FeatureTrend], int]:
    """The fields that drifted most in any column, and how many fields there are."""
    schema, drift, choices = history.store.schema, history.drift, compared_fields(history.store)
    if not (drift and choices):
        return [], 0
    series: dict[str, _Series] = {}
    selection = Selection(components=[METRICS, DISTRIBUTIONS])
    for start, panes in history.scan(selection, history.span, columns):
        known = {*schema.fields_in(panes[OVERALL]), *drift.meters, *series}
        for name in schema.features.chosen(choices, known):
            if not (sketch := schema.sketch(panes[OVERALL], name)):
                continue
            own, count = series.setdefault(name, _Series()), sketch.total_weight()
            cell = FeatureCell(int(count), sketch.weight_of(MISSING) / count)
            if meter := drift.meters.get(name):
                psi = meter.psi(sketch)
                cell = cell._replace(psi=psi, drift=psi * (psi > meter.chance_psi(count)))
            if cell.drift > own.drift:
                own.peak = start, sketch
            own.cells[start] = cell

    def trend(name: str) -> FeatureTrend:
        own, meter, total = series[name], drift.meters.get(name), drift.totals.get(name)
        if not (meter and total):
            return FeatureTrend(name, own.cells, None, [])
        sketches = [meter.baseline, total, *(own.peak[1:] if own.peak else ())]
        return FeatureTrend(name, own.cells, own.peak and own.peak[0], _distribution(sketches))

    ranked = sorted(series, key=lambda name: series[name].rank())
    return list(map(trend, ranked[:_MOST_FIELDS])), len(ranked)


def _distribution(sketches: list[FieldSketch]) -> list[tuple[str, list[float]]]:
    """The same bins for all, chosen so that each sketch has a say."""
    totals = np.array([sketch.total_weight() for sketch in sketches])
    labels, cuts = _number_bins(sketches)
    counts = np.array([sketch.weights_between(cuts) for sketch in sketches]).T
    bins = list(zip(labels, counts / totals, strict=False))  # without numbers there is no label
    weights = {
        name: np.array([sketch.weight_of(name) for sketch in sketches])
        for name in dict.fromkeys(x for each in sketches for x in each.heaviest()[: _MOST_BINS + 1])
        if name != MISSING
    }
    named = [name for name, each in weights.items() if each.max() >= _FEWEST_TO_NAME]
    named.sort(key=lambda name: -(weights[name] / totals).max())
    bins += [(name, weights[name] / totals) for name in named[:_MOST_BINS]]
    missing = np.array([sketch.weight_of(MISSING) for sketch in sketches]) / totals
    bins += [("(other values)", 1 - missing - sum(x for _, x in bins)), (MISSING, missing)]
    return [(label, shares.clip(min=0).tolist()) for label, shares in bins if shares.max() > 1e-9]


def _number_bins(sketches: list[FieldSketch]) -> tuple[list[str], list[float]]:
    """Each bin's label, and the cuts between them: single values, or else about deciles."""
    numbers = [x for x in map(DistinctNumbers.of, sketches) if len(x.counts)]
    if not numbers:
        return [], []
    least, greatest, shares = np.hstack(
        [(x.least, x.greatest, x.counts / x.counts.sum()) for x in numbers]
    )
    distinct = np.unique(greatest).tolist()
    if len(distinct) <= _MOST_BINS + 2:
        return list(map(_text, distinct)), [edges_of(x, x)[1] for x in distinct[:-1]]
    order = greatest.argsort()
    pooled = DistinctNumbers(least[order], greatest[order], shares[order])
    deciles = sorted(set(pooled.quantiles([at / _MOST_BINS for at in range(1, _MOST_BINS)])))
    heavy = pooled.only(pooled.counts > _MOST_SPLIT)
    gap = min((high - low for low, high in pairwise(deciles)), default=abs(deciles[0]) or 1)
    cuts = sorted({_round_cut(decile, gap, heavy) for decile in deciles})
    texts = list(map(_text, cuts))
    between = (f"{low} to {high}" for low, high in pairwise(texts))
    return [f"up to {texts[0]}", *between, f"above {texts[-1]}"], [edges_of(x, x)[1] for x in cuts]


def _round_cut(value: float, gap: float, heavy: DistinctNumbers) -> float:
    """A round number just above it that splits no heavy bin, as nobody knows the order in one."""
    decimals = -math.floor(math.log10(gap))
    for end in heavy.greatest[heavy.greatest > value]:  # they ascend
        value = float(end) if _splits(value, heavy) else value
    near = (round(value + 0.49 * 10.0**-more, more) for more in range(decimals, decimals + 6))
    return next((cut for cut in near if not _splits(cut, heavy)), value)


def _splits(cut: float, bins: DistinctNumbers) -> bool:
    return bool(((bins.least <= cut) & (cut < bins.greatest)).any())


def _text(value: float) -> str:
    return f"{value + 0:,.12g}"
