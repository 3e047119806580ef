"""Brings the executors' deltas to the driver, where each pane arrives once."""

from dataclasses import replace

from pyspark.sql import DataFrame

from streamkpi.connectors.spark.tasks import DELTAS, Tasks
from streamkpi.engine.distributed.executor import Brief
from streamkpi.engine.distributed.partial import Delta


def gather(deltas: DataFrame, tasks: Tasks, brief: Brief) -> Delta:
    total = Delta(tasks.config)
    for data in merged(deltas, tasks, brief):
        total.merge(data)
    return total


def merged(deltas: DataFrame, tasks: Tasks, brief: Brief) -> list[bytes]:
    """A tree of two levels: every task's delta of one pane goes to the same executor."""
    merge = replace(tasks, brief=brief).merge
    return [
        bytes(row.data) for row in deltas.repartition("shard").mapInArrow(merge, DELTAS).collect()
    ]
