"""What only a live page says: whether the monitor runs, and how far behind it is."""

from typing import Any

from streamkpi.config.schema import Config
from streamkpi.query.overview import MonitorStatus
from streamkpi.state.progress import Health, Lag
from streamkpi.state.windows import Windowing
from streamkpi.times import DAY, SECOND, format_time, now

_UNITS = {
    "year": 365 * DAY,
    "day": DAY,
    "hour": 3600 * SECOND,
    "minute": 60 * SECOND,
    "second": SECOND,
}
_SHORTEST_SILENCE = 300 * SECOND


def live_figures(config: Config, status: MonitorStatus) -> dict[str, Any]:
    health, last = status.health, status.health.last_event
    lags = sorted(health.lags.items(), reverse=True) if health.is_running else []
    return {
        "warnings": _warnings(config, health),
        "lags": [(side if config.labels else "", _lag(lag)) for side, lag in lags],
        "is_running": health.is_running,
        "last_event": None if last is None else (format_time(last), _ago(last)),
    }


def _warnings(config: Config, health: Health) -> list[str]:
    if not health.is_running:
        when = _ago(health.saved_at or 0)
        cause = f"was last heard from {when}" if health.is_open else f"stopped {when}"
        return [
            f"The monitor {cause}, so no new record is counted and no alert can open. "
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
