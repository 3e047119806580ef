"""`DriftDetector` beside River's detectors, each at its defaults, on seeded streams."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from river import drift

from streamkpi import DriftDetector

MOST_FALSE_ALARMS = 1.5  # per million events
SPEED_TARGET = 2

MILLION = 1_000_000
OUR_MILLIONS, PEER_MILLIONS = 80, 2  # a rate near one in a million needs a long stream
RUNS, LONGEST_DELAY = 200, 20_000
ROUNDS, TIMED_EVENTS = 15, 300_000

PEERS = {"ADWIN": drift.ADWIN, "PageHinkley": drift.PageHinkley, "DDM": drift.binary.DDM}

Draw = Callable[[np.random.Generator, int], np.ndarray]


def errors(rate: float) -> Draw:
    return lambda generator, count: generator.random(count) < rate


def log_normal(scale: float = 1) -> Draw:
    return lambda generator, count: scale * generator.lognormal(0, 1, count)


def pareto(scale: float = 1) -> Draw:
    return lambda generator, count: scale * generator.pareto(1.5, count)


def normal(mean: float) -> Draw:
    return lambda generator, count: generator.normal(mean, 1, count)


def logistic(mean: float, spread: float = 1) -> Draw:
    return lambda generator, count: 1 / (1 + np.exp(-generator.normal(mean, spread, count)))


def spiked(generator: np.random.Generator, count: int) -> np.ndarray:
    return log_normal()(generator, count) + 1000 * errors(0.001)(generator, count)


class Change(NamedTuple):
    name: str
    kind: str
    before: Draw
    after: Draw
    history: int = 10_000
    must_beat_adwin: bool = False


STEADY = [
    *((f"Errors at {rate}", "errors", errors(rate)) for rate in (0.001, 0.01, 0.1, 0.3)),
    ("Log-normal losses", "losses", log_normal()),
    ("Pareto(1.5) losses", "losses", pareto()),
    ("Scores", "scores", logistic(0)),
]

CHANGES = [
    *(
        Change(f"Errors {old:.2f} → {new:.2f}", "errors", errors(old), errors(new), 10_000, True)
        for old, new in ((0.1, 0.12), (0.1, 0.15), (0.1, 0.2), (0.01, 0.02))
    ),
    Change("Errors 0.10 → 0.50", "errors", errors(0.1), errors(0.5)),
    Change("Errors 0.10 → 0.15, early", "errors", errors(0.1), errors(0.15), history=1000),
    Change("Errors 0.20 → 0.10", "errors", errors(0.2), errors(0.1)),
    Change("Log-normal losses × 1.2", "losses", log_normal(), log_normal(1.2)),
    Change("Losses 1000 ± 1, up by 0.25", "losses", normal(1000), normal(1000.25)),
    Change("One loss in 1,000 up by 1,000", "losses", log_normal(), spiked),
    Change("Scores near 1, logit 8 → 7.75", "scores", logistic(8), logistic(7.75)),
    Change("Scores, spread × 1.2", "scores", logistic(0), logistic(0, 1.2)),
]


def report() -> bool:
    met = True
    for table in (_false_alarms, _delays, _warnings, _speed):
        met &= table()
        print()
    return met


def _false_alarms() -> bool:
    _header("False alarms per million events", "Ours", *PEERS, "Target")
    met = True
    for seed, (name, kind, draw) in enumerate(STEADY):
        rates = {}
        for who, make in _detectors(kind).items():
            millions = OUR_MILLIONS if who == "Ours" else PEER_MILLIONS
            detector, generator = make(), np.random.default_rng(seed)
            pieces = (draw(generator, MILLION // 50).tolist() for _ in range(50 * millions))
            rates[who] = sum(_alarms(detector, piece) for piece in pieces) / millions
        missed = rates["Ours"] > MOST_FALSE_ALARMS
        met &= not missed
        cells = {who: f"{rate:,.{2 if who == 'Ours' else 1}f}" for who, rate in rates.items()}
        _row(name, cells, f"≤ {MOST_FALSE_ALARMS}", missed)
    return met


def _delays() -> bool:
    _header("Median delay in events", "Ours", *PEERS, "Target")
    met = True
    for seed, change in enumerate(CHANGES):
        makers, generator = _detectors(change.kind), np.random.default_rng(seed)
        delays: dict[str, list[float]] = {who: [] for who in makers}
        for _ in range(RUNS if change.must_beat_adwin else RUNS // 4):
            before = change.before(generator, change.history).tolist()
            after = change.after(generator, LONGEST_DELAY).tolist()
            for who, make in makers.items():
                delays[who].append(_delay(make(), before, after))
        medians = {who: statistics.median(values) for who, values in delays.items()}
        missed = change.must_beat_adwin and not medians["Ours"] < medians["ADWIN"]
        met &= not missed
        cells = {who: f"{at:,.0f}" if at < math.inf else "missed" for who, at in medians.items()}
        _row(change.name, cells, "< ADWIN" * change.must_beat_adwin, missed)
    return met


def _warnings() -> bool:
    _header("Warning", "On, before the change", "Median events on, up to the alarm")
    for seed, change in enumerate(CHANGES):
        generator, steady, leads = np.random.default_rng(seed), 0, []
        for _ in range(RUNS):
            detector, lead = DriftDetector(change.kind), 0
            for value in change.before(generator, change.history).tolist():
                detector.update(value)
                steady += detector.warning_detected
            for value in change.after(generator, LONGEST_DELAY).tolist():
                detector.update(value)
                if detector.drift_detected:
                    leads.append(lead)
                    break
                lead = lead + 1 if detector.warning_detected else 0
        if len(leads) > RUNS / 2:
            share = steady / (RUNS * change.history)
            print(f"| {change.name} | {share:.1%} | {statistics.median(leads):,.0f} |", flush=True)
    return True


def _speed() -> bool:
    _header("CPU ns per event", "Ours", *PEERS, "Speed against ADWIN (target)")
    met = True
    for kind, draw in (("errors", errors(0.1)), ("losses", log_normal()), ("scores", logistic(0))):
        values = draw(np.random.default_rng(0), TIMED_EVENTS).tolist()
        makers = _detectors(kind)
        best = dict.fromkeys(makers, math.inf)
        for _ in range(ROUNDS):
            for who, make in makers.items():
                detector, start = make(), time.process_time_ns()
                _alarms(detector, values)
                best[who] = min(best[who], (time.process_time_ns() - start) / len(values))
        ratio = best["ADWIN"] / best["Ours"]
        missed = ratio < SPEED_TARGET
        met &= not missed
        cells = {who: f"{cost:,.0f}" for who, cost in best.items()}
        _row(kind.capitalize(), cells, f"{ratio:.1f}× ({SPEED_TARGET}×)", missed)
    return met


def _detectors(kind: str) -> dict[str, Callable[[], Any]]:
    peers = {who: make for who, make in PEERS.items() if kind == "errors" or who != "DDM"}
    return {"Ours": partial(DriftDetector, kind), **peers}


def _alarms(detector: Any, values: Iterable[float]) -> int:
    alarms = 0
    for value in values:
        detector.update(value)
        if detector.drift_detected:
            alarms += 1
    return alarms


def _delay(detector: Any, before: list[float], after: list[float]) -> float:
    """Events to the first alarm after the change. One that comes by chance counts too."""
    _alarms(detector, before)
    for delay, value in enumerate(after, 1):
        detector.update(value)
        if detector.drift_detected:
            return delay
    return math.inf


def _header(*names: str) -> None:
    print("| " + " | ".join(names) + " |")
    print("|---" * len(names) + "|")


def _row(name: str, cells: dict[str, str], target: str, missed: bool) -> None:
    figures = " | ".join(cells.get(who, "") for who in ("Ours", *PEERS))
    print(f"| {name} | {figures} | {target}{' MISSED' * missed} |", flush=True)
