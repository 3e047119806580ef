"""Files and standard input: CSV, TSV, JSON Lines and Parquet, plain or gzip."""

import glob
import io
import logging
import os
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamkpi.connectors.streams import as_text, unpacked
from streamkpi.connectors.tables import parquet_batches
from streamkpi.connectors.text_files import TextFile
from streamkpi.errors import SourceError, storable
from streamkpi.monitor.config import STANDARD_INPUT
from streamkpi.monitor.source import Batch, Request, Source

__all__ = ["FileSource"]

_SECONDS_BETWEEN_LOOKS = 0.25

log = logging.getLogger("streamkpi")


class UnreadableFile(SourceError):
    """A packed file that ends too soon, or makes no sense. It may still be being written."""


class FileSource(Source):
    """Paths, globs, or "-" for standard input. Each file's format is told from its content.

    A Monitor with a `state` remembers how far it has read each file. With `follow`, the source
    never ends: it waits for the files to grow, and for new ones that match.
    """

    def __init__(self, *paths: str | os.PathLike[str], follow: bool = False) -> None:
        self._patterns = [os.fspath(path) for path in paths]
        self._follow = follow and STANDARD_INPUT not in self._patterns
        self._held_back: dict[str, int] = {}  # the bytes of each file's unfinished last record
        self.name = ", ".join(map(_name_of, self._patterns))

    def _batches(self, request: Request) -> Iterator[Batch | None]:
        positions = dict(request.positions)
        seen: dict[str, tuple[int, int]] = {}
        if self._follow and not self._files():
            log.warning("No file matches %s yet. Waiting for one.", self.name)
        while True:
            due = {path: stamp for path, stamp in self._files().items() if seen.get(path) != stamp}
            seen |= due
            sizes = {path: size for path, (size, _) in due.items()}
            for batch in self._read_all(sizes, request, positions):
                positions |= batch.positions
                yield batch
            if not self._follow:
                return
            yield None
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _files(self) -> dict[str, tuple[int, int]]:
        """The size and time of each file, taken once however many patterns match it."""
        found: dict[str, tuple[int, int]] = {}
        real_paths = set()
        for pattern in self._patterns:
            if pattern == STANDARD_INPUT:
                found[pattern] = (0, 0)
                continue
            if os.path.isdir(pattern):  # noqa: PTH112
                raise SourceError(f"{pattern} is a folder: name its files, as in {pattern}/*.csv")
            exists = os.path.exists(pattern)  # noqa: PTH110
            paths = [pattern] if exists else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
            if not paths and not self._follow:
                raise SourceError(f"{pattern}: no such file")
            for path in paths:
                try:
                    status = Path(path).stat()
                except FileNotFoundError:
                    continue
                if not stat.S_ISDIR(status.st_mode) and Path(path).resolve() not in real_paths:
                    real_paths.add(Path(path).resolve())
                    found[path] = (status.st_size, status.st_mtime_ns)
        return found

    def _read_all(
        self, sizes: dict[str, int], request: Request, positions: dict[str, Any]
    ) -> Iterator[Batch]:
        keys = {path: _key_of(path, request.home) for path in sizes}
        behind, before, total = frozenset(keys.values()), 0, sum(sizes.values()) or None
        for path, size in sizes.items():
            try:
                for batch in self._read(path, keys[path], request, positions.get(keys[path])):
                    share = batch.done / batch.total if batch.total else 0
                    done = before + int(size * min(share, 1))
                    yield replace(batch, source=self.name, behind=behind, done=done, total=total)
            except UnreadableFile as error:
                if not self._follow:
                    raise
                log.warning("%s. Waiting for it to change.", error)
            behind -= {keys[path]}
            before += size
            done = before - sum(self._held_back.values())
            yield Batch(source=self.name, behind=behind, done=done, total=total)

    def _read(self, path: str, key: str, request: Request, position: Any) -> Iterator[Batch]:
        name, is_input = _name_of(path), path == STANDARD_INPUT
        try:
            with io.FileIO(0 if is_input else path, closefd=not is_input) as file:
                resumable = not is_input and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
                position = position if resumable else None
                stream = unpacked(file, name)
                if stream.peek(4, enough=lambda ahead: b"\n" in ahead) != b"PAR1":
                    growing = self._follow and resumable
                    text = TextFile(as_text(stream), name, key, growing=growing)
                    size = os.fstat(file.fileno()).st_size
                    for batch in text.batches(request, position, resumable=resumable):
                        yield replace(batch, done=file.tell() if resumable else 0, total=size)
                    self._held_back[path] = text.held_back
                elif stream.is_file:
                    yield from parquet_batches(
                        file, name, key, request, position, resumable=resumable
                    )
                else:  # Parquet is read from its end, which a pipe or a gzip stream cannot do
                    with tempfile.TemporaryFile() as copy:
                        shutil.copyfileobj(stream, copy)
                        yield from parquet_batches(
                            copy, name, key, request, position, resumable=resumable
                        )
        except (EOFError, zlib.error, pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise SourceError(f"cannot read {name}: {error.strerror}") from None
            raise UnreadableFile(f"{name} is cut short or damaged: {error}") from None


def _name_of(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else storable(path)


def _key_of(path: str, home: Path) -> str:
    file, home = Path(path).resolve(), home.resolve()
    return "file:" + storable(str(file.relative_to(home) if file.is_relative_to(home) else file))
