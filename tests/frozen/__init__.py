"""Samples of each released format, and the events that they hold.

A sample's file never changes, and nor may the events and settings that this package gives for it.
`python -m frozen` writes the samples that the present formats lack.
"""

import json
import random
from contextlib import chdir
from pathlib import Path

import streamkpi
from streamkpi import Monitor

HOME = Path(__file__).parent
HALF = 600
BINS = 64  # so that values share bins
START, HOUR = 1_709_251_200, 3600
WORDING = "notes", "summary", "detail"  # the keys of JSON that a later release may word anew


def _events():
    chance = random.Random(1).random  # the one method whose sequence Python promises to keep
    for at in range(2 * HALF):
        score, other, noise = chance(), chance(), chance()
        yield {
            "at": at,
            "truth": int(chance() < score),
            "score": score,
            "other": other,
            "weight": 0.5 + at % 3,
            "class": "abc"[int(3 * noise)],
            "scores": {"a": score / 2, "b": other / 2, "c": 1 - score / 2 - other / 2},
            "tags": [
                tag for tag, odds in zip("xyz", (score, other, noise), strict=True) if odds > 0.5
            ],
        }


EVENTS = list(_events())

# Each makes a state, and feeds it one event.
ACCUMULATORS = {
    "binary": (
        lambda: streamkpi.BinaryMetrics(threshold=0.4, bins=BINS),
        lambda m, e: m.update(e["truth"], e["score"]),
    ),
    "binary_exact": (
        lambda: streamkpi.BinaryMetrics(positive="a"),
        lambda m, e: m.update(e["class"], e["score"], weight=300),
    ),
    "multiclass": (
        lambda: streamkpi.MulticlassMetrics(bins=BINS),
        lambda m, e: m.update(e["class"], y_score=e["scores"], weight=e["weight"]),
    ),
    "multilabel": (
        streamkpi.MultilabelMetrics,
        lambda m, e: m.update(e["tags"], ["x", "y"][: e["truth"] + 1], weight=e["weight"]),
    ),
    "regression": (
        lambda: streamkpi.RegressionMetrics(bins=BINS),
        lambda m, e: m.update(100 + e["score"], 100 + e["other"], weight=e["weight"]),
    ),
    "splits": (
        streamkpi.Splits,
        lambda m, e: m.update(e["truth"], {"score": e["score"], "class": e["class"]}),
    ),
    "comparison": (
        lambda: streamkpi.Comparison("binary", bins=BINS),
        lambda m, e: m.update(e["truth"], e["other"], e["score"], window=e["at"] // 7),
    ),
    "ranking": (
        lambda: streamkpi.RankingMetrics(k=2),
        lambda m, e: m.update({"x": 2, "z": 1}, e["tags"], weight=e["weight"]),
    ),
    "quantile": (
        lambda: streamkpi.QuantileMetrics(levels=[0.1, 0.5, 0.9]),
        lambda m, e: m.update(e["score"], [e["other"] + x for x in (-0.4, 0, 0.4)]),
    ),
    # Most values crowd into a few bins, so the figures come from the histogram's sample.
    "binary_heavy_bins": (
        lambda: streamkpi.BinaryMetrics(bins=BINS),
        lambda m, e: m.update(e["truth"], 0.3 + e["score"] / (1e6 if e["at"] % 8 else 2)),
    ),
    "regression_heavy_bins": (
        lambda: streamkpi.RegressionMetrics(bins=BINS),
        lambda m, e: m.update(5 + e["score"] * (1e-4 if e["at"] % 8 else 1e4), 0),
    ),
    "binary_decimals": (
        streamkpi.BinaryMetrics,
        lambda m, e: m.update(e["truth"], round(e["score"], 2), weight=e["weight"]),
    ),
    "comparison_regression": (
        lambda: streamkpi.Comparison("regression", bins=BINS),
        lambda m, e: m.update(e["truth"], e["other"], e["score"], window=e["at"] // 7),
    ),
}
DETECTORS = {
    "errors": lambda e: int(e["other"] < (0.1 if e["at"] < HALF - 3 else 0.5)),
    "losses": lambda e: e["other"] + 0.4 * (e["at"] >= HALF - 3),
    "scores": lambda e: e["other"] - 0.4 * (e["at"] >= HALF - 3),
}


def fed(name, events, state=None):
    make, feed = ACCUMULATORS[name]
    state = make() if state is None else state
    for event in events:
        feed(state, event)
    return state


def alarms(detector, events):
    def detects(event):
        detector.update(DETECTORS[detector.kind](event))
        return detector.drift_detected

    return [event["at"] for event in events if detects(event)]


def keys_for(folder):
    return {
        "state": folder / "store.sqlite",
        "instance": "",  # so that new alerts have the ids that the release gave them
        "window": "1h",
        "segments": ["class"],
        "features": ["other"],
        "fields": {"y_true": "truth", "y_score": "score", "challenger": "other"},
        "predictions": {"source": "predictions.jsonl"},
        "labels": {"source": "labels.jsonl", "wait": "3h"},
        "alerts": [
            {"name": "floor", "metric": "accuracy", "below": 0.5, "over": "1h", "min_count": 10},
            {"name": "quality", "drift": "loss", "baseline": "4h"},
            {"name": "input", "drift": "other", "baseline": "4h"},
        ],
    }


def write_logs(folder, count):
    """Sixty predictions an hour. From the sixth hour to the twelfth, the model is wrong."""
    predictions, labels = [{"id": "bad"}], []
    for event in EVENTS[:count]:
        at, time = event["at"], START + 60 * event["at"]
        fields = {name: event[name] for name in ("score", "other", "class")}
        predictions.append({"id": at, "timestamp": time, **fields})
        # Labels take half an hour. Some never come, and some are corrected or come early.
        for earlier in {at - 30, at - 90 if at % 50 == 0 else -1, at + 5 if at % 99 == 0 else -1}:
            if 0 <= earlier < len(EVENTS) and earlier % 11:
                is_flipped = (300 <= earlier < 720) != (earlier == at - 90)
                truth = EVENTS[earlier]["truth"] ^ is_flipped
                labels.append({"id": earlier, "timestamp": time, "truth": truth})
    for name, records in {"predictions": predictions, "labels": labels}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))


def run(folder, count):
    """Reads the first `count` events. store_1 is a copy from before such a monitor closed."""
    write_logs(folder, count)
    with chdir(folder), Monitor(**keys_for(folder)) as monitor:
        monitor.run(until_end=True)
        return monitor.query().to_dict()
