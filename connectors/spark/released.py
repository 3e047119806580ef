"""Reads the state of the first release's join, which was Spark's deduplication and its own join."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.functions import col, lit

from streamkpi.connectors.spark.checkpoints import Checkpoint
from streamkpi.connectors.spark.joining import ENTRIES, as_rows
from streamkpi.connectors.spark.tasks import Tables, Tasks
from streamkpi.engine.distributed.driver_state import Released
from streamkpi.engine.distributed.entries import EntryKind
from streamkpi.engine.distributed.takeover import old_entries
from streamkpi.join.pending import OF_LABELS
from streamkpi.times import NO_TIME

_JOIN, _PREDICTION_IDS = 0, 1  # the operators' numbers
_RECORD = 0  # a row's role, as against markers and partial results
_LONGEST_KEY = 16


class ReleasedJoin:
    def __init__(self, spark: SparkSession, checkpoint: Checkpoint, batch: int) -> None:
        """As it stood after that batch."""
        self._spark, self._batch, self._location = spark, batch, checkpoint.open_released(batch)
        self._predictions, self._labels = map(self._rows, ("left", "right"))

    def matches(self) -> dict[int, int]:
        """By window, the number of matched predictions whose label is still there."""
        labels = self._labels.where("matched")
        matched = self._predictions.where("matched").join(labels, "key", "left_semi")
        return {start: count for start, count in matched.groupBy("start").count().collect()}  # noqa: C416

    def last_window(self) -> int:
        starts = self._predictions.select("start").union(self._labels.select("start"))
        last = starts.agg(functions.max("start")).collect()[0][0]
        return NO_TIME if last is None else int(last) + OF_LABELS

    def entries(self, tasks: Tasks, released: Released) -> tuple[DataFrame, DataFrame]:
        """For the buckets: its predictions and labels, and the ids that it knew."""
        assert tasks.config.labels
        is_kept = ~col("matched") | col("start").isin(sorted(released.whole))
        predictions, served = self._predictions.where(is_kept), self._labels.where("matched")
        if not tasks.config.labels.on:  # a label serves once
            served = served.join(predictions.where("matched"), "key", "left_semi")
        # The state does not say an id's window, so each is kept for as long as the last.
        ids = (
            self._state(operatorId=_PREDICTION_IDS)
            .select("key.*")
            .toDF("key")
            .where(functions.length("key") <= _LONGEST_KEY)
            .withColumn("start", lit(max(released.last_window, released.evicted_before)))
        )

        def converted(kind: EntryKind, rows: DataFrame) -> DataFrame:
            return rows.mapInArrow(partial(_entries, tasks, kind), ENTRIES)

        rows = (
            converted(EntryKind.OLD_PREDICTIONS, predictions)
            .union(converted(EntryKind.OLD_SERVED, served))
            .union(converted(EntryKind.OLD_UNMATCHED, self._labels.where(~col("matched"))))
        )
        return rows, converted(EntryKind.OLD_IDS, ids)

    def _state(self, **options: Any) -> DataFrame:
        reader = self._spark.read.format("statestore")
        return reader.options(path=self._location, batchId=self._batch, **options).load()

    def _rows(self, side: str) -> DataFrame:
        state = self._state(operatorId=_JOIN, storeName=f"{side}-keyWithIndexToValue")
        return state.select("value.*").where((col("role") == _RECORD) & col("waits"))


def _entries(tasks: Tasks, kind: EntryKind, tables: Tables) -> Iterator[Any]:
    task = tasks.new_task()
    for table in tables:
        yield from as_rows(task, old_entries(task, kind, table))
