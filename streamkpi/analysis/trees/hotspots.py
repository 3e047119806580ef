"""Finds the combinations of values in which a model is wrong most often.

A pruned tree keeps only the places where it is wrong more often than right, and a rate that has
tripled from 10% is not among them.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamkpi.analysis import information
from streamkpi.analysis.fields import MISSING, RANGE_ENDS
from streamkpi.analysis.trees.rows import Attribute, Rows
from streamkpi.metrics.inputs.columns import Floats, Mask

_MOST_SPOTS = 3
_MOST_CONDITIONS = 3
_BEAM = 8
_CONDITION_PENALTY = 3.0  # nats that a condition must gain, beyond its description length
_LEAST_RATIO = 1.25  # to the error rate elsewhere


class _Hotspot(NamedTuple):
    score: float
    conditions: list[dict[str, Any]]
    rows: Mask


class _AttributeTests:
    """The tests on an attribute's categories or ranges. The last cell holds missing values."""

    def __init__(self, attribute: Attribute) -> None:
        values, self._name = attribute.values, attribute.name
        known, tests = values[~np.isnan(values)], list[tuple[str, object]]()
        if attribute.categories is None and len(known):
            cuts = np.unique(np.quantile(known, RANGE_ENDS, method="lower"))
            places, self._size = np.searchsorted(cuts, values), len(cuts) + 2
            below = np.tri(len(cuts), self._size, dtype=np.bool_)
            above = ~below & (np.arange(self._size) <= len(cuts))
            self._members = np.vstack((below, above, np.arange(self._size) > len(cuts)))
            tests += [(test, cut) for test in ("<=", ">") for cut in cuts.tolist()]
        else:
            places, self._size = np.nan_to_num(values), len(attribute.categories or ()) + 1
            self._members = np.eye(self._size, dtype=np.bool_)
            tests += [("=", value) for value in attribute.categories or ()]
        self._codes = np.where(np.isnan(values), self._size - 1, places).astype(np.intp)
        self.tests = [*tests, ("=", MISSING)]

    def sums(self, weights: Floats) -> Floats:
        """The total weight of the rows that pass each test."""
        return self._members @ np.bincount(self._codes, weights, self._size)

    def narrowed(self, spot: _Hotspot, at: int, score: float) -> _Hotspot:
        condition = {"field": self._name, "test": self.tests[at][0], "value": self.tests[at][1]}
        rows = spot.rows & self._members[at][self._codes]
        return _Hotspot(score, [*spot.conditions, condition], rows)


def hotspots(data: Rows, is_wrong: Mask) -> Iterator[dict[str, Any]]:
    """The worst first. Each is found among the rows outside the earlier ones."""
    fields = [_AttributeTests(each) for each in data.attributes]
    scaled = data.weights / data.weights.max()
    weights = scaled * scaled.sum() / (scaled @ scaled)  # they sum to the effective sample size
    remaining = np.ones(len(is_wrong), np.bool_)
    for _ in range(_MOST_SPOTS):
        spot = _search(fields, remaining, weights * ~is_wrong, weights * is_wrong)
        if not spot.conditions:
            return
        remaining &= ~spot.rows
        yield {
            "conditions": spot.conditions,
            "count": int(spot.rows.sum()),
            "error_rate": float(np.average(is_wrong[spot.rows], weights=weights[spot.rows])),
            "elsewhere": float(np.average(is_wrong[remaining], weights=weights[remaining])),
            "share_of_errors": float(weights[spot.rows & is_wrong].sum() / (weights @ is_wrong)),
        }


def _search(fields: list[_AttributeTests], rows: Mask, right: Floats, wrong: Floats) -> _Hotspot:
    """A beam search for the highest information gain, less the conditions' description length."""
    cost = math.log(sum(len(each.tests) for each in fields)) + _CONDITION_PENALTY
    totals = np.array([right @ rows, wrong @ rows])
    best = _Hotspot(0, [], rows)
    beam = [best]
    for depth in range(1, _MOST_CONDITIONS + 1):
        found = []
        for spot in beam:
            for field in fields:
                inside = np.stack([field.sums(each * spot.rows) for each in (right, wrong)], axis=1)
                evidence = _evidence(inside, np.maximum(totals - inside, 0))
                for at in np.argsort(-evidence, kind="stable")[:2].tolist():
                    if evidence[at] > 0:
                        found.append(field.narrowed(spot, at, evidence[at] - depth * cost))
        found.sort(key=lambda spot: -spot.score)
        beam = list({spot.rows.tobytes(): spot for spot in found[::-1]}.values())
        beam = sorted(beam, key=lambda spot: -spot.score)[:_BEAM]
        best = max([best, *beam], key=lambda spot: spot.score)
    return best


def _evidence(inside: Floats, outside: Floats) -> Floats:
    """In nats, and 0 unless the error rate is clearly higher inside."""
    sizes, others = inside.sum(axis=1), outside.sum(axis=1)
    is_worse = inside[:, 1] * others > _LEAST_RATIO * outside[:, 1] * sizes
    nats = information.gain(np.stack((inside, outside), axis=1)) * (sizes + others) * math.log(2)
    return np.where(is_worse, nats, 0)
