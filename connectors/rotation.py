"""Finds the files that were read before, once they are renamed, copied aside or compressed.

A file is known by its content: its first bytes, and those before its saved position.
"""

import io
import os
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from streamkpi.connectors.streams import Stream, as_text, unpacked
from streamkpi.connectors.tables import footer_of, is_parquet
from streamkpi.connectors.text_files import digest, tail_before
from streamkpi.errors import SourceError

__all__: list[str] = []

Position = Mapping[str, Any]

_UNREADABLE = (OSError, EOFError, ValueError, zlib.error, SourceError)


@dataclass
class Moves:
    positions: dict[Path, Position | None] = field(default_factory=dict)
    lost: list[Path] = field(default_factory=list)  # another file has the name, and it is nowhere


class Search:
    """One look at the disk. `patterns` are those whose files are followed under any name."""

    def __init__(
        self,
        positions: Mapping[Path, Position],
        listed: Collection[Path],
        patterns: Collection[str],
    ) -> None:
        self._positions, self._listed, self._patterns = positions, listed, patterns
        self._heads = cache(_head_of)

    def moves(self, suspects: Collection[Path]) -> Moves:
        """Where the content of the `suspects` has gone, if it is no longer there."""
        positions, moves = self._positions, Moves()
        displaced = [path for path in suspects if not self.begins_as(path, positions[path])]
        settled = positions.keys() - displaced
        found: dict[Path, Position] = {}
        for path in displaced:
            is_followed = path in self._listed or positions[path].get("pattern") in self._patterns
            places = [*self._listed, *(_siblings(path) if is_followed else [])]
            free = (place for place in places if place not in settled and place not in found)
            if new := self._find(path, free):
                moves.positions[path] = None
                found |= new
            elif is_followed:
                self._give_up(path, moves)
        moves.positions |= found
        moves.lost = [path for path in moves.lost if path not in found]
        if displaced or any(path not in positions for path in self._listed):
            moves.positions |= self._rotated_unseen({**positions, **moves.positions})
        return moves

    def begins_as(self, path: Path, position: Position) -> bool:
        if "head" not in position and "footer" not in position:
            return path.exists()
        size, known = position.get("head") or (None, position["footer"])
        return bool(self._heads(path, size) == known)

    def _find(self, path: Path, places: Iterator[Path]) -> dict[Path, Position]:
        position = self._positions[path]
        if "head" not in position and "footer" not in position:
            return {}
        for place in (place for place in places if self.begins_as(place, position)):
            tail = _tail_of(place, position) if "tail" in position else None
            if tail == position.get("tail"):
                return {place: {**position, "rotated": True}}
            if tail is None and _is_named_after(place, path):
                # Lines came between the copy and the truncation, and have been read.
                return {place: {"head": position["head"], "rotated": True, "spent": True}}
        return {}

    def _give_up(self, path: Path, moves: Moves) -> None:
        position = self._positions[path]
        if path not in self._listed:
            # It is known again if it comes back, but is no longer looked for.
            moves.positions[path] = {key: at for key, at in position.items() if key != "pattern"}
        elif position.get("rotated"):
            moves.positions[path] = None
        elif _size(path):  # an empty file may be about to be written again as it was
            moves.lost.append(path)

    def _rotated_unseen(self, positions: Mapping[Path, Position | None]) -> dict[Path, Position]:
        """Files that are named as a rotated one is, and are newer: their whole life was missed."""
        unseen: dict[Path, Position] = {}
        shapes: dict[tuple[Path, str], tuple[int, Path, str]] = {}
        for path, at in positions.items():
            if at and at.get("rotated") and at.get("pattern") in self._patterns:
                newest = _changed_at(path), path, at["pattern"]
                shapes[_shape(path)] = max(newest, shapes.get(_shape(path), newest))
        for shape, (changed_at, path, pattern) in shapes.items():
            for other in _siblings(path):
                is_known = positions.get(other) or positions.get(other.with_suffix(""))
                is_new = not is_known and other not in self._listed
                if is_new and _shape(other) == shape and _changed_at(other) > changed_at > 0:
                    unseen[other] = {"pattern": pattern, "rotated": True}
        return unseen


def originals_of(path: Path) -> list[Path]:
    """The names that this one extends, as app.log.1.gz does app.log.1 and app.log."""
    ends = (match.start() for match in re.finditer(r"(?<=[^.])[._-]", path.name))
    return [path.with_name(path.name[:end]) for end in ends]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[io.FileIO, Stream]]:
    if not path.is_file():  # opening a named pipe would wait for its writer
        raise FileNotFoundError
    with io.FileIO(path) as file:
        yield file, unpacked(file, str(path))


def _head_of(path: Path, size: int | None) -> str | None:
    """The digest of a text's first bytes, or with no size, of a Parquet file's footer."""
    with suppress(*_UNREADABLE), _opened(path) as (file, stream):
        if size is not None:
            return digest(as_text(stream).peek(size))
        if is_parquet(stream):
            return footer_of(file if stream.is_file else io.BytesIO(stream.peek(2**62)))
    return None


def _tail_of(path: Path, position: Position) -> str | None:
    """None if the file is shorter than that."""
    try:
        with _opened(path) as (_, stream):
            tail = tail_before(as_text(stream), position["offset"])
    except _UNREADABLE:
        return ""
    return None if tail is None else digest(tail)


def _siblings(path: Path) -> list[Path]:
    stem = re.split(r"(?<=.)[._-]", path.name)[0]
    try:
        return [path.with_name(name) for name in sorted(os.listdir(path.parent)) if stem in name]  # noqa: PTH208
    except OSError:
        return []


def _is_named_after(path: Path, original: Path) -> bool:
    return path.parent == original.parent and path.name.startswith(original.stem)


def _shape(path: Path) -> tuple[Path, str]:
    """The same for app.log.1 and app.log.2.gz, but not for the logs of app1 and app2."""
    name = path.name.removesuffix(".gz")
    return path.parent, re.sub(r"[0-9][0-9T._-]*(?=(\.[A-Za-z]+)?$)", "0", name, count=1)


def _changed_at(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
