"""Error distributions: a regression model's, and two models' side by side."""

from typing import Any

from streamkpi.analysis.comparison import SIDES
from streamkpi.metrics.base import Figures, Metrics, finite
from streamkpi.metrics.estimate import ROUGH_WIDTH
from streamkpi.metrics.regression import RegressionMetrics
from streamkpi.outputs.html.charts import UNIT, axis, chart, mark, series
from streamkpi.outputs.text import comparison
from streamkpi.outputs.text.formatting import metric_text, number

_ERROR = "error: y_true − y_pred"  # noqa: RUF001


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
    # The outermost bins hold the tails, which would squeeze the rest into a line.
    inside = pdf["error"][1:-1] if len(pdf["error"]) > 3 else []
    x = axis(_ERROR, **({"range": [inside[0], inside[-1]]} if inside else {}))
    both = {"marks": [mark("x", median, "median", "ink")], "bands": [spread]}
    density = series("density", pdf["error"], pdf["density"], kind="bars", width=pdf["width"])
    share = series("share", cdf["error"], cdf["share"], kind="steps")
    return {
        "median": "~" * is_rough + number(finite(median)),
        "mad": metric_text(summary, "mad"),
        "charts": {
            "Density (PDF)": chart(x, axis("density"), density, **both),
            "Cumulative (CDF)": chart(x, axis("share at or below", range=UNIT), share, **both),
        },
    }


def comparison_figures(
    figures: Figures, names: tuple[str, str], *, is_alone: bool
) -> dict[str, Any]:
    """`names` are those of the baseline and the candidate."""
    cdf = figures.get("error_cdf", {})
    lines = [
        series(name, cdf["error"], cdf[side], tone=f"series-{at}")
        for at, (side, name) in enumerate(zip(SIDES, names, strict=True))
        if cdf
    ]
    has_events = figures["baseline"]["metrics"]["count"]
    size = comparison.error_definition(figures) or "size"
    x, y = axis(f"error: {size}"), axis("share at or below", range=UNIT)
    return {
        "names": names,
        "sentences": comparison.verdict_sentences(figures, *(SIDES if is_alone else names)),
        "rows": comparison.compared_metrics(figures) if has_events else [],
        "chart": chart(x, y, *lines) if lines else None,
        "notes": figures["notes"] if is_alone else comparison.own_notes(figures),
    }
