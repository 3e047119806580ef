"""A part is one component of one pane, or a delta to it, as checksummed bytes."""

import json
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from streamkpi.state.components import COMPONENTS
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Segment, Slice
from streamkpi.threads import map_on_two_threads

_ROW_SIZE = 50  # about what a part takes besides its data
_LARGE, _CHUNK_SIZE = 2**13, 2**21

T = TypeVar("T")


class NewerComponent(ValueError):
    pass


class Part(NamedTuple):
    start: int
    segment: str  # its fields, as JSON
    value: str  # the slice's key
    component: str
    version: int
    crc: int
    data: bytes

    @classmethod
    def of(cls, start: int, which: Slice, component: str, version: int, data: bytes) -> "Part":
        address = start, segment_key(which.fields), which.key, component, version
        return cls(*address, _checksum(*address, data), data)

    @property
    def slice(self) -> Slice:
        return _slice(self.segment, self.value)

    @property
    def size(self) -> int:
        return _ROW_SIZE + len(self.data)

    def add_to(self, pane: Pane) -> None:
        """Raises ValueError if the part cannot be read."""
        name, version, crc, data = self[3:]
        if not isinstance(data, bytes) or crc != _checksum(*self[:5], data):
            raise ValueError("a pane's checksum does not match")
        kind = COMPONENTS.get(name.partition(" ")[0])
        if not kind or version > kind.VERSION:
            raise NewerComponent(f"version {version} of the component {name!r}")
        try:
            pane.component(name).load(data, version)
        except (TypeError, struct.error) as error:
            raise ValueError(error) from None


def parts_of(start: int, which: Slice, pane: Pane) -> Iterator[Part]:
    for name, component in pane.components.items():
        yield Part.of(start, which, name, component.VERSION, component.dump())


def in_chunks(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """A few megabytes of items at a time, so that a long range is never all in memory."""
    chunk: list[T] = []
    size = 0
    for item in items:
        chunk.append(item)
        if (size := size + size_of(item)) >= _CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def map_runs(work: Callable[[list[Part]], T], runs: Sequence[list[Part]]) -> list[T]:
    """On two threads if the parts are large. Small ones are read with the GIL held."""
    if sum(len(part.data) - _LARGE for run in runs for part in run) > 0:
        return map_on_two_threads(work, runs)
    return list(map(work, runs))


@lru_cache(1024)
def segment_key(segment: Segment) -> str:
    return json.dumps(segment)


@lru_cache(2**14)
def _slice(segment: str, value: str) -> Slice:
    return Slice.from_key(tuple(json.loads(segment)), value)


def _checksum(
    start: int, segment: str, value: str, component: str, version: int, data: bytes
) -> int:
    address = f"{start}\0{segment}\0{value}\0{component}\0{version}"
    return zlib.crc32(data, zlib.crc32(address.encode()))
