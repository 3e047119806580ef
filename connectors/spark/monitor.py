"""`run --spark`: a monitor whose records are read and counted by Structured Streaming."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from streamkpi.api.monitor import Monitor
from streamkpi.config.schema import KAFKA_SCHEME, STANDARD_INPUT
from streamkpi.config.validation import make_config
from streamkpi.connectors.kafka import KafkaSource
from streamkpi.connectors.sources import source_at
from streamkpi.connectors.spark.checkpoints import Checkpoint
from streamkpi.connectors.spark.folders import Folder
from streamkpi.connectors.spark.inputs import Input
from streamkpi.connectors.spark.joining import bucket_keys
from streamkpi.connectors.spark.released import ReleasedJoin
from streamkpi.connectors.spark.session import SPARK_ERRORS, cause_of, is_local, options_of, started
from streamkpi.connectors.spark.streams import SparkQuery
from streamkpi.connectors.spark.topics import Topic
from streamkpi.engine.distributed.driver import DriverEngine
from streamkpi.engine.runner import IsStopped
from streamkpi.engine.worker import Stopped
from streamkpi.errors import ConfigError, MissingExtra, SourceError
from streamkpi.ingest.source import ReadRequest
from streamkpi.state.feeds import Feed
from streamkpi.state.progress import HEALTH

log = logging.getLogger("streamkpi")


class SparkMonitor(Monitor):
    _engine: DriverEngine

    def __init__(self, master: str, /, **configuration: Any) -> None:
        config = make_config(configuration)
        self._master, self._options = master, options_of(config)
        addresses = list(config.addresses().values())
        if STANDARD_INPUT in addresses:
            raise ConfigError("Spark cannot read standard input: name a topic or a folder")
        if any(config.table_of(side).query for side in config.addresses()):
            raise ConfigError("a database cannot be read on Spark: run without it")
        if not is_local(master) and config.labels and not config.spark.checkpoint:
            raise ConfigError(
                "spark.checkpoint is not set: the executors keep the waiting predictions there, so "
                "name a folder that they all reach, as on hdfs:// or s3a://"
            )
        for address in addresses:
            for own in filter(None, (config.state, config.spark.checkpoint)):
                if Path(own).is_relative_to(address):
                    raise ConfigError(f"{own} is inside the source {address}: keep the two apart")
        if config.labels and not (find_spec("google") and find_spec("google.protobuf")):
            raise MissingExtra("Spark's join", "spark")
        self._reads_topics = [address.startswith(KAFKA_SCHEME) for address in addresses]
        self._needs_checkpoint = self._reads_topics != [True]
        super().__init__(**configuration)

    def run(self, *, until_end: bool = False, accept_gap: bool = False) -> None:
        request = ReadRequest(self.config, {}, accept_gap=accept_gap)
        inputs = {
            Feed(side): _input_at(address, replace(request, side=side))
            for side, address in self.config.addresses().items()
        }
        if self.config.drops_repeats:
            log.warning("On Spark without [labels], a repeat counts twice.")
        with ExitStack() as stack, suppress(Stopped):
            is_stopped = stack.enter_context(self._runner.running(inputs.keys()))
            for source in inputs.values():
                stack.enter_context(closing(source))
            try:
                self._read(inputs, request, is_stopped, until_end=until_end)
            except (*SPARK_ERRORS, OSError) as error:
                if not is_stopped():  # a signal may reach Spark's process first
                    raise SourceError(f"Spark has stopped: {cause_of(error)}") from None

    def _new_engine(self) -> DriverEngine:
        engine = DriverEngine(self._store)
        has_records = any(self._store.state.get(HEALTH).sums.values())
        if self._needs_checkpoint and has_records and not engine.state.is_bound:
            raise ConfigError(
                f"{self.config.state} was fed without Spark, which can take over neither its "
                "waiting predictions nor its places in files: start a new state"
            )
        return engine

    def _read(
        self,
        inputs: dict[Feed, Input],
        request: ReadRequest,
        is_stopped: IsStopped,
        *,
        until_end: bool,
    ) -> None:
        engine, worker = self._engine, self._worker
        statuses = {
            feed: source.open(engine.saved_positions[feed.side], must_exist=until_end)
            for feed, source in inputs.items()
        }
        log.info("Starting Spark on %s", self._master)
        kafka = any(self._reads_topics)
        with started(self._master, self.config.name, self._options, kafka=kafka) as spark:
            checkpoint, latest = Checkpoint(spark, self.config), self._runner.latest
            self._bind_to(spark, checkpoint, inputs)
            query = SparkQuery(
                spark, checkpoint, inputs, request, engine, worker, latest, is_stopped
            )
            query.run(statuses, until_end=until_end)

    def _bind_to(
        self, spark: SparkSession, checkpoint: Checkpoint, inputs: dict[Feed, Input]
    ) -> None:
        engine = self._engine
        sources = {feed.side: source.identity for feed, source in inputs.items()}
        positions = dict(engine.saved_positions["predictions"])
        changed = checkpoint.reconcile(engine.state, sources, positions)
        if self.config.labels and not engine.state.buckets:
            changed["buckets"] = buckets = bucket_keys(spark)
            if released := engine.state.released:
                log.info("Taking the waiting predictions over from the earlier checkpoint")
                old = ReleasedJoin(spark, checkpoint, released.batch)
                take_over = partial(engine.take_over, buckets, old.matches(), old.last_window())
                self._worker.call(take_over, checkpoint=True)
        # The store is written first, so that a crash between the two leaves the folder empty.
        bind = partial(engine.update_state, needs_checkpoint=self._needs_checkpoint, **changed)
        self._worker.call(bind, checkpoint=True)
        checkpoint.write_marker(engine.state.token)


def _input_at(address: str, request: ReadRequest) -> Input:
    if not address.startswith(KAFKA_SCHEME):
        return Folder(address, request.side, accept_gap=request.accept_gap)
    source = source_at(address, request.config, until_end=False)
    assert isinstance(source, KafkaSource)
    return Topic(source, request)
