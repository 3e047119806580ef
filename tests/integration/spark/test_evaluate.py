"""`evaluate` gives for a DataFrame what `report` gives for the same rows."""

import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions

from streamkpi import ConfigError, report
from streamkpi.connectors.spark import evaluate, frames
from streamkpi.connectors.spark.tasks import gather, merged
from support.alerts import FLOOR, QUALITY, stream, with_features
from support.compare import assert_close
from support.manual import blocks
from support.records import predictions
from support.serving import TASKS, events


def assert_same(spark, table, **keys):
    ours = evaluate(spark.createDataFrame(table).repartition(3), **keys).to_dict()
    assert_close(ours, report(table, **keys).to_dict(), 1e-9)
    return ours


@pytest.mark.parametrize("task", TASKS)
def test_each_task_gives_the_same_report(spark, task):
    table = pa.Table.from_pylist(list(events(task)))
    result = assert_same(spark, table, task=task, window="6h", segments=["country"])
    assert (result["metrics"]["count"], len(result["windows"])) == (1920, 8)


def test_alerts_and_rejected_rows_are_the_same(spark, caplog):
    log = stream(100, [(80, 90)]).rename(columns={"y_score": "a `dotted`.name"})
    log.loc[[5, 5000], "y_true"] = 7
    keys = {"fields": {"y_score": "a `dotted`.name"}, "window": "1h", "alerts": [QUALITY, FLOOR]}
    table = pa.Table.from_pandas(log)
    ours = evaluate(spark.createDataFrame(table).repartition(3), task="binary", **keys).to_dict()
    theirs = report(table, task="binary", **keys).to_dict()
    assert_close(ours, theirs, 1e-9)
    assert (len(ours["alerts"]), ours["events"]["rejected"]) == (2, 2)
    assert "table, partition " in caplog.text


def test_a_reference_and_feature_patterns_give_the_same_alerts(spark):
    log, reference = with_features(stream(12, [(6, 12)]), 3), with_features(stream(20, seed=1), 3)
    log.loc[log.id >= 600, "f1"] = -200.0
    keys = {"features": ["f*"], "window": "1h", "reference": reference}
    keys["alerts"] = [QUALITY, {"name": "inputs", "quality": "*"}]
    result = assert_same(spark, pa.Table.from_pandas(log), task="binary", **keys)
    assert [alert["fields"] for alert in result["alerts"]] == [["f1"], []]


def test_a_classifiers_vector_is_read_and_the_task_is_guessed(spark):
    records = predictions(200)
    rows = [(float(x["y_true"]), Vectors.dense(1 - x["y_score"], x["y_score"])) for x in records]
    frame = spark.createDataFrame(rows, ["label", "probability"])
    result = evaluate(frame, fields={"y_true": "label", "y_score": "probability[1]"})
    assert_close(result.to_dict()["metrics"], report(records).to_dict()["metrics"], 1e-9)


def test_the_driver_gets_no_more_from_more_partitions(spark, monkeypatch):
    sizes = []

    def measured(*arguments):
        sizes.append(sum(map(len, merged(*arguments))))
        return gather(*arguments)

    monkeypatch.setattr(frames, "gather", measured)
    for partitions in (1, 12):
        row = functions.col("id")
        columns = {"y_true": row % 2, "y_score": row % 997 / 997, "shop": row % 20}
        frame = spark.range(24_000, numPartitions=partitions).withColumns(columns)
        result = evaluate(frame, task="binary", segments=["shop"])
        assert result.to_dict()["metrics"]["count"] == 24_000
    assert sizes[1] < 1.1 * sizes[0]


def test_values_past_a_segments_limit_are_pooled_and_none_is_lost(spark):
    row = functions.col("id")
    frame = spark.range(3000, numPartitions=3).withColumns(
        {"y_true": row % 2, "y_score": row / 3000, "user": functions.floor(row / 100)}
    )
    result = evaluate(frame, task="binary", segments=["user"], max_segment_values=5).to_dict()
    counts = sorted(each["metrics"]["count"] for each in result["segments"] if each["segment"])
    assert counts == [100] * 5 + [2500]

    # Each task meets the values in another order.
    frame = frame.withColumn("user", functions.floor(row / 10 + row / 1000) % 10)
    result = evaluate(frame, task="binary", segments=["user"], max_segment_values=2).to_dict()
    sizes = {str(each.user): each["count"] for each in frame.groupBy("user").count().collect()}
    for each in result["segments"][:-1]:
        assert each["metrics"]["count"] == sizes[each["segment"]["user"]]


def test_columns_that_it_does_not_read_do_no_harm(spark):
    scores = spark.range(10).withColumn("y_score", functions.col("id") / 10)
    labels = spark.range(10).selectExpr("id", "id > 4 y_true", "INTERVAL 1 YEAR age", "1 Y_TRUE")
    result = evaluate(scores.join(labels, scores.id == labels.id), fields={"y_true": "y_true"})
    assert result.to_dict()["metrics"]["roc_auc"] == 1


def test_what_it_cannot_take_is_named(spark):
    frame = spark.range(3).withColumn("y_true", functions.lit(1))
    with pytest.raises(TypeError, match="expected a Spark DataFrame, got list"):
        evaluate([])
    with pytest.raises(ConfigError, match="run --spark"):
        evaluate(spark.readStream.format("rate").load())
    with pytest.raises(ConfigError, match="join the labels"):
        evaluate(frame, labels={})
    with pytest.raises(ConfigError, match="windoe"):
        evaluate(frame, windoe="1h")
    with pytest.raises(ConfigError, match="y_score"):
        evaluate(frame, task="binary")


@pytest.mark.parametrize("code", blocks("python", on_spark=True))
def test_python_in_the_manual(spark, code):
    exec(code, {})
