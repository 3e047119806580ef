"""The metrics of a regression model. The error is always y_true - y_pred."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from streamkpi.accumulators.regression import RegressionAccumulator
from streamkpi.errors import counted
from streamkpi.metrics import base
from streamkpi.metrics.binned import curves
from streamkpi.metrics.binned.curves import Curve
from streamkpi.metrics.binned.distribution import Distribution, midpoints
from streamkpi.metrics.estimate import ROUGH_SHARE, ROUGH_WIDTH, Estimate, warn_rough
from streamkpi.metrics.inputs.arguments import checked_number, checked_share
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.ratios import ratio, ratio_of
from streamkpi.metrics.task import NON_NEGATIVE, Loss, Metric, Task, ValueType, register
from streamkpi.metrics.values import read_number, read_weight, required

_PERCENTILES = {"error_p90": 0.9, "error_p95": 0.95, "error_p99": 0.99}  # of the absolute error


def _rmsle(metrics: "RegressionMetrics") -> float:
    totals = metrics.totals()
    weight = 0 if totals["without_logarithm"] else totals["weight"]
    return math.sqrt(ratio(totals["squared_log_error"], weight))


def _r2(metrics: "RegressionMetrics") -> float:
    totals = metrics.totals()
    return 1 - ratio(totals["squared_error"], max(totals["target_deviations"], 0))


def _max_error(metrics: "RegressionMetrics") -> float:
    return totals["max_error"] if (totals := metrics.totals())["weight"] else math.nan


class RegressionMetrics(RegressionAccumulator, base.Metrics):
    """Means, quantiles and spread of a model's errors, in constant memory.

    Quantiles and MAD are exact up to `bins` distinct errors, and come with `bounds` beyond.

    >>> metrics = RegressionMetrics()
    >>> metrics.update(10, 7)
    >>> metrics.update_many([4, 8], [5, 6])
    >>> metrics.get("mae"), metrics.get("mad")
    (2.0, 1.0)
    """

    def __init__(self, *, bins: int = base.DEFAULT_BINS) -> None:
        self.settings = {"bins": base.checked_bins(bins)}
        RegressionAccumulator.__init__(self, self.settings["bins"])

    def update_many(self, y_true: Any, y_pred: Any, *, weight: Any = None) -> None:
        """Counts columns of events: lists, or NumPy, pandas, Polars or Arrow arrays.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        self._update_many({"y_true": y_true, "y_pred": y_pred}, weight=weight)

    def error_quantile(self, q: float, absolute: bool = True) -> float:
        """The value that the share `q` of the errors, or of their sizes, does not exceed."""
        errors = self.error_distribution(absolute=absolute)
        value, low, high = errors.quantile(checked_share("q", q))
        if high - low > ROUGH_WIDTH * max(-low, high):
            warn_rough(f"it lies between {low:.4g} and {high:.4g}")
        return value

    def error_cdf(self, x: float, absolute: bool = True) -> float:
        """The share of the errors, or of their sizes, that are at most `x`."""
        errors = self.error_distribution(absolute=absolute)
        value, low, high = errors.share_up_to(checked_number("x", x))
        if high - low > ROUGH_SHARE:
            warn_rough(f"it lies between {low:.4g} and {high:.4g}")
        return value

    def error_pdf(self, bins: int = 100, *, absolute: bool = False) -> Curve:
        """The `density` of the errors, in bins of some `width` around each `error`."""
        return curves.density(self.error_distribution(absolute=absolute), base.checked_bins(bins))

    def _read_event(self, y_true: object, y_pred: object, weight: object) -> tuple[float, ...]:
        return (
            required("y_true", y_true, read_number),
            required("y_pred", y_pred, read_number),
            required("weight", weight, read_weight),
        )

    def total_weight(self) -> float:
        return self.totals()["weight"]

    def details(self) -> dict[str, Any]:
        cdf = curves.thinned(curves.cumulative(self.error_distribution(absolute=False)), "share")
        return {"curves": {"error_pdf": self.error_pdf(), "error_cdf": cdf}}

    def error_distribution(self, *, absolute: bool) -> Distribution:
        totals = self.totals()
        whole = not totals["fractional_weights"] and totals["weight"] < 2**52
        errors = Distribution.of(self.histogram, whole_weights=whole)
        return errors.absolute() if absolute else errors

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        errors = self.error_distribution(absolute=False)
        quantile = errors.absolute().quantile
        percentiles = {name: partial(quantile, share) for name, share in _PERCENTILES.items()}
        return {"median_absolute_error": partial(quantile, 0.5), "mad": errors.mad, **percentiles}

    def _notes(self) -> list[str]:
        totals, notes = self.totals(), []
        if self.get("r2") < 0:
            notes.append("r2 is negative: the model does worse than always answering the mean.")
        if not totals["relative_weight"]:
            notes.append("Every target is 0, so mape and wape are undefined.")
        elif totals["zero_targets"]:
            notes.append(f"mape leaves out {counted(totals['zero_targets'], 'zero target')}.")
        if totals["target_deviations"] == 0:
            notes.append("The target never varies, so r2 is undefined.")
        if totals["without_logarithm"]:
            notes.append(
                f"With a value of -1 or less in {counted(totals['without_logarithm'], 'event')}, "
                "rmsle is undefined."
            )
        if not all(math.isfinite(total) for total in totals.values() if isinstance(total, float)):
            notes.append("Some values are so large that their sums overflow a 64-bit float.")
        return notes


