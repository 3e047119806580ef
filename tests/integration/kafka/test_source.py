"""The Kafka source, against a real broker."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from kafka import KafkaConsumer, TopicPartition

from broker import PASSWORD, USER
from streamkpi import ConfigError, Monitor, SourceError, report
from streamkpi.connectors.kafka import KafkaSource
from streamkpi.connectors.kafka.client import ClientError, Mark
from streamkpi.connectors.kafka.confluent import Confluent
from streamkpi.connectors.kafka.kafka_python import KafkaPython
from support.commands import streamkpi, streamkpi_json, wait_until
from support.compare import assert_close
from support.records import predictions
from support.stores import stored, stored_count
from support.topics import PATIENCE, encoded, produce, produce_whole

RECORDS = predictions(400)
CLIENTS = {"kafka-python": KafkaPython, "confluent-kafka": Confluent}
LOGINS = {
    "kafka-python": "security_protocol sasl_mechanism sasl_plain_username "
    "sasl_plain_password ssl_cafile",
    "confluent-kafka": "security.protocol sasl.mechanism sasl.username "
    "sasl.password ssl.ca.location",
}


class Reader:
    """A state, and the client that feeds it."""

    def __init__(self, broker, state, client):
        self.broker, self.state, self.client = broker, state, client

    def source(self, topic, **options):
        return KafkaSource(self.broker.url(topic), client=self.client, **options)

    def drain(self, topic, accept_gap=False, **options):
        with Monitor(state=self.state) as monitor:
            monitor.consume(self.source(topic, until_end=True, **options), accept_gap=accept_gap)
        return stored(state=self.state)

    @contextmanager
    def following(self, topic, **options):
        with ThreadPoolExecutor(1) as pool, Monitor(state=self.state) as monitor:
            reading = pool.submit(monitor.consume, self.source(topic, **options))
            wait_until(lambda: reading.done() or monitor.progress().latest)
            yield
        reading.result()


@pytest.fixture
def reader(broker, tmp_path, client):
    return Reader(broker, tmp_path / "s.db", client)


def test_the_clients_take_turns_on_one_state(broker, topic, tmp_path):
    for at, client in enumerate([*LOGINS, *LOGINS]):
        produce(broker, topic, RECORDS[100 * at : 100 * (at + 1)])
        result = Reader(broker, tmp_path / "s.db", client).drain(topic)
    assert_close(result, report(RECORDS, window="1h").to_dict())


def test_keys_and_headers_are_read(broker, topic, tmp_path, client):
    produce_whole(broker, topic, [(RECORDS[0], b"a", [("h", b"x")]), (RECORDS[1], None, [])])
    result = report(
        broker.url(topic), task="binary", segments=["@key", "@headers.h"], kafka={"client": client}
    ).to_dict()
    names = [name for each in result["segments"] for name in each["segment"].values()]
    assert names == ["a", "(missing)", "x", "(missing)"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"group_id": "x"}, 'No such configuration property: "group_id"'),
        ({"auto": {"offset": {"reset": "latest"}}}, "see kafka.start"),
        ({"ssl.ca.location": "none.pem"}, "none.pem is not a file"),
    ],
)
def test_a_wrong_option_for_confluent_is_refused_at_once(options, reason):
    with pytest.raises(ConfigError, match=reason):
        KafkaSource("kafka://127.0.0.1:1/t", client="confluent-kafka", options=options)


def test_confluent_does_not_quote_a_secret(broker, topic):
    options = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "OAUTHBEARER",
        "enable.sasl.oauthbearer.unsecure.jwt": True,
        "sasl.oauthbearer.config": "principal=me client_secret=hunter2",
        "socket.connection.setup.timeout.ms": 1000,
    }
    source = KafkaSource(broker.url(topic), client="confluent-kafka", options=options)
    with Monitor() as monitor, pytest.raises(SourceError, match=r"beginning at: \*\*\*") as caught:
        monitor.consume(source)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("codec", [None, "gzip"])
def test_a_header_whose_name_is_not_utf8_costs_nothing(broker, topic, client, codec):
    class Latin1(str):
        def encode(self, *_):
            return str.encode(self, "latin-1")

    with broker.producer(compression_type=codec) as producer:
        for at, record in enumerate(RECORDS):
            odd = [(Latin1("größe"), b"\xf6")] * (at % 100 == 7)
            headers = [("before", b"a"), *odd, ("après", b"b")]
            producer.send(topic, encoded(record), headers=headers, partition=0)
    where = {"@headers.before": "a", "@headers.après": "b"}
    with Monitor(predictions={"where": where}) as monitor:
        monitor.consume(KafkaSource(broker.url(topic), client=client, until_end=True))
    assert_close(monitor.query().to_dict(), report(RECORDS, window="1h").to_dict())


def test_a_restart_reads_only_what_is_new_in_every_codec(broker, topic, reader):
    for at, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        produce(broker, topic, RECORDS[100 * at : 100 * (at + 1)], compression_type=codec)
        result = reader.drain(topic)
    assert_close(result, report(RECORDS, window="1h").to_dict())


def test_a_bad_message_is_rejected_with_its_offset(broker, topic, reader):
    produce(broker, topic, [RECORDS[0], b"{broken", b"", RECORDS[1]], partition=2)
    with broker.producer() as producer:
        producer.send(topic, key=b"tombstone", value=None).get(30)
    result = reader.drain(topic)
    assert (result["events"]["read"], result["metrics"]["count"]) == (4, 2)
    (toml := reader.state.with_suffix(".toml")).touch()
    rejects = streamkpi_json("rejects", toml)["rejects"]
    assert [(each["position"], each["text"]) for each in rejects] == [
        (f"{topic}[2] offset 1", "{broken"),
        (f"{topic}[2] offset 2", ""),
    ]


def test_one_message_on_a_quiet_topic_and_a_new_partition_both_show(broker, topic, reader):
    with reader.following(topic):
        produce(broker, topic, RECORDS[:1])
        wait_until(lambda: stored_count(state=reader.state) == 1)
        with broker.admin() as admin:
            admin.create_partitions({topic: 6})
        produce(broker, topic, RECORDS[1:11], partition=5)
        produce(broker, topic, RECORDS[11:20], partition=0)
        wait_until(lambda: stored_count(state=reader.state) >= 20)
    assert_close(reader.drain(topic), report(RECORDS[:20], window="1h").to_dict())


def test_latest_applies_to_a_new_state_only(broker, topic, reader):
    produce(broker, topic, RECORDS[:100])
    assert reader.drain(topic, start="latest")["events"]["read"] == 0
    with broker.admin() as admin:
        admin.create_partitions({topic: 5})
    produce(broker, topic, RECORDS[:30], partition=4)
    produce(broker, topic, RECORDS[:20], partition=1)
    assert reader.drain(topic, start="latest")["events"]["read"] == 50


def test_records_without_timestamps_take_kafkas_time(broker, topic, reader):
    with broker.producer() as producer:
        message = encoded({"y_true": 1, "y_score": 0.9})
        producer.send(topic, message, timestamp_ms=1709296200_000).get(30)
    assert reader.drain(topic)["windows"][0]["start"] == "2024-03-01T12:00:00Z"


def test_aborted_transactions_are_not_counted_and_the_end_is_reached(broker, topic, reader):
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
    wait_until(lambda: reader.drain(topic)["events"]["read"])
    assert reader.drain(topic)["events"]["read"] == 10


def test_offsets_are_committed_for_lag_monitors_but_never_read(broker, topic, reader, tmp_path):
    produce(broker, topic, RECORDS, partition=1)
    group = {CLIENTS[reader.client].GROUP: (name := f"group-{topic}")}
    with (
        reader.following(topic, options=group),
        KafkaConsumer(bootstrap_servers=broker.address, group_id=name) as watcher,
    ):
        wait_until(lambda: watcher.committed(TopicPartition(topic, 1)) == 400)
    reader.state = tmp_path / "new.db"
    assert reader.drain(topic, options=group)["events"]["read"] == 400


def test_offsets_lost_to_retention_stop_the_run_until_the_gap_is_accepted(broker, topic, reader):
    produce(broker, topic, RECORDS[:10], partition=0)
    reader.drain(topic)
    produce(broker, topic, RECORDS[10:30], partition=0)
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 25})
    with pytest.raises(SourceError, match=r"\[0\]: Kafka deleted offsets 10 to 24.*--accept-gap"):
        reader.drain(topic)
    reader.drain(topic, accept_gap=True)
    result = reader.drain(topic)
    assert_close(result["metrics"], report(RECORDS[:10] + RECORDS[25:30]).to_dict()["metrics"])
    ((gap,), note) = result["gaps"], result["notes"][0]
    assert gap["missed"] == f"{topic}[0]: Kafka deleted offsets 10 to 24 before they were read"
    assert gap["missed"] in note


def test_offsets_deleted_while_the_monitor_runs_stop_it(broker, topic, reader):
    produce(broker, topic, RECORDS[:100], partition=0)
    with (
        ThreadPoolExecutor(1) as pool,
        Monitor(state=reader.state) as monitor,
        broker.producer(transactional_id=topic) as producer,
    ):
        reading = pool.submit(monitor.consume, reader.source(topic))
        wait_until(lambda: stored_count(state=reader.state) == 100)
        # No client reads ahead into an open transaction, so the deletion always comes first.
        producer.init_transactions()
        producer.begin_transaction()
        for record in RECORDS[100:]:
            producer.send(topic, encoded(record), partition=0)
        producer.flush()
        with broker.admin() as admin:
            admin.delete_records({TopicPartition(topic, 0): 390})
        producer.commit_transaction()
        with pytest.raises(SourceError, match="deleted offsets 100 to 389 before"):
            reading.result(60)
    assert stored_count(state=reader.state) == 100


def test_a_missing_topic_is_named_and_not_made(broker, topic, reader):
    with pytest.raises(SourceError, match=f"does not exist.*did you mean '{topic}'"):
        reader.drain(topic + "x")
    with broker.admin() as admin:
        assert topic + "x" not in admin.list_topics()


def test_a_broker_that_does_not_answer_is_named(client):
    with socket.create_server(("127.0.0.1", 0)) as silent, Monitor() as monitor:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(SourceError, match=f"cannot connect to Kafka at {address}"):
            monitor.consume(
                KafkaSource(f"kafka://{address}/t", client=client, options={PATIENCE[client]: 1000})
            )


def test_sasl_and_tls_options_are_passed_through(broker, topic, tmp_path, monkeypatch, client):
    produce(broker, topic, RECORDS)
    (tmp_path / "ca.pem").write_bytes(broker.certificate.read_bytes())
    toml = tmp_path / "m.toml"
    protocol, mechanism, user, password, authority = LOGINS[client].split()
    toml.write_text(f"""
        predictions.source = "kafka://{broker.secure_address}/{topic}"
        kafka.client = "{client}"
        [kafka.options]
        {protocol} = "SASL_SSL"
        {mechanism} = "PLAIN"
        {user} = "{USER}"
        {password} = "${{KAFKA_PASSWORD}}"
        {authority} = "ca.pem"
        {PATIENCE[client]} = 4000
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
    assert PASSWORD not in streamkpi("query", toml, "--format", "json").stdout
    assert not any(PASSWORD.encode() in file.read_bytes() for file in tmp_path.glob("m.db*"))


