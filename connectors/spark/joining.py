"""The plan of the label join: records are shuffled to buckets, whose state Spark keeps."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.streaming.stateful_processor import StatefulProcessor, StatefulProcessorHandle
from pyspark.sql.types import BinaryType, LongType, StructType

from streamkpi.connectors.spark.tasks import RESULTS, Read, Tables, Tasks, task_number
from streamkpi.engine.distributed.bucket import joined, run_bucket, without_repeats
from streamkpi.engine.distributed.entries import Entry, EntryKind, EntrySpool, Routed, result_entry
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.engine.distributed.join_input import JoinInput
from streamkpi.engine.distributed.partial import SHARDS
from streamkpi.ingest.source import Side
from streamkpi.store.parts import in_chunks

ENTRIES = "bucket int, data binary"


def bucket_keys(spark: SparkSession) -> list[int]:
    """A key for each shuffle partition, which Spark's hash sends there. Others may collide."""
    count = int(spark.conf.get("spark.sql.shuffle.partitions") or 1)
    key = functions.col("id").cast("int")
    partition = functions.pmod(functions.hash(key), count)
    keys = spark.range(32 * count, numPartitions=1).groupBy(partition).agg(functions.min(key))
    return sorted(row[1] for row in keys.collect())


def joined_results(
    spark: SparkSession,
    sides: Mapping[Side, tuple[DataFrame, Read]],
    tasks: Tasks,
    old: tuple[DataFrame, DataFrame] | None = None,
) -> DataFrame:
    """`old` has the entries of an earlier checkpoint's rows, and those of its ids."""
    assert tasks.config.labels
    entries = {
        side: frame.mapInArrow(partial(_entries, tasks, read), ENTRIES)
        for side, (frame, read) in sides.items()
    }
    # Spark runs a bucket only if it has rows, but a wait must end whether records come or not.
    ticks = (
        spark.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()
    )
    predictions = entries["predictions"].union(ticks.mapInArrow(partial(_ticks, tasks), ENTRIES))
    old_rows, old_ids = old or (None, None)
    if tasks.config.labels.on:
        predictions = _by_bucket(predictions, _IdBucket(tasks), ENTRIES, old_ids)
    elif old_rows is not None and old_ids is not None:
        old_rows = old_rows.union(old_ids)
    return _by_bucket(predictions.union(entries["labels"]), _JoinBucket(tasks), RESULTS, old_rows)


def as_rows(task: ExecutorTask, routed: Routed) -> Iterator[Any]:
    """Arrow batches of ENTRIES."""
    for chunk in in_chunks(routed, lambda each: len(each[1])):
        keys = pa.array([task.context.join.buckets[number] for number, _ in chunk], pa.int32())
        yield pa.record_batch({"bucket": keys, "data": [data for _, data in chunk]})


def _entries(tasks: Tasks, read: Read, tables: Tables) -> Iterator[Any]:
    def routed() -> Routed:
        entries = JoinInput(task)
        with task.reporting():
            for batch in read(tables, task):
                yield from entries.of(batch)
        yield task_number() % len(task.context.join.buckets), result_entry(task)

    return as_rows(task := tasks.new_task(), routed())


def _ticks(tasks: Tasks, tables: Tables) -> Iterator[Any]:
    task, tick = tasks.new_task(), Entry(EntryKind.TICK).pack()
    for _ in tables:
        yield from as_rows(task, ((x, tick) for x in range(len(task.context.join.buckets))))


def _by_bucket(
    entries: DataFrame, processor: "_Bucket", schema: str, old: DataFrame | None
) -> DataFrame:
    initial = None if old is None else old.groupBy("bucket")
    grouped = entries.groupBy("bucket")
    return grouped.transformWithStateInPandas(processor, schema, "Append", "None", initial)


class _SparkChangelog:
    def __init__(self, handle: StatefulProcessorHandle) -> None:
        schemas = StructType().add("key", LongType()), StructType().add("value", BinaryType())
        self._state = handle.getMapState("changelog", *schemas)

    def get(self, key: int, /) -> bytes | None:
        found = self._state.getValue((key,))
        return None if found is None else bytes(found[0])

    def __setitem__(self, key: int, value: bytes, /) -> None:
        self._state.updateValue((key,), (value,))

    def __delitem__(self, key: int, /) -> None:
        self._state.removeKey((key,))


class _Bucket(StatefulProcessor):
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks

    def init(self, handle: StatefulProcessorHandle) -> None:
        self._log, self._spools = _SparkChangelog(handle), dict[int, EntrySpool]()

    def handleInitialState(self, key: Any, initialState: Any, timerValues: Any) -> None:
        self._spool(key[0]).add(initialState["data"])

    def handleInputRows(self, key: Any, rows: Any, timerValues: Any) -> Iterator[Any]:
        task = self._tasks.new_task()
        number, name = task.context.join.buckets.index(key[0]), type(self).__name__
        home = _local_folder(key[0]) / f"streamkpi-{task.context.join.token}" / f"{name}{number}"
        with closing(self._spool(key[0])) as spool:
            for frame in rows:
                spool.add(frame["data"])
            yield from self._run(task, number, home, spool)

    def _run(self, task: ExecutorTask, number: int, home: Path, spool: EntrySpool) -> Iterator[Any]:
        raise NotImplementedError

    def _spool(self, key: int) -> EntrySpool:
        if key not in self._spools:
            self._spools[key] = EntrySpool(_local_folder(key))
        return self._spools[key]


class _IdBucket(_Bucket):
    def _run(self, task: ExecutorTask, number: int, home: Path, spool: EntrySpool) -> Iterator[Any]:
        def routed() -> Routed:
            yield from run_bucket(task, without_repeats, self._log, home, spool)
            yield number, result_entry(task)  # which is also that bucket's tick

        return (rows.to_pandas() for rows in as_rows(task, routed()))


class _JoinBucket(_Bucket):
    def _run(self, task: ExecutorTask, number: int, home: Path, spool: EntrySpool) -> Iterator[Any]:
        def shards() -> Routed:
            yield from run_bucket(task, joined, self._log, home, spool)
            yield from task.flush(SHARDS)

        chunks = in_chunks(shards(), lambda each: len(each[1]))
        return (pd.DataFrame(chunk, columns=["shard", "data"]) for chunk in chunks)


def _local_folder(key: int) -> Path:
    """One of the executor's own, which Spark deletes when that ends."""
    folders = os.environ["SPARK_LOCAL_DIRS"].split(",")
    return Path(folders[key % len(folders)])
