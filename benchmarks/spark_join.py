"""The label join on Spark: beside that of the first release, and with ten times the pending rows.

Each side is a live monitor in a process of its own. It is held after each batch while the topics
are filled, so that a batch has exactly one round's records.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from threading import Event, Thread
from typing import Any

import numpy as np
import psutil

RELEASE = "bfb64aa"
MASTER = "local[2]"
ROUNDS, HOURS = 3, 6
BATCH = int(os.environ.get("SPARK_BATCH", "300000"))  # predictions, and as many labels
# In batches. The join also holds those of earlier rounds, so the middle round has 2¼ and 23¼.
FEW_PENDING, MANY_PENDING = 1, 22
LEAST_GAIN, LEAST_KEPT = 5, 0.5
_REPORT = "batch: "


def report() -> bool:
    from broker import Broker

    release = _built_release()
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        sides = {
            f"Commit {RELEASE}": _rounds(broker, FEW_PENDING, release),
            "Today": _rounds(broker, FEW_PENDING),
            "Today, with ten times the pending rows": _rounds(broker, MANY_PENDING),
        }
    print(
        "| Join | Predictions/s (range) | Spark's JVM, µs each | Executors' Python, µs each "
        "| Our process, ms/batch |\n" + "|---" * 5 + "|"
    )
    for name, costs in sides.items():
        (wall, jvm, executors, own), rates = np.median(costs, axis=0), BATCH / costs[:, 0]
        print(
            f"| {name} | {BATCH / wall:,.0f} ({rates.min():,.0f}–{rates.max():,.0f}) "
            f"| {jvm / BATCH * 1e6:.1f} | {executors / BATCH * 1e6:.1f} | {own * 1000:,.0f} |"
        )
    before, few, many = (np.median(costs[:, 0]) for costs in sides.values())
    gain, kept = before / few, few / many
    print(f"\nIt is {gain:.1f}× as fast as at {RELEASE}, and keeps {kept:.0%} of its rate.")
    if not (met := bool(gain >= LEAST_GAIN and kept >= LEAST_KEPT)):
        print(f"MISSED: it should be {LEAST_GAIN}× as fast, and keep {LEAST_KEPT:.0%}")
    return met


def seconds_used(java: psutil.Process) -> np.ndarray:
    """Of the wall clock, and the CPU's for the JVM, for its workers and for this process."""
    workers = sum(sum(each.cpu_times()[:4]) for each in java.children(recursive=True))
    return np.array([time.perf_counter(), sum(java.cpu_times()[:2]), workers, time.process_time()])


def _built_release() -> Path:
    """From this repository's history. It is kept outside the tree, beside the tests' jars."""
    from support.maven import CACHE

    if not (built := CACHE / f"{RELEASE}-{sys.implementation.cache_tag}").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            archive = ["git", "-C", Path(__file__).parents[1], "archive", RELEASE]
            subprocess.run(
                ["tar", "x"], input=subprocess.check_output(archive), cwd=folder, check=True
            )
            install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", "site", "."]
            pins = {"PIP_CONSTRAINT": f"{folder}/constraints.txt"}
            subprocess.run(install, cwd=folder, env=os.environ | pins, check=True)
            Path(folder, "site").rename(built)
    return built


def _rounds(broker: Any, pending: int, release: Path | None = None) -> np.ndarray:
    """Each round has the next predictions, and labels drawn from all that are pending."""
    from logs import SEGMENTS, binary_log, filled_topic, with_ids

    from support.spark import spark_options
    from support.stores import stored

    sizes = [pending * BATCH, BATCH // 4, *[BATCH] * ROUNDS]  # the second warms the JVM up
    log = with_ids(binary_log(sum(sizes), HOURS, countries=50))
    predictions, chance = log.drop_columns("y_true"), np.random.default_rng(3)
    topics = [filled_topic(broker, predictions[: sizes[0]]), filled_topic(broker, log[:0])]
    waiting, done, costs = np.arange(sizes[0]), sizes[0], []
    with tempfile.TemporaryDirectory() as home:
        options = {"spark.jars": spark_options()["spark.jars"], "spark.ui.enabled": False}
        keys = {
            "state": f"{home}/m.db",
            "window": "1h",
            "segments": SEGMENTS,
            "predictions": {"source": broker.url(topics[0])},
            "labels": {"source": broker.url(topics[1]), "wait": "1d"},
            "spark": {"interval": "1s", "options": options | {"spark.driver.memory": "6g"}},
        }
        with subprocess.Popen(
            [sys.executable, __file__, json.dumps(keys)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ({"PYTHONPATH": str(release)} if release else {}),
            cwd=home,  # or Spark's workers would import the streamkpi that is here
            text=True,
        ) as monitor:
            reports = (x.removeprefix(_REPORT) for x in monitor.stdout if x.startswith(_REPORT))
            next(reports)
            for size in sizes[1:]:
                labelled, left = np.split(chance.permutation(waiting), [size])
                labels = log.select(["id", "y_true"]).take(labelled)
                labels = labels.append_column("timestamp", log["timestamp"][done : done + size])
                filled_topic(broker, predictions[done : done + size], topic=topics[0])
                filled_topic(broker, labels, topic=topics[1])
                waiting, done = np.append(left, np.arange(done, done + size)), done + size
                print(file=monitor.stdin, flush=True)
                costs.append(json.loads(next(reports)))
            result = stored(**keys)
            monitor.communicate()
    if (result["metrics"]["count"], result["events"]["pending"]) != (sum(sizes[1:]), sizes[0]):
        raise SystemExit(f"the monitor gives {result['events']}")
    return np.array(costs[1:])


def _run_monitor(keys: dict[str, Any]) -> None:
    """Prints the seconds that each batch has used."""
    from pyspark.sql.streaming import DataStreamWriter

    from streamkpi.connectors.spark.monitor import SparkMonitor

    def held(commit: Callable[[Any, int], None]) -> Callable[[Any, int], None]:
        java = next(each for each in psutil.Process().children() if each.name() == "java")
        before = seconds_used(java)

        def commit_and_wait(results: Any, batch: int) -> None:
            commit(results, batch)
            print(_REPORT + json.dumps((seconds_used(java) - before).tolist()), flush=True)
            if not sys.stdin.readline():
                is_done.set()
            before[:] = seconds_used(java)

        return commit_and_wait

    logging.getLogger("streamkpi").setLevel(logging.ERROR)
    for_each = DataStreamWriter.foreachBatch
    DataStreamWriter.foreachBatch = lambda writer, commit: for_each(writer, held(commit))
    is_done = Event()
    with SparkMonitor(MASTER, **keys) as monitor:
        (running := Thread(target=monitor.run)).start()
        while running.is_alive() and not is_done.wait(1):
            pass
    running.join()


if __name__ == "__main__":
    _run_monitor(json.loads(sys.argv[1]))
