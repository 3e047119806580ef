"""A page's sections below the headline."""

from typing import Any

from streamkpi.config.schema import Config
from streamkpi.metrics.base import Figures, Metrics
from streamkpi.metrics.classification.classifier import OWN_SHARES
from streamkpi.outputs.html.classes import class_figures, matrix
from streamkpi.outputs.html.comparison import comparison_figures
from streamkpi.outputs.html.errors import error_figures
from streamkpi.outputs.html.heat_maps import heat_maps
from streamkpi.outputs.html.quantiles import quantile_figures
from streamkpi.outputs.html.scores import score_figures
from streamkpi.outputs.html.segments import segment_tables
from streamkpi.outputs.html.timeline import metric_over_time
from streamkpi.outputs.text.alerts import STATES
from streamkpi.outputs.text.formatting import listed_windows, metric_text
from streamkpi.query.trends.trends import Trends

_MOST_ROWS = 100


def details(
    config: Config, summary: Figures, metrics: Metrics, trends: Trends | None
) -> dict[str, Any]:
    """Each section is None where it has nothing to show."""
    has_labels = bool(summary["metrics"]["count"])
    classes = class_figures(summary, metrics) if has_labels else None
    has_matrix = has_labels and "confusion" in summary and not classes
    alerts, comparison = summary["alerts"], summary.get("comparison")
    drift = summary.get("drift", [])
    windows, window_count = listed_windows(summary)
    return {
        "summary": summary,
        "warnings": [note for note in summary["notes"] if note != OWN_SHARES],
        "metric_text": metric_text,
        "headlines": config.shown_task.headlines,
        "most_rows": _MOST_ROWS,
        "windows": windows[::-1],
        "window_count": window_count,
        "timeline": metric_over_time(config, summary, trends),
        "trends": trends and heat_maps(config.shown_task, trends, config.shown_zone),
        "segments": segment_tables(summary),
        "matrix": matrix(**summary["confusion"]) if has_matrix else None,
        "classes": classes,
        "scores": score_figures(summary, metrics),
        "errors": error_figures(summary, metrics),
        "quantiles": quantile_figures(summary),
        "comparison": comparison
        and comparison_figures(comparison, ("champion", "challenger"), is_alone=False),
        "drift": sorted(drift, key=lambda row: -row["psi"]),
        "alerts": sorted(alerts, key=lambda x: (not x["resolved"], x["opened"]), reverse=True),
        "rules": sorted(summary.get("rules", []), key=lambda rule: STATES.index(rule["state"])),
    }
