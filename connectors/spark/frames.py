"""Evaluates a static DataFrame."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type

from streamkpi.analysis.fields import OTHER
from streamkpi.api.reference import load_reference, take_reference
from streamkpi.api.reports import for_report
from streamkpi.config.schema import Config
from streamkpi.connectors.formats.tables import FrameSource, batch_of, columns_at, wanted_paths
from streamkpi.connectors.spark.tasks import RESULTS, Tables, Tasks, gather, task_number
from streamkpi.engine.distributed.driver import DriverEngine
from streamkpi.engine.distributed.driver_state import BatchContext
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.engine.distributed.partial import PartialResult
from streamkpi.errors import ConfigError
from streamkpi.ingest.decoding import Decoder
from streamkpi.ingest.inference.schema import inferred_config, provisional_config
from streamkpi.ingest.source import Batch, ReadRequest
from streamkpi.ingest.validation.segments import SegmentLimit
from streamkpi.outputs.report import Report
from streamkpi.store.store import Store

_SAMPLE_ROWS = 4096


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
    reference = take_reference(configuration)
    if isinstance(reference, DataFrame):
        reference = reference.toArrow()
    for_report(provisional_config(configuration))  # a wrong key is refused before anything is read
    frame, names = _arrow_columns(frame)
    sample = frame.limit(_SAMPLE_ROWS).toArrow().rename_columns(names)
    config = for_report(inferred_config(configuration, {"predictions": FrameSource(sample)}))
    paths = wanted_paths(sample.schema, FrameSource.name, _request(config))
    columns = list(dict.fromkeys(path[0] for path in paths.values()))
    frame = frame.select([frame.columns[names.index(name)] for name in columns])
    read = partial(_read, columns, paths)

    def aggregate(context: BatchContext) -> PartialResult:
        tasks = Tasks(config.without_secrets(), context)
        results = frame.mapInArrow(partial(tasks.aggregate, read), RESULTS)
        result = gather(results, tasks, context)
        engine.check(result)
        return result

    with closing(Store(config, writing=True)) as store:
        load_reference(store, reference)
        engine = DriverEngine(store, needs_times=True)
        result = aggregate(context := engine.begin(0))
        result.pool(limit := SegmentLimit(config, {}))
        if any(OTHER in key.slice.values for key in result.delta.panes):
            # Each task admitted its own values, so the kept ones may lack rows. Rerun with one set.
            context.ingest.segment_uses = limit.uses()
            result = aggregate(context)
        engine.end(context, result, is_drained=True)
        engine.finish_report()
        return Report(store)


def _read(
    columns: list[str], paths: dict[str, list[str]], tables: Tables, task: ExecutorTask
) -> Iterator[Batch]:
    decoder, done = Decoder(_request(task.config), "files"), 0
    name = f"{FrameSource.name}, partition {task_number()}"
    for table in tables:
        rows = range(done, done := done + table.num_rows)
        values = columns_at(table.rename_columns(columns), paths, name, _request(task.config))
        values = {field: _in_utc(column) for field, column in values.items()}
        batch = batch_of(name, "", values, rows, None, {}, base=0)
        yield decoder.decode(replace(batch, source=FrameSource.name))


def _request(config: Config) -> ReadRequest:
    return ReadRequest(config, {}, needs_times=True)


def _arrow_columns(frame: DataFrame) -> tuple[DataFrame, list[str]]:
    """The columns that Arrow can hold, and their original names. The columns are renamed to
    c0, c1 and so on, since a name may repeat or contain a dot.
    """
    numbered = frame.toDF(*(f"c{at}" for at in range(len(frame.columns))))
    columns, names = [], []
    for name, field in zip(frame.columns, numbered.schema.fields, strict=True):
        column = numbered[field.name]
        if type(field.dataType).__name__ == "VectorUDT":
            from pyspark.ml.functions import vector_to_array  # MLlib is slow to import

            column = vector_to_array(column).alias(field.name)
        with suppress(TypeError):
            to_arrow_type(field.dataType, timezone="UTC")
            columns.append(column)
            names.append(name)
    return numbered.select(columns), names


def _in_utc(column: Any) -> Any:
    """Spark gives times in its session's zone, which would show in a segment's name."""
    is_zoned = pa.types.is_timestamp(column.type) and column.type.tz
    return column.cast(pa.timestamp(column.type.unit, "UTC")) if is_zoned else column
