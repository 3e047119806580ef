"""The real logs through a real broker: Spark's executors and one process must agree."""

import pytest

from support.data import expected
from support.joins import assert_equals_join, joined, split
from support.logs import LOGS, as_records, in_pandas, timed_log
from support.spark import Twins, produce_by_id

pytestmark = pytest.mark.usefixtures("spark")

# A log for each task, a floor or a ceiling that it crosses, a baseline, and its features.
WATCHED = {
    "electricity_drift.csv.gz": ({"metric": "recall", "below": 0.3}, "168d", ["nswprice"]),
    "bike_regression.csv.gz": ({"metric": "mae", "above": 80}, "84d", ["temp"]),
    "cifar10_multiclass.jsonl.gz": ({"metric": "accuracy", "below": 0.93}, "24h", []),
    "audioset_multilabel.jsonl.gz": ({"metric": "f1_micro", "below": 0.9}, "24h", []),
}
WRONG = {
    "binary": lambda truth: 1 - truth,
    "regression": lambda truth: truth + 1,
    "multiclass": lambda truth: "cat" if truth != "cat" else "dog",
    "multilabel": lambda truth: [*truth, "wrong"],
}


def keys_for(name, source):
    (window, _, segments), (limit, baseline, features) = LOGS[name], WATCHED[name]
    drifts = ["loss", "prediction", *features, *segments[:1]]
    return {
        "task": expected(name)["task"],
        "window": window,
        "segments": segments,
        "features": features,
        "predictions": {"source": source},
        "alerts": [
            {"name": "limit", "min_count": 100} | limit,
            *({"name": f"{x} drift", "drift": x, "baseline": baseline} for x in drifts),
        ],
    }


def halves(records, middle):
    return [x for x in records if x["timestamp"] < middle], [
        x for x in records if x["timestamp"] >= middle
    ]


@pytest.mark.parametrize("name", WATCHED)
def test_a_log_gives_the_same_counts_bins_and_alerts(name, broker, topic, tmp_path):
    twins, records = (
        Twins(tmp_path, **keys_for(name, broker.url(topic))),
        as_records(timed_log(name)),
    )
    for half in halves(records, records[len(records) // 2]["timestamp"]):
        produce_by_id(broker, topic, half)
        result = twins.run()
    assert result["metrics"]["count"] == len(records)
    assert result["alerts"]


@pytest.mark.parametrize("name", WATCHED)
def test_so_does_a_log_with_late_labels(name, broker, topic, label_topic, tmp_path):
    keys, (window, wait, segments) = keys_for(name, broker.url(topic)), LOGS[name]
    keys["labels"] = {"source": broker.url(label_topic), "wait": wait}
    keys["alerts"].append({"name": "coverage", "metric": "coverage", "below": 0.95})
    parts = split(timed_log(name, 3000), in_pandas(wait), wrong=WRONG[keys["task"]]).so_far()
    produce_by_id(broker, topic, as_records(parts.predictions))
    produce_by_id(broker, label_topic, as_records(parts.labels))

    result = Twins(tmp_path, **keys).run()
    table, events = joined(parts, in_pandas(window), in_pandas(wait))
    assert_equals_join(result, keys["task"], table, events, segments)
    assert all(
        events[fate] for fate in ("pending", "expired", "duplicate", "corrected", "unmatched")
    )
    assert result["alerts"]
