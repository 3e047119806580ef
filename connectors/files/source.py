"""Files and standard input: CSV, JSON and Parquet, plain, gzip or zstd."""

import glob
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from streamkpi.config.schema import STANDARD_INPUT
from streamkpi.connectors.files.follower import Follower
from streamkpi.connectors.files.reader import ListedFile, Pipes, name_of, stat_file
from streamkpi.errors import SourceError
from streamkpi.ingest.source import Batch, ReadRequest, Source

_POLL_SECONDS = 0.25

log = logging.getLogger("streamkpi")


class FileSource(Source):
    """Paths, globs, or "-" for standard input. Each file's format is detected from its content.

    A Monitor with a `state` remembers how far it has read each file, also once it is rotated. With
    `follow`, the source never ends: it waits for the files to grow, and for new ones that match.
    """

    def __init__(self, *paths: str | os.PathLike[str], follow: bool = False) -> None:
        self._patterns = [os.fspath(path) for path in paths]
        self.waits_for_more = follow and STANDARD_INPUT not in self._patterns
        self.is_endless = follow and STANDARD_INPUT in self._patterns
        self._pipes: Pipes = {}
        self.name = ", ".join(map(name_of, self._patterns))

    def batches(self, request: ReadRequest) -> Iterator[Batch | None]:
        follower = Follower(
            self.name, self._patterns, request, self._pipes, follow=self.waits_for_more
        )
        if self.waits_for_more and not self._files():
            log.warning("No file matches %s yet. Waiting for one.", self.name)
        while True:
            yield from follower.poll(self._files())
            if self.waits_for_more:
                time.sleep(_POLL_SECONDS)
            elif not follower.needs_retry:
                return

    def _files(self) -> dict[Path, ListedFile]:
        """By real path, so that a file counts once however many patterns match it."""
        found: dict[Path, ListedFile] = {}
        for pattern in self._patterns:
            if pattern == STANDARD_INPUT:
                found[Path(pattern)] = ListedFile(pattern, pattern, is_pipe=True)
                continue
            if os.path.isdir(pattern):  # noqa: PTH112
                ending = "parquet" if any(Path(pattern).rglob("*.parquet")) else "csv"
                example = Path(pattern) / "**" / f"*.{ending}"
                raise SourceError(f"{pattern} is a folder: name its files, as in '{example}'")
            if not (names := files_at(pattern)) and not self.waits_for_more:
                raise SourceError(f"{pattern}: no such file")
            for name in names:
                if file := stat_file(name, pattern):
                    found.setdefault(Path(name).resolve(), file)
        return found


def files_at(pattern: str) -> list[str]:
    """A file's exact name wins over its meaning as a glob."""
    exists = os.path.exists(pattern)  # noqa: PTH110
    return [pattern] if exists else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
