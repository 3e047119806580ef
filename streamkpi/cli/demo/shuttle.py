"""A real model on real data, a sensor that breaks, and the alerts."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.markup import escape
from river import datasets, linear_model, preprocessing

from streamkpi.api.monitor import Monitor
from streamkpi.cli.demo.companions import Companions, served_fleet
from streamkpi.cli.display import Display
from streamkpi.cli.signals import Supervisor
from streamkpi.cli.terminal import start_logging, status_console, write_text
from streamkpi.errors import printable
from streamkpi.outputs.text.alerts import alerts_table
from streamkpi.outputs.text.summary import windows_table

_TRAINING_ROWS = 5000
_BREAKS_AT = 30_000
_NOISE = 60
_ROWS_PER_HOUR = 3000
_START = datetime(2026, 1, 1, tzinfo=UTC)
_SENSORS = ["sensor_1", "sensor_2", "sensor_3"]
_RULES = [
    {"name": "quality", "drift": "loss", "baseline": "6h"},
    *({"name": name.replace("_", "-"), "drift": name, "baseline": "6h"} for name in _SENSORS),
]
_SECONDS_PER_HOUR_SHOWN = 0.5
_SECONDS_PER_HOUR_SERVED = 4

console = Console(highlight=False)


def run_demo(serve: dict[str, Any] | None, output: Path) -> None:
    console.print(
        "[bold]A model watches NASA's Shuttle telemetry for anomalies.[/] It is a scaled logistic "
        f"regression, trained on the first {_TRAINING_ROWS:,} rows and then frozen. The demo "
        f"replays the rest at {_ROWS_PER_HOUR:,} rows to the hour. Drift rules watch its errors "
        "and three sensors, against the first six hours.\n"
    )
    start_logging(timed=False)
    supervisor = Supervisor()
    with ExitStack() as stack:
        keys = {"name": "shuttle", "window": "5m", "features": _SENSORS, "alerts": _RULES}
        monitor, companions, url = stack.enter_context(Monitor(**keys)), None, ""
        pace = _SECONDS_PER_HOUR_SHOWN if status_console.is_terminal else 0
        if serve is not None:
            companions, url = stack.enter_context(served_fleet(monitor, serve))
            pace = _SECONDS_PER_HOUR_SERVED
            console.print(
                "Three more models, which stay healthy, share its dashboard. "
                f"It is at [bold]{escape(url)}[/]\n"
                f"Watch the shuttle's F1 at [bold]{escape(url)}/models/shuttle/?kpi=f1[/]\n",
                soft_wrap=True,
            )
        supervisor.start(lambda: monitor.consume(_predictions(pace, companions)))
        Display(monitor, supervisor.wait).show()
        if not supervisor.interrupted:
            supervisor.finish(timeout=1)
            _print_outcome(monitor, output)
        if url and not supervisor.interrupted:
            console.print(f"The dashboard stays at {escape(url)} until Ctrl-C.")
            supervisor.wait(None)
    supervisor.finish(timeout=1)


def _print_outcome(monitor: Monitor, output: Path) -> None:
    broke, report = _time_of(_BREAKS_AT), monitor.query()
    halves = monitor.query(until=broke), monitor.query(since=broke)
    before, after = (half.to_dict()["metrics"]["f1"] for half in halves)
    summary = report.to_dict()
    console.print(windows_table(monitor.config.shown_task.headlines, summary["windows"][11::12]))
    console.print(
        f"\nThat is the last window of each hour. F1 was [bold green]{before:.2f}[/] before the "
        f"sensor broke at {broke:%H:%M}, and [bold red]{after:.2f}[/] after.\n"
    )
    console.print(alerts_table(summary["alerts"]))
    write_text(report.to_html(metric="f1"), output)  # the metric that the text above quotes
    path = escape(printable(str(output.absolute())))
    console.print(f"\nThe report, with charts, is in [bold]{path}[/]", soft_wrap=True)
    console.print("Now try your own predictions: streamkpi report FILE")


def _predictions(
    seconds_per_hour: float, companions: Companions | None
) -> Iterator[dict[str, Any]]:
    rows = _readings()
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    for features, label in islice(rows, _TRAINING_ROWS):
        model.learn_one(features, label)
    noise = np.random.default_rng(0)
    for row, (features, label) in enumerate(rows):
        if row == _BREAKS_AT:
            console.print(
                f"[yellow]From row {_BREAKS_AT:,}, at {_time_of(row):%H:%M}, the demo breaks a "
                f"sensor: it adds Gaussian noise, σ = {_NOISE}, to the field sensor_1.[/]\n"
            )
        if row >= _BREAKS_AT:
            features["sensor_1"] += noise.normal(0, _NOISE)
        if row % (_ROWS_PER_HOUR // 10) == 0:
            time.sleep(seconds_per_hour / 10)
            if companions:
                with suppress(RuntimeError):  # they are closed first, at Ctrl-C
                    companions.predict(_time_of(row), timedelta(hours=1) / 10)
        score = model.predict_proba_one(features)[True]
        yield {"timestamp": _time_of(row), "y_true": label, "y_score": score, **features}


def _readings() -> Iterator[tuple[dict[str, float], int]]:
    """The data set calls its sensors f1 to f9, and the first would be taken for the metric."""
    for features, label in datasets.Shuttle():
        yield {name.replace("f", "sensor_"): value for name, value in features.items()}, label


def _time_of(row: int) -> datetime:
    return _START + timedelta(hours=1) * row / _ROWS_PER_HOUR
