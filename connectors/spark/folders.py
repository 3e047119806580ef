"""A folder of files. Spark finds each new one, and an executor reads it as one process would."""

import glob
import logging
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from streamkpi.connectors.file_reader import FileReader, look_at, name_of
from streamkpi.connectors.spark.inputs import Input
from streamkpi.connectors.spark.tasks import Tables
from streamkpi.errors import ConfigError, SourceError, storable
from streamkpi.monitor.decoding import Decoder
from streamkpi.monitor.remote.delta import MOST_FILES, latest_files
from streamkpi.monitor.remote.share import Share
from streamkpi.monitor.source import Batch, Positions, Request, Side

__all__: list[str] = []

_SCHEMA = "path string, modificationTime timestamp, length long, content binary"
_LOCAL = "file:"
_MAGIC = re.compile(r"(\[[\[*?]\])|\[!|[\\{}]")

log = logging.getLogger("streamkpi")


class Folder(Input):
    def __init__(self, address: str, side: Side) -> None:
        self.name, self._is_local = name_of(address), "://" not in address
        self.read = _Reading(self.name, side)
        self._pattern = address
        if self._is_local and Path(address).exists():
            self._pattern = glob.escape(address) + "/**/*" * Path(address).is_dir()
        folder, _, self._names = self._pattern.partition("/**/")
        if "**" in folder or "/" in self._names:
            raise ConfigError(f"{self.name}: on Spark, ** may only stand before the files' names")
        self._path = _as_hadoop_glob(folder)
        if self._is_local:
            # Unless it is a glob, Spark wants a folder that exists. {} matches nothing more.
            self._path = f"{_LOCAL}{self._path}{{}}"
        self.identity = re.sub(r"/[^/]*[*?].*", "", storable(self._pattern), flags=re.S)

    def open(self, positions: Positions, *, must_exist: bool) -> Batch:
        found = glob.iglob(self._pattern, recursive=True)  # noqa: PTH207
        if self._is_local and not any(found):
            if must_exist:
                raise SourceError(f"{self.name}: no such file")
            log.warning("No file matches %s yet. Waiting for one.", self.name)
        log.info("Spark reads each file of %s once, so move it there when it is whole", self.name)
        return Batch(source=self.name)

    def frame(self, spark: SparkSession, *, skips_losses: bool) -> DataFrame:
        options: dict[str, Any] = {
            "recursiveFileLookup": True,
            "pathGlobFilter": _as_hadoop_glob(self._names or "*"),
            "maxFileAge": "36500d",  # or a file from last week would be passed over in silence
            "ignoreMissingFiles": skips_losses,
        }
        files = spark.readStream.format("binaryFile").schema(_SCHEMA).options(**options)
        # A local file is opened where it lies, so its size has no limit.
        return files.load(self._path).drop(*["content"] * self._is_local)


def grown(files: Mapping[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
    """Those that have another size now."""
    found = ((path, look_at(path, path)) for path in files)
    return {
        path: (files[path][0], file.size)
        for path, file in found
        if file and file.size != files[path][1]
    }


def _as_hadoop_glob(pattern: str) -> str:
    def translated(match: re.Match[str]) -> str:
        return "[^" if match[0] == "[!" else "\\" + (match[1][1] if match[1] else match[0])

    return _MAGIC.sub(translated, pattern)


@dataclass(frozen=True)
class _Reading:
    name: str
    side: Side

    def __call__(self, tables: Tables, share: Share) -> Iterator[Batch]:
        request = Request(share.config, {}, self.side)
        for table in tables:
            written = table["modificationTime"].cast(pa.int64()).to_pylist()
            for row, address in enumerate(table["path"].to_pylist()):
                content = table["content"][row] if "content" in table.schema.names else None
                with _on_disk(address, content) as path:
                    name = path if content is None else address
                    if not (file := look_at(path, path)):
                        raise SourceError(f"{name_of(name)}: no such file on an executor")
                    if content is None:
                        _note_file(share, path, written[row], file.size)
                    reader = FileReader(file, name, request, {}, name=name)
                    yield from self._decoded(reader, request, written[row])

    def _decoded(self, reader: FileReader, request: Request, written: int) -> Iterator[Batch]:
        decoder = Decoder(request, "files")
        for batch in reader.batches(None):
            # Unlike the time of reading, this is the same on every attempt.
            arrival = np.full(batch.size, written)
            yield decoder.decode(
                replace(batch, source=self.name, side=self.side, positions={}, arrival=arrival)
            )


def _note_file(share: Share, path: str, written: int, size: int) -> None:
    findings = share.delta.findings
    findings.files[path] = written, size
    if len(findings.files) > 2 * MOST_FILES:
        findings.files = latest_files(findings.files)


@contextmanager
def _on_disk(address: str, content: Any) -> Iterator[str]:
    if content is None:
        yield address.removeprefix(_LOCAL)
        return
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(content.as_buffer())
        copy.flush()
        yield copy.name
