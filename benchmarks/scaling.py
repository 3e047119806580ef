"""Spark: what reaches the driver, `evaluate` beside MLlib, and the cost of each stage."""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow.parquet as pq
from logs import SEGMENTS, binary_log, filled_topic
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import SparkSession, functions
from sklearn.metrics import roc_auc_score
from spark_join import seconds_used

from broker import Broker
from streamkpi.connectors.spark import evaluate, tasks
from streamkpi.connectors.spark.monitor import SparkMonitor
from streamkpi.connectors.spark.session import started
from support.spark import spark_options

MASTER = "local[2]"
ROUNDS = 3
ROWS = 10_000_000
STREAMED, FEW = 2_000_000, 1000
MOST_GROWTH = 1.5


def report() -> bool:
    logging.getLogger("streamkpi").setLevel(logging.ERROR)
    options = {
        "spark.jars": spark_options()["spark.jars"],
        "spark.ui.enabled": "false",
        "spark.driver.memory": "6g",
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        started(MASTER, "bench", options, kafka=True) as spark,
    ):
        met = _driver_bytes(spark)
        _beside_mllib(spark, Path(folder))
        with Broker(Path(folder)) as broker:
            _stages(spark, broker)
    return met


def _driver_bytes(spark: SparkSession) -> bool:
    counts, sizes = (100_000, 1_000_000, ROWS), {}
    print("| Panes |", " | ".join(f"{count:,} events" for count in counts), "|")
    print("|---" * (len(counts) + 1) + "|")
    for panes in (4, 40):
        sizes[panes] = [_bytes_for(spark, count, panes) for count in counts]
        print(f"| {panes} |", " | ".join(f"{size / 1e6:.2f} MB" for size in sizes[panes]), "|")
    met = all(most < MOST_GROWTH * fewer for _, fewer, most in sizes.values())
    if not met:
        print(f"MISSED: ten times the events should take less than {MOST_GROWTH}× the bytes")
    return met


def _bytes_for(spark: SparkSession, count: int, panes: int) -> int:
    score, sizes, merged = functions.rand(0), [], tasks.merged
    frame = spark.range(count, numPartitions=8).select(
        (functions.col("id") % panes * 3600 + 1_700_000_000).alias("timestamp"),
        (functions.rand(1) < score).alias("y_true"),
        score.alias("y_score"),
    )

    def measured(*arguments: Any) -> list[bytes]:
        sizes.extend(map(len, deltas := merged(*arguments)))
        return deltas

    with patch.object(tasks, "merged", measured):
        result = evaluate(frame, task="binary", window="1h").to_dict()
    if (result["metrics"]["count"], len(result["windows"])) != (count, panes):
        raise SystemExit(f"evaluate gives {result['events']}")
    return sum(sizes)


def _beside_mllib(spark: SparkSession, folder: Path) -> None:
    log = binary_log(ROWS, hours=1, mean=-7).select(["y_true", "y_score"])
    pq.write_table(log, path := folder / "scores.parquet")
    exact = roc_auc_score(log["y_true"].to_numpy(), log["y_score"].to_numpy())
    frame = spark.read.parquet(str(path))
    mllib = BinaryClassificationEvaluator(rawPredictionCol="y_score", labelCol="y_true")
    sides: dict[str, Callable[[], float]] = {
        "`evaluate`": lambda: evaluate(frame, task="binary").to_dict()["metrics"]["roc_auc"],
        "MLlib, with its default of 1,000 bins": lambda: mllib.evaluate(frame),
    }
    rounds = [[_timed(side) for side in sides.values()] for _ in range(ROUNDS)]
    print("\n| Side | Seconds | Beside `evaluate` (range) | ROC AUC's error |\n|---|---|---|---|")
    for at, name in enumerate(sides):
        ratios = [each[at][0] / each[0][0] for each in rounds]
        print(
            f"| {name} | {statistics.median(each[at][0] for each in rounds):.1f} "
            f"| {statistics.median(ratios):.1f}× ({min(ratios):.1f}–{max(ratios):.1f}) "
            f"| {max(abs(each[at][1] - exact) for each in rounds):.1e} |",
            flush=True,
        )


def _timed(work: Callable[[], float]) -> tuple[float, float]:
    start, figure = time.perf_counter(), work()
    return time.perf_counter() - start, figure


def _stages(spark: SparkSession, broker: Broker) -> None:
    """A run on a few records has the fixed costs, which are taken off."""
    java = psutil.Process(spark.sparkContext._gateway.proc.pid)
    print(
        "\n| Work | Events/s | Spark's JVM, µs/event | Executors' Python, µs/event "
        "| Our process, ms/pane |\n" + "|---" * 5 + "|"
    )
    many, few = (_topic(broker, count) for count in (STREAMED, FEW))
    rounds = [_cost(java, many, STREAMED) - _cost(java, few, FEW) for _ in range(ROUNDS)]
    wall, jvm, executors, own = np.median(rounds, axis=0) / (STREAMED - FEW) * 1e6
    per_pane = own * (STREAMED - FEW) / 1000 / (1 + 50 + 2)
    cells = f"{1e6 / wall:,.0f} | {jvm:.1f} | {executors:.1f} | {per_pane:.1f}"
    print(f"| Spark, labels in the records | {cells} |", flush=True)


def _topic(broker: Broker, count: int) -> dict[str, Any]:
    topic = filled_topic(broker, binary_log(count, 1, countries=50))
    return {"predictions": {"source": broker.url(topic)}}


def _cost(java: psutil.Process, keys: dict[str, Any], count: int) -> np.ndarray:
    with (
        tempfile.TemporaryDirectory() as home,
        SparkMonitor(
            MASTER, state=Path(home) / "m.db", window="1h", segments=SEGMENTS, **keys
        ) as monitor,
    ):
        before = seconds_used(java)
        monitor.run(until_end=True)
        spent = seconds_used(java) - before
        if (result := monitor.query().to_dict())["metrics"]["count"] != count:
            raise SystemExit(f"the monitor gives {result['events']}")
    return spent
