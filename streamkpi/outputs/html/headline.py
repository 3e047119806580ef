"""The top of a page: the state of the alerts, and the headline metrics."""

from collections import Counter
from operator import itemgetter
from typing import Any, NamedTuple

from streamkpi.analysis.intervals import chance_margin
from streamkpi.config.schema import Config
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Metric
from streamkpi.outputs.text.formatting import metric_text, number

_MOST_FIRING = 5


class Tile(NamedTuple):
    name: str
    value: str
    baseline: str | None
    change: str | None = None
    tone: str = "faint"
    interval: str | None = None


class Banner(NamedTuple):
    tone: str
    title: str
    detail: str


def headline(
    config: Config, figures: Figures, firing: list[Figures], rules: list[Figures]
) -> dict[str, Any]:
    task, figures = config.shown_task, _waiting(figures) | figures
    return {
        "figures": figures,
        "tiles": [tile_of(task.metric(name), figures) for name in task.headlines],
        "banner": _banner(firing, rules),
        "firing": [
            alert | {"now": _detail(alert, firing, rules)} for alert in firing[::-1][:_MOST_FIRING]
        ],
        "more_firing": max(len(firing) - _MOST_FIRING, 0),
    }


def _waiting(figures: Figures) -> Figures:
    """What a summary says of the labels that its metrics still lack. An overview has its own."""
    if "events" not in figures or figures.get("mature_only"):
        return {"pending": 0, "final_until": None}
    ends = [window["end"] for window in figures["windows"] if window["mature"]]
    shares = [x["coverage"] or 0 for x in figures["windows"] if not x["mature"]]
    pending = figures["events"]["pending"]
    is_partial = any(0 < share < 1 for share in shares) if shares else pending > 0
    return {"pending": pending, "is_partial": is_partial, "final_until": ends[-1] if ends else None}


def tile_of(metric: Metric, figures: Figures) -> Tile:
    name, baseline, value = metric.name, figures.get("baseline"), figures["metrics"][metric.name]
    baseline = (
        _at_same_volume(name, baseline, figures) if baseline and metric.is_total else baseline
    )
    tile = Tile(name, metric_text(figures, name), metric_text(baseline, name) if baseline else None)
    if baseline and metric.is_total and baseline["metrics"][name] is not None:
        tile = tile._replace(baseline=f"{tile.baseline} at this volume")
    # Early labels may be a biased sample, which no interval allows for.
    if figures.get("is_partial") and value is not None:
        return tile._replace(change="provisional")
    if interval := figures.get("intervals", {}).get(name):  # an old pickled report has none
        tile = tile._replace(interval=" to ".join(map(number, interval)))
    if not baseline or value is None or (before := baseline["metrics"][name]) is None:
        return tile
    worse = metric.badness(value) - metric.badness(before)
    if number(value) == number(before):
        return tile._replace(change="no change")
    gap = abs(value - before)
    # As many decimals as the figures above it have.
    size = f"{gap:.4f}" if gap < 1e-3 <= abs(before) else number(gap)
    change = f"{'▲' if value > before else '▼'} {size}"
    if not metric.better or abs(worse) <= chance_margin(name, figures, baseline):
        return tile._replace(change=change)
    word, tone = ("worse", "bad") if worse > 0 else ("better", "good")
    return tile._replace(change=f"{change} {word}", tone=tone)


def _at_same_volume(name: str, baseline: Figures, figures: Figures) -> Figures:
    """What the baseline's sum would be over as many events as the figures have."""
    was, now = (each.get("custom", {}).get(name, {}).get("weight") for each in (baseline, figures))
    total = baseline["metrics"][name]
    scaled = total / was * now if was and now and total is not None else None
    ends = baseline.get("intervals", {}).get(name)
    intervals = {name: [end / was * now for end in ends] if ends and was and now else None}
    return baseline | {"metrics": baseline["metrics"] | {name: scaled}, "intervals": intervals}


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
