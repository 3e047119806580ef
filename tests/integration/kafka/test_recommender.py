"""The example of a recommender, whose clicks come on a second topic, equals trec_eval."""

import runpy
from collections import defaultdict
from datetime import timedelta

from support.commands import running, streamkpi, streamkpi_json, wait_until
from support.compare import assert_close
from support.data import ROOT
from support.manual import run_example
from support.rankings import scored
from support.stores import stored_count

EXAMPLE = ROOT / "examples" / "recommender.py"


def test_clicks_on_a_second_topic_through_a_sigkill(broker, tmp_path):
    with broker.admin() as admin:
        topics = {"recommendations": {"num_partitions": 2}, "clicks": {"num_partitions": 3}}
        admin.create_topics(topics, wait_for_metadata=True)
    assert "Sent 12,000" in run_example(EXAMPLE.name, broker.address)
    toml, text = tmp_path / "recommender.toml", EXAMPLE.with_suffix(".toml").read_text()
    toml.write_text(text.replace("127.0.0.1:9092", broker.address))
    with running(toml):
        wait_until(lambda: stored_count(toml))
    streamkpi("run", toml, "--until-end")
    result = streamkpi_json("query", toml)

    messages, clicks = list(runpy.run_path(str(EXAMPLE))["messages"]()), defaultdict(set)
    for _, topic, record in messages:
        if topic == "clicks":
            clicks[record["request_id"]].add(record["item"])
    last_click = max(time for time, topic, _ in messages if topic == "clicks")
    mature = [
        record | {"y_true": clicks[record["request_id"]], "y_pred": record["items"]}
        for time, topic, record in messages
        if topic == "recommendations"
        and time.replace(minute=0, second=0, microsecond=0) + timedelta(minutes=90) <= last_click
    ]
    assert len(mature) == 11_500
    assert_close(result["metrics"], scored(mature, 5))
    assert len(result["segments"]) == 2
    for row in result["segments"]:
        own = [x for x in mature if x["surface"] == row["segment"]["surface"]]
        assert_close(row["metrics"], scored(own, 5))
    events = result["events"]
    assert (events["read"], events["matched"]) == (len(messages), sum(map(len, clicks.values())))
    (alert,) = result["alerts"]
    assert (alert["segment"], alert["resolved"]) == ({"surface": "basket"}, None)
    assert alert["opened"].startswith("2026-03-01T17")
