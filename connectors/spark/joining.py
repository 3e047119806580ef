"""The label join, as a plan of Spark's own operators: deduplication, and a stream-stream join.

A watermark derived from the records would jump to one that is dated far ahead, and would stall
while no labels arrive. So the driver sets it, from the same event time as a single process uses.
"""

from collections.abc import Mapping
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.functions import col, lit, timestamp_micros
from pyspark.sql.pandas.types import from_arrow_schema

from streamkpi.connectors.spark.tasks import RESULTS, Read, Tasks
from streamkpi.engine.distributed.join_input import ENTRY, EntryKind
from streamkpi.engine.distributed.join_output import OUTPUT_COLUMNS
from streamkpi.ingest.source import Side
from streamkpi.state.maturity import label_span
from streamkpi.state.windows import Windowing
from streamkpi.times import SECOND

_NEVER = 4 * 10**17  # later than any expiry


def joined_results(
    spark: SparkSession, sides: Mapping[Side, tuple[DataFrame, Read]], tasks: Tasks
) -> DataFrame:
    config = tasks.config
    assert config.labels
    span = label_span(config) + Windowing.of(config).slack  # Spark takes one for all windows
    # One row in each batch, whether records come or not.
    heartbeats = (
        spark.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()
    )
    entries = {
        side: frame.mapInArrow(partial(tasks.to_join_entries, read), from_arrow_schema(ENTRY))
        for side, (frame, read) in sides.items()
    }
    # An id is remembered for longer than its match waits, or a late duplicate would match too.
    delay = span if config.wait_length else 0
    identity = "id" if config.labels.on else "key"
    predictions = _deduplicated(entries["predictions"], heartbeats, identity, delay)
    labels = _deduplicated(entries["labels"], heartbeats, "key", delay)
    kept = [
        col(f"{side}.{x}").alias(f"{side}_{x}")
        for side in ("prediction", "label")
        for x in OUTPUT_COLUMNS
    ]
    joined = (
        predictions.alias("prediction")
        .join(labels.alias("label"), _join_condition(span), "full_outer")
        .where(col("prediction.role").isNotNull() | ~col("label.waits"))
        .select(*kept)
    )
    watermarks = (
        heartbeats.mapInArrow(tasks.emit_watermark, f"watermark long, {RESULTS}")
        .withColumn("watermark", timestamp_micros("watermark"))
        .withWatermark("watermark", "0 seconds")
        .drop("watermark")
    )
    return joined.mapInArrow(tasks.aggregate_joined, RESULTS).union(watermarks)


def _deduplicated(
    entries: DataFrame, heartbeats: DataFrame, identity: str, delay: int
) -> DataFrame:
    """Drops duplicates. Each record then appears twice: to pass through the join, and to wait."""
    role = col("role")
    waits = functions.when(
        role == int(EntryKind.RECORD), functions.array(lit(False), lit(True))
    ).otherwise(functions.array(role == int(EntryKind.MARKER)))
    # Spark uses the minimum watermark. With this row, that is the driver's and not this side's.
    far_future = heartbeats.select(lit(_NEVER).alias("expiry"))
    return (
        entries.unionByName(far_future, allowMissingColumns=True)
        .withColumns({"expiry": timestamp_micros("expiry"), "never": col("expiry") + _NEVER})
        .withWatermark("expiry", f"{delay // SECOND} seconds")
        .where(col("expiry") < timestamp_micros(lit(_NEVER)))
        .repartition(identity)
        .sortWithinPartitions("reached", "partition", "place")
        .dropDuplicatesWithinWatermark([identity])
        .withColumns({"waits": functions.explode(waits), "never": timestamp_micros("never")})
        .select(*OUTPUT_COLUMNS, "dated", "expiry", "never")
    )


def _join_condition(span: int) -> Column:
    return (
        (col("prediction.key") == col("label.key"))
        & col("prediction.waits")
        & col("label.waits")
        & (col("label.dated") < col("prediction.start") + span)
        & (col("prediction.start") <= col("label.start") + span)  # or it would outlive the id
        # Always true. Spark infers from them that it may evict a row once its expiry has passed.
        & (col("prediction.never") >= col("label.expiry"))
        & (col("label.never") >= col("prediction.expiry"))
    )
