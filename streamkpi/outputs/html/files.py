"""Standalone pages, which embed their scripts and need no network."""

from typing import Any

from streamkpi.config.schema import Config
from streamkpi.metrics.base import Figures, Metrics
from streamkpi.outputs.html.details import details
from streamkpi.outputs.html.errors import comparison_figures
from streamkpi.outputs.html.headline import headline
from streamkpi.outputs.html.rendering import CHART_SCRIPTS, fill, script
from streamkpi.outputs.text.comparison import rejected_notes


def report_page(config: Config, summary: Figures, metrics: Metrics) -> str:
    scripts = list(map(script, CHART_SCRIPTS))
    return fill("report.html", scripts=scripts, **_values(config, summary, metrics))


def notebook_cell(config: Config, summary: Figures, metrics: Metrics) -> str:
    """Tables alone: the charts' library would add megabytes to every cell."""
    return fill("notebook.html", **_values(config, summary, metrics))


def comparison_page(figures: Figures, *, baseline: str, candidate: str) -> str:
    names = f"baseline: {baseline}", f"candidate: {candidate}"
    return fill(
        "compare.html",
        heading=f"{baseline} against {candidate}",
        scripts=list(map(script, CHART_SCRIPTS)),
        comparison=comparison_figures(figures, names, is_alone=True),
        notes=rejected_notes(figures),
    )


def _values(config: Config, summary: Figures, metrics: Metrics) -> dict[str, Any]:
    values = details(config, summary, metrics)
    windows = values["windows"]  # the latest first
    span = {"start": windows[-1]["start"], "end": windows[0]["end"]} if windows else None
    firing = [alert for alert in summary["alerts"] if alert["resolved"] is None]
    return values | {
        **headline(config, summary | {"span": span}, firing, summary.get("rules", [])),
        "config": config,
        "heading": config.name,
        "where": summary.get("where"),
        "live": None,
        "link": None,
    }
