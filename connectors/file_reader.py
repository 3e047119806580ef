"""Reads one file from a saved position on, in whichever format its content shows."""

import io
import os
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from streamkpi.connectors.streams import as_text, unpacked
from streamkpi.connectors.tables import is_parquet, parquet_batches
from streamkpi.connectors.text_files import TextFile
from streamkpi.errors import SourceError, storable
from streamkpi.monitor.config import STANDARD_INPUT
from streamkpi.monitor.source import Batch, Request

__all__: list[str] = []

_SECONDS_UNTIL_FINISHED = 3600  # for a rotated file, whose writer may still have a buffer to flush


class UnreadableFile(SourceError):
    """A packed file that ends too soon, or makes no sense. It may still be being written."""


class ListedFile(NamedTuple):
    """It is read again whenever any of these changes."""

    name: str
    pattern: str
    size: int = 0
    changed_at: int = 0
    inode: int = 0
    is_finished: bool = False


def look_at(name: str, pattern: str, *, is_rotated: bool = False) -> ListedFile | None:
    try:
        status = Path(name).stat()
    except FileNotFoundError:
        return None
    is_finished = is_rotated and time.time() - status.st_mtime > _SECONDS_UNTIL_FINISHED
    file = ListedFile(name, pattern, status.st_size, status.st_mtime_ns, status.st_ino, is_finished)
    return None if stat.S_ISDIR(status.st_mode) else file


def name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else storable(path)


class FileReader:
    """Raises FileNotFoundError if the file that was listed no longer has that name."""

    def __init__(self, listed: ListedFile, key: str, request: Request) -> None:
        self._listed, self._key, self._request = listed, key, request
        self._name = name_of(listed.name)
        self.held_back = 0  # the bytes of an unfinished last record

    def batches(self, position: Any) -> Iterator[Batch]:
        is_input = self._listed.name == STANDARD_INPUT
        try:
            with io.FileIO(0 if is_input else self._listed.name, closefd=not is_input) as file:
                status = os.fstat(file.fileno())
                resumable = not is_input and stat.S_ISREG(status.st_mode)
                if resumable and status.st_ino != self._listed.inode:
                    raise FileNotFoundError
                yield from self._read(file, position if resumable else None, resumable=resumable)
        except FileNotFoundError:
            raise
        except (EOFError, zlib.error, pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise SourceError(f"cannot read {self._name}: {error.strerror}") from None
            raise UnreadableFile(f"{self._name} is cut short or damaged: {error}") from None

    def _read(self, file: io.FileIO, position: Any, *, resumable: bool) -> Iterator[Batch]:
        name, key, request = self._name, self._key, self._request
        stream = unpacked(file, name)
        if not is_parquet(stream):
            growing = request.may_grow and resumable and stream.is_file
            text = TextFile(as_text(stream), name, key, growing=growing)
            size = os.fstat(file.fileno()).st_size
            for batch in text.batches(request, position, resumable=resumable):
                yield replace(batch, done=file.tell() if resumable else 0, total=size)
            self.held_back = text.held_back
        elif stream.is_file:
            yield from parquet_batches(file, name, key, request, position, resumable=resumable)
        else:  # Parquet is read from its end, which a pipe or a gzip stream cannot do
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield from parquet_batches(copy, name, key, request, position, resumable=resumable)
