"""What a day of events takes in the store, and how a query's time grows with its range."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from logs import START, binary_events

from streamkpi import Monitor

EVENTS_A_DAY, VALUES, DAYS, CHECKPOINTS_A_DAY = 1_000_000, 33, 3, 96
MOST_MEGABYTES, MOST_BYTES_AN_ID = 10, 12
SCORES = {
    "float64": lambda scores: scores,
    "float32": lambda scores: scores.astype(np.float32),
    "Six decimals": lambda scores: scores.round(6),
}
LONG_DAYS, SHORT_DAYS, EVENTS_A_MINUTE, MOST_RATIO = 90, 9, 20, 2


def log_of(count, days, values):
    """It ends with one more event, on the next day, so that every day has its rollup."""
    labels, scores = binary_events(count + 1)
    names = pa.array([f"C{at}" for at in range(values)])
    return {
        "timestamp": START + np.arange(count + 1) * (days * 86_400) // count,
        "y_true": labels,
        "y_score": scores,
        "country": names.take(np.random.default_rng(1).integers(values, size=count + 1)),
    }


def megabytes_a_day(columns, **keys):
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder) / "state.db"
        with Monitor(state=state, segments=["country"], **keys) as monitor:
            for batch in pa.table(columns).to_batches(EVENTS_A_DAY // CHECKPOINTS_A_DAY):
                monitor.consume(pa.Table.from_batches([batch]))
        if monitor.query().to_dict()["metrics"]["count"] != len(columns["y_true"]):
            raise SystemExit("the store has lost events")
        return state.stat().st_size / DAYS / 1e6


def sizes():
    log, met = log_of(DAYS * EVENTS_A_DAY, DAYS, VALUES), True
    print("| Scores | MB a day | Target |\n|---|---|---|")
    found = {}
    for name, convert in SCORES.items():
        found[name] = size = megabytes_a_day(log | {"y_score": convert(log["y_score"])})
        met &= (is_met := size <= MOST_MEGABYTES)
        print(f"| {name} | {size:.1f} | At most {MOST_MEGABYTES}{verdict(is_met)} |", flush=True)
    with_ids = megabytes_a_day(log | {"id": np.arange(len(log["y_true"]))}, fields={"id": "id"})
    more = (with_ids - found["float64"]) * 1e6 / EVENTS_A_DAY
    is_met = more <= MOST_BYTES_AN_ID
    print(f"\nAn id adds {more:.1f} bytes an event. At most {MOST_BYTES_AN_ID}{verdict(is_met)}")
    return met and is_met


def query_seconds(toml, days):
    start = time.perf_counter()
    command = [sys.executable, "-m", "streamkpi", "query", toml, "--since", f"{days}d"]
    text = subprocess.check_output(command, text=True)
    if f"of {days * 1440:,} windows" not in text:
        raise SystemExit(f"the query has not covered {days} days")
    return time.perf_counter() - start


def long_range():
    with tempfile.TemporaryDirectory() as folder:
        (toml := Path(folder) / "model.toml").write_text('window = "1m"\nsegments = ["country"]')
        with Monitor.from_toml(toml) as monitor:
            monitor.consume(pa.table(log_of(LONG_DAYS * 1440 * EVENTS_A_MINUTE, LONG_DAYS, 3)))
        rounds = [[query_seconds(toml, days) for days in (LONG_DAYS, SHORT_DAYS)] for _ in range(5)]
    ratios = [long / short for long, short in rounds]
    long, short, ratio = map(statistics.median, (*zip(*rounds, strict=True), ratios))
    print(f"\n| Text `query` of 1-minute windows | {LONG_DAYS} days | {SHORT_DAYS} days ", end="")
    print("| Ratio (range) | Target |\n" + "|---" * 5 + "|")
    print(
        f"| The whole command | {long:.2f} s | {short:.2f} s "
        f"| {ratio:.2f}× ({min(ratios):.2f}–{max(ratios):.2f}) "
        f"| At most {MOST_RATIO}×{verdict(ratio <= MOST_RATIO)} |"
    )
    return ratio <= MOST_RATIO


def verdict(is_met):
    return "" if is_met else " MISSED"


def report():
    return all([sizes(), long_range()])
