"""Curves, as dicts of equally long arrays, which a plot or a DataFrame takes as they are."""

import math
from typing import TypeAlias

import numpy as np

from streamkpi.metrics.binned.distribution import Distribution
from streamkpi.metrics.binned.score_ranking import ScoreRanking
from streamkpi.metrics.inputs.columns import Floats

Curve: TypeAlias = dict[str, Floats]

_MOST_POINTS = 300
_TAIL = 0.005


def roc(ranking: ScoreRanking) -> Curve:
    """From (0, 0), at a threshold of infinity, to (1, 1)."""
    false, true = (np.cumsum([0, *side]) for side in (ranking.negatives, ranking.positives))
    fpr, tpr = _shares(false, false[-1]), _shares(true, true[-1])
    return {"fpr": fpr, "tpr": tpr, "threshold": np.concatenate(([math.inf], ranking.least))}


def precision_recall(ranking: ScoreRanking) -> Curve:
    false, true = np.cumsum(ranking.negatives), np.cumsum(ranking.positives)
    return {
        "precision": true / (true + false),
        "recall": _shares(true, true.max(initial=0)),
        "threshold": ranking.least.copy(),
    }


def calibration(negatives: Floats, positives: Floats, scores: Floats) -> Curve:
    """The deciles that have events."""
    weight = negatives + positives
    kept = weight > 0
    return {
        "score": scores[kept] / weight[kept],
        "positive_rate": positives[kept] / weight[kept],
        "weight": weight[kept],
    }


def density(errors: Distribution, bins: int) -> Curve:
    """Equal bins over the middle 99%, so that outliers do not flatten it, and one for each tail."""
    if not len(errors.weights):
        return {key: np.empty(0) for key in ("error", "density", "width")}
    least, low, high, greatest = errors.quantiles(np.array([0, _TAIL, 1 - _TAIL, 1])).tolist()
    if low == high:
        low, high = least, greatest
    if low == high:
        half = max(abs(low) * 2**-20, 0.5)
        low, high, bins = low - (min(half, low) if low >= 0 else half), high + half, 1
    edges = np.unique([min(least, low), *np.linspace(low, high, bins + 1), max(greatest, high)])
    shares = np.diff([0, *errors.shares_below(edges[1:-1]), 1])
    width = np.diff(edges)
    with np.errstate(over="ignore"):
        return {"error": edges[:-1] + width / 2, "density": shares / width, "width": width}


def cumulative(errors: Distribution) -> Curve:
    """The CDF of signed errors, whose bins are sorted and do not overlap."""
    sums = np.cumsum(errors.likely.weights)
    return {"error": errors.likely.greatest, "share": _shares(sums, sums.max(initial=0))}


def thinned(curve: Curve, *along: str) -> Curve:
    """A few hundred of the points, evenly spread along the curve's length."""
    if len(curve[along[0]]) <= _MOST_POINTS:
        return curve
    steps = sum(np.abs(np.diff(np.nan_to_num(curve[axis]))) for axis in along)
    lengths = np.concatenate(([0], np.cumsum(steps)))
    marks = np.linspace(0, lengths[-1], _MOST_POINTS - 1)
    kept = np.union1d(np.searchsorted(lengths[:-1], marks), [len(lengths) - 1])
    return {axis: values[kept] for axis, values in curve.items()}


def _shares(parts: Floats, total: float) -> Floats:
    return parts / total if total else np.full(len(parts), math.nan)
