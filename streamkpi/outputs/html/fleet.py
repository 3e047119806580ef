"""The overview of a fleet: a row for each model, the worst first."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamkpi.config.fleet import page_of
from streamkpi.config.schema import Config
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.html.headline import tile_of
from streamkpi.outputs.html.health import last_heard, live_figures
from streamkpi.outputs.html.rendering import fill
from streamkpi.outputs.html.sparkline import sparkline
from streamkpi.query.overview import Digest, MonitorStatus

# Each state's colour, from the worst state to the best.
_TONES = {
    "failed": "bad",
    "stopped": "bad",
    "firing": "bad",
    "warning": "warn",
    "pending": "warn",
    "muted": "faint",
    "no data": "faint",
    "no rules": "faint",
    "healthy": "good",
}
_MOST_RULES = 3


class FiringRule(NamedTuple):
    latest: Figures  # of its alerts
    others: int


class ModelRow(NamedTuple):
    config: Config
    state: str
    reasons: list[str]
    firing: list[FiringRule]
    unmuted: int = 0
    cells: dict[str, Any] | None = None  # if its store can be read


def fleet_table(rows: Sequence[ModelRow]) -> str:
    rank = list(_TONES).index
    rows = sorted(
        rows, key=lambda x: (rank(x.state), -x.unmuted, x.config.name.casefold(), x.config.name)
    )
    states = Counter(row.state for row in rows)
    troubled = sum(count for state, count in states.items() if _TONES[state] in ("bad", "warn"))
    if troubled:
        verb = "needs" if troubled == 1 else "need"
        title = f"{troubled:,} of {counted(len(rows), 'model')} {verb} attention"
        tone = _TONES[rows[0].state]
    else:
        title = "No model needs attention" if rows else "No model is served"
        tone = "good" if states["healthy"] else "faint"
    return fill(
        "models.html",
        rows=rows,
        title=title,
        tone=tone,
        states=states,
        tones=_TONES,
        page_of=page_of,
        most_rules=_MOST_RULES,
    )


def unreadable_row(config: Config, reason: str) -> ModelRow:
    return ModelRow(config, "failed", [reason], [])


def model_row(config: Config, status: MonitorStatus, digest: Digest, over: str) -> ModelRow:
    live, figures = live_figures(config, status), digest.figures
    unmuted = sum(not alert["muted_until"] for alert in status.firing)
    state, reasons = _state(status, live["warnings"], unmuted)
    cells = live | {
        "tile": tile_of(TASKS[config.task].metric(digest.lead), figures),
        "trend": sparkline(digest.trend),
        "is_waiting": bool(figures.get("is_partial")),
        "since": digest.since,
        "over": over,
        "predictions": digest.predictions,
        "coverage": figures["coverage"],
    }
    return ModelRow(config, state, reasons, _by_rule(status.firing), unmuted, cells)


def _state(status: MonitorStatus, warnings: list[str], unmuted: int) -> tuple[str, list[str]]:
    if status.failure:
        return "failed", [status.failure]
    if not status.health.is_running:
        return "stopped", [f"{last_heard(status.health)}."]
    if unmuted or warnings:
        return "firing" if unmuted else "warning", warnings
    if pending := dict.fromkeys(x["name"] for x in status.rules if x["state"] == "pending"):
        return "pending", [f"May be about to fire: {', '.join(pending)}."]
    if status.firing:
        return "muted", []
    if not status.health.predictions:
        return "no data", ["No prediction has been read yet."]
    if not status.rules:
        return "no rules", []
    if not any(rule["state"] == "ok" for rule in status.rules):
        return "no data", ["The rules cannot judge yet."]
    return "healthy", []


def _by_rule(firing: list[Figures]) -> list[FiringRule]:
    """So that a rule that fires for many segments hides no other. Those under a mute go last."""
    alerts: dict[str, list[Figures]] = {}
    for alert in sorted(firing, key=lambda x: (not x["muted_until"], x["opened"]), reverse=True):
        alerts.setdefault(alert["name"], []).append(alert)
    return [FiringRule(latest, len(others)) for latest, *others in alerts.values()]
