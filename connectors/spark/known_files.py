"""Spark tracks files by name alone. Fingerprints of their content reveal renamed, copied and
changed files, so that no record is counted twice or lost silently.
"""

import glob
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from streamkpi.connectors.files import content
from streamkpi.connectors.files.copies import CopyIndex, alike_groups, opening_of
from streamkpi.connectors.files.fingerprint import Position, digest
from streamkpi.connectors.files.reader import ListedFile, stat_file
from streamkpi.connectors.files.rotation import DELETED_FILE_RETENTION
from streamkpi.engine.distributed.partial import FileFingerprint
from streamkpi.errors import storable

Fingerprints = Mapping[str, FileFingerprint]

_EDGE_BYTES = 4096

log = logging.getLogger("streamkpi")


def fingerprint(file: ListedFile, *, is_skipped: bool = False) -> FileFingerprint:
    edges = _edge_digest(file, file.size)
    return FileFingerprint(file.inode, file.changed_at, file.size, edges, is_skipped)


class Listing:
    """The local files that some patterns match now, compared with the `known` files."""

    def __init__(self, patterns: Mapping[str, str], known: Fingerprints) -> None:
        """`patterns` are by side."""
        self._patterns = patterns
        files = (file for pattern in patterns.values() for file in matching_files(pattern))
        self._files = {file.name: file for file in files if not is_hidden(file)}
        self._links = {name for name in self._files if self._is_link_to_listed(name)}
        self._stored, self._known = known, {**known, **dict(self._renamed(known))}
        self.resumed: dict[str, Position] = {}  # new files that start with all of another

    def update(self, time: int) -> dict[str, FileFingerprint | None]:
        """Finds the new files that are copies, and the files that are gone. Fills `resumed`.

        Returns the fingerprints that have changed, with None for each file to forget.
        """
        for side, pattern in self._patterns.items():
            if new := {Path(x.name): x for x in self.unread() if x.pattern == pattern}:
                self._find_copies(new, self._positions(side, pattern))
        marks = {name: self._aged(name, mark, time) for name, mark in self._known.items()}
        return {name: mark for name, mark in marks.items() if mark is not self._stored.get(name)}

    def _aged(self, name: str, mark: FileFingerprint, time: int) -> FileFingerprint | None:
        """As in one process, a deleted file is recognised for a while, in case it comes back."""
        if name in self._files:
            return mark if mark.gone_at is None else mark._replace(gone_at=None)
        if mark.gone_at is None:
            return mark._replace(gone_at=time)
        return None if time - mark.gone_at > DELETED_FILE_RETENTION else mark

    def _find_copies(self, new: Mapping[Path, ListedFile], positions: dict[Path, Position]) -> None:
        index, openings = CopyIndex(positions), {path: opening_of(path) for path in new}
        for group in alike_groups(openings):
            for path in group:
                file, match = new[path], None
                with suppress(*content.UNREADABLE):  # the executor says what is wrong with it
                    match = index.match(path, openings[path])
                if match and ("copy" in match.position or "footer" in match.position):
                    self._skip(file, match.original)
                    continue
                if match:
                    other, start = match.original, dict(match.position)
                    if other in new:  # Spark may take the two in either order, so one is read
                        self._skip(new[other], path)
                        start = dict(self.resumed.pop(new[other].name, {}))
                    self.resumed[file.name] = start
                    positions[other] = {**match.position, "copy": True}
                    index.add(other)
                if path != group[-1]:
                    positions[path] = content.fingerprint_of(path)
                    index.add(path)

    def _skip(self, file: ListedFile, original: Path) -> None:
        self._known[file.name] = fingerprint(file, is_skipped=True)
        log.warning("%s repeats %s: its records count once.", storable(file.name), original.name)

    def _positions(self, side: str, pattern: str) -> dict[Path, Position]:
        for name, mark in self._known.items():
            is_listed = name in self._files and self._files[name].pattern == pattern
            if is_listed and mark.position is None and not mark.is_skipped:  # as in format 1
                position = {"side": side} | content.fingerprint_of(Path(name))
                self._known[name] = mark._replace(position=position)
        marks = ((Path(name), mark.position or {}) for name, mark in self._known.items())
        return {path: position for path, position in marks if position.get("side") == side}

    def skipped(self) -> list[str]:
        """Links, copies and renamed files, whose content is read under another name."""
        renamed = {name for name, mark in self._known.items() if mark.is_skipped}
        return [name for name in self._files if name in self._links or name in renamed]

    def unread(self) -> list[ListedFile]:
        seen = self._known.keys() | self._links
        return [file for name, file in self._files.items() if file.size and name not in seen]

    def changed(self) -> dict[str, FileFingerprint]:
        changed = {}
        for name, file in self._files.items():
            if name in self._links or not (mark := self._known.get(name)):
                continue
            is_touched = file.changed_at != mark.changed_at
            is_resized = file.size != mark.size
            if is_resized or (is_touched and _edge_digest(file, mark.size) != mark.edges):
                found = fingerprint(file, is_skipped=mark.is_skipped)
                changed[name] = found._replace(position=mark.position)
        return changed

    def _is_link_to_listed(self, name: str) -> bool:
        if not (path := Path(name)).is_symlink():
            return False
        return os.path.normpath(path.parent / path.readlink()) in self._files

    def _renamed(self, known: Fingerprints) -> Iterator[tuple[str, FileFingerprint]]:
        if not (new := self._files.keys() - known.keys() - self._links):
            return
        by_inode = defaultdict(list)
        for mark in known.values():
            by_inode[mark.inode].append(mark)
        for file in map(self._files.__getitem__, new):
            for mark in by_inode.get(file.inode, ()):  # a deleted file's inode is soon used again
                if file.size >= mark.size and _edge_digest(file, mark.size) == mark.edges:
                    yield file.name, mark._replace(is_skipped=True)


def matching_files(pattern: str) -> Iterator[ListedFile]:
    names = map(os.path.normpath, glob.iglob(pattern, recursive=True))  # noqa: PTH207
    return filter(None, (stat_file(name, pattern) for name in names))


def is_hidden(file: ListedFile) -> bool:
    """Spark ignores names that start with _, below the folders that the pattern names."""
    found = set(Path(file.name).parts) - set(Path(file.pattern).parts)
    return any(part.startswith("_") and "=" not in part for part in found)


def _edge_digest(file: ListedFile, size: int) -> str:
    """A digest of the start and the end of the file's first `size` bytes."""
    try:
        with Path(file.name).open("rb") as opened:
            start = opened.read(min(size, _EDGE_BYTES))
            opened.seek(max(size - _EDGE_BYTES, 0))
            return digest(start + opened.read(min(size, _EDGE_BYTES)))
    except OSError:
        return ""
