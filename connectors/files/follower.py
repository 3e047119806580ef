"""Keeps track of files from one poll to the next: which grew, and which moved."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from streamkpi.connectors.files.reader import (
    FileReader,
    ListedFile,
    Pipes,
    UnreadableFile,
    name_of,
    stat_file,
)
from streamkpi.connectors.files.rotation import RotationSearch, has_content, placeholder
from streamkpi.connectors.files.text import FileChanged
from streamkpi.ingest.source import Batch, ReadRequest
from streamkpi.times import now

_KEY = "file:"

log = logging.getLogger("streamkpi")


class Follower:
    """Holds the state of one read of a FileSource."""

    def __init__(
        self, name: str, patterns: list[str], request: ReadRequest, pipes: Pipes, *, follow: bool
    ) -> None:
        self._pipes = pipes
        self._name, self._request, self._follow = name, request, follow
        self._home = request.home.resolve()
        self._patterns = {pattern: self._from_home(_anchored(pattern)) for pattern in patterns}
        self._positions: dict[Path, Any] = {
            self._home / _unescaped(key.removeprefix(_KEY)): position
            for key, position in request.positions.items()
            if key.startswith(_KEY)
        }
        self._is_first_poll = True
        self._seen: dict[Path, ListedFile | None] = {}  # None forces a new read
        self._held_back: dict[Path, int] = {}  # the bytes of each file's unfinished last record
        self._unreadable: set[Path] = set()
        self.needs_retry = False  # a file changed between the poll and the read

    def poll(self, listed: dict[Path, ListedFile]) -> Iterator[Batch]:
        polled_at, files = now(), self._with_rotated(listed)
        if self._seen != files or self._is_first_poll:
            yield self._follow_moves(listed, files)
            files = self._with_rotated(listed)
        self._is_first_poll = False
        due = {path: file for path, file in files.items() if self._seen.get(path) != file}
        self._seen, self.needs_retry = dict(files), False
        self._unreadable &= files.keys() - due.keys()
        total = sum(file.size for file in files.values())
        before = sum(files[path].size for path in files.keys() - due.keys() - self._unreadable)
        behind = frozenset(map(self._key_of, due))
        for path, file in due.items():
            size = file.size
            for batch in self._read_or_wait(path, file):
                if batch.total and batch.unit == "bytes":
                    total, size = total + batch.total - size, batch.total
                share = batch.done / batch.total if batch.total else 0
                done = before + int(size * min(share, 1))
                yield replace(batch, behind=behind, done=done, total=total or None, unit="bytes")
            behind -= {self._key_of(path)}
            before += size * (path not in self._unreadable)
        is_drained = files and not (self._unreadable or self.needs_retry)
        yield Batch(
            source=self._name,
            done=before - sum(self._held_back.get(path, 0) for path in files),
            total=total or None,
            drained_at=polled_at if is_drained else None,
            is_unavailable=not files,
        )

    def _with_rotated(self, listed: dict[Path, ListedFile]) -> dict[Path, ListedFile]:
        """Adds the files that the patterns matched under an earlier name, the oldest first."""
        patterns = {stored: pattern for pattern, stored in self._patterns.items()}
        rotated = {
            path: file
            for path, position in self._positions.items()
            if position.get("pattern") in patterns
            and (position.get("rotated") or (path not in listed and has_content(position)))
            if (file := stat_file(str(path), patterns[position["pattern"]], is_rotated=True))
        }
        oldest_first = dict(sorted(rotated.items(), key=lambda item: item[1].changed_at))
        return oldest_first | {path: file for path, file in listed.items() if path not in rotated}

    def _follow_moves(self, listed: dict[Path, ListedFile], files: dict[Path, ListedFile]) -> Batch:
        seen = self._seen
        is_rearranged = self._is_first_poll or seen.keys() != files.keys()
        changed = [
            path
            for path in self._positions
            if seen.get(path) != files.get(path) or (is_rearranged and path not in files)
        ]
        regular = dict.fromkeys(path for path in listed if path.is_absolute())
        moves = RotationSearch(self._positions, regular, self._patterns.values()).moves(changed)
        gaps = tuple(self._gap(path, listed[path], was_watched=path in seen) for path in moves.lost)
        moved = moves.positions | dict.fromkeys(moves.lost)
        for path, position in moved.items():
            self._positions.pop(path, None)
            self._positions |= {path: position} if position else {}
            self._seen[path] = None
        positions = {self._key_of(path): position for path, position in moved.items()}
        behind = frozenset(self._key_of(path) for path in files if seen.get(path) != files[path])
        return Batch(source=self._name, positions=positions, gaps=gaps, behind=behind)

    def _gap(self, path: Path, file: ListedFile, *, was_watched: bool) -> str:
        line = self._positions[path].get("line")
        missed = (
            f"{name_of(file.name)} is not the file that was read under this name before, and no "
            "file beside it is. Whatever that one gained "
            f"{'since' if line is None else f'after line {line:,}'} was not read, and any record "
            "that the new one repeats counts again"
        )
        # A log that was read a moment ago can have lost little, and stopping would lose more.
        if was_watched and line is not None:
            return missed
        return self._request.gap(missed, "count the new file from its start")

    def _read_or_wait(self, path: Path, file: ListedFile) -> Iterator[Batch]:
        position = self._positions.get(path)
        if not has_content(position) and (
            original := RotationSearch(self._positions).original_of(path)
        ):
            name = name_of(file.name)
            self._request.warn(f"{name} is a copy of {original.name}, so it is passed over.")
            return
        if position and position.get("spent"):
            return
        try:
            try:
                yield from self._read(path, file, position)
            except FileChanged as change:
                if stat_file(file.name, file.pattern, is_rotated=file.is_finished) != file:
                    raise FileNotFoundError from None
                if change.is_shorter and self._follow:
                    raise UnreadableFile(f"{name_of(file.name)} has shrunk") from None
                gap = self._request.gap(str(change), "count all of it again")
                yield Batch(source=self._name, positions={self._key_of(path): None}, gaps=(gap,))
                yield from self._read(path, file, None)
        except FileNotFoundError:
            self._seen[path] = None
            self.needs_retry = True
        except UnreadableFile as error:
            if not self._follow:
                raise
            self._unreadable.add(path)
            log.warning("%s. Waiting for it to change.", error)

    def _read(self, path: Path, file: ListedFile, position: Any) -> Iterator[Batch]:
        key = self._key_of(path)
        marks: dict[str, Any] = {"pattern": self._patterns[file.pattern]}
        marks |= {"rotated": True} if position and position.get("rotated") else {}
        may_grow = (self._follow or self._request.may_grow) and not file.is_finished
        reader = FileReader(file, key, replace(self._request, may_grow=may_grow), self._pipes)
        for batch in reader.batches(position):
            if batch.positions:
                self._positions[path] = batch.positions[key] | marks
                yield replace(batch, positions={key: self._positions[path]})
            else:
                yield batch
        if path.is_absolute() and path.is_file() and path not in self._positions:
            self._positions[path] = placeholder(marks["pattern"], file.changed_at)
            yield Batch(source=self._name, positions={key: self._positions[path]})
        self._held_back[path] = reader.held_back
        if reader.held_back and not self._follow:
            name = name_of(file.name)
            log.warning("%s: its last line has not ended, so it waits for a later run.", name)

    def _key_of(self, path: Path) -> str:
        return _KEY + self._from_home(path)

    def _from_home(self, path: Path) -> str:
        path = path.relative_to(self._home) if path.is_relative_to(self._home) else path
        return quote(os.fsencode(path), safe="/ *")


def _anchored(pattern: str) -> Path:
    return Path(pattern).parent.resolve() / Path(pattern).name


def _unescaped(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))
