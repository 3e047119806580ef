"""Topics, folders, and the checkpoint that goes with a store."""

import glob
import json
import shutil

import pandas as pd
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from kafka import TopicPartition

from broker import PASSWORD, USER
from streamkpi import ConfigError, Monitor, SourceError
from streamkpi.connectors.spark.monitor import SparkMonitor
from support.commands import wait_until
from support.records import as_jsonl, predictions
from support.registry import Registry
from support.spark import Twins, drop_in
from support.stores import config_of, fates, rejects, stored
from support.topics import produce, produce_whole

RECORDS = predictions(300)


def test_spark_and_one_process_take_turns_on_a_topic(spark, broker, topic, tmp_path):
    twins = Twins(tmp_path, predictions={"source": broker.url(topic)}, segments=["country"])

    def without_spark(records):
        produce(broker, topic, records)
        with Monitor(**twins.keys) as monitor:
            monitor.run(until_end=True)

    without_spark(RECORDS[:100])
    produce(broker, topic, [*RECORDS[100:150], b"not JSON"])
    twins.run()
    without_spark(RECORDS[150:200])
    produce(broker, topic, RECORDS[200:])
    with pytest.raises(ConfigError, match="has run without Spark: delete it"):
        twins.run()
    shutil.rmtree(tmp_path / "spark.db.spark")
    assert fates(twins.run()) == {"count": 300, "read": 301, "rejected": 1}


def test_offsets_that_are_lost_stop_it_until_the_gap_is_accepted(spark, broker, topic, tmp_path):
    twins = Twins(tmp_path, predictions={"source": broker.url(topic)})
    produce(broker, topic, RECORDS[:10], partition=0)
    twins.run()
    produce(broker, topic, RECORDS[10:30], partition=0)
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 25})
    with pytest.raises(SourceError, match=r"Kafka deleted offsets 10 to 24.*--accept-gap"):
        twins.run_on_spark()
    result = twins.run(accept_gap=True)
    assert (result["metrics"]["count"], len(result["gaps"])) == (15, 1)


def test_a_truncation_is_a_gap(spark, broker, topic, tmp_path):
    twins = Twins(tmp_path, predictions={"source": broker.url(topic)})
    produce(broker, topic, RECORDS[:20], partition=0)
    shutil.copytree(folder := broker.folder(topic, 0), tmp_path / "copy")
    produce(broker, topic, RECORDS[20:50], partition=0)
    produce(broker, topic, RECORDS[50:60], partition=1)
    twins.run_on_spark()
    with broker.stopped():
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "copy", folder)
    produce(broker, topic, RECORDS[60:100], partition=0)
    with pytest.raises(SourceError, match=r"^\S+\[0\]: Kafka has lost offsets 20 to 49, [^;]+$"):
        twins.run_on_spark()
    shutil.rmtree(tmp_path / "spark.db.spark")  # its offsets cannot go back
    result = twins.run_on_spark(accept_gap=True)
    assert (result["metrics"]["count"], len(result["gaps"])) == (100, 1)


def test_only_a_long_run_of_unreadable_records_stops_it(spark, broker, topic, tmp_path):
    twins = Twins(tmp_path, predictions={"source": broker.url(topic)})
    odd = [RECORDS[0] | {"timestamp": "01/03/2024 10:00"}]
    produce(broker, topic, odd * 50 + RECORDS[:10], partition=0)
    produce(broker, topic, odd * 10, partition=1)
    assert fates(twins.run_on_spark()) == {"count": 10, "read": 70, "rejected": 60}
    for partition in range(4):
        produce(broker, topic, odd * 250, partition=partition)
    with pytest.raises(SourceError, match=r"1,000 records in a row.*Set date_order"):
        twins.run_on_spark()
    twins.keys["date_order"] = "DMY"
    assert fates(twins.run_on_spark()) == {"count": 1010, "read": 1070, "rejected": 60}


def test_a_login_tls_and_a_registry_reach_the_executors(
    spark, broker, topic, tmp_path, monkeypatch
):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    options = {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": USER,
        "sasl_plain_password": "${KAFKA_PASSWORD}",
        "ssl_cafile": str(broker.certificate),
    }
    with Registry() as registry, SchemaRegistryClient({"url": registry.url}) as client:
        settings = {
            "subject.name.strategy.type": "TOPIC",
            "schema.id.serializer": header_schema_id_serializer,
        }
        write = JSONSerializer(json.dumps({"title": "p", "type": "object"}), client, conf=settings)
        contexts = [SerializationContext("t", MessageField.VALUE, headers=[]) for _ in RECORDS]
        messages = [(write(x, y), None, y.headers) for x, y in zip(RECORDS, contexts, strict=True)]
        produce_whole(broker, topic, messages)
        source = {"source": f"kafka://{broker.secure_address}/{topic}"}
        kafka = {"options": options, "schema_registry": {"url": registry.url}}
        result = Twins(tmp_path, predictions=source, kafka=kafka).run()
    assert result["metrics"]["count"] == 300
    kept = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(PASSWORD.encode() in file.read_bytes() for file in kept)


