"""The distribution of a regression model's errors."""

from typing import Any

import numpy as np

from streamkpi.metrics.base import Figures, Metrics, finite
from streamkpi.metrics.estimate import ROUGH_WIDTH
from streamkpi.metrics.regression import RegressionMetrics
from streamkpi.outputs.html.charts import UNIT, axis, chart, mark, series
from streamkpi.outputs.text.formatting import metric_text, number

_ERROR = "error: y_true − y_pred"  # noqa: RUF001
_MOST_BARS = 60


def error_figures(summary: Figures, metrics: Metrics) -> dict[str, Any] | None:
    if not isinstance(metrics, RegressionMetrics):
        return None
    pdf, cdf = summary["curves"]["error_pdf"], summary["curves"]["error_cdf"]
    if not pdf["error"]:
        return None
    median, low, high = metrics.error_distribution(absolute=False).quantile(0.5)
    mad = summary["metrics"]["mad"] or 0
    spread = {"from": median - mad, "to": median + mad, "label": "median ± MAD", "tone": "series-0"}
    is_rough = high - low > ROUGH_WIDTH * max(-low, high, mad)
    both = {"marks": [mark("x", median, "median", "ink")], "bands": [spread]}
    steps = cdf["error"], cdf["share"]
    if whole := _whole_errors(metrics):
        errors, shares = whole
        ends = [errors[0] - 0.6, errors[-1] + 0.6]
        x = axis(_ERROR, range=ends, **({"dtick": 1} if ends[1] - ends[0] < 15 else {}))
        bars = series("share", errors, shares, kind="bars", width=0.8)
        charts = {"Share of each error": chart(x, axis("share"), bars, **both)}
        steps = [errors[0] - 1, *steps[0], errors[-1] + 1], [0, *steps[1], 1]
    else:
        x = axis(_ERROR, **_middle_range(metrics))
        bars = series("density", pdf["error"], pdf["density"], kind="bars", width=pdf["width"])
        charts = {"Density (PDF)": chart(x, axis("density"), bars, **both)}
    share = series("share", *steps, kind="steps")
    charts["Cumulative (CDF)"] = chart(x, axis("share at or below", range=UNIT), share, **both)
    is_cut = not whole and "range" in x
    return {
        "median": "~" * is_rough + number(finite(median)),
        "mad": metric_text(summary, "mad"),
        "extent": "The charts span the middle 99%." if is_cut else "The charts show every error.",
        "charts": charts,
    }


def _whole_errors(metrics: RegressionMetrics) -> tuple[list[float], list[float]] | None:
    """Each error and its share, if they are whole numbers and few enough for a bar each."""
    least, greatest, weights, _ = metrics.histogram.bins().T
    is_whole = np.array_equal(least, greatest) and np.array_equal(least, np.round(least))
    if not is_whole or greatest.max() > least.min() + _MOST_BARS:
        return None
    return least.tolist(), (weights / weights.sum()).tolist()


def _middle_range(metrics: RegressionMetrics) -> dict[str, Any]:
    """Leaves out the tails, which would squeeze the rest into a line."""
    errors = metrics.error_distribution(absolute=False)
    low, high = errors.quantiles(np.array([0.005, 0.995])).tolist()
    margin = high / 50 - low / 50  # many errors may lie exactly at an end
    return {"range": [low - margin, high + margin]} if margin > 0 else {}
