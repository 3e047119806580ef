"""How often the causes, the verdicts and the estimates are right, where the answer is known."""

import statistics

import numpy as np
from sklearn.metrics import roc_auc_score

import streamkpi
from streamkpi.analysis.sequence import ConfidenceSequence
from support import analyses

RUNS, MANY_RUNS, FEW_RUNS = 100, 1000, 20
STEP = 100
# What happens, the first cause to be found, and in how many of 100 runs at least.
SITUATIONS = [
    ("One value triples", {}, ("c2", "v3"), 95),
    ("Likewise, and another of its column was always ×4", {"always_worse": "c2"}, ("c2", "v3"), 95),
    ("Likewise, and one of another column was", {"always_worse": "c0"}, ("c2", "v3"), 95),
    ("Nothing changes", {"triples": False, "always_worse": "c0"}, None, 0),
    ("Everything doubles", {"triples": False, "always_worse": "c0", "everywhere": 2}, None, 0),
]
# The two models, whether there are windows, the runs, and the least and most that name a winner.
CONTESTS = [
    ("Equal", {}, False, MANY_RUNS, (0, 0.05)),
    ("Equal, by window", {}, True, MANY_RUNS, (0, 0.05)),
    ("Equal, autocorrelation 0.5, by window", {"correlation": 0.5}, True, MANY_RUNS, (0, 0.05)),
    ("Equal, autocorrelation 0.5, by event", {"correlation": 0.5}, False, RUNS, (0, 1)),
    ("0.10 and 0.09", {"rates": (0.1, 0.09)}, False, RUNS, (0.9, 1)),
    ("0.10 and 0.09, by window", {"rates": (0.1, 0.09)}, True, RUNS, (0.9, 1)),
]


def causes():
    print("| Situation | The right answer | Runs that give it first, of 100 |\n|---|---|---|")
    met = True
    for name, situation, cause, least in SITUATIONS:
        right = sum(analyses.first_cause(seed, **situation) == cause for seed in range(RUNS))
        print(f"| {name} | {'That value' if cause else 'No cause'} | {right} |", flush=True)
        met &= right >= least
    return met


def pairs():
    pair, one = {"c0": "v2", "c2": "v5"}, {"c0": "v2"}
    found = [[analyses.pair_outcome(x, broken) for x in range(RUNS)] for broken in (pair, one, {})]
    right = found[0].count((pair, True))
    wrong = sum(len(segment or ()) > 1 for segment, _ in found[1])
    quiet = found[2].count((None, False))
    print("\n| What breaks | Runs in which | Of 100 | Target |\n|---|---|---|---|")
    print(
        f"| One pair | It is the first cause, with only its own examples | {right} | 90 or more |"
    )
    print(f"| One value | A pair is the first cause | {wrong} | 10 or fewer |")
    print(f"| Nothing | No cause is named | {quiet} | 90 or more |", flush=True)
    return right >= 90 and wrong <= 10 and quiet >= 90


def first_verdict(truths, baseline, candidate, by_window):
    """As `analyses.first_verdict`, without the metrics, which would take ten times as long."""
    differences = (candidate != truths) * 1.0 - (baseline != truths)
    sequence, ones = ConfidenceSequence(), np.ones(STEP)
    for at, some in enumerate(differences.reshape(-1, STEP)):
        sequence.add(some, ones, np.abs(some), at * ones if by_window else None)
        _, low, high, _ = sequence.interval()
        if low > 0 or high < 0:
            return "baseline" if low > 0 else "candidate", (at + 1) * STEP
    return None, len(truths)


def verdicts():
    print("\n| Error rates | Runs | Name a winner | Median events until then |\n|---|---|---|---|")
    met = True
    for name, models, by_window, runs, (least, most) in CONTESTS:
        found = [first_verdict(*analyses.two_models(n, **models), by_window) for n in range(runs)]
        whole = analyses.first_verdict(*analyses.two_models(0, **models), by_window=by_window)
        assert whole == found[0]
        winners = ["candidate"] if least else ["baseline", "candidate"]
        share = sum(verdict in winners for verdict, _ in found) / runs
        events = f"{statistics.median(n for _, n in found):,.0f}" if least else ""
        print(f"| {name} | {runs:,} | {share:.1%} | {events} |", flush=True)
        met &= least <= share <= most
    return met


def estimates():
    print("\n| Scores | Baseline | Accuracy | ROC AUC | Within 0.01 | Intervals that hold |")
    print("|---|---|---|---|---|---|")
    met = True
    for scores, baseline in [
        *((name, 100_000) for name in analyses.SCORES),
        ("overconfident", 20_000),
    ]:
        errors, held = [], []
        for seed in range(FEW_RUNS):
            log = analyses.shifting(seed, scores, baseline=baseline)
            result = streamkpi.report(
                analyses.without_later_labels(log), task="binary", window="1h"
            )
            hours = list(log.groupby("timestamp"))
            for window, (_, hour) in zip(result.to_dict()["windows"][1:], hours[1:], strict=True):
                truths = {
                    "accuracy": np.mean((hour.y_score >= 0.5) == hour.y_true),
                    "roc_auc": roc_auc_score(hour.y_true, hour.y_score),
                }
                errors.append([abs(window["estimates"][name] - x) for name, x in truths.items()])
                ends = window["estimate_intervals"]
                held += [ends[name][0] <= x <= ends[name][1] for name, x in truths.items()]
        cells = [f"{each.mean():.4f}, {each.max():.4f}" for each in np.array(errors).T]
        close = np.mean(np.array(errors) <= 0.01)
        cells += [f"{close:.1%}", f"{np.mean(held):.0%}"]
        print(f"| {scores.capitalize()} | {baseline:,} | {' | '.join(cells)} |", flush=True)
        met &= close >= 0.95
    return met


def report():
    return causes() & pairs() & verdicts() & estimates()
