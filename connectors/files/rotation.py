"""Finds the files that were read before, once they are renamed, copied aside or compressed.

A file is identified by the fingerprint in its position. These keys say how it is followed:

- `pattern`: what first matched it. A source with that pattern reads it under any later name;
- `inode`: tells the file that was renamed from its copies;
- `rotated`: it has had another name, and `spent`: it holds nothing unread;
- `after`: nothing is read under this name yet, so any rotation newer than this is unread too;
- `gone_at`: when the search for it ended.
"""

import logging
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePath
from urllib.parse import quote

from streamkpi.connectors.files import content
from streamkpi.connectors.files.copies import CopyIndex, is_distinctive, opening_of
from streamkpi.connectors.files.fingerprint import Position, is_same_table
from streamkpi.times import DAY, now

_SEPARATOR = re.compile(r"(?<=[^.])[._-]")
_COMPRESSED = r"(\.gz|\.zst)"
DELETED_FILE_RETENTION = 30 * DAY

log = logging.getLogger("streamkpi")


@dataclass
class Moves:
    positions: dict[Path, Position | None] = field(default_factory=dict)
    lost: list[Path] = field(default_factory=list)  # replaced by another file, and not found


class RotationSearch:
    """Finds moved files in one poll. Files that matched `patterns` are followed when renamed."""

    def __init__(
        self,
        positions: Mapping[Path, Position],
        listed: Mapping[Path, str],
        patterns: Collection[str],
    ) -> None:
        """`listed` has the pattern that matches each file now."""
        self._positions, self._listed, self._patterns = positions, listed, patterns
        self._heads, self._folders = cache(content.head_of), cache(_files_in)
        self._tables = cache(partial(content.fingerprint_of, size=0))

    def moves(self, changed: Collection[Path]) -> Moves:
        """Where the content of each of the `changed` paths has moved, if it has."""
        positions, moves = self._positions, Moves()
        known = {path for path in positions if has_content(positions[path])}
        displaced = [p for p in changed if p in known and not self._begins_as(p, positions[p])]
        copies = {path for path in known if "copy" in positions[path]}
        taken, found = known.difference(displaced, copies), {}
        for path in sorted(displaced, key=copies.__contains__):
            if place := self._find(path, taken):
                # One that was given up for gone has lost its pattern.
                followed = {"pattern": self._listed[path]} if path in self._listed else {}
                found[place] = {**followed, **positions[path], "rotated": True}
                taken.add(place)
                moves.positions[path] = self._vacated(path, place)
            elif path.exists() and (place := self._find_start(path)):
                moves.positions |= retired(path, positions[path])
                moves.positions[path] = self._vacated(path, place)
            else:
                self._mark_not_found(path, moves)
        moves.positions |= found
        moves.lost = [path for path in moves.lost if path not in found]
        for path in changed:
            position = moves.positions.get(path, positions[path])
            if position and not has_content(position):
                self._find_missed_rotations(path, position, taken | copies, moves)
        return moves

    def _begins_as(self, path: Path, position: Position) -> bool:
        if "head" in position:
            size, known = position["head"]
            return bool(self._heads(path, size) == known)
        return bool(found := self._tables(path)) and is_same_table(found, position)

    def _is_followed(self, path: Path) -> bool:
        return path in self._listed or self._positions[path].get("pattern") in self._patterns

    def _find(self, path: Path, taken: Collection[Path]) -> Path | None:
        """The file that holds what was read at `path`. Of several, the one that may hold most."""
        position = self._positions[path]
        beside = self._folders(path.parent) if self._is_followed(path) else []
        places = (x for x in dict.fromkeys([*self._listed, *beside]) if x not in taken)
        found = max(
            (place for place in places if self._holds(place, path)),
            key=lambda place: (_inode(place) == position.get("inode"), _changed_at(place)),
            default=None,
        )
        if found and _stem(path) not in found.name:
            log.warning("%s holds what %s did, so that is not read again.", found, path.name)
        return found

    def _holds(self, place: Path, path: Path) -> bool:
        position = self._positions[path]
        if not self._begins_as(place, position):
            return False
        if "tail" not in position:
            return True
        tail = content.tail_of(place, position)
        is_likely = place in self._listed or _stem(path) in place.name
        is_likely |= _inode(place) == position.get("inode")
        return bool(tail and (is_likely or is_distinctive(tail)))

    def _find_start(self, path: Path) -> Path | None:
        """A copy that lacks the last lines, which came between logrotate's copy and truncation."""
        position = self._positions[path]
        if "marks" not in position or position.get("rotated") or not self._is_followed(path):
            return None
        index, rotation = CopyIndex({path: position}), _rotations_of(path)
        for place in self._folders(path.parent):
            with suppress(*content.UNREADABLE):
                is_alike = rotation.fullmatch(place.name) and self._begins_as(place, position)
                if is_alike and index.match(place, opening_of(place)):
                    return place
        return None

    def _vacated(self, path: Path, place: Path) -> Position | None:
        position = self._positions[path]
        if position.get("rotated") or "pattern" not in position:
            return None
        return placeholder(position["pattern"], _changed_at(place))

    def _mark_not_found(self, path: Path, moves: Moves) -> None:
        position = self._positions[path]
        if position.keys() & {"rotated", "copy"} and path.exists():
            moves.positions |= retired(path, position)  # a later rotation or copy has its name
        elif path in self._listed:
            if _size(path):  # an empty file may be about to be written again as it was
                moves.lost.append(path)
        elif self._is_followed(path):
            # The search ends, but for a while the file is recognised if it comes back.
            moves.positions[path] = _gone(position)
        elif now() - position.get("gone_at", now()) > DELETED_FILE_RETENTION:
            moves.positions[path] = None

    def _find_missed_rotations(
        self, path: Path, position: Position, taken: set[Path], moves: Moves
    ) -> None:
        """Finds the files that were created with this name and rotated between two polls."""
        pattern = position.get("pattern", "")
        if pattern not in self._patterns:
            return
        rotation = _rotations_of(path)
        for other in self._folders(path.parent) if "after" in position else []:
            is_known = other in taken or other in self._listed or other in moves.lost
            # A deleted file's inode is soon used again, so the name must end alike too.
            is_renamed = other.suffix == path.suffix and _inode(other) == position.get("inode")
            is_rotation = other != path and (is_renamed or rotation.fullmatch(other.name))
            if is_rotation and not is_known and _changed_at(other) > position["after"]:
                moves.positions[other] = {"pattern": pattern, "rotated": True}
        # A name that is given in full is sure to be used again.
        if not path.exists() and PurePath(pattern).name != quote(os.fsencode(path.name), " "):
            moves.positions[path] = None