def test_a_recreated_topic_is_refused_until_the_gap_is_accepted(broker, topic, reader):
    produce(broker, topic, RECORDS[:10], partition=0)
    produce(broker, topic, RECORDS[10:20], partition=3)
    reader.drain(topic)
    with broker.admin() as admin:
        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())
        admin.create_topics({topic: {"num_partitions": 2}}, wait_for_metadata=True)
    produce(broker, topic, RECORDS[20:70], partition=0)
    with pytest.raises(SourceError, match=r"deleted and made again.*\[0\] 10, \[1\] 0"):
        reader.drain(topic)
    assert reader.drain(topic, accept_gap=True, start="latest")["events"]["read"] == 70
    with broker.admin() as admin:
        admin.create_partitions({topic: 4})
    produce(broker, topic, RECORDS[70:100], partition=3)
    result = reader.drain(topic)
    assert (result["events"]["read"], len(result["gaps"])) == (100, 1)


def test_a_topic_deleted_under_a_running_monitor_stops_it(broker, topic, reader):
    with ThreadPoolExecutor(1) as pool, Monitor(state=reader.state) as monitor:
        reading = pool.submit(monitor.consume, reader.source(topic))
        wait_until(lambda: monitor.progress().latest)
        with broker.admin() as admin:
            admin.delete_topics([topic])
        with pytest.raises(SourceError, match="does not exist"):
            reading.result(60)