def _absolute_error_distribution(metrics: RegressionMetrics) -> tuple[Floats, Floats]:
    bins = metrics.histogram.bins()
    return np.abs(midpoints(bins)), bins[:, 2]


_ABSOLUTE_ERROR = Loss(
    "absolute_error",
    "mean absolute error",
    lambda _, columns: np.abs(columns["y_true"] - columns["y_pred"]),
    ratio_of("absolute_error", "weight"),
    _absolute_error_distribution,
    scale=ratio_of("absolute_target", "weight"),
)

register(
    Task(
        name="regression",
        accumulator=RegressionMetrics,
        roles=dict.fromkeys(("y_true", "y_pred", "weight"), ValueType.NUMBER),
        losses=(_ABSOLUTE_ERROR,),
        headlines=("mae", "rmse", "r2", "mean_error", "mad"),
        trends=("mae", "mean_error"),
        groups={
            "absolute": ["mae", "rmse", "mse", "rmsle"],
            "relative": ["r2", "mape", "smape", "wape"],
            "spread": ["mean_error", "max_error", "median_absolute_error", "mad"],
            "tail": list(_PERCENTILES),
        },
        undefined_without="a varying target",
    ),
    [
        Metric("count", lambda metrics: metrics.totals()["events"], None, NON_NEGATIVE),
        Metric("mae", ratio_of("absolute_error", "weight"), "lower", NON_NEGATIVE),
        Metric("mse", ratio_of("squared_error", "weight"), "lower", NON_NEGATIVE),
        Metric("rmse", lambda metrics: math.sqrt(metrics.get("mse")), "lower", NON_NEGATIVE),
        Metric("rmsle", _rmsle, "lower", NON_NEGATIVE),
        Metric("r2", _r2, "higher", (-math.inf, 1)),
        Metric("mape", ratio_of("relative_error", "relative_weight"), "lower", NON_NEGATIVE),
        Metric("smape", ratio_of("symmetric_error", "weight"), "lower", (0, 2)),
        Metric("wape", ratio_of("absolute_error", "absolute_target"), "lower", NON_NEGATIVE),
        Metric("mean_error", ratio_of("error", "weight"), "zero"),
        Metric("max_error", _max_error, "lower", NON_NEGATIVE),
        Metric("median_absolute_error", None, "lower", NON_NEGATIVE),
        Metric("mad", None, "lower", NON_NEGATIVE),
        *(Metric(name, None, "lower", NON_NEGATIVE) for name in _PERCENTILES),
    ],
)
