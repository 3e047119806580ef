"""The commands and the example that need a Kafka broker."""

from streamkpi import report
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close, without
from support.data import ROOT
from support.files import written
from support.manual import run_example
from support.records import predictions
from support.topics import produce


def test_init_on_a_topic(broker, topic, tmp_path):
    events = predictions(200)
    produce(broker, topic, ({"event": event} for event in events))
    toml = written(tmp_path, streamkpi("init", broker.url(topic)).stdout, "m.toml")
    streamkpi("run", toml, "--until-end")
    records = [event | {"event": event} for event in events]
    expected = report(records, window="1h", segments=["event.country"]).to_dict()
    assert_close(without(streamkpi_json("query", toml), "rules"), expected)


def test_the_workers_example(broker, topic, tmp_path):
    run_example("workers.py", broker.address, topic)
    text = (ROOT / "examples" / "fraud.toml").read_text()
    toml = tmp_path / "fraud.toml"
    text = text.replace("kafka://127.0.0.1:9092/predictions", broker.url(topic))
    toml.write_text(text.replace("port = 9464", "port = 0"))
    streamkpi("run", toml, "--until-end")
    result = streamkpi_json("query", toml)
    assert (result["metrics"]["count"], len(result["segments"])) == (6000, 3)
