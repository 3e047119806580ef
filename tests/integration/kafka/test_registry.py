"""Avro and JSON Schema, as confluent-kafka's own serializers write them to a real broker."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.wrappers_pb2 import DoubleValue

from streamkpi import ConfigError, Monitor, SourceError, report
from streamkpi.connectors.kafka import KafkaSource
from support.commands import streamkpi, streamkpi_json, wait_until
from support.compare import assert_close, without
from support.records import predictions
from support.registry import Registry
from support.stores import fates, stored
from support.topics import produce, produce_whole

RECORDS = predictions(120)
KEYS = {"window": "1h", "segments": ["country"]}
TYPES = {"timestamp": "string", "y_true": "int", "y_score": "double", "country": "string"}
SUBJECTS = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture
def registry():
    with Registry() as running:
        yield running


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url}) as opened:
        yield opened


@pytest.fixture(scope="module")
def clean():
    return report(RECORDS, **KEYS).to_dict()


def avro(types, name="Prediction"):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return json.dumps({"type": "record", "name": name, "fields": fields})


def serialized(serializer, values, part=MessageField.VALUE):
    for value in values:
        context = SerializationContext("t", part, headers=[])
        yield serializer(value, context), None, context.headers


def as_avro(client, schema, records, **settings):
    return list(serialized(AvroSerializer(client, schema, conf=SUBJECTS | settings), records))


def read(broker, topic, registry, **keys):
    kafka = {"schema_registry": registry} if registry else {}
    return report(broker.url(topic), task="binary", kafka=kafka, **(KEYS | keys)).to_dict()


def test_each_version_and_format_in_one_topic(broker, topic, registry, client, clean):
    second = {
        "extra": {"type": "array", "items": "float"},
        "country": {"type": "enum", "name": "Country", "symbols": ["NA", "DE", "BR"]},
        "p": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 4},
        "y_true": ["null", "boolean"],
        "timestamp": {"type": "long", "logicalType": "timestamp-millis"},
    }
    renamed = [
        record
        | {"extra": [1.0], "p": Decimal(str(record["y_score"])), "y_true": record["y_true"] > 0}
        | {"timestamp": datetime.fromisoformat(record["timestamp"])}
        for record in RECORDS[20:40]
    ]
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    json_schema = json.dumps({"title": "Prediction", "type": "object"})
    batches = json.dumps({"type": "array", "items": json.loads(avro(TYPES))})
    messages = [
        *as_avro(client, avro(TYPES), RECORDS[:20]),
        *as_avro(client, avro(second), renamed),
        *as_avro(client, avro(TYPES, "InHeader"), RECORDS[40:60], **in_header),
        *serialized(JSONSerializer(json_schema, client, conf=SUBJECTS), RECORDS[60:80]),
        *as_avro(client, batches, [RECORDS[80:90], RECORDS[90:100]]),
        *((record, None, []) for record in RECORDS[100:]),
    ]
    produce_whole(broker, topic, messages)
    registry.requests = 0
    assert_close(read(broker, topic, registry.url, fields={"y_score": "p | y_score"}), clean)
    assert registry.requests <= 2 * 5  # once for schema inference, and once for the reading


def test_a_schema_that_refers_to_another_and_an_avro_key(broker, topic, registry, client, clean):
    client.register_schema("out/put", Schema(avro({"p": "double"}, "Output"), "AVRO"))
    types = {"timestamp": "string", "y_true": "int", "out": "Output"}
    schema = Schema(avro(types), "AVRO", [SchemaReference("Output", "out/put", 1)])
    values = as_avro(client, schema, [r | {"out": {"p": r["y_score"]}} for r in RECORDS])
    keys = as_avro(client, avro({"country": "string"}, "Key"), RECORDS)
    produce_whole(broker, topic, [(v[0], k[0], []) for v, k in zip(values, keys, strict=True)])
    result = read(
        broker, topic, registry.url, fields={"y_score": "out.p"}, segments=["@key.country"]
    )
    assert_close(result["windows"], clean["windows"])
    assert_close(*([s["metrics"] for s in each["segments"]] for each in (result, clean)))


def test_json_schema_needs_no_registry(broker, topic, client, clean):
    serializer = JSONSerializer(json.dumps({"title": "P", "type": "object"}), client, conf=SUBJECTS)
    produce_whole(broker, topic, serialized(serializer, RECORDS))
    assert_close(read(broker, topic, None), clean)


def test_a_bad_message_costs_only_itself(broker, topic, registry, client, clean, tmp_path):
    good = as_avro(client, avro(TYPES), RECORDS)
    (chain,) = as_avro(client, avro({"next": ["null", "Link"]}, "Link"), [{"next": None}])
    (proto,) = serialized(ProtobufSerializer(DoubleValue, client, SUBJECTS), [DoubleValue(value=1)])
    bad = {
        good[0][0][:-1]: "it ends too soon",
        good[0][0] + b"\0": "bytes are left over",
        b"\0\0\0\0\x63rest": "has no schema 99",
        chain[0][:5] + b"\2" * 500_000 + b"\0": "the limit is 64 levels",
        chain[0][:5] + b"\2" * 70 + b"\0": "the limit is 64 levels",
        proto[0][:-1]: "not Protobuf of the type google.protobuf.DoubleValue",
        b"\0": "not JSON",
    }
    produce_whole(broker, topic, [*good[:60], *((each, None, []) for each in bad), *good[60:]])
    with Monitor(state=tmp_path / "s.db", **KEYS) as monitor:
        monitor.consume(
            KafkaSource(broker.url(topic), until_end=True, schema_registry=registry.url)
        )
    assert_close(monitor.query().to_dict()["windows"], clean["windows"])
    (toml := tmp_path / "s.toml").write_text('segments = ["country"]')
    rejects = streamkpi_json("rejects", toml)["rejects"]
    for reject, expected in zip(rejects, bad.values(), strict=True):
        assert expected in reject["reason"]


@pytest.mark.parametrize("outage", [503, 429, "hang up"])
def test_a_registry_that_is_down_pauses_the_run(
    broker, topic, registry, client, clean, outage, caplog, tmp_path
):
    produce_whole(broker, topic, as_avro(client, avro(TYPES), RECORDS))
    registry.outage, registry.requests = outage, 0
    for is_restarted in (False, True):
        source = KafkaSource(broker.url(topic), until_end=True, schema_registry=registry.url)
        with ThreadPoolExecutor(1) as pool, Monitor(state=tmp_path / "s.db", **KEYS) as monitor:
            reading = pool.submit(monitor.consume, source)
            wait_until(lambda asked=registry.requests: registry.requests >= asked + 2)
            assert monitor.progress().latest["predictions"].is_unavailable
            assert monitor.query().to_dict()["events"]["read"] == 0
            if is_restarted:
                registry.outage = None
                reading.result(60)
    assert_close(monitor.query().to_dict(), clean)
    assert "Pausing, since the schema registry at" in caplog.text
    assert "answers again" in caplog.text


def test_a_topic_that_cannot_be_read_stops_the_run_and_loses_nothing(
    broker, topic, registry, client, tmp_path
):
    def drain(address):
        with Monitor(state=tmp_path / "s.db") as monitor:
            monitor.consume(KafkaSource(broker.url(topic), until_end=True, schema_registry=address))

    produce_whole(broker, topic, as_avro(client, avro(TYPES), RECORDS))
    registry.login = "ann:p@ss"
    with Registry() as another:
        for address, message in (
            (None, r"offset 0: not JSON.*set kafka\.schema_registry"),
            (another.url, "has no schema 1"),
            (registry.url, "refuses with HTTP status 401"),
            (f"{another.url}/v1", "answers with HTTP status 404"),
        ):
            with pytest.raises(SourceError, match=message):
                drain(address)
    drain({"url": registry.url, "username": "ann", "password": "p@ss"})
    events = stored(state=tmp_path / "s.db")["events"]
    assert (events["read"], events["rejected"]) == (120, 0)


@pytest.mark.parametrize("fault", ["no registry", "another registry", "no login"])
def test_only_a_long_run_stops_and_all_of_it_is_read_again(
    broker, topic, registry, client, tmp_path, fault
):
    def drain(address):
        with Monitor(state=tmp_path / "s.db") as monitor:
            monitor.consume(KafkaSource(broker.url(topic), until_end=True, schema_registry=address))
        return fates(stored(state=tmp_path / "s.db"))

    framed = [value for value, _, _ in as_avro(client, avro(TYPES), RECORDS[:50])]
    registry.login = "ann:secret"
    with Registry() as another:
        wrong = {"another registry": another.url, "no login": registry.url}.get(fault)
        produce(broker, topic, [*framed, *RECORDS[:10], *framed[:3]], partition=0)
        before = {"count": 10, "read": 63, "rejected": 53}
        assert drain(wrong) == before
        for partition in range(3):  # the run builds up over partitions and restarts
            produce(broker, topic, framed * 5, partition=partition)
            assert drain(wrong) == before
        produce(broker, topic, framed * 5, partition=3)
        with pytest.raises(SourceError, match="1,000 records in a row cannot be read"):
            drain(wrong)
    right = {"url": registry.url, "username": "ann", "password": "secret"}
    assert drain(right) == {"count": 1010, "read": 1063, "rejected": 53}


def test_no_secret_shows(broker, topic, registry, client, tmp_path):
    produce(broker, topic, [b"\0\0\0\0\x63rest"])
    registry.login = "ann:hunter2"
    toml, address = tmp_path / "m.toml", registry.url.replace("//", "//ann:hunter2@")
    toml.write_text(
        f'predictions.source = "{broker.url(topic)}"\nkafka.schema_registry = "{address}"'
    )
    log = streamkpi("run", toml, "--until-end", status=1).stderr
    assert "has no schema 99" in log
    log += streamkpi("run", toml, "--until-end", "--accept-gap", status=1).stderr
    assert "has no schema 99" in streamkpi("rejects", toml).stdout
    assert "hunter2" not in log
    assert b"hunter2" not in (tmp_path / "m.db").read_bytes()


def test_init_reads_avro_and_copies_no_secret(
    broker, topic, registry, client, tmp_path, monkeypatch
):
    produce_whole(broker, topic, as_avro(client, avro(TYPES), RECORDS))
    registry.login = "ann:hunter2"
    login, toml = tmp_path / "login.toml", tmp_path / "m.toml"
    login.write_text(
        f'[kafka.schema_registry]\nurl = "{registry.url}"\nusername = "ann"\npassword = "hunter2"'
    )
    streamkpi("init", broker.url(topic), "--config", login, "--output", toml)
    assert "hunter2" not in toml.read_text()
    monkeypatch.setenv("SCHEMA_REGISTRY_PASSWORD", "hunter2")
    with Monitor.from_toml(toml) as monitor:
        monitor.run(until_end=True)
    assert_close(without(monitor.query().to_dict(), "rules"), report(RECORDS, **KEYS).to_dict())


@pytest.mark.parametrize(
    "address",
    ["localhost:8081", "file:///etc/passwd", "http://a:hunter2/b@c", "http://a:12/b/hunter2@c"],
)
def test_a_wrong_address_is_refused_at_once(address):
    with pytest.raises(ConfigError, match="schema_registry: expected http") as caught:
        KafkaSource("kafka://127.0.0.1:1/t", schema_registry=address)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**62),
        (["null", {"type": "int", "logicalType": "date"}], 2**30),
        ({"type": "array", "items": {"type": "string", "logicalType": "uuid"}}, ["none"]),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5}, b"1"),
        ("string", "\0"),
    ],
)
def test_an_avro_field_that_is_not_used_rejects_nothing(
    broker, topic, registry, clean, kind, value
):
    def written_as(schema):
        return re.sub(r', "logicalType": "[-\w]+"', "", schema)

    schema = avro(TYPES | {"meta": json.loads(avro({"unused": kind}, "Meta"))})
    registry.register("t-value", {"schema": schema})
    messages = []
    for record in RECORDS:
        body = io.BytesIO()
        fastavro.schemaless_writer(
            body, json.loads(written_as(schema)), record | {"meta": {"unused": value}}
        )
        payload = body.getvalue()
        messages.append(b"\0\0\0\0\1" + (payload[:-1] + b"\xff" if kind == "string" else payload))
    produce(broker, topic, messages)
    assert_close(read(broker, topic, registry.url), clean)


@pytest.mark.parametrize(
    ("message", "headers", "name"),
    [
        (b"\3\0" + bytes(range(16)) + b"payload", [], "AWS Glue"),
        (b"\3\5" + bytes(range(16)) + b"payload", [], "AWS Glue"),
        (b"\0" + (7).to_bytes(8) + b"payload", [], "Apicurio"),
        (b"\2payload", [("apicurio.value.globalId", (7).to_bytes(8))], "Apicurio"),
    ],
)
def test_other_registries_frames_are_named_and_nothing_is_lost(
    broker, topic, tmp_path, message, headers, name
):
    produce_whole(broker, topic, [(message, None, headers)] * 30)
    with Monitor(state=tmp_path / "s.db") as monitor, pytest.raises(SourceError, match=name):
        monitor.consume(broker.url(topic))
    assert stored(state=tmp_path / "s.db")["events"]["read"] == 0


def test_a_schema_in_another_context_behind_a_token(broker, topic, registry, client, clean):
    produce_whole(broker, topic, as_avro(client, avro(TYPES), RECORDS))
    registry.token, registry.only_subject = "t0ken", f"{topic}-value"
    with pytest.raises(SourceError, match="HTTP status 401"):
        read(broker, topic, registry.url)
    assert_close(read(broker, topic, {"url": registry.url, "token": "t0ken"}), clean)
