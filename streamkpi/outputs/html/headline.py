"""The top of a page: the state of the alerts, the headline metrics and the monitor's health."""

from collections import Counter
from operator import itemgetter
from typing import Any, NamedTuple

from streamkpi.config.schema import Config
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS, Metric
from streamkpi.outputs.text.formatting import metric_text, number
from streamkpi.query.overview import MonitorStatus
from streamkpi.state.progress import Health, Lag
from streamkpi.state.windows import Windowing
from streamkpi.times import DAY, SECOND, format_duration, format_time, now

_SLIGHT = 0.02  # a change below this share of the baseline's value gets no colour
_MOST_FIRING = 5
_UNITS = {
    "year": 365 * DAY,
    "day": DAY,
    "hour": 3600 * SECOND,
    "minute": 60 * SECOND,
    "second": SECOND,
}
_SHORTEST_SILENCE = 300 * SECOND


class Tile(NamedTuple):
    name: str
    value: str
    baseline: str | None
    change: str | None = None
    tone: str = "faint"


class Banner(NamedTuple):
    tone: str
    title: str
    detail: str


def headline(
    config: Config, figures: Figures, firing: list[Figures], rules: list[Figures]
) -> dict[str, Any]:
    task = TASKS[config.task]
    return {
        "figures": figures,
        "tiles": [tile_of(task.metric(name), figures) for name in task.headlines],
        "banner": _banner(firing, rules),
        "firing": [
            alert | {"now": _detail(alert, firing, rules)} for alert in firing[::-1][:_MOST_FIRING]
        ],
        "more_firing": max(len(firing) - _MOST_FIRING, 0),
    }


def tile_of(metric: Metric, figures: Figures) -> Tile:
    name, baseline, value = metric.name, figures.get("baseline"), figures["metrics"][metric.name]
    tile = Tile(name, metric_text(figures, name), baseline and metric_text(baseline, name))
    if not baseline or value is None or (before := baseline["metrics"][name]) is None:
        return tile
    worse = metric.badness(value) - metric.badness(before)
    if number(value) == number(before):
        return tile._replace(change="no change")
    gap = abs(value - before)
    # As many decimals as the figures above it have.
    size = f"{gap:.4f}" if gap < 1e-3 <= abs(before) else number(gap)
    change = f"{'▲' if value > before else '▼'} {size}"
    if abs(worse) <= _SLIGHT * abs(before):
        return tile._replace(change=change)
    word, tone = ("worse", "bad") if worse > 0 else ("better", "good")
    return tile._replace(change=f"{change} {word}", tone=tone)


def _detail(alert: Figures, firing: list[Figures], rules: list[Figures]) -> str | None:
    """The state of its rule, unless that may be about another of the rule's alerts."""
    about = itemgetter("name", "segment")
    if sum(about(other) == about(alert) for other in firing) > 1:
        return None
    return next((rule["detail"] for rule in rules if about(rule) == about(alert)), None)


def _banner(firing: list[Figures], rules: list[Figures]) -> Banner:
    states = Counter(rule["state"] for rule in rules)
    detail = "Rules: " + ", ".join(f"{n:,} {state}" for state, n in states.most_common()) + "."
    if firing:
        verb = "is" if len(firing) == 1 else "are"
        title = f"{counted(len(firing), 'alert')} {verb} firing"
        return Banner("bad", title, detail if rules else "")
    if states["firing"]:
        has_times = any(rule.get("as_of") for rule in rules)
        title = "An alert has opened since this range" if has_times else "A rule is firing"
        return Banner("bad", title, detail)
    if not rules:
        return Banner("faint", "No rule watches this model", "Add [[alerts]] to its configuration.")
    if states["pending"]:
        return Banner("warn", "An alert may be about to fire", detail)
    if not states["ok"]:
        return Banner("faint", "The rules cannot judge yet", detail)
    return Banner("good", "No alert is firing", detail)


def live_figures(config: Config, status: MonitorStatus) -> dict[str, Any]:
    """What only a live page says: whether the monitor runs, and how far behind it is."""
    health, last, label = status.health, status.health.last_event, status.last_label
    lags = sorted(health.lags.items(), reverse=True) if health.is_running else []
    return {
        "failure": status.failure,
        "warnings": [] if status.failure else _warnings(config, health) + _rule_lag(config, status),
        "lags": [(side if config.labels else "", _lag(lag)) for side, lag in lags],
        "is_running": health.is_running,
        "last_event": None if last is None else (format_time(last), _ago(last)),
        "last_label": None if label is None else (format_time(label), _ago(label)),
    }


def last_heard(health: Health) -> str:
    """Of a monitor that is not running."""
    if health.saved_at is None:
        return "The monitor is not running"
    verb = "was last heard from" if health.is_open else "stopped"
    return f"The monitor {verb} {_ago(health.saved_at)}"


def _warnings(config: Config, health: Health) -> list[str]:
    if not health.is_running:
        return [
            f"{last_heard(health)}, so no new record is counted and no alert can open. "
            "`streamkpi run` carries on from where it was."
        ]
    warnings = [
        f"The source of the {side} does not answer, or has no file yet."
        for side, lag in health.lags.items()
        if lag.is_unavailable
    ]
    patience = max(Windowing.of(config).length, _SHORTEST_SILENCE)
    if health.last_prediction_at and now() - health.last_prediction_at > patience:
        warnings.append(
            "The monitor is running, but its last usable prediction came "
            f"{_ago(health.last_prediction_at)}."
        )
    return warnings


def _rule_lag(config: Config, status: MonitorStatus) -> list[str]:
    if (lag := max(status.rule_lags.values(), default=0)) <= Windowing.of(config).length:
        return []
    return [f"The rules are up to {format_duration(lag)} behind the stream, so alerts come late."]


def _lag(lag: Lag) -> str:
    if lag.is_unavailable or lag.behind is None:
        return "unknown"
    return f"{lag.behind:,} {lag.unit}" if lag.behind else "caught up"


def _ago(instant: int) -> str:
    age = now() - instant
    unit = next((unit for unit, length in _UNITS.items() if abs(age) >= 2 * length), None)
    if unit is None:
        return "just now"
    return f"{abs(age) // _UNITS[unit]:,} {unit}s {'ago' if age > 0 else 'from now'}"
