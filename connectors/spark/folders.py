"""A folder of files. Spark finds each new one, and an executor reads it as one process would."""

import glob
import logging
import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from streamkpi.connectors.files.delta import table_around
from streamkpi.connectors.files.reader import FileReader, name_of, stat_file
from streamkpi.connectors.spark.inputs import Input
from streamkpi.connectors.spark.known_files import fingerprint, is_hidden, matching_files
from streamkpi.connectors.spark.tasks import Tables, screened
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.errors import ConfigError, SourceError, storable
from streamkpi.ingest.decoding import Decoder
from streamkpi.ingest.source import Batch, Positions, ReadRequest, Side

_SCHEMA = "path string, modificationTime timestamp, length long, content binary"
_LOCAL = "file:"
_GLOB_SYNTAX = re.compile(r"(\[[\[*?]\])|\[!|[\\{}]")

log = logging.getLogger("streamkpi")


class Folder(Input):
    """It is pickled and sent to the executors, which call `read`."""

    def __init__(self, address: str, side: Side, *, accept_gap: bool) -> None:
        self._side, self._accept_gap = side, accept_gap
        self.name, self._is_local = name_of(address), "://" not in address
        self._pattern = address
        if self._is_local and Path(address).exists():
            self._pattern = glob.escape(address) + "/**/*" * Path(address).is_dir()
        folder, _, self._file_glob = self._pattern.partition("/**/")
        if "**" in folder or "/" in self._file_glob:
            raise ConfigError(f"{self.name}: on Spark, ** may only stand before the files' names")
        # Spark also lists what is inside a folder that matches, so deeper files are skipped.
        self._max_depth = math.inf if self._file_glob else _depth(self._pattern)
        self._path = _as_hadoop_glob(folder)
        if self._is_local:
            self.local_pattern = self._pattern
            # Unless it is a glob, Spark wants a folder that exists. {} matches nothing more.
            self._path = f"{_LOCAL}{self._path}{{}}"
        self.identity = re.sub(r"/[^/]*[*?].*", "", storable(self._pattern), flags=re.S)

    def open(self, positions: Positions, *, must_exist: bool) -> Batch:
        found = glob.iglob(self._pattern, recursive=True)  # noqa: PTH207
        if self._is_local and not any(found):
            if must_exist:
                raise SourceError(f"{self.name}: no such file")
            log.warning("No file matches %s yet. Waiting for one.", self.name)
        files = list(matching_files(self._pattern)) if self._is_local else []
        for table in filter(None, map(table_around, {Path(file.name).parent for file in files})):
            raise ConfigError(
                f"{name_of(str(table))} is a Delta table, whose removed files Spark would count "
                "here. Read it without Spark, or pass its DataFrame to `evaluate`"
            )
        if hidden := [file.name for file in files if file.size and is_hidden(file)]:
            log.warning("Spark passes over names that start with _, as %s", storable(min(hidden)))
        log.info("Spark reads each file of %s once, so move it there when it is whole", self.name)
        return Batch(source=self.name)

    def frame(self, spark: SparkSession, *, ignore_data_loss: bool) -> DataFrame:
        options: dict[str, Any] = {
            "recursiveFileLookup": True,
            "pathGlobFilter": _as_hadoop_glob(self._file_glob or "*"),
            "maxFileAge": "36500d",  # or a file from last week would be skipped silently
            "ignoreMissingFiles": ignore_data_loss,
        }
        files = spark.readStream.format("binaryFile").schema(_SCHEMA).options(**options)
        # Executors open a local file directly, so its size has no limit.
        return files.load(self._path).drop(*["content"] * self._is_local)

    def read(self, tables: Tables, task: ExecutorTask) -> Iterator[Batch]:
        request = ReadRequest(task.config, {}, self._side, accept_gap=self._accept_gap)
        return screened(self._batches(tables, request, task), request, task)

    def _batches(self, tables: Tables, request: ReadRequest, task: ExecutorTask) -> Iterator[Batch]:
        skipped = set(task.context.skipped_files)
        for table in tables:
            mtimes = table["modificationTime"].cast(pa.int64()).to_pylist()
            for row, address in enumerate(table["path"].to_pylist()):
                if _depth(address) > self._max_depth or address.removeprefix(_LOCAL) in skipped:
                    continue
                content = table["content"][row] if "content" in table.schema.names else None
                with _on_disk(address, content) as path:
                    name = path if content is None else address
                    if not (file := stat_file(path, path)):
                        raise SourceError(f"{name_of(name)}: no such file on an executor")
                    mark, position = fingerprint(file), task.context.resumed_files.get(path)
                    reader = FileReader(file, name, request, {}, name=name)
                    decoder = Decoder(request, "files")
                    for batch in reader.batches(position):
                        position = batch.positions.get(name, position)
                        yield decoder.decode(self._for_engine(batch, mtimes[row]))
                    if content is None:
                        position = {**(position or {}), "side": self._side}
                        task.result.report.files[path] = mark._replace(position=position)

    def _for_engine(self, batch: Batch, mtime: int) -> Batch:
        # Unlike the time of reading, the modification time is the same on a retry.
        arrival = np.full(batch.size, mtime)
        return replace(batch, source=self.name, side=self._side, positions={}, arrival=arrival)


def _depth(address: str) -> int:
    """Counts the slashes in the path alone, since Spark may add a host or leave one out."""
    path = re.sub(r"^\w+:(//[^/]*)?", "", address)
    return os.path.normpath(path).count("/")


def _as_hadoop_glob(pattern: str) -> str:
    def translated(match: re.Match[str]) -> str:
        return "[^" if match[0] == "[!" else "\\" + (match[1][1] if match[1] else match[0])

    return _GLOB_SYNTAX.sub(translated, pattern)


@contextmanager
def _on_disk(address: str, content: Any) -> Iterator[str]:
    if content is None:
        yield address.removeprefix(_LOCAL)
        return
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(content.as_buffer())
        copy.flush()
        yield copy.name
