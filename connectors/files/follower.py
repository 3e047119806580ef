"""Keeps track of files from one poll to the next: which grew, and which moved."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from streamkpi.connectors.files import content
from streamkpi.connectors.files.copies import CopyIndex, alike_groups, opening_of
from streamkpi.connectors.files.fingerprint import TAIL_BYTES, Position
from streamkpi.connectors.files.reader import (
    FileReader,
    ListedFile,
    Pipes,
    UnreadableFile,
    name_of,
    read_errors,
    stat_file,
)
from streamkpi.connectors.files.rotation import RotationSearch, has_content, placeholder, retired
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
        config = request.config
        has_ids = config.fields.id or (config.labels and not config.labels.on)
        self._drops_repeats = bool(has_ids) or request.side == "labels"
        self._copies = CopyIndex(self._positions, may_guess=not self._drops_repeats)
        self._is_first_poll = True
        self._watched: set[Path] = set()  # the files that this read has had open
        self._seen: dict[Path, ListedFile | None] = {}  # None forces a new read
        self._held_back: dict[Path, int] = {}  # the bytes of each file's unfinished last record
        self._unreadable: set[Path] = set()
        self.needs_retry = False  # a file changed between the poll and the read

    def poll(self, listed: dict[Path, ListedFile]) -> Iterator[Batch]:
        polled_at, files = now(), self._with_rotated(listed)
        if self._is_first_poll:
            yield self._complete_fingerprints()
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
        openings = {path: "" if file.is_pipe else opening_of(path) for path, file in due.items()}
        for path in chain.from_iterable(alike_groups(openings)):
            size = due[path].size
            for batch in self._read_or_wait(path, due[path], openings[path]):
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

    def known(self) -> list[Path]:
        """The files that this source's patterns have matched."""
        patterns = set(self._patterns.values())
        return [path for path, at in self._positions.items() if at.get("pattern") in patterns]

    def forget(self, removed: set[Path]) -> Iterator[Batch]:
        """For files that their table has removed. Newer ones may hold the same records."""
        if not (read := sorted(removed.intersection(self.known()))):
            return
        missed = (
            f"{name_of(str(read[0]))} was counted, and its Delta table has since removed it. Newer "
            "files may hold the same records, which only `fields.id` would tell"
        )
        gaps = () if self._drops_repeats else (self._request.gap(missed, "count those again"),)
        yield replace(self._save(dict.fromkeys(read)), gaps=gaps)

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

    def _complete_fingerprints(self) -> Batch:
        """A store of format 1 has too few digests to know a copy by."""
        found = {
            path: (position, content.fingerprint_of(path, position.get("offset", 0)))
            for path, position in self._positions.items()
            if position.keys() & {"tail", "footer"} and not position.keys() & {"marks", "sample"}
        }
        return self._save(
            {
                path: new | old
                for path, (old, new) in found.items()
                if all(new.get(key) == old.get(key) for key in ("tail", "footer"))
            }
        )

    def _save(self, positions: Mapping[Path, Position | None]) -> Batch:
        for path, position in positions.items():
            self._positions.pop(path, None)
            if position:
                self._positions[path] = position
                self._copies.add(path)
        by_key = {self._key_of(path): position for path, position in positions.items()}
        return Batch(source=self._name, positions=by_key)

    def _follow_moves(self, listed: dict[Path, ListedFile], files: dict[Path, ListedFile]) -> Batch:
        seen = self._seen
        is_rearranged = self._is_first_poll or seen.keys() != files.keys()
        changed = [
            path
            for path in self._positions
            if seen.get(path) != files.get(path) or (is_rearranged and path not in files)
        ]
        regular = {x: self._patterns[file.pattern] for x, file in listed.items() if x.is_absolute()}
        moves = RotationSearch(self._positions, regular, self._patterns.values()).moves(changed)
        gaps = tuple(filter(None, (self._gap(path, listed[path]) for path in moves.lost)))
        moved = moves.positions
        for path in moves.lost:
            moved |= retired(path, self._positions[path])
        self._seen |= dict.fromkeys(moved)
        behind = frozenset(self._key_of(path) for path in files if seen.get(path) != files[path])
        return replace(self._save(moved), gaps=gaps, behind=behind)

    def _gap(self, path: Path, file: ListedFile) -> str | None:
        """What may have been missed of a file that was replaced. Raises if that must stop it."""
        line = self._positions[path].get("line")
        missed = (
            f"{name_of(file.name)} is not the file that was read under this name before, and no "
            "file beside it is. Whatever that one gained "
            f"{'since' if line is None else f'after line {line:,}'} was not read"
        )
        if self._drops_repeats:
            return None if content.has_last_line(path, self._positions[path]) else missed
        missed += ", and any record that the new one repeats counts again"
        # A log that was read a moment ago can have lost little, and stopping would lose more.
        if path in self._watched and line is not None:
            return missed
        return self._request.gap(missed, "count the new file from its start")

    def _read_or_wait(self, path: Path, file: ListedFile, opening: str) -> Iterator[Batch]:
        if self._positions.get(path, {}).get("spent"):
            return
        try:
            try:
                yield from self._read_unless_copy(path, file, opening)
            except FileChanged as change:
                _check_unchanged(file)
                if self._drops_repeats:
                    gap = self._gap(path, file)
                elif change.is_shorter and self._follow:
                    raise UnreadableFile(f"{name_of(file.name)} has shrunk") from None
                else:
                    gap = self._request.gap(str(change), "count all of it again")
                freed = self._save(retired(path, self._positions[path]))
                yield replace(freed, gaps=(gap,) if gap else ())
                yield from self._read_unless_copy(path, file, opening)
        except FileNotFoundError:
            self._seen[path] = None
            self.needs_retry = True
        except UnreadableFile as error:
            if not self._follow:
                raise
            self._unreadable.add(path)
            log.warning("%s. Waiting for it to change.", error)

    def _read_unless_copy(self, path: Path, file: ListedFile, opening: str) -> Iterator[Batch]:
        own, name = self._positions.get(path, {}), name_of(file.name)
        tracking: dict[str, Any] = {"pattern": self._patterns[file.pattern], "inode": file.inode}
        tracking |= {"rotated": True} if own.get("rotated") else {}
        self._watched.add(path)
        if "copy" in own and not content.tail_of(path, own):
            _check_unchanged(file)
            yield self._save({path: None})
            own = {}
        if "copy" in own and not content.has_more(path, own):
            return
        with read_errors(name):
            match = self._copies.match(path, opening)
        if match:
            other, position = match
            if not has_content(own):
                self._request.warn(f"{name} repeats {name_of(other.name)}: its records count once.")
            found = {key: x for key, x in position.items() if key not in ("rotated", "gone_at")}
            is_longer = "marks" in position and "copy" not in position
            # The original's is saved either way, so that no copy is ahead of it in the store.
            theirs = {**position, "copy": True} if is_longer else self._positions[other]
            yield self._save({path: found | tracking, other: theirs})
            if "copy" in position:
                return
        elif "copy" in own:
            yield self._save({path: placeholder(tracking["pattern"], file.changed_at)})
        # So little was there to compare that it may be a copy which has only just been begun.
        is_unsure = not (match or file.is_pipe) and (not opening or file.size < TAIL_BYTES)
        yield from self._read(path, file, tracking, is_unsure=is_unsure)

    def _read(
        self, path: Path, file: ListedFile, tracking: dict[str, Any], *, is_unsure: bool
    ) -> Iterator[Batch]:
        key = self._key_of(path)
        may_grow = (self._follow or self._request.may_grow) and not file.is_finished
        reader = FileReader(file, key, replace(self._request, may_grow=may_grow), self._pipes)
        for batch in reader.batches(self._positions.get(path)):
            if is_unsure and not has_content(self._positions.get(path)):
                _check_unchanged(file)
            if batch.positions:
                saved = self._save({path: batch.positions[key] | tracking})
                yield replace(batch, positions=saved.positions)
            else:
                yield batch
        if path.is_absolute() and path.is_file() and not has_content(self._positions.get(path)):
            waiting = self._positions.get(path) or placeholder(tracking["pattern"], file.changed_at)
            yield self._save({path: {**waiting, "inode": file.inode}})
        self._held_back[path] = reader.held_back
        if reader.held_back and not self._follow:
            name = name_of(file.name)
            log.warning("%s: its last line has not ended, so it waits for a later run.", name)

    def _key_of(self, path: Path) -> str:
        return _KEY + self._from_home(path)

    def _from_home(self, path: Path) -> str:
        path = path.relative_to(self._home) if path.is_relative_to(self._home) else path
        return quote(os.fsencode(path), safe="/ *")


def _check_unchanged(file: ListedFile) -> None:
    """Leaves a file that has changed since it was listed for the next poll."""
    if stat_file(file.name, file.pattern, is_rotated=file.is_finished) != file:
        raise FileNotFoundError from None


def _anchored(pattern: str) -> Path:
    return Path(pattern).parent.resolve() / Path(pattern).name


def _unescaped(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))
