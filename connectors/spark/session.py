"""Starts Spark, and turns its errors into short messages."""

import logging
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from streamkpi.config.loading import expand, flattened
from streamkpi.config.schema import Config
from streamkpi.errors import ConfigError, SourceError, shown

SPARK_ERRORS = (PySparkException, Py4JError)
_KAFKA_CONNECTOR = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"

_MASTER = re.compile(r"local(\[(\*|\d+)(,\s*\d+)?\])?|local-cluster\[.+\]|yarn|(spark|k8s)://.+")
_LOOPBACK = "127.0.0.1"
_PANDAS_WARNING = "PySpark does not yet fully support pandas"  # Arrow batches never go through it
_STATE = "org.apache.spark.sql.execution.streaming.state"

_DEFAULTS = {
    "spark.sql.streaming.stateStore.providerClass": f"{_STATE}.RocksDBStateStoreProvider",
    "spark.sql.streaming.stateStore.rocksdb.changelogCheckpointing.enabled": "true",
    "spark.sql.streaming.stateStore.rocksdb.trackTotalNumberOfRows": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
    "spark.sql.redaction.options.regex": r"(?i)url|sasl\.|ssl\.key",
}
# Any other value for these would give wrong figures.
_FIXED = {
    "spark.sql.streaming.statefulOperator.allowMultiple": "true",
    # Each attempt at a batch writes state files of its own, and the commit names those that count.
    "spark.sql.streaming.stateStore.checkpointFormatVersion": "2",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
}
_ADVICE = {
    "No module named 'streamkpi": "The executors need the same streamkpi as the driver",
    "Failed to find data source: kafka": f"Give spark-submit --packages {_KAFKA_CONNECTOR}",
    "FILE_NOT_EXIST": "If it is still there, give the executors the same folder as the driver",
    "Relative path in absolute URI": "A name has a colon, which only a pattern with ** allows",
    "spark.driver.maxResultSize": "Raise spark.driver.maxResultSize and the driver's memory",
}


def is_local(master: str) -> bool:
    if not _MASTER.fullmatch(master):
        raise ConfigError(
            f"--spark: give a master such as local[*], yarn, spark://HOST:7077 or k8s://URL, "
            f"got {shown(master)}"
        )
    return master.startswith("local")


def options_of(config: Config) -> dict[str, str]:
    given = flattened(expand(config.spark.options, "spark.options")).items()
    options = {key: str(x).lower() if isinstance(x, bool) else str(x) for key, x in given}
    for key, value in options.items():
        if not key.startswith("spark."):
            raise ConfigError(f"spark.options: Spark's names start with 'spark.', got {shown(key)}")
        if _FIXED.get(key, value) != value or key == "spark.master":
            raise ConfigError(f"spark.options: streamkpi sets {key} itself")
    return options


@contextmanager
def started(
    master: str, name: str, options: dict[str, str], *, kafka: bool
) -> Iterator[SparkSession]:
    """A Spark session. Options given to spark-submit take precedence over our defaults."""
    warnings.filterwarnings("ignore", _PANDAS_WARNING)
    logging.getLogger("py4j.clientserver").setLevel(logging.CRITICAL)  # we report a failed batch
    launch, is_ours = {}, pyspark.SparkContext._active_spark_context is None  # noqa: SLF001
    if is_ours and "PYSPARK_GATEWAY_PORT" not in os.environ:
        launch = _launch_options(master, needs_connector=kafka and "spark.jars" not in options)
    builder = SparkSession.builder.master(master).appName(f"streamkpi {name}")
    try:
        spark = builder.config(map={**launch, **options}).getOrCreate()
    except SPARK_ERRORS as error:
        cause = cause_of(error)
        if "JAVA_GATEWAY_EXITED" in str(error):
            has_java = os.environ.get("JAVA_HOME") or shutil.which("java")
            cause = "see its message above" if has_java else "it needs Java 17 or later"
        raise SourceError(f"Spark did not start: {cause}") from None
    try:
        _configure(spark)
        yield spark
    finally:
        with suppress(*SPARK_ERRORS, OSError):  # a signal may have ended it already
            if is_ours:
                spark.stop()


def _configure(spark: SparkSession) -> None:
    context, defaults = spark.sparkContext, dict(_DEFAULTS)
    if str(context.master).startswith("local"):
        defaults["spark.sql.shuffle.partitions"] = str(context.defaultParallelism)
    given = context.getConf()
    for key, value in defaults.items():
        spark.conf.set(key, given.get(key) or value)
    for key, value in _FIXED.items():
        spark.conf.set(key, value)


@contextmanager
def quiet_planning(spark: SparkSession) -> Iterator[None]:
    """To plan a query with state, Spark starts a Python process that prints its every step.

    Spark's log has its own hold on standard error, so it goes on.
    """
    java: Any = spark._jvm  # noqa: SLF001
    errors = java.System.err
    java.System.setErr(java.java.io.PrintStream(java.java.io.OutputStream.nullOutputStream()))
    try:
        yield
    finally:
        with suppress(*SPARK_ERRORS, OSError):
            java.System.setErr(errors)


def cause_of(error: BaseException) -> str:
    """The innermost cause, on one line."""
    text = str(error)
    lines = re.findall(r"^(?:Caused by: |: )?[\w.$]*(?:Error|Exception): .*", text, re.M)
    cause = (lines[-1] if lines else text.partition("\n")[0]).removeprefix("Caused by")
    advice = [advice for symptom, advice in _ADVICE.items() if symptom in text]
    return ". ".join([cause.strip(": .")[:500], *advice])


def _launch_options(master: str, *, needs_connector: bool) -> dict[str, str]:
    options = {
        "spark.log.level": "ERROR",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.artifact.isolation.enabled": "false",  # or each query starts its own workers
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.executorEnv.PYTHONWARNINGS": f"ignore:{_PANDAS_WARNING}",
    }
    if needs_connector:
        options["spark.jars.packages"] = _KAFKA_CONNECTOR
    if is_local(master):
        options["spark.driver.host"] = _LOOPBACK
        os.environ.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
        os.environ.setdefault("SPARK_SCALA_VERSION", "2.13")  # local-cluster cannot tell
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    return options
