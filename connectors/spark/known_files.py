"""Spark knows a file by its name alone. This knows what it held, so that none counts twice or is
lost in silence.
"""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from streamkpi.connectors.files.reader import ListedFile, stat_file
from streamkpi.connectors.files.text import digest
from streamkpi.engine.distributed.partial import FileMark

Marks = Mapping[str, FileMark]

_EDGE = 4096


def mark_of(file: ListedFile, *, is_skipped: bool = False) -> FileMark:
    return FileMark(file.inode, file.changed_at, file.size, _edges(file, file.size), is_skipped)


class Listing:
    """The local files that some patterns match now, beside those that are `known`."""

    def __init__(self, patterns: Iterable[str], known: Marks) -> None:
        files = (file for pattern in patterns for file in matching(pattern))
        self._files = {file.name: file for file in files if not is_hidden(file)}
        self._links = {name for name in self._files if self._is_second_name(name)}
        self.renamed = dict(self._renamed(known))
        self._marks = {**known, **self.renamed}

    def skipped(self) -> list[str]:
        """Other names for what is read under its first."""
        marks = self._marks
        return [x for x in self._files if x in self._links or (x in marks and marks[x].is_skipped)]

    def unread(self) -> list[ListedFile]:
        settled = self._marks.keys() | self._links
        return [file for name, file in self._files.items() if file.size and name not in settled]

    def changed(self) -> dict[str, FileMark]:
        changed = {}
        for name, file in self._files.items():
            if name in self._links or not (mark := self._marks.get(name)):
                continue
            is_touched = file.changed_at != mark.changed_at
            if file.size != mark.size or (is_touched and _edges(file, mark.size) != mark.edges):
                changed[name] = mark_of(file, is_skipped=mark.is_skipped)
        return changed

    def _is_second_name(self, name: str) -> bool:
        if not (path := Path(name)).is_symlink():
            return False
        return os.path.normpath(path.parent / path.readlink()) in self._files

    def _renamed(self, known: Marks) -> Iterator[tuple[str, FileMark]]:
        if not (new := self._files.keys() - known.keys() - self._links):
            return
        by_inode = defaultdict(list)
        for mark in known.values():
            by_inode[mark.inode].append(mark)
        for file in map(self._files.__getitem__, new):
            for mark in by_inode.get(file.inode, ()):  # a deleted file's inode is soon used again
                if file.size >= mark.size and _edges(file, mark.size) == mark.edges:
                    yield file.name, mark._replace(is_skipped=True)


def matching(pattern: str) -> Iterator[ListedFile]:
    names = map(os.path.normpath, glob.iglob(pattern, recursive=True))  # noqa: PTH207
    return filter(None, (stat_file(name, pattern) for name in names))


def is_hidden(file: ListedFile) -> bool:
    """Spark passes over what starts with _, below the folders that the pattern names."""
    found = set(Path(file.name).parts) - set(Path(file.pattern).parts)
    return any(part.startswith("_") and "=" not in part for part in found)


def _edges(file: ListedFile, size: int) -> str:
    """A digest of the start and the end of its first `size` bytes."""
    try:
        with Path(file.name).open("rb") as opened:
            start = opened.read(min(size, _EDGE))
            opened.seek(max(size - _EDGE, 0))
            return digest(start + opened.read(min(size, _EDGE)))
    except OSError:
        return ""
