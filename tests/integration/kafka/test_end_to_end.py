"""A real log through a real broker, a SIGKILL midway, and the same answer as the file gives."""

import signal

import numpy as np
import pandas as pd
import pytest

from support import reference
from support.commands import running, streamkpi, streamkpi_json, wait_until
from support.compare import assert_close, assert_within
from support.data import log_path
from support.forecasts import COLUMNS, deliveries, exact
from support.stores import stored_count
from support.topics import encoded, produce


@pytest.mark.parametrize("jittered", [False, True], ids=["as published", "jittered"])
def test_query_after_a_sigkill_equals_report_on_the_file(broker, topic, tmp_path, jittered):
    path = log_path("electricity_drift.csv.gz")
    frame = pd.read_csv(path)
    if jittered:
        noise = np.random.default_rng(0).normal(0, 0.01, len(frame))
        frame["y_score"] = 1 / (1 + (1 / frame.y_score - 1) * np.exp(noise))
        frame.to_csv(path := tmp_path / "jittered.csv", index=False)
    records = frame.to_dict("records")
    toml = tmp_path / "electricity.toml"
    toml.write_text(f"""
        window = "1d"
        segments = ["day_type", "time_of_day"]
        predictions.source = "{broker.url(topic)}"
    """)

    # The kill comes while messages flow, so some have been read and not yet checkpointed.
    produce(broker, topic, records[:15_000])
    with running(toml) as process, broker.producer() as producer:
        wait_until(lambda: "Reading 4 partitions" in toml.with_suffix(".log").read_text())
        wait_until(lambda: stored_count(toml) >= 10_000)
        for record in records[15_000:25_000]:
            producer.send(topic, encoded(record))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    at_kill = streamkpi_json("query", toml)["metrics"]["count"]
    assert 10_000 <= at_kill <= 25_000
    produce(broker, topic, records[25_000:])
    streamkpi("run", toml, "--until-end")

    # The total is right only if the saved offsets matched the saved counts at the kill.
    queried = streamkpi_json("query", toml)
    assert_close(queried, streamkpi_json("report", path, "--config", toml))
    assert (queried["metrics"]["count"], len(queried["windows"])) == (39_552, 824)
    low, high = queried["bounds"]["roc_auc"]
    assert (low < high) == jittered
    for name, value in reference.ranking(frame.y_true, frame.y_score).items():
        assert_within(queried["bounds"][name], value)
    print(f"killed at {at_kill:,} of {len(frame):,}; ROC AUC in [{low}, {high}]")


def test_quantile_forecasts_with_labels_on_a_second_topic(broker, topic, label_topic, tmp_path):
    frame, toml = deliveries(), tmp_path / "eta.toml"
    produce(broker, topic, frame[["id", "timestamp", *COLUMNS]].to_dict("records"))
    produce(broker, label_topic, frame[["id", "timestamp", "y_true"]][:350].to_dict("records"))
    streamkpi("init", broker.url(topic), "--labels", broker.url(label_topic), "--output", toml)
    streamkpi("run", toml, "--until-end")
    assert_close(streamkpi_json("query", toml)["metrics"], exact(frame[:350]))
