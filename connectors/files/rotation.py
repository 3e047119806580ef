"""Finds the files that were read before, once they are renamed, copied aside or compressed.

A file is identified by its content, through these keys of its position:

- `head` and `tail`: digests of a text's first bytes, and of those before its `offset`;
- `footer`: the digest of a Parquet file's footer.

The other keys say how it is followed:

- `pattern`: what first matched it. A source with that pattern reads it under any later name;
- `rotated`: it has had another name, and `spent`: it holds nothing unread;
- `after`: nothing is read under this name yet, so any rotation newer than this is unread too;
- `gone_at`: when the search for it ended.
"""

import io
import logging
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from pyarrow import ArrowException

from streamkpi.connectors.files.streams import ByteStream, as_utf8_lines, decompressed
from streamkpi.connectors.files.text import digest, tail_before
from streamkpi.connectors.formats.tables import footer_of, is_parquet
from streamkpi.errors import SourceError
from streamkpi.times import DAY, now

Position = Mapping[str, Any]

_UNREADABLE = (OSError, EOFError, ValueError, zlib.error, ArrowException, SourceError)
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
        listed: Collection[Path] = (),
        patterns: Collection[str] = (),
    ) -> None:
        self._positions, self._listed, self._patterns = positions, listed, patterns
        self._heads, self._folders = cache(_head_of), cache(_files_in)

    def moves(self, changed: Collection[Path]) -> Moves:
        """Where the content of each of the `changed` paths has moved, if it has."""
        positions, moves = self._positions, Moves()
        known = {path for path in positions if has_content(positions[path])}
        displaced = [p for p in changed if p in known and not self._begins_as(p, positions[p])]
        taken, found = known.difference(displaced), {}
        for path in displaced:
            if new := self._find(path, taken):
                place, found[place] = new
                taken.add(place)
                moves.positions[path] = self._vacated(path, place)
            else:
                self._mark_not_found(path, moves)
        moves.positions |= found
        moves.lost = [path for path in moves.lost if path not in found]
        for path in changed:
            position = moves.positions.get(path, positions[path])
            if position and not has_content(position):
                self._find_missed_rotations(path, position, taken, moves)
        return moves

    def original_of(self, path: Path) -> Path | None:
        """The file that this one is a copy of, as between logrotate's copying and truncating."""
        for original in _originals(path):
            position = self._positions.get(original)
            if position and has_content(position) and self._position_in(path, original):
                return original
        return None

    def _begins_as(self, path: Path, position: Position) -> bool:
        size, known = position.get("head") or (None, position["footer"])
        return bool(self._heads(path, size) == known)

    def _position_in(self, place: Path, path: Path) -> Position | None:
        """The position for `place`, if that file holds what was read at `path`."""
        position = self._positions[path]
        if not self._begins_as(place, position):
            return None
        tail = _tail_of(place, position) if "tail" in position else None
        if tail == position.get("tail"):
            return {**position, "rotated": True}
        if tail is None and path in _originals(place):
            # Lines came between the copy and the truncation, and have been read.
            return {"head": position["head"], "rotated": True, "spent": True}
        return None

    def _is_followed(self, path: Path) -> bool:
        return path in self._listed or self._positions[path].get("pattern") in self._patterns

    def _find(self, path: Path, taken: Collection[Path]) -> tuple[Path, Position] | None:
        stem = _SEPARATOR.split(path.name)[0]
        beside = self._folders(path.parent) if self._is_followed(path) else []
        for place in [*self._listed, *(each for each in beside if stem in each.name)]:
            if place not in taken and (position := self._position_in(place, path)):
                if stem not in place.name:
                    log.warning(
                        "%s holds what %s did, so that is not read again.", place, path.name
                    )
                return place, position
        return None

    def _vacated(self, path: Path, place: Path) -> Position | None:
        position = self._positions[path]
        if position.get("rotated") or "pattern" not in position:
            return None
        return placeholder(position["pattern"], _changed_at(place))

    def _mark_not_found(self, path: Path, moves: Moves) -> None:
        position = self._positions[path]
        if position.get("rotated") and path.exists():
            moves.positions[path] = None  # a later rotation has taken its name
        elif path in self._listed:
            if _size(path):  # an empty file may be about to be written again as it was
                moves.lost.append(path)
        elif self._is_followed(path):
            # The search ends, but for a while the file is recognised if it comes back.
            known = {key: value for key, value in position.items() if key != "pattern"}
            moves.positions[path] = known | {"gone_at": now()}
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
            is_rotation = not is_known and rotation.fullmatch(other.name)
            if is_rotation and _changed_at(other) > position["after"]:
                moves.positions[other] = {"pattern": pattern, "rotated": True}
        # A name that is given in full is sure to be used again.
        if not path.exists() and PurePath(pattern).name != quote(os.fsencode(path.name), " "):
            moves.positions[path] = None


def has_content(position: Position | None) -> bool:
    return bool(position and position.keys() & {"head", "footer"})


def placeholder(pattern: str, changed_at: int) -> Position:
    return {"pattern": pattern, "after": changed_at}


def _originals(path: Path) -> list[Path]:
    """The names that this one may be a copy of: app.log, for app.log.1.gz or app-old.log."""
    starts = [path.name[: match.start()] for match in _SEPARATOR.finditer(path.name)]
    suffix = PurePath(re.sub(f"{_COMPRESSED}$", "", path.name)).suffix
    names = (start + end for start in starts for end in ("", suffix))
    return [path.with_name(name) for name in names if name != path.name]


def _rotations_of(path: Path) -> re.Pattern[str]:
    """Names that are surely a rotation's, as app.log.1 is. app-2.log may be another program's."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    dated = r"[._-][0-9]{4}-?[0-9]{2}[0-9T._-]*"
    return re.compile(
        rf"({name}[._-][0-9][0-9T._-]*|{stem}(\.[0-9]+|{dated}){suffix}){_COMPRESSED}?"
    )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[io.FileIO, ByteStream]]:
    if not path.is_file():  # opening a named pipe would wait for its writer
        raise FileNotFoundError
    with io.FileIO(path) as file:
        yield file, decompressed(ByteStream(file.read, file), str(path))


def _head_of(path: Path, size: int | None) -> str | None:
    """The digest of a text's first bytes, or with no size, of a Parquet file's footer."""
    with suppress(*_UNREADABLE), _opened(path) as (file, stream):
        if size is not None:
            return digest(as_utf8_lines(stream).peek(size))
        if is_parquet(stream):
            return footer_of(file if stream.is_file else io.BytesIO(stream.peek(2**62)))
    return None


def _tail_of(path: Path, position: Position) -> str | None:
    """The digest of the bytes before the position. None if the file is shorter than that."""
    try:
        with _opened(path) as (_, stream):
            tail = tail_before(as_utf8_lines(stream), position["offset"])
    except _UNREADABLE:
        return ""
    return None if tail is None else digest(tail)


def _files_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _changed_at(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
