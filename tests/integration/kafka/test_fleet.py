"""Many models on one topic of a real broker."""

import json
import signal
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from kafka import KafkaConsumer, TopicPartition

from streamkpi import MonitorReader, StoreError, report
from streamkpi.api.fleet.fleet import Fleet
from streamkpi.connectors.kafka.decoding import MessageDecoder
from streamkpi.connectors.kafka.shared import hub
from streamkpi.engine.engine import Engine
from support.commands import COMMAND, streamkpi, wait_until
from support.compare import assert_close
from support.records import predictions
from support.serving import address_in, get
from support.topics import produce, produce_whole

KEYS = ("metrics", "events", "segments", "traffic")


def records_of(count, models=13, first=0):
    """Each model has a field of its own too, and a few records are bad."""
    records = predictions(first + count, seconds_apart=5)[first:]
    return [
        each
        | {"model": f"m{at % models}", f"own{at % models % 3}": at % 2}
        | ({"y_score": "high"} if at % 101 == 0 else {})
        for at, each in enumerate(records, first)
    ]


def keys_of(number):
    return {"segments": ["country", f"own{number % 3}"], "threshold": 0.3 + number / 50}


def write_model(folder, number):
    own = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys_of(number).items())
    (folder / f"m{number}.toml").write_text(
        f'extends = "_common.toml"\n{own}predictions.where.model = "m{number}"'
    )


def fleet_in(folder, url, count, more=""):
    (folder / "_common.toml").write_text(f'predictions.source = "{url}"\n{more}')
    for number in range(count):
        write_model(folder, number)
    return folder


def read_by(folder, number):
    with suppress(StoreError):
        return MonitorReader(folder / f"m{number}.toml").query().to_dict()["events"]["read"]
    return 0


def assert_equals_its_report(folder, number, records):
    where = {"where": {"model": f"m{number}"}}
    wanted = report(records, task="binary", window="1h", predictions=where, **keys_of(number))
    found = MonitorReader(folder / f"m{number}.toml").query()
    assert found.to_dict()["metrics"]["count"]
    assert_close(*({key: x.to_dict()[key] for key in KEYS} for x in (found, wanted)))


@contextmanager
def service(folder):
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen([*COMMAND, "run", folder], stderr=log)
    with process:
        try:
            yield process
        finally:
            process.kill()
    assert "Traceback" not in (folder / "log").read_text()


@contextmanager
def in_process(folder, **options):
    with closing(Fleet([folder], lambda: None, **options)) as fleet:
        yield fleet


def fetchers():
    return sum(each.name.startswith("streamkpi fetch") for each in threading.enumerate())


@pytest.mark.slow
def test_each_equals_its_report_after_kills_a_reload_and_a_newcomer(broker, tmp_path):
    topic, records = broker.new_topic("fleet", 3), records_of(24_000)
    fleet_in(tmp_path, broker.url(topic), 12)
    for turn in range(3):
        produce(broker, topic, records[turn * 5000 : turn * 5000 + 2500])
        with service(tmp_path):
            wait_until(lambda turn=turn: read_by(tmp_path, 4 * turn) > turn * 5000)
            produce(broker, topic, records[turn * 5000 + 2500 : turn * 5000 + 5000])
    with service(tmp_path) as process:
        wait_until(lambda: read_by(tmp_path, 0) == 15_000)
        write_model(tmp_path, 12)
        with (tmp_path / "m3.toml").open("a") as file:
            file.write('\nalerts = [{name = "floor", metric = "accuracy", below = 0.1}]')
        wait_until(lambda: "Monitoring m9" in (tmp_path / "log").read_text())
        process.send_signal(signal.SIGHUP)
        produce(broker, topic, records[15_000:])
        wait_until(lambda: all(read_by(tmp_path, x) == len(records) for x in range(13)))
        assert "Reloaded: started m12; restarted m3" in (tmp_path / "log").read_text()
        process.terminate()
        assert process.wait() == 0
    for number in range(13):
        assert_equals_its_report(tmp_path, number, records)


