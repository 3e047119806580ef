"""95% sampling intervals for the headline metrics, from what an accumulator already keeps.

Events are taken to be independent. Where the state cannot give an honest interval, there is none.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from streamkpi.metrics.base import Figures, Metrics
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.binned.distribution import midpoints
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.multiclass import MulticlassMetrics
from streamkpi.metrics.multilabel import MultilabelMetrics
from streamkpi.metrics.quantile import QuantileMetrics
from streamkpi.metrics.ranking import RankingMetrics
from streamkpi.metrics.regression import RegressionMetrics

Interval: TypeAlias = tuple[float, float]
Intervals: TypeAlias = dict[str, list[float] | None]
_Values: TypeAlias = Mapping[str, float]  # NaN where a metric is undefined

_Z = 1.959964
_Z_OF_A_CHANGE = 2.575829  # 99%, since a page compares several metrics at once
_FEWEST_FOR_A_MEAN = 30  # with fewer, their spread says little about the tail
_UNKNOWN = (math.nan, math.nan)


class _Sample:
    """The effective sample size of some weighted events."""

    def __init__(self, events: float, weight: float, effective_share: float) -> None:
        self._events, self._weight = events, weight
        self.size = events * effective_share

    def size_of(self, weight: float) -> float:
        """The effective size of those that have so much of the weight, such as one class."""
        share = weight / self._weight
        if self.size >= self._events * (1 - 1e-9):
            return share * self.size
        # The least that it can be: the others weigh alike, and all the variation is in these.
        return share**2 / (1 / self.size - (1 - share) ** 2 / self._events)


def intervals_of(metrics: Metrics, figures: Figures, effective_share: float | None) -> Intervals:
    """`figures` are the accumulator's. `effective_share` is Kish's, or None if it is not known."""
    values = {name: math.nan if x is None else x for name, x in figures["metrics"].items()}
    found: dict[str, Interval] = {}
    method, weight = _METHODS.get(type(metrics)), metrics.total_weight()
    if method and effective_share and values["count"] and 0 < weight < math.inf:
        with np.errstate(all="ignore"):
            found = method(metrics, values, _Sample(values["count"], weight, effective_share))
    intervals: Intervals = {}
    for name in metrics.task.headlines:
        value, (low, high) = values[name], found.get(name, _UNKNOWN)
        least, greatest = figures["bounds"].get(name, (None, None))
        if least is not None and greatest is not None:  # bins add an uncertainty of their own
            low, high = max(low - (value - least), 0), high + (greatest - value)
            high = min(high, 1) if name.startswith("roc_auc") else high
        is_known = math.isfinite(low + value + high)
        intervals[name] = [float(min(low, value)), float(max(high, value))] if is_known else None
    return intervals


def interval_of_mean(
    mean: float, variance: float, size: float, extremes: Interval, *, is_share: bool
) -> Interval:
    """For values of any kind, such as a custom metric's. NaN where there is none."""
    least, greatest = extremes
    if is_share:
        return _wilson(mean, size)
    if least >= 0:
        return _mean_loss(mean, variance, size)
    if greatest <= 0:
        low, high = _mean_loss(-mean, variance, size)
        return -high, -low
    return _signed_mean(mean, variance, size)


def standard_error(name: str, figures: Figures) -> float:
    """As its interval implies. Infinite without one."""
    low, high = figures.get("intervals", {}).get(name) or (0, math.inf)
    return (high - low) / 2 / _Z


def chance_margin(name: str, first: Figures, second: Figures, z: float = _Z_OF_A_CHANGE) -> float:
    """How far apart chance may put a metric in two samples, by Newcombe's method."""
    lower, upper = sorted((first, second), key=lambda each: each["metrics"][name])
    below, above = (each.get("intervals", {}).get(name) for each in (lower, upper))
    if not (below and above):
        return math.inf
    reaches = below[1] - lower["metrics"][name], upper["metrics"][name] - above[0]
    return math.hypot(*reaches) * z / _Z


def _wilson(share: float, size: float) -> Interval:
    if not size > 0 or math.isnan(share):
        return _UNKNOWN
    pull = _Z**2 / size
    reach = math.sqrt(max(pull * share * (1 - share), 0) + pull * pull / 4)
    middle = share + pull / 2
    return max((middle - reach) / (1 + pull), 0), min((middle + reach) / (1 + pull), 1)


