"""A quantile forecast's calibration: the coverage that it claims against what was observed."""

from typing import Any

from streamkpi.metrics.base import Figures
from streamkpi.outputs.html.charts import UNIT, Chart, axis, chart, series
from streamkpi.outputs.text.quantiles import interval_rows, level_rows, nominal


def quantile_figures(summary: Figures) -> dict[str, Any] | None:
    if not summary.get("levels"):
        return None
    levels, intervals = summary["levels"], summary["central_intervals"]
    charts, sentence = {}, None
    if intervals:
        share, widest = next(iter(intervals.items()))
        if (observed := widest["interval_coverage"]) is not None:
            sentence = f"The {nominal(share)} interval held {observed:.1%} of the true values."
        charts["Interval coverage"] = _against_nominal(
            intervals, "interval_coverage", "nominal coverage", "observed: y_true inside"
        )
    charts["Quantile coverage"] = _against_nominal(
        levels, "quantile_coverage", "level", "observed: y_true at or below"
    )
    tables = {"Central intervals": interval_rows(summary), "Levels": level_rows(summary)}
    return {
        "sentence": sentence,
        "charts": charts,
        "tables": {title: rows for title, rows in tables.items() if rows.cells},
    }


def _against_nominal(rows: Figures, name: str, x_title: str, y_title: str) -> Chart:
    points = sorted((float(share), each[name]) for share, each in rows.items())
    observed = series("observed", [x for x, _ in points], [y for _, y in points])
    ideal = series("calibrated", [0, 1], [0, 1], tone="faint", dash="dot")
    return chart(axis(x_title, range=UNIT), axis(y_title, range=UNIT), observed, ideal)
