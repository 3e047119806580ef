"""Files, folders and standard input: CSV, JSON, Parquet and Excel, plain, gzip or zstd."""

import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from streamkpi.config.schema import STANDARD_INPUT
from streamkpi.connectors.files.delta import DeltaTables
from streamkpi.connectors.files.follower import Follower
from streamkpi.connectors.files.listing import files_at, files_in, is_data
from streamkpi.connectors.files.reader import ListedFile, Pipes, name_of, stat_file
from streamkpi.errors import SourceError
from streamkpi.ingest.source import Batch, ReadRequest, Source

_POLL_SECONDS = 0.25

log = logging.getLogger("streamkpi")


class FileSource(Source):
    """Files, folders, globs, or "-" for standard input. A file's content shows its format.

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
        tables = DeltaTables()
        self._check_folders(request)
        if self.waits_for_more and not self._files():
            log.warning("No file matches %s yet. Waiting for one.", self.name)
        while True:
            files = self._files()
            named = {path for path, file in files.items() if file.name == file.pattern}
            removed = tables.removed({*files, *follower.known()} - named)
            yield from follower.forget(removed)
            yield from follower.poll({x: file for x, file in files.items() if x not in removed})
            if self.waits_for_more:
                time.sleep(_POLL_SECONDS)
            elif not follower.needs_retry:
                return

    def _check_folders(self, request: ReadRequest) -> None:
        for folder in filter(os.path.isdir, self._patterns):
            if others := [name_of(x) for x in files_in(folder) if not is_data(x)]:
                more = f" and {len(others) - 1:,} more" * (len(others) > 1)
                request.warn(f"Passed over {others[0]}{more}: the name is not that of a data file.")

    def _files(self) -> dict[Path, ListedFile]:
        """By real path, so that a file counts once however many patterns match it."""
        found: dict[Path, ListedFile] = {}
        for pattern in self._patterns:
            if pattern == STANDARD_INPUT:
                found[Path(pattern)] = ListedFile(pattern, pattern, is_pipe=True)
                continue
            if not (names := files_at(pattern)) and not self.waits_for_more:
                cause = "the folder has no data file" if Path(pattern).is_dir() else "no such file"
                raise SourceError(f"{pattern}: {cause}")
            for name in names:
                if file := stat_file(name, pattern):
                    found.setdefault(Path(name).resolve(), file)
        return found
