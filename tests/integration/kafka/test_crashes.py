"""A joining monitor on Kafka, under kills and a broker that goes away."""

import json
import socket

import pytest

from chaos import run_chaos
from support.commands import running, streamkpi, wait_until
from support.records import predicted
from support.stores import stored, stored_count
from support.topics import PATIENCE, produce


@pytest.mark.parametrize("has_labels", [True, False], ids=["late labels", "repeats"])
def test_kills_and_a_restart_of_the_broker_change_nothing(broker, tmp_path, client, has_labels):
    sizes = {"events": 20_000, "kills": 10 if has_labels else 6, "restarts": int(has_labels)}
    result = run_chaos(broker, tmp_path, **sizes, client=client, has_labels=has_labels)
    fates = ("expired", "duplicate", "corrected") if has_labels else ["duplicate"]
    assert all(result["events"][fate] for fate in fates)


def test_idle_partitions_let_windows_mature_but_a_dead_broker_does_not(
    broker, label_topic, tmp_path, client
):
    def maturity():
        return [window["mature"] for window in stored(toml)["windows"]]

    def append(hours):
        with (tmp_path / "p.jsonl").open("a") as file:
            for hour in hours:
                print(json.dumps(predicted(hour, hour), default=str), file=file)

    toml, log = tmp_path / "m.toml", tmp_path / "m.log"
    toml.write_text(f"""
        predictions.source = "p.jsonl"
        kafka.client = "{client}"
        labels = {{ source = "{broker.url(label_topic)}", wait = "1h" }}
    """)
    append(range(3))
    with running(toml):
        wait_until(lambda: stored_count(toml) == 3)
        assert not any(maturity())
        assert "another monitor" in streamkpi("run", toml, status=1).stderr
        produce(broker, label_topic, [{"id": 1, "y_true": 1}], partition=0)
        wait_until(lambda: stored_count(toml) == 4 and maturity() == [True, False, False])
        broker.stop()
        try:
            wait_until(lambda: "Kafka does not answer" in log.read_text())
            append(range(3, 6))
            wait_until(lambda: stored_count(toml) == 7)
            said = len(log.read_text())
            wait_until(lambda: "labels: no answer from the source" in log.read_text()[said:])
            assert sum(maturity()) == 1
        finally:
            broker.start()
        wait_until(lambda: sum(maturity()) == 4)
    assert "Kafka answers again" in log.read_text()


@pytest.mark.parametrize("fault", ["cannot connect to Kafka", "does not exist"])
def test_a_source_of_labels_that_fails_at_the_start_stops_the_run(
    broker, topic, tmp_path, fault, client
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname()) if "connect" in fault else broker.address
        (toml := tmp_path / "m.toml").write_text(f"""
            predictions.source = "{broker.url(topic)}"
            labels.source = "kafka://{address}/no-such-topic"
            kafka = {{ client = "{client}", options.{PATIENCE[client]} = 3000 }}
        """)
        assert fault in streamkpi("run", toml, status=1).stderr
