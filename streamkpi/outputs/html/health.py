"""What only a live page says: whether the monitor runs, and how far behind it is."""

from typing import Any, NamedTuple

from streamkpi.config.schema import Config
from streamkpi.errors import counted
from streamkpi.outputs.html.headline import Banner
from streamkpi.query.overview import MonitorStatus
from streamkpi.state.progress import Health, Lag
from streamkpi.state.windows import Windowing
from streamkpi.times import DAY, SECOND, format_duration, format_time, now

_UNITS = {
    "year": 365 * DAY,
    "day": DAY,
    "hour": 3600 * SECOND,
    "minute": 60 * SECOND,
    "second": SECOND,
}
_SHORTEST_SILENCE = 300 * SECOND
_LABEL_SILENCE = 7 * DAY  # without `labels.wait`


class Trouble(NamedTuple):
    """A reason not to take quiet rules for good news."""

    title: str
    sentence: str


def live_figures(config: Config, status: MonitorStatus) -> dict[str, Any]:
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
