"""The metrics of a regression model. The error is always y_true - y_pred."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamkpi.accumulators.regression import RegressionAccumulator
from streamkpi.metrics.base import (
    DEFAULT_BINS,
    Events,
    Metrics,
    checked_bins,
    checked_number,
    counted,
)
from streamkpi.metrics.columns import Column, Faults, read_numbers, read_weights
from streamkpi.metrics.confusion import ratio
from streamkpi.metrics.distribution import Distribution
from streamkpi.metrics.estimate import ROUGH_SHARE, ROUGH_WIDTH, Estimate, warn_rough
from streamkpi.metrics.values import read_number, read_target, read_weight, required


class RegressionMetrics(RegressionAccumulator, Metrics):
    """Means, quantiles and spread of a model's errors, in constant memory.

    Quantiles and MAD are exact up to `bins` distinct errors, and come with `bounds` beyond.

    >>> metrics = RegressionMetrics()
    >>> metrics.update(10, 7)
    >>> metrics.update_many([4, 8], [5, 6])
    >>> metrics.get("mae"), metrics.get("mad")
    (2.0, 1.0)
    """

    _TASK = "regression"
    _BINNED = ("median_absolute_error", "mad")
    _NAMES = (
        *("count", "mae", "mse", "rmse", "rmsle", "r2", "mape", "smape", "wape"),
        *("mean_error", "max_error", *_BINNED),
    )
    _PREDICTIONS = ("y_pred",)

    def __init__(self, bins: int = DEFAULT_BINS) -> None:
        self._configure(bins=bins)

    def update_many(self, y_true: Any, y_pred: Any, *, weight: Any = None) -> None:
        """Counts columns of events: lists, or NumPy, pandas, Polars or Arrow arrays.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        weights = {} if weight is None else {"weight": weight}
        self._update_many({"y_true": y_true, "y_pred": y_pred, **weights})

    def error_quantile(self, q: float, absolute: bool = True) -> float:
        """The value that the share `q` of the errors, or of their sizes, does not exceed."""
        if not 0 <= checked_number("q", q) <= 1:
            raise ValueError(f"q must be from 0 to 1, got {q!r}")
        value, low, high = self._errors(absolute=absolute).quantile(float(q))
        if high - low > ROUGH_WIDTH * max(-low, high):
            warn_rough(f"it lies between {low:.4g} and {high:.4g}")
        return value

    def error_cdf(self, x: float, absolute: bool = True) -> float:
        """The share of the errors, or of their sizes, that are at most `x`."""
        value, low, high = self._errors(absolute=absolute).share_up_to(checked_number("x", x))
        if high - low > ROUGH_SHARE:
            warn_rough(f"it lies between {low:.4g} and {high:.4g}")
        return value

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={self.get(name):.4g}" for name in ("mae", "rmse", "r2"))
        return f"<{type(self).__name__}: {counted(self._totals()['events'], 'event')}, {shown}>"

    def _configure(self, **settings: Any) -> None:
        self._settings = {"bins": checked_bins(settings["bins"])}
        RegressionAccumulator.__init__(self, self._settings["bins"])

    def _read_event(
        self, y_true: object, y_pred: object, weight: object
    ) -> tuple[float, float, float]:
        return (
            required("y_true", y_true, read_number("y_true", y_true)),
            required("y_pred", y_pred, read_number("y_pred", y_pred)),
            required("weight", weight, read_weight("weight", weight)),
        )

    def _read_columns(
        self, columns: Mapping[str, Column], faults: Faults, *, as_records: bool
    ) -> Events:
        read = read_target if as_records else read_number
        truth = read_numbers("y_true", columns["y_true"], faults, optional=as_records, read=read)
        prediction = read_numbers("y_pred", columns["y_pred"], faults, optional=False)
        checked = (truth, prediction, read_weights(columns.get("weight"), faults))
        return Events(checked, ~np.isnan(truth) if as_records else None)

    def _summed(self) -> dict[str, float]:
        totals = self._totals()
        weight, deviations = totals["weight"], totals["target_deviations"]
        mse = ratio(totals["squared_error"], weight)
        msle = (
            math.nan if totals["without_logarithm"] else ratio(totals["squared_log_error"], weight)
        )
        return {
            "count": totals["events"],
            "mae": ratio(totals["absolute_error"], weight),
            "mse": mse,
            "rmse": math.sqrt(mse),
            "rmsle": math.sqrt(msle),
            "r2": 1 - totals["squared_error"] / deviations if deviations > 0 else math.nan,
            "mape": ratio(totals["relative_error"], totals["relative_weight"]),
            "smape": ratio(totals["symmetric_error"], weight),
            "wape": ratio(totals["absolute_error"], totals["absolute_target"]),
            "mean_error": ratio(totals["error"], weight),
            "max_error": totals["max_error"] if weight else math.nan,
        }

    def _errors(self, *, absolute: bool) -> Distribution:
        least, greatest, weights, _ = np.ascontiguousarray(self._histogram.bins().T)
        totals = self._totals()
        whole = not totals["fractional_weights"] and totals["weight"] < 2**52
        errors = Distribution(least, greatest, weights, whole)
        return errors.absolute() if absolute else errors

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        errors = self._errors(absolute=False)
        return {"median_absolute_error": lambda: errors.absolute().quantile(0.5), "mad": errors.mad}

    def _notes(self) -> list[str]:
        totals = self._totals()
        if not totals["weight"]:
            return ["Every event weighs 0, so no metric is defined."] if totals["events"] else []
        notes = []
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
