"""The functions that `mapInArrow` runs on the executors, and how their results are collected."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

from streamkpi.config.schema import Config
from streamkpi.engine.distributed.driver_state import BatchContext
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.engine.distributed.partial import SHARDS, PartialResult, UnreadableRun
from streamkpi.errors import SourceError, storable
from streamkpi.ingest.source import Batch, ReadRequest, Side
from streamkpi.ingest.unreadable_runs import LONGEST_RUN, UnreadableRuns, stop_for

Tables = Iterable[Any]
Read = Callable[[Tables, ExecutorTask], Iterator[Batch]]  # decodes a source's rows

# A stream's plan is made once, so each batch's context travels as a property of its jobs.
CONTEXT = "streamkpi.context"
RESULTS = "shard int, data binary"


@dataclass(frozen=True)
class Tasks:
    config: Config
    context: BatchContext | None = None  # None in a stream

    def aggregate(self, read: Read, tables: Tables) -> Iterator[Any]:
        task = self.new_task()
        with task.reporting():
            for batch in read(tables, task):
                task.aggregate(batch)
                yield from _results(task, only_if_large=True)
        yield from _results(task)

    def merge(self, tables: Tables) -> Iterator[Any]:
        task = self.new_task()
        with task.reporting():
            for table in tables:
                for data in table["data"]:
                    task.result.merge(data.as_py())
            task.result.pool(task.ingestor.segment_limit)
        yield from _results(task)

    def new_task(self) -> ExecutorTask:
        if self.context:
            return ExecutorTask(self.config, self.context)
        spark_task = TaskContext.get()
        assert spark_task
        context = msgspec.json.decode(spark_task.getLocalProperty(CONTEXT) or "", type=BatchContext)
        return ExecutorTask(self.config, context)


def task_number() -> int:
    spark_task = TaskContext.get()
    assert spark_task
    return spark_task.partitionId()


def screened(batches: Iterable[Batch], request: ReadRequest, task: ExecutorTask) -> Iterator[Batch]:
    """Stops at a long run of unreadable records. The driver adds up the runs that end a task."""
    runs = UnreadableRuns(request)
    for batch in batches:
        yield from runs.screen(batch)
    cause = storable(str(runs.cause or ""))
    run = UnreadableRun(runs.rejected, runs.has_usable, cause)
    task.result.report.unreadable[request.side] = run


def check_runs(runs: dict[Side, UnreadableRun], result: PartialResult) -> None:
    """Extends each source's run by one of Spark's batches, and refuses it if that is too long."""
    for side, new in result.report.unreadable.items():
        runs[side] = new if new.follows_usable else runs.get(side, UnreadableRun()).beside(new)
        if runs[side].length >= LONGEST_RUN:
            raise stop_for(SourceError(runs[side].cause))


def gather(results: DataFrame, tasks: Tasks, context: BatchContext) -> PartialResult:
    """Runs the plan, and merges the executors' partial results on the driver."""
    total = PartialResult(tasks.config)
    for data in merged(results, tasks, context):
        total.merge(data)
    return total


def merged(results: DataFrame, tasks: Tasks, context: BatchContext) -> list[bytes]:
    """Merges each shard on one executor first, so that the driver receives each pane once."""
    shards = results.repartition("shard").mapInArrow(replace(tasks, context=context).merge, RESULTS)
    return [bytes(row.data) for row in shards.collect()]


def _results(task: ExecutorTask, *, only_if_large: bool = False) -> Iterator[Any]:
    if only_if_large and not task.result.delta.has_many_panes:
        return
    shards, data = zip(*task.flush(SHARDS), strict=True)
    yield pa.record_batch({"shard": pa.array(shards, pa.int32()), "data": data})
