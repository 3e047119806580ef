"""What runs on the executors. Each function takes Arrow batches, and gives others."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
from pyspark import TaskContext

from streamkpi.config.schema import Config
from streamkpi.engine.distributed.driver_state import BatchContext
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.engine.distributed.join_input import TICK, JoinInput, on_scale
from streamkpi.engine.distributed.join_output import JoinOutput
from streamkpi.ingest.source import Batch

Tables = Iterable[Any]
Read = Callable[[Tables, ExecutorTask], Iterator[Batch]]  # gives a source's rows as decoded records

# A stream's plan is made once, so each batch's context travels as a property of its jobs.
CONTEXT = "streamkpi.context"
RESULTS = "shard int, data binary"

_SHARDS = 64


@dataclass(frozen=True)
class Tasks:
    config: Config
    context: BatchContext | None = None  # None in a stream

    def count(self, read: Read, tables: Tables) -> Iterator[Any]:
        task = self._task()
        with task.reporting():
            for batch in read(tables, task):
                task.aggregate(batch)
                yield from _results(task, only_if_large=True)
        yield from _results(task)

    def enter(self, read: Read, tables: Tables) -> Iterator[Any]:
        task = self._task()
        entries = JoinInput(task)
        with task.reporting():
            for batch in read(tables, task):
                yield from entries.of(batch)
        yield entries.of_result()

    def emit_watermark(self, tables: Tables) -> Iterator[Any]:
        """To Spark in a column, and to the driver in a result."""
        for _ in tables:
            task = self._task()
            task.result.report.watermark = due_before = task.context.due_before
            watermark = pa.array([on_scale(due_before) - TICK])  # it ends what is not later
            yield from (each.add_column(0, "watermark", watermark) for each in _results(task))

    def aggregate_joined(self, tables: Tables) -> Iterator[Any]:
        task = self._task()
        outcomes = JoinOutput(task)
        with task.reporting():
            for table in tables:
                outcomes.add(table)
                yield from _results(task, only_if_large=True)
        yield from _results(task)

    def merge(self, tables: Tables) -> Iterator[Any]:
        task = self._task()
        with task.reporting():
            for table in tables:
                for data in table["data"]:
                    task.result.merge(data.as_py())
            task.result.pool(task.ingestor.segment_limit)
        yield from _results(task)

    def _task(self) -> ExecutorTask:
        if self.context:
            return ExecutorTask(self.config, self.context)
        spark_task = TaskContext.get()
        assert spark_task
        context = msgspec.json.decode(spark_task.getLocalProperty(CONTEXT) or "", type=BatchContext)
        return ExecutorTask(self.config, context)


def _results(task: ExecutorTask, *, only_if_large: bool = False) -> Iterator[Any]:
    if only_if_large and not task.result.delta.has_many_panes:
        return
    shards, data = zip(*task.flush(_SHARDS), strict=True)
    yield pa.record_batch({"shard": pa.array(shards, pa.int32()), "data": data})
