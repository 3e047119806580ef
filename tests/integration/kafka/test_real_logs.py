"""Real logs, split into predictions and late labels, against a pandas join and scikit-learn."""

import pytest

from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.data import expected
from support.joins import assert_equals_join, joined, split
from support.logs import LOGS, WRONG, as_records, in_pandas, timed_log
from support.records import as_jsonl
from support.topics import produce


@pytest.mark.parametrize("name", LOGS)
def test_a_split_log_gives_the_joined_figures(name, broker, topic, label_topic, tmp_path):
    task, (window, wait, segments) = expected(name)["task"], LOGS[name]
    parts = split(timed_log(name, 3000), in_pandas(wait), wrong=WRONG[task]).so_far()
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
