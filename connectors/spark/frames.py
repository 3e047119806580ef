"""A DataFrame at rest."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark import TaskContext
from pyspark.sql import DataFrame

from streamkpi.api.first_look import completed, provisional
from streamkpi.api.reports import finished_report, for_report
from streamkpi.connectors.spark.gathering import gather
from streamkpi.connectors.spark.tasks import DELTAS, Tables, Tasks
from streamkpi.connectors.tables import FrameSource, batch_of, columns_at, wanted_paths
from streamkpi.errors import ConfigError
from streamkpi.monitor.config import Config
from streamkpi.monitor.decoding import Decoder
from streamkpi.monitor.remote.engine import RemoteEngine
from streamkpi.monitor.remote.share import Share
from streamkpi.monitor.source import Batch, Request
from streamkpi.monitor.store import Store
from streamkpi.outputs.report import Report

__all__: list[str] = []

_SAMPLED = 4096


def evaluate(frame: DataFrame, /, **configuration: Any) -> Report:
    """What `streamkpi.report` gives for the same rows, counted on Spark's executors.

    Keyword arguments are the configuration's keys. An MLlib vector is read as a list, so a
    classifier's score is fields={"y_score": "probability[1]"}.
    """
    if not isinstance(frame, DataFrame):
        raise TypeError(f"expected a Spark DataFrame, got {type(frame).__name__}: try report()")
    if frame.isStreaming:
        raise ConfigError("evaluate takes a DataFrame at rest: for a stream, see `run --spark`")
    if configuration.get("labels") is not None:
        raise ConfigError("labels: evaluate takes one DataFrame, so join the labels to it first")
    for_report(provisional(configuration))  # a wrong key is refused before anything is read
    frame = _with_plain_vectors(frame)
    sample = frame.limit(_SAMPLED).toArrow()
    config = for_report(completed(configuration, {"predictions": FrameSource(sample)}))
    paths = wanted_paths(sample.schema, FrameSource.name, _request(config))
    columns = list(dict.fromkeys(path[0] for path in paths.values()))
    # mapInArrow stumbles over a name with a dot in it.
    frame = frame.select([frame[_quoted(name)].alias(f"c{at}") for at, name in enumerate(columns)])
    with closing(Store(config, writing=True)) as store:
        engine = RemoteEngine(store, needs_times=True)
        brief = engine.begin(0)
        tasks = Tasks(config.without_secrets(), brief)
        count = partial(tasks.count, partial(_read, columns, paths))
        engine.check(delta := gather(frame.mapInArrow(count, DELTAS), tasks, brief))
        engine.end(brief, delta, is_drained=True)
        return finished_report(engine, store)


def _read(
    columns: list[str], paths: dict[str, list[str]], tables: Tables, share: Share
) -> Iterator[Batch]:
    context, decoder, done = TaskContext.get(), Decoder(_request(share.config), "files"), 0
    assert context
    name = f"{FrameSource.name}, partition {context.partitionId()}"
    for table in tables:
        rows = range(done, done := done + table.num_rows)
        values = columns_at(table.rename_columns(columns), paths)
        batch = batch_of(name, "", values, rows, None, {}, base=0)
        yield decoder.decode(replace(batch, source=FrameSource.name))


def _request(config: Config) -> Request:
    return Request(config, {}, needs_times=True)


def _with_plain_vectors(frame: DataFrame) -> DataFrame:
    for field in frame.schema.fields:
        if type(field.dataType).__name__ == "VectorUDT":
            from pyspark.ml.functions import vector_to_array  # MLlib is slow to import

            frame = frame.withColumn(field.name, vector_to_array(frame[_quoted(field.name)]))
    return frame


def _quoted(column: str) -> str:
    return f"`{column.replace('`', '``')}`"
