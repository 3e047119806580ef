"""Brings the executors' results to the driver, where each pane arrives once."""

from dataclasses import replace

from pyspark.sql import DataFrame

from streamkpi.connectors.spark.tasks import RESULTS, Tasks
from streamkpi.engine.distributed.driver_state import BatchContext
from streamkpi.engine.distributed.partial import PartialResult


def gather(results: DataFrame, tasks: Tasks, context: BatchContext) -> PartialResult:
    total = PartialResult(tasks.config)
    for data in merged(results, tasks, context):
        total.merge(data)
    return total


def merged(results: DataFrame, tasks: Tasks, context: BatchContext) -> list[bytes]:
    """A tree of two levels: every task's result of one pane goes to the same executor."""
    merge = replace(tasks, context=context).merge
    return [
        bytes(row.data) for row in results.repartition("shard").mapInArrow(merge, RESULTS).collect()
    ]
