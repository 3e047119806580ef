"""The label join, as a plan of Spark's own operators: deduplication, and a stream-stream join.

Left to the records, the watermark would follow one that is dated far ahead, and stand still while
no labels come. So the driver sets it, by the same event time as one process keeps.
"""

from collections.abc import Mapping
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.functions import col, lit, timestamp_micros
from pyspark.sql.pandas.types import from_arrow_schema

from streamkpi.connectors.spark.tasks import RESULTS, Read, Tasks
from streamkpi.engine.distributed.join_input import ENTRY, EntryKind
from streamkpi.engine.distributed.join_output import KEPT
from streamkpi.ingest.source import Side
from streamkpi.join.entries import label_span
from streamkpi.times import SECOND

_NEVER = 4 * 10**17  # later than any expiry


def joined_results(
    spark: SparkSession, sides: Mapping[Side, tuple[DataFrame, Read]], tasks: Tasks
) -> DataFrame:
    config = tasks.config
    assert config.labels
    span = label_span(config)
    # One row in each batch, whether records come or not.
    heartbeats = (
        spark.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()
    )
    entries = {
        side: frame.mapInArrow(partial(tasks.enter, read), from_arrow_schema(ENTRY))
        for side, (frame, read) in sides.items()
    }
    # An id outlasts the row that it met, which must not meet a late repeat too.
    outlasts = span if config.wait_length else 0
    identity = "id" if config.labels.on else "key"
    predictions = _firsts(entries["predictions"], heartbeats, identity, outlasts).alias(
        "prediction"
    )
    labels = _firsts(entries["labels"], heartbeats, "key", outlasts).alias("label")
    outcomes = (
        predictions.join(labels, _match(span), "full_outer")
        .where(col("prediction.role").isNotNull() | ~col("label.waits"))
        .select(
            *(
                col(f"{side}.{x}").alias(f"{side}_{x}")
                for side in ("prediction", "label")
                for x in KEPT
            )
        )
    )
    watermarks = (
        heartbeats.mapInArrow(tasks.emit_watermark, f"watermark long, {RESULTS}")
        .withColumn("watermark", timestamp_micros("watermark"))
        .withWatermark("watermark", "0 seconds")
        .drop("watermark")
    )
    return outcomes.mapInArrow(tasks.aggregate_joined, RESULTS).union(watermarks)


def _firsts(entries: DataFrame, heartbeats: DataFrame, identity: str, outlasts: int) -> DataFrame:
    """Each that is no repeat, once to pass through the join and once to wait in it."""
    role = col("role")
    waits = functions.when(
        role == int(EntryKind.RECORD), functions.array(lit(False), lit(True))
    ).otherwise(functions.array(role == int(EntryKind.MARKER)))
    return (
        # The least of the watermarks counts, so this row keeps this side's out of the way.
        entries.unionByName(
            heartbeats.select(lit(_NEVER).alias("expiry")), allowMissingColumns=True
        )
        .withColumns({"expiry": timestamp_micros("expiry"), "never": col("expiry") + _NEVER})
        .withWatermark("expiry", f"{outlasts // SECOND} seconds")
        .where(col("expiry") < timestamp_micros(lit(_NEVER)))
        .repartition(identity)
        .sortWithinPartitions("reached", "partition", "place")
        .dropDuplicatesWithinWatermark([identity])
        .withColumns({"waits": functions.explode(waits), "never": timestamp_micros("never")})
        .select(*KEPT, "dated", "expiry", "never")
    )


def _match(span: int) -> Column:
    return (
        (col("prediction.key") == col("label.key"))
        & col("prediction.waits")
        & col("label.waits")
        & (col("label.dated") < col("prediction.start") + span)
        & (col("prediction.start") <= col("label.start") + span)  # or it would outlast the id
        # Always true. From them Spark works out that a row goes when the watermark passes it.
        & (col("prediction.never") >= col("label.expiry"))
        & (col("label.never") >= col("prediction.expiry"))
    )
