"""The top of a page: the state of the alerts, and a tile for each headline metric."""

from collections import Counter
from typing import Any, NamedTuple

from streamkpi.config.schema import Config
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS, Metric
from streamkpi.outputs.text.formatting import metric_text, number

_SLIGHT = 0.02  # a change below this share of the baseline's value gets no colour
_MOST_FIRING = 5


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
        "tiles": [_tile(task.metric(name), figures) for name in task.headlines],
        "banner": _banner(firing, rules),
        "firing": [alert | {"now": _detail(alert, rules)} for alert in firing[::-1][:_MOST_FIRING]],
        "more_firing": max(len(firing) - _MOST_FIRING, 0),
    }


def _tile(metric: Metric, figures: Figures) -> Tile:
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


def _detail(alert: Figures, rules: list[Figures]) -> str | None:
    matching = (x for x in rules if (x["name"], x["segment"]) == (alert["name"], alert["segment"]))
    return next((rule["detail"] for rule in matching), None)


def _banner(firing: list[Figures], rules: list[Figures]) -> Banner:
    states = Counter(rule["state"] for rule in rules)
    detail = "Rules: " + ", ".join(f"{n:,} {state}" for state, n in states.most_common()) + "."
    if firing:
        verb = "is" if len(firing) == 1 else "are"
        title = f"{counted(len(firing), 'alert')} {verb} firing"
        return Banner("bad", title, detail if rules else "")
    if states["firing"]:
        return Banner("bad", "An alert has opened since this range", detail)
    if not rules:
        return Banner("faint", "No rule watches this model", "Add [[alerts]] to its configuration.")
    if states["pending"]:
        return Banner("warn", "An alert may be about to fire", detail)
    if not states["ok"]:
        return Banner("faint", "The rules cannot judge yet", detail)
    return Banner("good", "No alert is firing", detail)
