"""A Kafka topic. Spark's connector reads it, while the driver watches for gaps and lag."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import to_builtins
from pyspark.sql import DataFrame, SparkSession, functions

from streamkpi.config.loading import expand
from streamkpi.connectors.kafka import KafkaSource
from streamkpi.connectors.kafka.messages import Message, MessageDecoder
from streamkpi.connectors.kafka.registry import Registry
from streamkpi.connectors.kafka.source import key_of
from streamkpi.connectors.spark.inputs import Input
from streamkpi.connectors.spark.tasks import Tables
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.ingest.decoding import Decoder
from streamkpi.ingest.source import Batch, Positions, ReadRequest, Side

_FOR_EVER = str(2**31 - 1)
_SAME = ("security_protocol", "sasl_mechanism", "isolation_level")
_LOGINS = {"PLAIN": "plain.PlainLoginModule", "SCRAM": "scram.ScramLoginModule"}
_FROM_CONFLUENT = {
    "sasl.mechanisms": "sasl_mechanism",
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
    "ssl.ca.location": "ssl_cafile",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.password": "ssl_password",
}
_PEM_FILES = {
    "ssl_cafile": ("truststore", "certificates"),
    "ssl_certfile": ("keystore", "certificate.chain"),
    "ssl_keyfile": ("keystore", "key"),
}


class Topic(Input):
    def __init__(self, source: KafkaSource, request: ReadRequest) -> None:
        self._source, self._request = source, request
        self.name, self._starts = source.name, dict[str, int]()
        registry = expand(
            to_builtins(request.config.kafka.schema_registry), "kafka.schema_registry"
        )
        self.read = _TopicReader(
            source.name, source.topic, request.side, request.accept_gap, registry
        )

    def open(self, positions: Positions, *, must_exist: bool) -> Batch:
        source = self._source
        batch = source.open(replace(self._request, positions=positions))
        self._starts = {str(each): at for each, at in source.offsets.items()}
        self.identity = source.name + (f" with the id {source.identity}" if source.identity else "")
        return batch

    def frame(self, spark: SparkSession, *, skips_losses: bool) -> DataFrame:
        source = self._source
        client = {"bootstrap.servers": ",".join(source.servers)} | java_options(source.options)
        options: dict[str, Any] = {
            "subscribe": source.topic,
            "startingOffsets": json.dumps({source.topic: self._starts}),  # for a new checkpoint
            "failOnDataLoss": not skips_losses,
            "includeHeaders": True,
            "kafka.max.poll.records": 10_000,
            "fetchOffset.numRetries": _FOR_EVER,
            "fetchOffset.retryIntervalMs": 1000,
            "groupIdPrefix": f"streamkpi-{self._request.config.name}",
        } | {f"kafka.{key}": value for key, value in client.items()}
        frame = spark.readStream.format("kafka").options(**options).load().drop("topic")
        # Spark sizes an Arrow batch after each row, and goes over a run of null lists each time.
        return frame.withColumn("headers", functions.coalesce("headers", functions.array()))

    def poll(self, positions: Positions, end_offsets: object) -> Batch | None:
        topic = self._source.topic
        # Spark's are past any transaction markers, which its executors never see.
        ends = end_offsets.get(topic, {}) if isinstance(end_offsets, dict) else {}
        read = {key_of(topic, int(partition)): at for partition, at in ends.items()}
        reached = {**positions, **{key: max(at, positions.get(key, 0)) for key, at in read.items()}}
        return self._source.follow(replace(self._request, positions=reached))

    def close(self) -> None:
        self._source.close()


def java_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Either client's options for a login and TLS, as the Java client takes them."""
    options = {_FROM_CONFLUENT.get(key, key.replace(".", "_")): x for key, x in options.items()}
    java = {"isolation.level": "read_committed", "allow.auto.create.topics": "false"}
    java |= {key.replace("_", "."): options[key] for key in _SAME if options.get(key)}
    if module := _LOGINS.get(str(options.get("sasl_mechanism")).partition("-")[0]):
        user, password = (
            _quoted(options.get(f"sasl_plain_{x}", "")) for x in ("username", "password")
        )
        java["sasl.jaas.config"] = (
            f"org.apache.kafka.common.security.{module} required "
            f"username={user} password={password};"
        )
    files = dict(options)
    files.setdefault("ssl_keyfile", options.get("ssl_certfile"))
    for option, (store, part) in _PEM_FILES.items():
        if files.get(option):  # their text travels, so the executors need no files
            java[f"ssl.{store}.type"] = "PEM"
            java[f"ssl.{store}.{part}"] = Path(files[option]).read_text(errors="replace")
    if options.get("ssl_password"):
        java["ssl.key.password"] = str(options["ssl_password"])
    algorithm = options.get("ssl_endpoint_identification_algorithm")
    if options.get("ssl_check_hostname") is False or algorithm == "none":
        java["ssl.endpoint.identification.algorithm"] = ""
    return java


def _quoted(text: object) -> str:
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"')
    return '"{}"'.format(escaped.replace("\n", "\\n").replace("\r", "\\r"))


@dataclass(frozen=True)
class _TopicReader:
    name: str
    topic: str
    side: Side
    accept_gap: bool
    registry: Any  # its keys, with the variables filled in

    def __call__(self, tables: Tables, task: ExecutorTask) -> Iterator[Batch]:
        request = ReadRequest(task.config, {}, self.side, accept_gap=self.accept_gap, may_grow=True)
        registry = Registry(self.registry, is_expanded=True) if self.registry else None
        has_read_any = bool(task.context.ingest.clock.partitions["predictions"])
        opener = MessageDecoder(request, registry, has_read_any=has_read_any)
        decoder = Decoder(request, "topic")
        for table in tables:
            for number, messages in _by_partition(table):
                key = key_of(self.topic, number)
                *_, batch = opener.decode_with_retries(messages, f"{self.topic}[{number}]")
                assert isinstance(batch, Batch)
                batch = replace(batch, source=self.name, side=self.side, partition=key)
                yield decoder.decode(replace(batch, positions={key: messages[-1].offset + 1}))


def _by_partition(table: Any) -> Iterator[tuple[int, list[Message]]]:
    columns = [table[name].to_pylist() for name in ("offset", "key", "value")]
    millis = (table["timestamp"].cast(pa.int64()).fill_null(-1).to_numpy() // 1000).tolist()
    headers: list[Any] = [()] * table.num_rows
    if len(table["headers"].values):
        listed = table["headers"].to_pylist()
        headers = [[(each["key"], each["value"]) for each in row or ()] for row in listed]
    messages, start = list(map(Message, *columns, millis, headers)), 0
    for number, run in groupby(table["partition"].to_pylist()):
        yield number, messages[start : (start := start + len(list(run)))]
