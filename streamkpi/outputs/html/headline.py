"""The top of a page: the state of the alerts, the headline metrics and the monitor's health."""

from collections import Counter
from operator import itemgetter
from typing import Any, NamedTuple

from streamkpi.analysis.intervals import chance_margin
from streamkpi.config.schema import Config
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Metric
from streamkpi.outputs.text.formatting import metric_text, number
from streamkpi.query.overview import MonitorStatus
from streamkpi.state.progress import Health, Lag
from streamkpi.state.windows import Windowing
from streamkpi.times import DAY, SECOND, format_duration, format_time, now

_MOST_FIRING = 5
_UNITS = {
    "year": 365 * DAY,
    "day": DAY,
    "hour": 3600 * SECOND,
    "minute": 60 * SECOND,
    "second": SECOND,
}
_SHORTEST_SILENCE = 300 * SECOND
_LABEL_SILENCE = 7 * DAY  # without `labels.wait`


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


class Trouble(NamedTuple):
    """A reason not to take quiet rules for good news."""

    title: str
    sentence: str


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


def live_figures(config: Config, status: MonitorStatus) -> dict[str, Any]:
    """What only a live page says: whether the monitor runs, and how far behind it is."""
    health, last, label = status.health, status.health.last_event, status.last_label
    lags = sorted(health.lags.items(), reverse=True) if health.is_running else []
    troubles = _troubles(config, status)
    is_quiet = {"predictions": _is_quiet(config, health), "labels": _lacks_labels(config, status)}
    return {
        "failure": status.failure,
        "trouble": troubles[0].title if troubles else None,
        "warnings": [] if status.failure else [each.sentence for each in troubles],
        "lags": [
            (side if config.labels else "", _lag(lag, is_quiet=is_quiet.get(side, False)))
            for side, lag in lags
        ],
        "is_running": health.is_running,
        "last_event": None if last is None else (format_time(last), _ago(last)),
        "last_label": None if label is None else (format_time(label), _ago(label)),
    }


def live_banner(of_rules: Banner, status: MonitorStatus, trouble: str | None) -> Banner:
    """Rules that see no records say nothing about the model, so the monitor's trouble leads."""
    if trouble is None:
        return of_rules
    if not status.health.is_running:
        firing = counted(len(status.firing), "alert")
        return Banner("bad", trouble, f"Nothing is being checked. It left {firing} firing.")
    if of_rules.tone == "bad":
        return of_rules
    return Banner("warn", trouble, "A problem with the model may go unnoticed.")


def last_heard(health: Health) -> str:
    """Of a monitor that is not running."""
    if health.saved_at is None:
        return "The monitor is not running"
    verb = "was last heard from" if health.is_open else "stopped"
    return f"The monitor {verb} {_ago(health.saved_at)}"


def _troubles(config: Config, status: MonitorStatus) -> list[Trouble]:
    """The worst first."""
    health = status.health
    if status.failure:
        return [Trouble("The monitor has failed", status.failure)]
    if not health.is_running:
        sentence = (
            f"{last_heard(health)}, so no new record is counted and no alert can open. "
            "`streamkpi run` carries on from where it was."
        )
        return [Trouble("The monitor is not running", sentence)]
    troubles = [
        Trouble(
            f"The {side} cannot be read",
            f"The source of the {side} does not answer, or has no file yet.",
        )
        for side, lag in sorted(health.lags.items(), reverse=True)
        if lag.is_unavailable
    ]
    if health.last_prediction_at and _is_quiet(config, health):
        came = _ago(health.last_prediction_at)
        sentence = f"The monitor is running, but its last usable prediction came {came}."
        troubles.append(Trouble("Predictions have stopped", sentence))
    if _lacks_labels(config, status):
        sentence = (
            f"No label has come during the last {_length(status.label_silence)} of predictions."
        )
        troubles.append(Trouble("No labels are coming", sentence))
    if (lag := max(status.rule_lags.values(), default=0)) > Windowing.of(config).length:
        sentence = (
            f"The rules are up to {format_duration(lag)} behind the stream, so alerts come late."
        )
        troubles.append(Trouble("The rules are behind", sentence))
    return troubles


def _patience(config: Config) -> int:
    return max(Windowing.of(config).length, _SHORTEST_SILENCE)


def _is_quiet(config: Config, health: Health) -> bool:
    return now() - (health.last_prediction_at or now()) > _patience(config)


def _lacks_labels(config: Config, status: MonitorStatus) -> bool:
    """Labels may come in batches, so only a whole wait without one shows a dead feed."""
    if not config.labels or config.labels.idle:  # which says that silence is normal
        return False
    return status.label_silence > max(config.wait_length or _LABEL_SILENCE, _patience(config))


def _lag(lag: Lag, *, is_quiet: bool) -> str:
    if lag.is_unavailable or lag.behind is None:
        return "unknown"
    if lag.behind:
        return f"{lag.behind:,} {lag.unit}"
    return "nothing new" if is_quiet else "caught up"


def _length(duration: int) -> str:
    unit = next((unit for unit, length in _UNITS.items() if duration >= 2 * length), "second")
    return f"{duration // _UNITS[unit]:,} {unit}s"


def _ago(instant: int) -> str:
    age = now() - instant
    if abs(age) < 2 * SECOND:
        return "just now"
    return f"{_length(abs(age))} {'ago' if age > 0 else 'from now'}"
