"""Drift rules beside River's detectors, on real logs and on made-up error rates."""

import statistics

import numpy as np
import pandas as pd
from river import drift

import streamkpi
from support import backgrounds
from support.backgrounds import BACKGROUNDS, BASELINE, INCIDENT, RAMP, delay, episodes, step
from support.data import DATA

PEERS = {"ADWIN": drift.ADWIN, "PageHinkley": drift.PageHinkley, "DDM": drift.binary.DDM}
VOLUMES = (1000, 30_000_000)
RUNS, FEWER_RUNS = 100, 20
# The file, what is watched, the window and the baseline in days, and the most alerts to pass.
LOGS = [
    ("electricity_drift", "loss", 1, 120, 1),
    ("electricity_drift", "prediction", 1, 120, 1),
    ("bike_regression", "loss", 1, 90, 1),
    ("nfl_two_models", "loss", 7, 730, 0),
    ("nfl_two_models", "prediction", 7, 730, 0),
]


def alarms(peer, values, ignored):
    """The events after the first `ignored` at which the peer detects a change."""
    detector, found = PEERS[peer](), []
    for at, value in enumerate(values.tolist()):
        detector.update(value)
        if detector.drift_detected and at >= ignored:
            found.append(at - ignored)
    return found


def real_logs():
    print(f"{'Real logs: alerts':32}{'ours':>5}", *(f"{peer:>12}" for peer in PEERS))
    met = True
    for name, subject, window, baseline, most in LOGS:
        if not (path := DATA / f"{name}.csv.gz").exists():
            print(f"{name}: skipped, since it is not in {DATA}")
            continue
        rule = {"name": "drift", "drift": subject, "baseline": f"{baseline}d"}
        alerts = streamkpi.report(path, window=f"{window}d", alerts=[rule]).to_dict()["alerts"]
        log = pd.read_csv(path, parse_dates=["timestamp"])
        ignored = (log.timestamp < log.timestamp.min() + pd.Timedelta(days=baseline)).sum()
        if subject == "prediction":
            values = log.y_score
        else:
            values = (
                (log.y_score >= 0.5) != log.y_true
                if "y_score" in log
                else (log.y_true - log.y_pred).abs()
            )
        peers = [peer for peer in PEERS if peer != "DDM" or values.dtype == bool]
        counts = "".join(f"{len(alarms(peer, values, ignored)):13}" for peer in peers)
        spans = "; ".join(
            f"{each['opened'][:10]} to {(each['resolved'] or 'the end')[:10]}" for each in alerts
        )
        print(f"{name + ', ' + subject:32}{len(alerts):5}{counts:39}  {spans}")
        met &= min(most, 1) <= len(alerts) <= most
    return met


def peers_on(background):
    """Of one run at 1,000 events a window: false alarms, and the windows to an alarm at ×1.5."""
    for peer in PEERS:
        found = []
        for change, windows in ((1, None), (step(1.5), BASELINE + 300)):
            chances, random = backgrounds.rates(background, change, seed=0)
            streak = backgrounds.STREAKS.get(background, 1)
            chances = np.repeat(chances[:windows], 1000 // streak)
            errors = np.repeat(random.random(len(chances)) < chances, streak)
            found.append(alarms(peer, errors, BASELINE * 1000))
        yield f"{len(found[0]):,} ({found[1][0] // 1000 + 1 if found[1] else '>300'})"


def made_up():
    print("\nFive-minute windows of 1,000 / 30 million events, a week's baseline, then 30 days.")
    print("River: false alarms (and the windows to its first alarm at ×1.5), of one run at 1,000.")
    headers = ["false alarms", "windows to ×1.5", "×2 after incident", "alerts in a ramp"]
    print(f"{'':32}", *(f"{each:>17}" for each in headers), *(f"{peer:>12}" for peer in PEERS))
    met = True
    for name in BACKGROUNDS:

        def each(measure, change, runs, average, name=name):
            return [
                average(measure(name, change, events=events, seed=seed) for seed in range(runs))
                for events in VOLUMES
            ]

        def count(*arguments, **options):
            return len(episodes(*arguments, **options))

        false = each(count, 1, RUNS, statistics.fmean)
        columns = [
            false,
            each(delay, step(1.5), RUNS, statistics.median),
            each(delay, INCIDENT * step(2), FEWER_RUNS, statistics.median),
            each(count, RAMP, FEWER_RUNS, statistics.fmean),
        ]
        ours = (f"{f'{few:.3g} / {many:.3g}':>17}" for few, many in columns)
        print(f"{name:32}", *ours, *(f"{peer:>12}" for peer in peers_on(name)), flush=True)
        met &= "wander" in name or max(false) <= 1  # the manual says that wander breaks the budget
    return met


def report():
    return real_logs() & made_up()
