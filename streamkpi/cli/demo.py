"""`streamkpi demo`: a real model on real data, a sensor that breaks, and the alerts."""

import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import numpy as np
from rich.console import Console
from river import datasets, linear_model, preprocessing

from streamkpi.api.monitor import Monitor
from streamkpi.cli.display import Display
from streamkpi.cli.stopping import Supervisor
from streamkpi.cli.terminal import start_logging, status_console
from streamkpi.outputs.alerts import alerts_table
from streamkpi.outputs.text import windows_table

TRAINING_ROWS = 5000
BREAKS_AT = 30_000
NOISE = 60
ROWS_PER_HOUR = 3000
START = datetime(2026, 1, 1, tzinfo=UTC)
SENSORS = ["f1", "f2", "f3"]
RULES = [
    {"name": "quality", "drift": "loss", "baseline": "6h"},
    *({"name": f"sensor-{name}", "drift": name, "baseline": "6h"} for name in SENSORS),
]
_SECONDS_PER_HOUR_SHOWN = 0.5

console = Console(highlight=False)


def run_demo() -> None:
    console.print(
        "[bold]A model watches NASA's Shuttle telemetry for anomalies.[/] It is a scaled logistic "
        f"regression, trained on the first {TRAINING_ROWS:,} rows and then frozen. The demo "
        f"replays the rest at {ROWS_PER_HOUR:,} rows to the hour. Drift rules watch its errors "
        "and three sensors, against the first six hours.\n"
    )
    start_logging(timed=False)
    supervisor = Supervisor()
    with Monitor(name="shuttle", window="5m", features=SENSORS, alerts=RULES) as monitor:
        supervisor.start(lambda: monitor.consume(_predictions(paced=status_console.is_terminal)))
        Display(monitor, supervisor.wait).show()
    supervisor.finish(patience=1)
    if supervisor.interrupted:
        sys.exit(0)

    broke = _time_of(BREAKS_AT)
    before, after = (
        monitor.query(**{edge: broke}).to_dict()["metrics"]["f1"] for edge in ("until", "since")
    )
    summary = monitor.query().to_dict()
    console.print(windows_table("binary", summary["windows"][11::12]))
    console.print(
        f"\nThat is the last window of each hour. F1 was [bold green]{before:.2f}[/] before the "
        f"sensor broke at {broke:%H:%M}, and [bold red]{after:.2f}[/] after.\n"
    )
    console.print(alerts_table(summary["alerts"]))
    console.print("\nNow try your own predictions: streamkpi report FILE")


def _predictions(*, paced: bool) -> Iterator[dict[str, Any]]:
    rows = iter(datasets.Shuttle())
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    for features, label in islice(rows, TRAINING_ROWS):
        model.learn_one(features, label)
    noise = np.random.default_rng(0)
    for row, (features, label) in enumerate(rows):
        if row == BREAKS_AT:
            console.print(
                f"[yellow]From row {BREAKS_AT:,}, at {_time_of(row):%H:%M}, the demo breaks a "
                f"sensor: it adds Gaussian noise, σ = {NOISE}, to the field f1.[/]\n"
            )
        if row >= BREAKS_AT:
            features["f1"] += noise.normal(0, NOISE)
        if paced and row % (ROWS_PER_HOUR // 10) == 0:
            time.sleep(_SECONDS_PER_HOUR_SHOWN / 10)
        score = model.predict_proba_one(features)[True]
        yield {"timestamp": _time_of(row), "y_true": label, "y_score": score, **features}


def _time_of(row: int) -> datetime:
    return START + timedelta(hours=1) * row / ROWS_PER_HOUR