def _f1(tp: float, wrong: float, size: float) -> Interval:
    """F1 rises with the Jaccard index, which is a plain share."""
    low, high = _wilson(tp / (tp + wrong), size) if tp + wrong else _UNKNOWN
    return 2 * low / (1 + low), 2 * high / (1 + high)


def _mean_loss(mean: float, variance: float, size: float) -> Interval:
    """Losses are skewed, so it reaches further up than down."""
    if size < _FEWEST_FOR_A_MEAN or not mean > 0:
        return _UNKNOWN
    reach = min(_widened_z(size) * math.sqrt(max(variance, 0) / size) / mean, 10)
    return mean * math.exp(-reach), mean * math.exp(reach + reach**2)


def _signed_mean(mean: float, variance: float, size: float) -> Interval:
    if size < _FEWEST_FOR_A_MEAN:
        return _UNKNOWN
    reach = _widened_z(size) * math.sqrt(max(variance, 0) / size)
    return mean - reach, mean + reach


def _widened_z(size: float) -> float:
    """For a variance that is itself an estimate."""
    return _Z + 5 / size


def _variance(values: Floats, weights: Floats) -> float:
    shares = weights / weights.sum()
    return float((shares * (values - (shares * values).sum()) ** 2).sum())


def _area_size(area: float, negatives: float, positives: float) -> float:
    """The sample size at which a share varies as this ROC AUC does, after Hanley and McNeil."""
    spread = (1 - area) / (2 - area) + area / (1 + area)
    return negatives * positives / (1 + max((negatives + positives) / 2 - 1, 0) * spread)


def _roc_auc(metrics: BinaryMetrics, area: float, sample: _Sample) -> Interval:
    if math.isnan(area):
        return _UNKNOWN
    negatives, positives = metrics.histogram.bins().T[2:]
    # DeLong's variance, from each score's rank among those of the other class.
    variance, sizes = 0.0, []
    for own, other in ((negatives, positives), (positives, negatives)):
        sizes.append(size := np.float64(sample.size_of(own.sum())))
        variance += _variance((other.cumsum() - other / 2) / other.sum(), own) / size
    # That is too small in a small sample, and 0 where the classes do not overlap.
    modelled = _area_size(area, sizes[0], sizes[1])
    is_spread = variance > 0 and 0 < area < 1
    return _wilson(area, min(modelled, area * (1 - area) / variance) if is_spread else modelled)


def _binary(metrics: BinaryMetrics, values: _Values, sample: _Sample) -> dict[str, Interval]:
    _, fp, fn, tp = metrics.confusion_cells()
    found = {
        "accuracy": _wilson(values["accuracy"], sample.size),
        "precision": _wilson(values["precision"], sample.size_of(tp + fp) if tp + fp else 0),
        "recall": _wilson(values["recall"], sample.size_of(tp + fn) if tp + fn else 0),
        "f1": _f1(tp, fp + fn, sample.size_of(tp + fp + fn) if tp + fp + fn else 0),
        "roc_auc": _roc_auc(metrics, values["roc_auc"], sample),
    }
    distribution = metrics.task.loss("log_loss").distribution
    if distribution and not math.isnan(mean := values["log_loss"]):
        size = sample.size_of(metrics.totals()["probable_weight"])
        found["log_loss"] = _mean_loss(mean, _variance(*distribution(metrics)), size)
    return found


def _f1_by_class(metrics: MulticlassMetrics | MultilabelMetrics, sample: _Sample) -> Floats:
    """A row for each class that has weight: how far its F1's interval reaches down and up."""
    reaches = []
    for _, fp, fn, tp in metrics.cells():
        if tp + fp + fn:
            low, high = _f1(tp, fp + fn, sample.size_of(tp + fp + fn))
            value = 2 * tp / (2 * tp + fp + fn)
            reaches.append((value - low, high - value))
    return np.array(reaches or [_UNKNOWN])


def _around(value: float, down: float, up: float) -> Interval:
    return max(value - down, 0), min(value + up, 1)


def _multiclass(
    metrics: MulticlassMetrics, values: _Values, sample: _Sample
) -> dict[str, Interval]:
    accuracy, cells = _wilson(values["accuracy"], sample.size), metrics.cells()
    # A mistake counts against two classes, which at most doubles the variance of their mean.
    reaches = _f1_by_class(metrics, sample)
    down, up = np.sqrt(2 * (reaches**2).sum(axis=0)) / len(reaches)
    found = {"accuracy": accuracy, "f1_macro": _around(values["f1_macro"], down, up)}
    total = metrics.total_weight()
    chance = sum((tp + fn) / total * (tp + fp) / total for _, fp, fn, tp in cells)
    if chance < 1:  # Cohen's, which takes the agreement by chance as given
        low, high = (max((x - chance) / (1 - chance), -1) for x in accuracy)
        found["kappa"] = low, high
    return found