def test_the_end_of_a_compacted_topic_is_reached(broker, reader):
    policy = {"cleanup_policy": "compact", "segment_ms": "1", "min_cleanable_dirty_ratio": "0"}
    topic = broker.new_topic("compacted", 1, **policy)

    def held():
        with KafkaConsumer(bootstrap_servers=broker.address, consumer_timeout_ms=500) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            consumer.seek_to_beginning()
            return sum(message.value is not None for message in consumer)

    with broker.producer() as producer:
        for at, record in enumerate(RECORDS):
            producer.send(topic, encoded(record), key=b"%d" % (at % 10))
        producer.flush()
        # Each tombstone rolls the segment, so that the cleaner may take the one before.
        wait_until(lambda: producer.send(topic, key=b"gone").get(30) and held() == 10)
    assert_close(reader.drain(topic), report(RECORDS[-10:], window="1h").to_dict())


def test_an_open_transaction_does_not_block_reaching_the_end(broker, topic, reader):
    produce(broker, topic, RECORDS[:10], partition=0)
    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, encoded(RECORDS[10]), partition=0).get(30)
        assert reader.drain(topic)["events"]["read"] == 10
        producer.commit_transaction()
    wait_until(lambda: reader.drain(topic)["events"]["read"] == 11)


def test_requesting_a_deleted_topics_offsets_does_not_create_it(broker, topic, client):
    with (
        closing(CLIENTS[client]([broker.address], gone := topic + "-gone", {})) as connection,
        suppress(ClientError),
    ):
        connection.assign({0: Mark(0)})
        connection.end_offsets([0], 1.5)
    with broker.admin() as admin:
        assert gone not in admin.list_topics()
