"""A part is one component of one pane, or a delta to it, as checksummed bytes."""

import json
import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from streamkpi.state.components import COMPONENTS
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Segment, Slice

_ROW_SIZE = 50  # about what a part takes besides its data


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