def has_content(position: Position | None) -> bool:
    return bool(position and position.keys() & {"head", "footer"})


def placeholder(pattern: str, changed_at: int) -> Position:
    return {"pattern": pattern, "after": changed_at}


def retired(path: Path, position: Position) -> dict[Path, Position | None]:
    """Frees the path. The position moves to one that no file can have, to know its copies by."""
    if "copy" in position or "spent" in position:
        return {path: None}
    return {
        path: None,
        path / (position.get("tail") or position["footer"]) / path.name: _gone(position),
    }


def _gone(position: Position) -> Position:
    return {key: value for key, value in position.items() if key != "pattern"} | {"gone_at": now()}


def _stem(path: Path) -> str:
    return _SEPARATOR.split(path.name)[0]


def _rotations_of(path: Path) -> re.Pattern[str]:
    """Names that are surely a rotation's, as app.log.1 is. app-2.log may be another program's."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    dated = r"[._-][0-9]{4}-?[0-9]{2}[0-9T._-]*"
    return re.compile(
        rf"({name}[._-][0-9][0-9T._-]*|{stem}(\.[0-9]+|{dated}){suffix}){_COMPRESSED}?"
    )


def _files_in(folder: Path) -> list[Path]:
    """Without SQLite's files, since closing one would drop this process's locks on it."""
    with suppress(OSError):
        paths = sorted(folder.iterdir())
        databases = {path.name[:-4] for path in paths if path.name.endswith(("-wal", "-shm"))}
        return [x for x in paths if databases.isdisjoint((x.name, x.name.rpartition("-")[0]))]
    return []


def _inode(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_ino
    return 0


def _changed_at(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
