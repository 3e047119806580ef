"""The Kafka source, against a real broker."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from broker import PASSWORD, USER
from streamkpi import Monitor, SourceError, report
from streamkpi.connectors.kafka import KafkaSource
from streamkpi.connectors.kafka_client import connect
from support.commands import streamkpi, wait_until
from support.compare import assert_close
from support.records import predictions
from support.stores import sql, stored, stored_count
from support.topics import encoded, produce

RECORDS = predictions(400)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "s.db"


def drain(broker, topic, state, **options):
    with Monitor(state=state) as monitor:
        monitor.consume(KafkaSource(broker.url(topic), until_end=True, **options))
    return stored(state=state)


@contextmanager
def following(broker, topic, state, **options):
    with ThreadPoolExecutor(1) as pool, Monitor(state=state) as monitor:
        reading = pool.submit(monitor.consume, KafkaSource(broker.url(topic), **options))
        wait_until(
            lambda: reading.done() or sql(state, "SELECT 1 FROM progress WHERE kind = 'position'")
        )
        yield
    reading.result()


def test_a_restart_reads_only_what_is_new_in_every_codec(broker, topic, state):
    for at, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        produce(broker, topic, RECORDS[100 * at : 100 * (at + 1)], compression_type=codec)
        result = drain(broker, topic, state)
    assert_close(result, report(RECORDS, window="1h").to_dict())


def test_a_bad_message_is_set_aside_with_its_offset(broker, topic, state):
    produce(broker, topic, [RECORDS[0], b"{broken", b"", RECORDS[1]], partition=2)
    with broker.producer() as producer:
        producer.send(topic, key=b"tombstone", value=None).get(30)
    result = drain(broker, topic, state)
    assert (result["events"]["read"], result["metrics"]["count"]) == (4, 2)
    assert sql(state, "SELECT place, text FROM rejects") == [
        (f"{topic}[2] offset 1", "{broken"),
        (f"{topic}[2] offset 2", ""),
    ]


def test_one_message_on_a_quiet_topic_and_a_new_partition_both_show(broker, topic, state):
    with following(broker, topic, state):
        produce(broker, topic, RECORDS[:1])
        wait_until(lambda: stored_count(state=state) == 1)
        with broker.admin() as admin:
            admin.create_partitions({topic: 6})
        produce(broker, topic, RECORDS[1:11], partition=5)
        produce(broker, topic, RECORDS[11:20], partition=0)
        wait_until(lambda: stored_count(state=state) >= 20)
    assert_close(drain(broker, topic, state), report(RECORDS[:20], window="1h").to_dict())


def test_latest_applies_to_a_new_state_only(broker, topic, state):
    produce(broker, topic, RECORDS[:100])
    assert drain(broker, topic, state, start="latest")["events"]["read"] == 0
    with broker.admin() as admin:
        admin.create_partitions({topic: 5})
    produce(broker, topic, RECORDS[:30], partition=4)
    produce(broker, topic, RECORDS[:20], partition=1)
    assert drain(broker, topic, state, start="latest")["events"]["read"] == 50


def test_records_without_timestamps_take_kafkas_time(broker, topic, state):
    with broker.producer() as producer:
        message = encoded({"y_true": 1, "y_score": 0.9})
        producer.send(topic, message, timestamp_ms=1709296200_000).get(30)
    assert drain(broker, topic, state)["windows"][0]["start"] == "2024-03-01T12:00:00Z"


def test_aborted_transactions_are_not_counted_and_the_end_is_reached(broker, topic, state):
    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for records, end in (
            (RECORDS[:10], producer.commit_transaction),
            (RECORDS[10:], producer.abort_transaction),
        ):
            producer.begin_transaction()
            for record in records:
                producer.send(topic, encoded(record))
            producer.flush()
            end()
    wait_until(lambda: drain(broker, topic, state)["events"]["read"])
    assert drain(broker, topic, state)["events"]["read"] == 10


def test_offsets_are_committed_for_lag_monitors_but_never_read(broker, topic, state, tmp_path):
    produce(broker, topic, RECORDS, partition=1)
    group = {"group_id": f"group-{topic}"}
    with (
        following(broker, topic, state, options=group),
        KafkaConsumer(bootstrap_servers=broker.address, **group) as watcher,
    ):
        wait_until(lambda: watcher.committed(TopicPartition(topic, 1)) == 400)
    assert drain(broker, topic, tmp_path / "new.db", options=group)["events"]["read"] == 400


def test_offsets_lost_to_retention_stop_the_run(broker, topic, state):
    produce(broker, topic, RECORDS[:10], partition=0)
    drain(broker, topic, state)
    produce(broker, topic, RECORDS[10:30], partition=0)
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 25})
    with pytest.raises(SourceError, match=r"\[0\]: Kafka deleted offsets 10 to 24"):
        drain(broker, topic, state)


def test_a_missing_topic_is_named_and_not_made(broker, topic, state):
    with pytest.raises(SourceError, match=f"does not exist.*did you mean '{topic}'"):
        drain(broker, topic + "x", state)
    with broker.admin() as admin:
        assert topic + "x" not in admin.list_topics()


def test_a_broker_that_does_not_answer_is_named(state):
    with socket.create_server(("127.0.0.1", 0)) as silent, Monitor(state=state) as monitor:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(SourceError, match=f"cannot connect to Kafka at {address}"):
            monitor.consume(
                KafkaSource(f"kafka://{address}/t", options={"bootstrap_timeout_ms": 500})
            )


def test_sasl_and_tls_options_are_passed_through(broker, topic, tmp_path, monkeypatch):
    produce(broker, topic, RECORDS)
    (tmp_path / "ca.pem").write_bytes(broker.certificate.read_bytes())
    toml = tmp_path / "m.toml"
    toml.write_text(f"""
        predictions.source = "kafka://{broker.secure_address}/{topic}"
        [kafka.options]
        security_protocol = "SASL_SSL"
        sasl_mechanism = "PLAIN"
        sasl_plain_username = "{USER}"
        sasl_plain_password = "${{KAFKA_PASSWORD}}"
        ssl_cafile = "ca.pem"
        bootstrap_timeout_ms = 4000
    """)
    monkeypatch.setenv("KAFKA_PASSWORD", "wrong-password")
    refused = streamkpi("run", toml, "--until-end", status=1).stderr
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    accepted = streamkpi("run", toml, "--until-end").stderr
    monkeypatch.delenv("KAFKA_PASSWORD")
    assert stored_count(toml) == 400
    assert "login" in refused
    assert "wrong-password" not in refused
    assert PASSWORD not in accepted
    assert PASSWORD.encode() not in (tmp_path / "m.db").read_bytes()


def test_a_topic_made_again_is_refused(broker, topic, state):
    produce(broker, topic, RECORDS[:10], partition=0)
    drain(broker, topic, state)
    with broker.admin() as admin:
        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())
        admin.create_topics({topic: {"num_partitions": 4}}, wait_for_metadata=True)
    produce(broker, topic, RECORDS[:50], partition=0)
    with pytest.raises(SourceError, match="deleted and made again"):
        drain(broker, topic, state)


def test_asking_after_a_deleted_topic_does_not_make_it(broker, topic):
    with closing(connect([broker.address], {})) as consumer, suppress(KafkaError):
        consumer.assign([gone := TopicPartition(topic + "-gone", 0)])
        consumer.end_offsets([gone], timeout_ms=1500)
    with broker.admin() as admin:
        assert gone.topic not in admin.list_topics()
