"""Made-up predictions."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np

START = datetime(2024, 3, 1, tzinfo=UTC)
EVENTS = {
    "binary": [{"y_true": 1, "y_score": 0.2, "y_pred": 1}, {"y_true": 0, "y_score": 0.7},
               {"y_true": 0, "y_pred": 0}],
    "regression": [{"y_true": 1.5, "y_pred": -2}, {"y_true": 0, "y_pred": 1e-300}],
    "multiclass": [{"y_true": "b", "y_score": {"b": 0.5, "a": 0.5}, "q": {"a": 0.2, "b": 0.8}},
                   {"y_true": 1, "y_pred": "a"}, {"y_true": "a", "y_score": {"1": 1.0}}],
    "multilabel": [{"y_true": [], "y_pred": ["a"]}, {"y_true": ["b", "a"], "y_pred": []},
                   {"y_true": [1], "y_pred": [1, "b"]}],
}  # fmt: skip


def predictions(count, *, seed=0, seconds_apart=60):
    generator = np.random.default_rng(seed)
    scores = generator.random(count).round(4)
    labels = generator.random(count) < scores
    countries = generator.choice(["DE", "BR", "NA"], count)
    return [
        {
            "timestamp": (START + timedelta(seconds=row * seconds_apart)).isoformat(),
            "y_true": int(labels[row]),
            "y_score": float(scores[row]),
            "country": str(countries[row]),
        }
        for row in range(count)
    ]


def at(hours, **fields):
    return {"timestamp": START + timedelta(hours=hours), "y_true": 1, "y_score": 0.9} | fields


def predicted(identity, hours, **fields):
    return {"id": identity, "timestamp": START + timedelta(hours=hours), "y_score": 0.9} | fields


def label(identity, hours, **fields):
    return {"id": identity, "timestamp": START + timedelta(hours=hours), "y_true": 1} | fields


def as_csv(records, delimiter=",", header=True):
    rows = [*([records[0]] if header else []), *(record.values() for record in records)]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)
