"""The first screen: is the model all right?"""

from collections import Counter
from typing import Any, NamedTuple

from streamkpi.config.schema import Config
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.text.formatting import number, written

_SLIGHT = 0.02  # of the baseline's figure. A smaller change takes no colour
_MOST_FIRING = 5


class Tile(NamedTuple):
    name: str
    value: str
    usual: str | None
    change: str | None
    tone: str


class Verdict(NamedTuple):
    tone: str
    title: str
    detail: str


def headline(
    config: Config, figures: Figures, firing: list[Figures], rules: list[Figures]
) -> dict[str, Any]:
    return {
        "figures": figures,
        "tiles": [_tile(config.task, name, figures) for name in TASKS[config.task].headlines],
        "verdict": _verdict(firing, rules),
        "firing": [alert | {"now": _detail(alert, rules)} for alert in firing[::-1][:_MOST_FIRING]],
        "more_firing": max(len(firing) - _MOST_FIRING, 0),
    }


def _tile(task: str, name: str, figures: Figures) -> Tile:
    baseline, value = figures.get("baseline"), figures["metrics"][name]
    tile = Tile(name, written(figures, name), baseline and written(baseline, name), None, "faint")
    if not baseline or value is None or (usual := baseline["metrics"][name]) is None:
        return tile
    worse = TASKS[task].metric(name).badness(value) - TASKS[task].metric(name).badness(usual)
    if number(value) == number(usual):
        return tile._replace(change="no change")
    gap = abs(value - usual)
    # As many decimals as the figures above it have.
    size = f"{gap:.4f}" if gap < 1e-3 <= abs(usual) else number(gap)
    change = f"{'▲' if value > usual else '▼'} {size}"
    if abs(worse) <= _SLIGHT * abs(usual):
        return tile._replace(change=change)
    word, tone = ("worse", "bad") if worse > 0 else ("better", "good")
    return tile._replace(change=f"{change} {word}", tone=tone)


def _detail(alert: Figures, rules: list[Figures]) -> str | None:
    its = (x for x in rules if (x["name"], x["segment"]) == (alert["name"], alert["segment"]))
    return next((rule["detail"] for rule in its), None)


def _verdict(firing: list[Figures], rules: list[Figures]) -> Verdict:
    states = Counter(rule["state"] for rule in rules)
    detail = "Rules: " + ", ".join(f"{n:,} {state}" for state, n in states.most_common()) + "."
    if firing:
        verb = "is" if len(firing) == 1 else "are"
        return Verdict(
            "bad", f"{counted(len(firing), 'alert')} {verb} firing", detail if rules else ""
        )
    if states["firing"]:
        return Verdict("bad", "An alert has opened since this range", detail)
    if not rules:
        return Verdict(
            "faint", "No rule watches this model", "Add [[alerts]] to its configuration."
        )
    if states["pending"]:
        return Verdict("warn", "An alert may be about to fire", detail)
    if not states["ok"]:
        return Verdict("faint", "The rules cannot judge yet", detail)
    return Verdict("good", "No alert is firing", detail)
