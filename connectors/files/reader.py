"""Reads one file from a saved position on, in whichever format its content shows."""

import io
import os
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from streamkpi.config.schema import STANDARD_INPUT
from streamkpi.connectors.files.partitions import PartitionColumns
from streamkpi.connectors.files.pipes import Pipe
from streamkpi.connectors.files.streams import ByteStream, decompressed
from streamkpi.connectors.files.text import TextFile
from streamkpi.connectors.formats.excel import is_workbook, workbook_batches
from streamkpi.connectors.formats.parquet import is_parquet, parquet_batches
from streamkpi.errors import ConfigError, SourceError, storable
from streamkpi.ingest.source import Batch, ReadRequest

Pipes = dict[str, Pipe]  # those that have been sampled, by name

_SECONDS_UNTIL_FINISHED = 3600  # for a rotated file, whose writer may still have a buffer to flush


class UnreadableFile(SourceError):
    """A compressed or structured file is truncated or corrupt. It may still be being written."""


class ListedFile(NamedTuple):
    """A file's status at one poll. The file is read again whenever the status changes."""

    name: str
    pattern: str
    size: int = 0
    changed_at: int = 0
    inode: int = 0
    is_finished: bool = False
    is_pipe: bool = False


def stat_file(name: str, pattern: str, *, is_rotated: bool = False) -> ListedFile | None:
    try:
        status = Path(name).stat()
    except FileNotFoundError:
        return None
    is_finished = is_rotated and time.time() - status.st_mtime > _SECONDS_UNTIL_FINISHED
    file = ListedFile(name, pattern, status.st_size, status.st_mtime_ns, status.st_ino, is_finished)
    is_pipe = not stat.S_ISREG(status.st_mode)
    return None if stat.S_ISDIR(status.st_mode) else file._replace(is_pipe=is_pipe)


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else storable(path)


@contextmanager
def read_errors(name: str) -> Iterator[None]:
    """Names the file in any error but FileNotFoundError."""
    try:
        yield
    except FileNotFoundError:
        raise
    except (EOFError, zlib.error, pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise SourceError(f"cannot read {name}: {error.strerror}") from None
        raise UnreadableFile(f"{name} is cut short or damaged: {error}") from None


class FileReader:
    """Raises FileNotFoundError if the file that was listed no longer has that name."""

    def __init__(
        self, listed: ListedFile, key: str, request: ReadRequest, pipes: Pipes, *, name: str = ""
    ) -> None:
        """`name` is the original's name, if the listed file is a local copy."""
        self._listed, self._key, self._request, self._pipes = listed, key, request, pipes
        self._name = name_of(name or listed.name)
        self._partitions = PartitionColumns(name or listed.name, request)
        self.held_back = 0  # the bytes of an unfinished last record

    def batches(self, position: Any) -> Generator[Batch, None, None]:
        with read_errors(self._name):
            yield from self._from_pipe() if self._listed.is_pipe else self._from_file(position)

    def _from_pipe(self) -> Iterator[Batch]:
        name = self._listed.name
        pipe = self._pipes.pop(name, None) or Pipe(name)
        if keep := bool(self._request.sample_projection):
            self._pipes[name] = pipe
        for batch in self._read(pipe.stream(keep=keep), None, None):
            yield replace(batch, positions={}, rewind=None)  # a pipe cannot be resumed

    def _from_file(self, position: Any) -> Iterator[Batch]:
        with io.FileIO(self._listed.name) as file:
            if os.fstat(file.fileno()).st_ino != self._listed.inode:
                raise FileNotFoundError
            for batch in self._read(ByteStream(file.read, file), file, position):
                yield replace(self._partitions.added_to(batch), reread=self._reread)

    def _reread(self) -> Generator[Batch, None, None]:
        # The main read reports any error when it gets that far.
        with suppress(FileNotFoundError, SourceError, ConfigError):
            yield from FileReader(self._listed, self._key, self._request, {}).batches(None)

    def _read(self, stream: ByteStream, file: io.FileIO | None, position: Any) -> Iterator[Batch]:
        name, key, request = self._name, self._key, self._partitions.request
        stream = decompressed(stream, name)
        is_book = is_workbook(stream)
        read_table = workbook_batches if is_book else parquet_batches
        if not (is_book or is_parquet(stream)):
            growing = request.may_grow and stream.is_file
            text = TextFile(stream, name, key, request, growing=growing)
            for batch in text.batches(position):
                # It may grow as fast as it is read.
                done, size = (file.tell(), os.fstat(file.fileno()).st_size) if file else (0, None)
                yield replace(batch, done=done, total=size)
            self.held_back = text.held_back
        elif file and stream.is_file:
            yield from read_table(file, name, key, request, position)
        else:  # a table is read from its end, which a pipe or a compressed stream forbids
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield from read_table(copy, name, key, request, position)
