"""C4.5's choice of a node's test. The tolerances are those of Weka's J48, and decide ties."""

import math
from typing import NamedTuple

import numpy as np

from streamkpi.analysis import information
from streamkpi.analysis.fields import Codes
from streamkpi.analysis.trees.rows import Attribute, Rows
from streamkpi.metrics.inputs.columns import Floats

EPSILON = 1e-6

_LEAST_IN_A_LEAF = 2.0
_LEAST_GAP = 1e-5  # between two numbers that a threshold may separate
_MANY_VALUED = 0.3  # values for each row


class WeightedRows(NamedTuple):
    """The rows at a node. One whose value was missing further up has part of its weight."""

    rows: Codes
    weights: Floats

    def counts(self, data: Rows) -> Floats:
        return _sums(data.classes[self.rows], self.weights, len(data.class_names))


class SplitTest(NamedTuple):
    attribute: Attribute
    threshold: float | None  # the first branch is at most this

    @property
    def width(self) -> int:
        return 2 if self.attribute.categories is None else len(self.attribute.categories)

    def branches(self, rows: Codes) -> Codes:
        """-1 where the value is missing."""
        values = self.attribute.values[rows]
        places = values if self.threshold is None else values > self.threshold
        return np.where(np.isnan(values), -1, places).astype(np.intp)

    def split(self, subset: WeightedRows, shares: Floats | None = None) -> list[WeightedRows]:
        """A missing value goes down each branch, in the shares of the known ones by default."""
        branches = self.branches(subset.rows)
        order = np.argsort(branches, kind="stable")
        unknown, *groups = np.split(order, np.searchsorted(branches[order], range(self.width)))
        if shares is None:
            sizes = np.bincount(branches + 1, subset.weights, self.width + 1)[1:]
            total = sizes.sum()
            shares = sizes / total if total > EPSILON else np.full(self.width, 1 / self.width)
        parts = []
        for group, share in zip(groups, shares.tolist(), strict=True):
            spread = unknown if share > EPSILON else unknown[:0]
            weights = np.concatenate((subset.weights[group], subset.weights[spread] * share))
            parts.append(WeightedRows(subset.rows[np.concatenate((group, spread))], weights))
        return parts


class _Candidate(NamedTuple):
    test: SplitTest
    gain: float
    ratio: float


class SplitChooser:
    def __init__(self, data: Rows, training: Codes) -> None:
        self._data = data
        self._sorted = {
            each.name: np.unique(each.values[training][~np.isnan(each.values[training])])
            for each in data.attributes
            if each.categories is None
        }
        # A field with nearly a value for each row would raise the average gain out of reach.
        few_valued = {
            each.name
            for each in data.attributes
            if len(each.categories or ()) < _MANY_VALUED * len(training) - EPSILON
        }
        self._averaged = few_valued or {each.name for each in data.attributes}

    def choose(self, subset: WeightedRows, counts: Floats) -> SplitTest | None:
        """The highest gain ratio, among the tests whose gain is about average or better."""
        total = float(counts.sum())
        if total < 2 * _LEAST_IN_A_LEAF - EPSILON or total - counts.max() < EPSILON:
            return None
        found = [x for each in self._data.attributes if (x := self._best_of(each, subset, total))]
        if not (gains := [x.gain for x in found if x.test.attribute.name in self._averaged]):
            return None
        best, ratio, least = None, 0.0, sum(gains) / len(gains) - 1e-3
        for each in found:
            if each.gain >= least and each.ratio > ratio + EPSILON:
                best, ratio = each.test, each.ratio
        return best

    def _best_of(
        self, attribute: Attribute, subset: WeightedRows, total: float
    ) -> _Candidate | None:
        values = attribute.values[subset.rows]
        known = np.flatnonzero(~np.isnan(values))
        if attribute.categories is None:
            known = known[np.argsort(values[known])]
        values, weights = values[known], subset.weights[known]
        classes, width = self._data.classes[subset.rows[known]], len(self._data.class_names)
        if attribute.categories is None:
            return self._best_threshold(attribute, values, classes, weights, total)
        cells = values.astype(np.intp) * width + classes
        table = _sums(cells, weights, len(attribute.categories) * width).reshape(-1, width)
        if np.count_nonzero(table.sum(axis=1) > _LEAST_IN_A_LEAF - EPSILON) < 2:
            return None
        gain = float(information.gain(table) * weights.sum() / total)
        return _Candidate(SplitTest(attribute, None), gain, _ratio(gain, table, total))

    def _best_threshold(
        self, attribute: Attribute, values: Floats, classes: Codes, weights: Floats, total: float
    ) -> _Candidate | None:
        """`values` must be sorted."""
        known, width = float(weights.sum()), len(self._data.class_names)
        least = min(max(0.1 * known / width, _LEAST_IN_A_LEAF), 25)
        if len(values) < 2 * least - EPSILON:
            return None
        all_values = self._sorted[attribute.name]
        # J48's fixed gap would make a field of tiny numbers look constant.
        gap = min(_LEAST_GAP, (all_values[-1] - all_values[0]) * 1e-3)
        sizes = np.cumsum(weights)[:-1]
        fits = np.minimum(sizes, known - sizes) > least - EPSILON
        if not len(cuts := np.flatnonzero(fits & (values[:-1] + gap < values[1:]))):
            return None
        present, classes = np.unique(classes, return_inverse=True)
        cells = np.searchsorted(cuts, np.arange(len(values))) * len(present) + classes
        runs = np.bincount(cells, weights, (len(cuts) + 1) * len(present))
        left = np.cumsum(runs.reshape(-1, len(present)), axis=0)
        tables = np.stack((left[:-1], left[-1] - left[:-1]), axis=1)
        gains = information.gain(tables) * known / total
        best = int(np.argmax(gains >= gains.max() - EPSILON))
        # C4.5's MDL penalty for choosing among the thresholds.
        if (gain := float(gains[best]) - math.log2(len(cuts)) / total) < EPSILON:
            return None
        below, above = values[cuts[best]], values[cuts[best] + 1]
        middle = min((below + above) / 2, np.nextafter(above, -np.inf))
        threshold = float(all_values[np.searchsorted(all_values, middle, side="right") - 1])
        return _Candidate(SplitTest(attribute, threshold), gain, _ratio(gain, tables[best], total))


def _sums(cells: Codes, weights: Floats, size: int) -> Floats:
    return np.asarray(np.bincount(cells, weights, size), np.float64)  # ints where there is no cell


def _ratio(gain: float, table: Floats, total: float) -> float:
    sizes = table.sum(axis=1)
    spread = float(information.entropy(np.append(sizes, max(total - sizes.sum(), 0))))
    return gain / spread if spread * total > EPSILON else 0
