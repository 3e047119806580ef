"""Real logs, split into predictions and late labels, against a pandas join and scikit-learn."""

import pandas as pd
import pytest

from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.data import expected, log_path
from support.joins import assert_equals_join, joined, split
from support.records import as_jsonl
from support.topics import produce

# Of a log without times, the first 1,500 records are taken, one to the minute.
LOGS = {
    "electricity_drift.csv.gz": ("14d", "30d", ["day_type", "time_of_day"]),
    "nfl_two_models.csv.gz": ("30d", "60d", ["season", "stage"]),
    "bike_regression.csv.gz": ("7d", "14d", ["weather", "day_type"]),
    "cifar10_multiclass.jsonl.gz": ("12h", "8h", []),
    "audioset_multilabel.jsonl.gz": ("12h", "8h", []),
}
WRONG = {
    "binary": lambda truth: 1 - truth,
    "regression": lambda _: 3 * 10**17,
    "multiclass": lambda _: "a class that never was",
    "multilabel": lambda truth: [*truth, "a label that never was"],
}


def in_pandas(duration):
    return duration.replace("d", "D")


def as_records(frame):
    return frame.assign(timestamp=frame.timestamp.map(pd.Timestamp.isoformat)).to_dict("records")


@pytest.mark.parametrize("name", LOGS)
def test_a_split_log_gives_the_joined_figures(name, broker, topic, label_topic, tmp_path):
    task, (window, wait, segments) = expected(name)["task"], LOGS[name]
    if ".csv" in name:
        log = pd.read_csv(log_path(name))
    else:
        log = pd.read_json(log_path(name), lines=True, precise_float=True, nrows=1500)
        log["timestamp"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(log.index, "min")
    parts = split(log, in_pandas(wait), wrong=WRONG[task])
    table, events = joined(parts, in_pandas(window), in_pandas(wait))
    assert all(events[fate] for fate in ("pending", "expired", "corrected", "unmatched"))

    predictions = as_records(parts.predictions)
    labels = [record | {"id": str(record["id"])} for record in as_records(parts.labels)]
    produce(broker, topic, predictions)
    produce(broker, label_topic, labels)
    toml = tmp_path / "m.toml"
    toml.write_text(f"""
        task = "{task}"
        window = "{window}"
        segments = {segments}
        predictions.source = "{broker.url(topic)}"
        labels = {{ source = "{broker.url(label_topic)}", wait = "{wait}" }}
    """)
    streamkpi("run", toml, "--until-end")
    queried = streamkpi_json("query", toml)
    assert_equals_join(queried, task, table, events, segments)

    for side, records in (("predictions", predictions), ("labels", labels)):
        (tmp_path / side).write_text(as_jsonl(records))
    files = [tmp_path / "predictions", "--labels", tmp_path / "labels"]
    assert_close(streamkpi_json("report", *files, "--config", toml), queried, 1e-10)
