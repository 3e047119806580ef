"""Whatever dies, each record counts once."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

from streamkpi.config.loading import read_toml
from support.alerts import stream
from support.commands import running, wait_until
from support.joins import split
from support.logs import as_records
from support.records import predictions
from support.serving import address_in, get, scraped
from support.spark import Twins, produce_by_id, spark_options
from support.stores import stored_count
from support.topics import produce

TOML = """
window = "1h"
segments = ["country"]
predictions.source = "{}"
labels = {{ source = "{}", wait = "3h" }}
alerts = [{{ name = "floor", metric = "accuracy", below = 0.75, min_count = 20 }}]
"""


@pytest.fixture
def rounds(broker, topic, label_topic):
    """Each call sends the next third of a day, with late and corrected labels and a bad spell."""
    log = stream(24, [(5, 12)])
    log["timestamp"] = pd.to_datetime(log.timestamp, unit="s").dt.round("ms")
    parts = split(log, "3h")
    eighths = iter([range(8), range(8, 16), range(16, 24)])

    def send():
        hours = next(eighths)
        for name, side in zip((topic, label_topic), parts, strict=True):
            due = (side.timestamp.dt.day == 1) & side.timestamp.dt.hour.isin(hours)
            produce_by_id(broker, name, as_records(side[due]))

    return send


@pytest.fixture
def toml(broker, topic, label_topic, tmp_path):
    (path := tmp_path / "spark.toml").write_text(
        TOML.format(*map(broker.url, (topic, label_topic)))
    )
    return path


def executors(spark):
    java = psutil.Process(spark.sparkContext._gateway.proc.pid)
    return [
        x for x in java.children() if "--executor-id" in (x.as_dict(["cmdline"])["cmdline"] or ())
    ]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_an_executor_that_is_killed_within_a_batch(spark, toml, rounds):
    twins, (victim, _) = Twins(toml.parent, **read_toml(toml)), executors(spark)
    rounds()
    twins.run()
    rounds()
    tracker, states = spark.sparkContext.statusTracker(), toml.parent / "spark.db.spark/join/state"

    def once_it_has_written_state(before):
        wait_until(lambda: set(states.rglob("*.changelog")) - before)
        victim.kill()
        return tracker.getActiveJobsIds()

    with ThreadPoolExecutor() as pool:
        interrupted = pool.submit(once_it_has_written_state, set(states.rglob("*.changelog")))
        twins.run()
    assert interrupted.result()
    assert victim not in executors(spark)
    rounds()
    assert twins.run()["alerts"]


def test_a_driver_that_is_killed_between_our_commit_and_sparks(spark, toml, rounds):
    twins = Twins(toml.parent, **read_toml(toml))
    rounds()
    twins.run()
    rounds()
    commits = toml.parent / "spark.db.spark/join/commits"
    fatal, before = len(list(commits.glob("[0-9]*"))), stored_count(toml)

    folder = Path(sys.executable).parent
    options = [f"--conf={key}={value}" for key, value in spark_options().items()]
    script = [Path(__file__).with_name("crashing.py"), "run", toml, "--spark", "local[2]"]
    variables = {"PYSPARK_PYTHON": sys.executable, "PYSPARK_DRIVER_PYTHON": sys.executable}
    died = subprocess.run(
        [folder / "spark-submit", *options, *script],
        env=os.environ | variables | {"FATAL_BATCH": str(fatal)},
        start_new_session=True,
        capture_output=True,
        timeout=300,
    )
    assert died.returncode == -signal.SIGKILL, died.stdout[-3000:] + died.stderr[-3000:]
    assert stored_count(toml) > before
    assert not (commits / str(fatal)).exists()

    rounds()  # some of these labels are for predictions in the batch that Spark runs again
    assert twins.run()["alerts"]
    # Two attempts need not write the same bytes, so neither may overwrite the other's.
    bucket = commits.with_name("state") / "0" / "0"
    assert len(list(bucket.glob(f"{fatal + 1}_*.changelog"))) == 2


def test_the_command_serves_alerts_and_stops_cleanly(needs_java, broker, topic, tmp_path, receiver):
    options = "\n".join(f'{key} = "{value}"' for key, value in spark_options().items())
    (toml := tmp_path / "m.toml").write_text(f"""
        window = "1h"
        predictions.source = "{broker.url(topic)}"
        alerts = [{{ name = "floor", metric = "accuracy", below = 0.99, min_count = 20 }}]
        notify = [{{ kind = "webhook", url = "{receiver.url}" }}]
        serve.port = 0
        spark.interval = "1s"
        [spark.options]
        {options}
    """)
    records = predictions(400)
    produce(broker, topic, records[:100], partition=0)
    with running(toml, "--spark", "local[2]") as process:
        url = address_in(toml.with_suffix(".log"))
        wait_until(lambda: stored_count(toml) == 100, 180)
        produce(broker, topic, records[100:], partition=0)
        wait_until(lambda: stored_count(toml) == 400)
        wait_until(receiver.heard)
        wait_until(lambda: scraped(url).get(("lag_records", "predictions")) == 0)
        assert scraped(url)["events",] == 400
        assert get(url).status == 200
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        assert process.wait(60) == 0
    wait_until(lambda: not any(map(is_alive, children)))
    assert not re.search("Traceback| ERROR ", toml.with_suffix(".log").read_text())
    assert receiver.heard() == [("floor", "firing")]
