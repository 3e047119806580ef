"""Error distributions: a regression model's, and two models' side by side."""

from typing import Any

import numpy as np

from streamkpi.analysis.comparison import SIDES
from streamkpi.metrics.base import Figures, Metrics, finite
from streamkpi.metrics.estimate import ROUGH_WIDTH
from streamkpi.metrics.regression import RegressionMetrics
from streamkpi.outputs.html.charts import UNIT, Chart, axis, chart, mark, series
from streamkpi.outputs.text import comparison
from streamkpi.outputs.text.formatting import metric_text, number

_ERROR = "error: y_true − y_pred"  # noqa: RUF001
_MOST_BARS = 60
# Errors are skewed if the largest is _SKEW times the size that a share of _BULK stay within.
_BULK, _SKEW = 0.75, 15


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


def _size_axis(title: str, cdf: Figures) -> Chart:
    """Logarithmic where a few large errors would press the rest against the left edge."""
    sizes = np.array(cdf.get("error", []), float)
    if len(positive := sizes[sizes > 0]) < 2:
        return axis(title)
    is_past_bulk = np.minimum(*(cdf[side] for side in SIDES)) >= _BULK
    bulk = max(sizes[np.argmax(is_past_bulk)], positive[0])
    if positive[-1] < _SKEW * bulk:
        return axis(title)
    ends = np.log10([max(positive[0], bulk / 1000), positive[-1]]) + np.array([-0.05, 0.05])
    return axis(f"{title} (log scale)", type="log", range=ends.tolist(), dtick=1)


def comparison_figures(
    figures: Figures, names: tuple[str, str], *, is_alone: bool
) -> dict[str, Any]:
    """`names` are the baseline's and the candidate's: their fields if alone, or else roles."""
    sentences = comparison.verdict_sentences(figures, *names)
    if is_alone:
        sentences = comparison.verdict_sentences(figures, *SIDES, fields=names)
        names = f"baseline: {names[0]}", f"candidate: {names[1]}"
    cdf = figures.get("error_cdf", {})
    lines = [
        series(name, cdf["error"], cdf[side], kind="steps", tone=f"series-{at}")
        for at, (side, name) in enumerate(zip(SIDES, names, strict=True))
        if cdf
    ]
    has_events = figures["baseline"]["metrics"]["count"]
    size = comparison.error_definition(figures) or "size"
    x, y = _size_axis(f"error: {size}", cdf), axis("share at or below", range=UNIT)
    return {
        "names": names,
        "sentences": sentences,
        "rows": comparison.compared_metrics(figures) if has_events else [],
        "chart": chart(x, y, *lines) if lines else None,
        "notes": figures["notes"] if is_alone else comparison.own_notes(figures),
    }
