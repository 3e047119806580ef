"""Rules with their defaults: on real streams, from a reference, and over many features."""

import json
import logging
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import streamkpi
from support.alerts import alerts_of, judged, spans, stream, with_error_rates, with_features
from support.data import DATA

LOSS, INPUTS = {"name": "loss", "drift": "loss"}, {"name": "inputs", "quality": "*"}
# The fewest incidents to page for, and the most other loss alerts and quality alerts.
LOGS = {"nyc_taxi": (4, 3, 0), "victoria_demand": (0, 10, 3), "laguardia_delays": (0, 4, 3)}
RUNS, WINDOWS = 20, 1000


def real_streams():
    if not (facts := DATA / "incidents" / "expected.json").exists():
        print(f"Real streams: skipped, since there is no {facts}")
        return True
    print(f"{'Real streams':20}{'incidents':>12}{'other loss':>12}{'surges':>9}{'quality':>9}")
    met = True
    for name, (fewest, most_others, most_faults) in LOGS.items():
        path = facts.with_name(f"{name}.csv.gz")
        about = json.loads(facts.read_text())[path.name]
        keys = {"task": about["task"], "window": "1h", "features": about["features"]}
        alerts = alerts_of(streamkpi.report(path, alerts=[LOSS, INPUTS], **keys))
        losses, incidents = [x for x in alerts if x["name"] == "loss"], about["incidents"]
        during = [
            [x for x in losses if each["start"] <= x["opened"] < each["end"]] for each in incidents
        ]
        others = [x for x in losses if not any(x in each for each in during)]
        paged, faults = sum(map(bool, during)), len(alerts) - len(losses)
        surges = sum(x["kind"] == "surge" for x in others)
        print(f"{name:20}{f'{paged} of {len(incidents)}':>12}{len(others):12}{surges:9}{faults:9}")
        met &= paged >= fewest and len(others) <= most_others and faults <= most_faults
    return met


def from_a_reference():
    print(f"\nA reference of 10,000 events, and then {WINDOWS:,} hours of 300, with a budget of 1.")
    cycle = 1 + 0.2 * np.sin(np.arange(WINDOWS) * np.pi / 12)
    cases = {
        "Steady": (1, 1),
        "Daily cycle": (cycle, 1),
        "Better reference": (1, 0.95),
        "Both": (cycle, 0.95),
    }
    met = True
    for name, (factors, own) in cases.items():
        counts, delays = [], []
        for seed in range(RUNS):
            reference = with_error_rates([0.1 * own], 10_000, seed + RUNS)
            log = with_error_rates(np.full(WINDOWS, 0.1) * factors, seed=seed)
            counts.append(len(spans(judged(log, LOSS, reference=reference))))
            inverted = log.head(3000).eval("y_score = 1 - y_score")
            delays.append(spans(judged(inverted, LOSS, reference=reference))[0][1])
        mean = statistics.fmean(counts)
        print(
            f"{name:20}{mean:6.2f} false alarms; inverted scores page in {max(delays):.0f} windows"
        )
        met &= mean <= 1 and max(delays) <= 6
    return met


def slow_wander():
    counts = []
    for seed in range(RUNS):
        steps, level = np.random.default_rng(seed).normal(0, 0.2 * (1 - 0.98**2) ** 0.5, 3336), 0
        rates = [0.1 * np.exp(level := 0.98 * level + step) for step in steps]
        counts.append(len(spans(judged(with_error_rates(rates, seed=seed), LOSS))))
    print(f"\nA slow wander of 20%: {statistics.fmean(counts):.2f} alerts, for a budget of 3.")
    return statistics.fmean(counts) <= 4


def many_features():
    costs = []
    for count in (50, 500):
        log, rules = (
            with_features(stream(400, per_hour=50), count),
            [INPUTS, {"name": "drift", "drift": "*"}],
        )
        with tempfile.TemporaryDirectory() as folder:
            state, start = Path(folder, "s.db"), time.process_time()
            with streamkpi.Monitor(state=state, features=["f*"], alerts=rules) as monitor:
                monitor.consume(log)
            costs.append((time.process_time() - start, state.stat().st_size / 1e6))
        print(f"{count} features: {costs[-1][0]:.1f} CPU seconds, {costs[-1][1]:.0f} MB")
    ratios = np.divide(*costs[::-1])
    print(f"Ten times the features take {ratios[0]:.1f}× the time and {ratios[1]:.1f}× the store.")
    return bool(ratios.max() <= 12)


def report():
    logging.disable(logging.WARNING)
    try:
        return real_streams() & from_a_reference() & slow_wander() & many_features()
    finally:
        logging.disable(logging.NOTSET)