@pytest.mark.parametrize("client", ["kafka-python", "confluent-kafka"])
def test_a_message_is_decoded_once(broker, tmp_path, monkeypatch, client):
    topic, records = broker.new_topic("fleet", 2), records_of(3000)
    produce(broker, topic, records)
    decode, sizes = MessageDecoder.decode, []
    monkeypatch.setattr(MessageDecoder, "decode", lambda *x: sizes.append(len(x[1])) or decode(*x))
    streamkpi(
        "run", fleet_in(tmp_path, broker.url(topic), 5, f'kafka.client = "{client}"'), "--until-end"
    )
    assert sum(sizes) == len(records)
    for number in range(5):
        assert_equals_its_report(tmp_path, number, records)


def test_models_at_different_offsets_count_nothing_twice(broker, tmp_path):
    topic, records = broker.new_topic("fleet", 2), records_of(3000)
    fleet_in(tmp_path, broker.url(topic), 4)
    for number in range(3):
        produce(broker, topic, records[number * 1000 : number * 1000 + 1000])
        streamkpi("run", tmp_path / f"m{number}.toml", "--until-end")
    streamkpi("run", tmp_path, "--until-end")
    for number in range(4):
        assert_equals_its_report(tmp_path, number, records)


def test_a_stuck_model_holds_no_other_back_and_rejoins(broker, tmp_path, monkeypatch):
    topic, records = broker.new_topic("fleet", 1), records_of(4000, models=3)
    monkeypatch.setattr(hub, "SECONDS_HOLDING_BACK", 0.2)
    add, may_go_on = Engine.add, threading.Event()

    def add_unless_stuck(engine, batch, feed):
        if batch.size and threading.current_thread().name == "model m1":
            may_go_on.wait()
        add(engine, batch, feed)

    monkeypatch.setattr(Engine, "add", add_unless_stuck)
    fleet_in(tmp_path, broker.url(topic), 3, "kafka.options.max_partition_fetch_bytes = 1")
    with in_process(tmp_path):
        try:
            produce(broker, topic, records, batch_size=8000)
            wait_until(lambda: read_by(tmp_path, 0) == read_by(tmp_path, 2) == len(records))
            assert read_by(tmp_path, 1) == 0
        finally:
            may_go_on.set()
        wait_until(lambda: read_by(tmp_path, 1) == len(records))
        wait_until(lambda: fetchers() == 1)
        produce(broker, topic, more := records_of(300, models=3, first=4000))
        wait_until(lambda: all(read_by(tmp_path, x) == 4300 for x in range(3)))
    for number in range(3):
        assert_equals_its_report(tmp_path, number, records + more)


def test_a_gap_or_a_damaged_store_stops_its_own_model_alone(broker, tmp_path):
    topic, records = broker.new_topic("fleet", 1), records_of(900, models=3)
    fleet_in(tmp_path, broker.url(topic), 3, "serve.port = 0")
    produce(broker, topic, records[:300])
    streamkpi("run", tmp_path, "--until-end")
    produce(broker, topic, records[300:600])
    streamkpi("run", tmp_path / "m0.toml", "--until-end")
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 500})
    (tmp_path / "m2.db").write_bytes(b"not a store" * 1000)
    produce(broker, topic, records[600:])
    with service(tmp_path) as process:
        url = address_in(tmp_path / "log")
        wait_until(lambda: read_by(tmp_path, 0) == 900)
        wait_until(lambda: "Kafka deleted offsets 300 to 499" in get(url + "/").text)
        scrape = get(url + "/metrics").text
        for name, has_failed in (("m0", 0), ("m1", 1), ("m2", 1)):
            assert f'streamkpi_failed{{model="{name}"}} {has_failed}' in scrape
        process.terminate()
        assert process.wait() == 1
    assert_equals_its_report(tmp_path, 0, records)
    (tmp_path / "m2.toml").unlink()
    streamkpi("run", tmp_path, "--until-end", "--accept-gap")
    assert (read_by(tmp_path, 0), read_by(tmp_path, 1)) == (900, 700)