def _multilabel(
    metrics: MultilabelMetrics, values: _Values, sample: _Sample
) -> dict[str, Interval]:
    """One event's labels may all go wrong together, so these allow for that and are wide."""
    found = {x: _wilson(values[x], sample.size) for x in ("subset_accuracy", "hamming_loss")}
    cells = metrics.cells()
    if commonest := max((fp + fn + tp for _, fp, fn, tp in cells), default=0):
        _, fp, fn, tp = map(sum, zip(*cells, strict=True))
        found["f1_micro"] = _f1(tp, fp + fn, sample.size_of(commonest))
        found["f1_macro"] = _around(values["f1_macro"], *_f1_by_class(metrics, sample).mean(axis=0))
    return found


def _ranking(metrics: RankingMetrics, values: _Values, sample: _Sample) -> dict[str, Interval]:
    """A mean of values from 0 to 1 varies as a share does in a larger sample."""
    found = {}
    for name in metrics.task.headlines:
        mean, size = values[name], sample.size
        variance = metrics.sums_of(name)[1] / metrics.total_weight() - mean * mean
        if size >= _FEWEST_FOR_A_MEAN and 0 < mean < 1:
            # As if one more event had the greatest variance, which a sample may not have met.
            most = mean * (1 - mean)
            size *= most / ((max(variance, 0) * size + most) / (size + 1))
        found[name] = _wilson(mean, size)
    return found


def _regression(
    metrics: RegressionMetrics, values: _Values, sample: _Sample
) -> dict[str, Interval]:
    if (size := sample.size) < _FEWEST_FOR_A_MEAN:
        return {}
    mae, mse, bias = values["mae"], values["mse"], values["mean_error"]
    bins = metrics.histogram.bins()
    errors, weights = midpoints(bins), bins[:, 2]
    low, high = _mean_loss(mse, _variance(errors**2, weights), size)
    return {
        "mae": _mean_loss(mae, mse - mae * mae, size),
        "rmse": (math.sqrt(low), math.sqrt(high)),
        "mean_error": _signed_mean(bias, mse - bias * bias, size),
        "mad": _mad(errors, weights, size),
    }


def _quantile(metrics: QuantileMetrics, values: _Values, sample: _Sample) -> dict[str, Interval]:
    totals, found = metrics.totals(), {}
    distribution = metrics.task.loss().distribution
    if distribution:
        variance = _variance(*distribution(metrics))
        found["pinball_loss"] = _mean_loss(values["pinball_loss"], variance, sample.size)
    for name, squares, weight in (
        ("mae", totals["squared_median_error"], totals["median_weight"]),
        ("interval_width", totals["squared_width"], totals["interval_weight"]),
    ):
        if weight:
            variance = squares / weight - values[name] * values[name]
            found[name] = _mean_loss(values[name], variance, sample.size_of(weight))
    if weight := totals["interval_weight"]:
        found["interval_coverage"] = _wilson(values["interval_coverage"], sample.size_of(weight))
    return found


def _mad(errors: Floats, weights: Floats, size: float) -> Interval:
    """From the order of the distances to the median. `errors` ascend."""
    if not len(errors):
        return _UNKNOWN
    shares = weights / weights.sum()
    distances = np.abs(errors - errors.take(shares.cumsum().searchsorted(0.5), mode="clip"))
    order = distances.argsort(kind="stable")
    # A tenth wider, since the median is an estimate too.
    reach = 1.1 * _widened_z(size) / 2 / math.sqrt(size)
    at = shares[order].cumsum().searchsorted([0.5 - reach, 0.5 + reach])
    low, high = distances[order].take(at, mode="clip")
    return low, high


_METHODS: dict[type, Callable[[Any, _Values, _Sample], dict[str, Interval]]] = {
    BinaryMetrics: _binary,
    MulticlassMetrics: _multiclass,
    MultilabelMetrics: _multilabel,
    RankingMetrics: _ranking,
    QuantileMetrics: _quantile,
    RegressionMetrics: _regression,
}