def test_a_folder_is_read_file_by_file_and_one_that_grows_is_a_gap(spark, tmp_path):
    folder = tmp_path / "logs {of} [a] model %41"
    drop_in(folder / "a.csv", RECORDS[:100])
    drop_in(grows := folder / "day=2" / "b é.jsonl", [*RECORDS[100:200], {"y_true": 1}])
    twins = Twins(tmp_path, predictions={"source": str(folder)}, segments=["country"])
    twins.alone["predictions"] = {"source": f"{glob.escape(str(folder))}/**/*.*"}
    assert fates(twins.run()) == {"count": 200, "read": 201, "rejected": 1}
    ((place, _, _),) = rejects(config_of(**twins.keys))
    assert place.endswith("b é.jsonl, line 101")

    with grows.open("a") as file:
        file.write(as_jsonl(RECORDS[200:250]))
    drop_in(folder / "c.jsonl", RECORDS[250:])
    with pytest.raises(SourceError, match=r"é.jsonl changed after Spark had read it.*--accept-gap"):
        twins.run_on_spark()
    result = twins.run_on_spark(accept_gap=True)
    assert (result["metrics"]["count"], len(result["gaps"])) == (250, 1)


def test_a_file_counts_once_under_any_name_and_none_is_lost_in_silence(spark, tmp_path, caplog):
    logs = tmp_path / "logs"
    for name in ("a.jsonl", "archive/old.jsonl", "_hidden.jsonl"):
        drop_in(logs / name, RECORDS[:100])
    drop_in(replaced := logs / "b.jsonl", [RECORDS[100] | {"y_true": 0}])
    (logs / "latest.jsonl").symlink_to("a.jsonl")
    (empty := logs / "c.jsonl").touch()
    twins = Twins(tmp_path, predictions={"source": f"{logs}/*"})
    assert twins.run_on_spark()["metrics"]["count"] == 101
    assert "_hidden.jsonl" in caplog.text

    (logs / "a.jsonl").rename(logs / "a-1.jsonl")
    replaced.touch()
    empty.write_text(as_jsonl(RECORDS[200:]))
    with pytest.raises(SourceError, match=r"c.jsonl was empty when Spark read it.*--accept-gap"):
        twins.run_on_spark()
    drop_in(replaced, [RECORDS[100] | {"y_true": 1}])
    result = twins.run_on_spark(accept_gap=True)
    assert result["metrics"]["count"] == 101
    assert [gap["missed"].split()[0] for gap in result["gaps"]] == [str(replaced), str(empty)]


def test_a_copy_counts_once_and_a_file_that_begins_alike_counts_too(spark, tmp_path):
    logs = tmp_path / "logs"
    for name, stop in {"a.jsonl": 40, "b.jsonl": 100, "b (1).jsonl": 100}.items():
        drop_in(logs / name, RECORDS[:stop])
    for name in ("c.parquet", "d.parquet"):
        pd.DataFrame(RECORDS[200:250]).to_parquet(logs / name)
    twins = Twins(tmp_path, predictions={"source": f"{logs}/*"})
    assert twins.run()["metrics"]["count"] == 150

    drop_in(logs / "shorter.jsonl", RECORDS[:70])
    drop_in(logs / "longer.jsonl", RECORDS[:120])
    drop_in(logs / "alike.jsonl", RECORDS[:30] + RECORDS[150:160])
    (logs / "e.parquet").write_bytes((logs / "c.parquet").read_bytes())
    assert twins.run()["metrics"]["count"] == 150 + 20 + 40


def test_a_folder_that_gets_no_more_files_is_a_silence(spark, tmp_path):
    drop_in(tmp_path / "logs" / "1.jsonl", RECORDS[:1])
    rule = {"name": "quiet", "silence": "3s"}
    twins = Twins(tmp_path, predictions={"source": f"{tmp_path}/logs"}, alerts=[rule])

    def is_firing_after_the_record():
        result = stored(**twins.keys)
        return result["metrics"]["count"] and result["rules"][0]["state"] == "firing"

    with twins.running() as failures:
        wait_until(lambda: failures or is_firing_after_the_record(), 120)
    assert not failures


def test_a_checkpoint_that_does_not_belong_to_the_store_is_refused(spark, tmp_path):
    drop_in(tmp_path / "logs" / "1.jsonl", RECORDS[:100])
    twins = Twins(tmp_path, predictions={"source": f"{tmp_path}/logs/**/*.jsonl"})
    state, checkpoint = twins.keys["state"], tmp_path / "spark.db.spark"
    twins.run()
    shutil.copy(state, backup := tmp_path / "backup.db")
    shutil.copytree(checkpoint, older := tmp_path / "older")
    drop_in(tmp_path / "logs" / "2.jsonl", RECORDS[100:])
    twins.run()

    def assert_refused(reason, **keys):
        with (
            pytest.raises(ConfigError, match=reason),
            SparkMonitor("local", **twins.keys | keys) as monitor,
        ):
            monitor.run(until_end=True)

    named = {"checkpoint": str(checkpoint)}
    assert_refused(r"does not belong to .*new.db", state=tmp_path / "new.db", spark=named)
    assert_refused(r"has 2 where .*backup.db has 1 commit", state=backup, spark=named)
    assert_refused("lacks the last batch", spark={"checkpoint": str(older)})
    assert_refused("holds other files: name a new", spark={"checkpoint": f"{tmp_path}/logs"})
    assert_refused("is inside the source", predictions={"source": str(tmp_path)})
    assert_refused("needs its Spark checkpoint", spark={"checkpoint": f"{tmp_path}/none"})
    assert_refused("has its predictions from", predictions={"source": str(older)})
    assert_refused("was fed without Spark", state=twins.alone["state"])
    with pytest.raises(ConfigError, match="Spark"), Monitor(**twins.keys) as monitor:
        monitor.run(until_end=True)
    assert twins.run()["metrics"]["count"] == 300
