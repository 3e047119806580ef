"""Standalone pages, which embed their scripts and need no network."""

from typing import Any

from streamkpi.config.schema import Config
from streamkpi.errors import ConfigError, shown, suggestion
from streamkpi.metrics.base import Figures, Metrics
from streamkpi.outputs.html.comparison import comparison_figures
from streamkpi.outputs.html.details import details
from streamkpi.outputs.html.headline import headline
from streamkpi.outputs.html.provenance import Provenance, conditions_in_words
from streamkpi.outputs.html.rendering import CHART_SCRIPTS, fill, script
from streamkpi.query.trends.trends import Trends


def report_page(
    config: Config,
    summary: Figures,
    metrics: Metrics,
    trends: Trends | None,
    metric: str | None = None,
) -> str:
    """The chart over time opens on `metric`, or else on the task's leading one."""
    if metric and metric not in (names := list(summary["metrics"])):
        raise ConfigError(f"{shown(metric)} is not a metric: {suggestion(metric, names)}")
    values = _values(config, summary, metrics, trends)
    if metric and values["timeline"]:
        values["timeline"]["first"] = metric
    return fill("report.html", scripts=list(map(script, CHART_SCRIPTS)), **values)


def notebook_cell(config: Config, summary: Figures, metrics: Metrics) -> str:
    """Tables alone: the charts' library would add megabytes to every cell."""
    return fill("notebook.html", **_values(config, summary, metrics, None))


def comparison_page(
    figures: Figures, *, baseline: str, candidate: str, provenance: Provenance
) -> str:
    return fill(
        "compare.html",
        heading=f"{baseline} against {candidate}",
        scripts=list(map(script, CHART_SCRIPTS)),
        comparison=comparison_figures(figures, (baseline, candidate), is_alone=True),
        baseline=baseline,
        candidate=candidate,
        provenance=provenance,
        events=figures["events"],
    )


def _values(
    config: Config, summary: Figures, metrics: Metrics, trends: Trends | None
) -> dict[str, Any]:
    values = details(config, summary, metrics, trends)
    windows = values["windows"]  # the latest first
    span = {"start": windows[-1]["start"], "end": windows[0]["end"]} if windows else None
    firing = [alert for alert in summary["alerts"] if alert["resolved"] is None]
    return values | {
        **headline(config, summary | {"span": span}, firing, summary.get("rules", [])),
        "config": config,
        "heading": config.name,
        "where": summary.get("where"),
        "provenance": Provenance(conditions=conditions_in_words(config.predictions.where)),
        "events": summary["events"],
        "live": None,
        "link": None,
    }