def test_labels_and_headers_are_shared_too(broker, tmp_path):
    topic, labels = broker.new_topic("fleet", 1), broker.new_topic("labels", 2)
    records = [x | {"id": at} for at, x in enumerate(predictions(600))]
    messages = [
        ({**x, "y_true": None}, None, [("model", b"ab"[at % 2 : at % 2 + 1])])
        for at, x in enumerate(records)
    ]
    produce_whole(broker, topic, [*messages, (b"\xff in another format", None, [("model", b"c")])])
    produce(broker, labels, ({"id": x["id"], "y_true": x["y_true"]} for x in records))
    (tmp_path / "_common.toml").write_text(
        f'predictions.source = "{broker.url(topic)}"\nlabels.source = "{broker.url(labels)}"'
    )
    for name in "ab":
        own = f'extends = "_common.toml"\npredictions.where."@headers.model" = "{name}"'
        (tmp_path / f"{name}.toml").write_text(own)
    streamkpi("run", tmp_path, "--until-end")
    for at, name in enumerate("ab"):
        found = MonitorReader(tmp_path / f"{name}.toml").query().to_dict()
        assert_close(found["metrics"], report(records[at::2]).to_dict()["metrics"])
        assert found["events"]["rejected"] == 0


def test_each_model_reports_its_own_offsets(broker, tmp_path):
    topic = broker.new_topic("fleet", 1)
    produce(broker, topic, records_of(100))
    streamkpi("run", fleet_in(tmp_path, broker.url(topic), 2), "--until-end")
    for number in range(2):
        group = f"streamkpi-m{number}"
        with closing(KafkaConsumer(bootstrap_servers=broker.address, group_id=group)) as consumer:
            assert consumer.committed(TopicPartition(topic, 0)) == 100


def test_a_field_that_one_model_cannot_read_costs_no_other_a_record(broker, tmp_path):
    topic, good = broker.new_topic("fleet", 1), b'{"y_true": 1, "y_score": 0.9, "note": "%s"}'
    produce(
        broker, topic, [good % (b"ok" if at % 10 else b"caf\xe9") for at in range(100)] + [b"{"]
    )
    source = f'predictions.source = "{broker.url(topic)}"\n'
    (tmp_path / "a.toml").write_text(source)
    (tmp_path / "b.toml").write_text(source + 'segments = ["note"]')
    streamkpi("run", tmp_path, "--until-end")
    found = (MonitorReader(tmp_path / f"{x}.toml").query().to_dict() for x in "ab")
    assert [(x["metrics"]["count"], x["events"]["rejected"]) for x in found] == [(100, 1), (90, 11)]


def test_a_reload_with_a_misspelt_topic_is_undone(broker, tmp_path):
    topic = broker.new_topic("fleet", 1)
    produce(broker, topic, records_of(100))
    with service(fleet_in(tmp_path, broker.url(topic), 2)) as process:
        wait_until(lambda: read_by(tmp_path, 0) == read_by(tmp_path, 1) == 100)
        fleet_in(tmp_path, broker.url(topic + "x"), 2)
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: (tmp_path / "log").read_text().count("A change is undone") == 2)
        produce(broker, topic, records_of(50, first=100))
        wait_until(lambda: read_by(tmp_path, 0) == read_by(tmp_path, 1) == 150)


@pytest.mark.slow
def test_a_reload_during_an_outage_waits_for_the_broker(broker, tmp_path):
    topic = broker.new_topic("fleet", 1)
    produce(broker, topic, records_of(100))
    fleet_in(tmp_path, broker.url(topic), 2, "kafka.options.bootstrap_timeout_ms = 1000")
    with service(tmp_path) as process:
        wait_until(lambda: read_by(tmp_path, 0) == read_by(tmp_path, 1) == 100)
        with broker.stopped():
            for number in range(2):
                with (tmp_path / f"m{number}.toml").open("a") as file:
                    file.write("\nexamples = 50")
            process.send_signal(signal.SIGHUP)
            wait_until(lambda: "[m1] Kafka does not answer" in (tmp_path / "log").read_text())
        produce(broker, topic, records_of(50, first=100))
        wait_until(lambda: read_by(tmp_path, 0) == read_by(tmp_path, 1) == 150)
