"""A Kafka topic. Spark's connector reads it, while the driver watches for gaps and lag."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import to_builtins
from py4j.java_gateway import JavaClass
from pyspark.sql import DataFrame, SparkSession, functions

from streamkpi.config.loading import expand
from streamkpi.connectors.kafka import KafkaSource
from streamkpi.connectors.kafka.decoding import MessageDecoder
from streamkpi.connectors.kafka.messages import HEADER_LISTS, Messages
from streamkpi.connectors.kafka.positions import key_of
from streamkpi.connectors.kafka.registry import Registry
from streamkpi.connectors.spark.inputs import Input
from streamkpi.connectors.spark.kafka_options import java_options
from streamkpi.connectors.spark.session import SPARK_ERRORS, cause_of
from streamkpi.connectors.spark.tasks import Tables, screened
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.errors import SourceError
from streamkpi.ingest.decoding import Decoder
from streamkpi.ingest.source import Batch, Positions, ReadRequest, Side

_UNLIMITED = str(2**31 - 1)


class Topic(Input):
    def __init__(self, source: KafkaSource, request: ReadRequest) -> None:
        self._source, self._request = source, request
        self.name, self._starts = source.name, dict[str, int]()
        self._options = java_options(source.options)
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

    def frame(self, spark: SparkSession, *, ignore_data_loss: bool) -> DataFrame:
        source = self._source
        client = {"bootstrap.servers": ",".join(source.servers)} | self._options
        if client["security.protocol"] != "PLAINTEXT":
            self._check_login(spark, client)
        options: dict[str, Any] = {
            "subscribe": source.topic,
            "startingOffsets": json.dumps({source.topic: self._starts}),  # for a new checkpoint
            "failOnDataLoss": not ignore_data_loss,
            "includeHeaders": True,
            "kafka.max.poll.records": 10_000,
            "fetchOffset.numRetries": _UNLIMITED,
            "fetchOffset.retryIntervalMs": 1000,
            "groupIdPrefix": f"streamkpi-{self._request.config.unique_name}",
        } | {f"kafka.{key}": value for key, value in client.items()}
        frame = (
            spark.readStream.format("kafka")
            .options(**options)
            .load()
            .drop("topic", "timestampType")
        )
        # Null lists are slow: Spark rescans a run of them after each row, to size the Arrow batch.
        return frame.withColumn("headers", functions.coalesce("headers", functions.array()))

    def poll(self, positions: Positions, end_offsets: dict[str, Any]) -> Batch | None:
        topic = self._source.topic
        # Spark's offsets are past any transaction markers, which its executors never see.
        ends = end_offsets.get(topic, {})
        read = {key_of(topic, int(partition)): at for partition, at in ends.items()}
        reached = {**positions, **{key: max(at, positions.get(key, 0)) for key, at in read.items()}}
        return self._source.follow(replace(self._request, positions=reached))

    def close(self) -> None:
        self._source.close()

    def _check_login(self, spark: SparkSession, client: dict[str, str]) -> None:
        """Spark would try for ever and say nothing, as it should while a broker is down."""
        java: Any = spark._jvm  # noqa: SLF001
        admin = java.org.apache.kafka.clients.admin.AdminClient
        if not isinstance(admin, JavaClass):  # the query will say that the connector is missing
            return
        try:
            with closing(admin.create(client | {"default.api.timeout.ms": "30000"})) as opened:
                opened.describeTopics([self._source.topic]).allTopicNames().get()
        except SPARK_ERRORS as error:
            if "TimeoutException" not in (cause := cause_of(error)):
                raise SourceError(
                    f"Spark's client cannot log in to {self.name}: {cause}. Check kafka.options"
                ) from None


@dataclass(frozen=True)
class _TopicReader:
    """Sent to the executors in place of the `Topic`, whose connection cannot be pickled."""

    name: str
    topic: str
    side: Side
    accept_gap: bool
    registry: Any  # its settings, with environment variables expanded

    def __call__(self, tables: Tables, task: ExecutorTask) -> Iterator[Batch]:
        request = ReadRequest(task.config, {}, self.side, accept_gap=self.accept_gap, may_grow=True)
        return screened(self._batches(tables, request), request, task)

    def _batches(self, tables: Tables, request: ReadRequest) -> Iterator[Batch]:
        registry = Registry(self.registry, is_expanded=True) if self.registry else None
        message_decoder = MessageDecoder(request, registry, self.topic)
        decoder = Decoder(request, "topic")
        for table in tables:
            for number, messages in _by_partition(table):
                key = key_of(self.topic, number)
                *_, batch = message_decoder.decode_with_retries(messages, f"{self.topic}[{number}]")
                assert isinstance(batch, Batch)
                batch = replace(batch, source=self.name, side=self.side, partition=key)
                positions = {key: int(messages.offsets[-1]) + 1}
                yield decoder.decode(replace(batch, positions=positions))


def _by_partition(table: Any) -> Iterator[tuple[int, Messages]]:
    messages = Messages(
        offsets=table["offset"].to_numpy(),
        timestamps=table["timestamp"].cast(pa.int64()).fill_null(-1).to_numpy() // 1000,
        leader_epochs=np.full(table.num_rows, -1),
        keys=table["key"].cast(pa.large_binary()),
        values=table["value"].cast(pa.large_binary()),
        headers=table["headers"].cast(HEADER_LISTS),
    )
    return messages.by_partition(table["partition"].to_numpy())
