"""A part of a pane as the store keeps it: bytes, with checksums."""

import zlib
from typing import NamedTuple

import msgspec

from streamkpi.alerts.profiles import Dump
from streamkpi.monitor.panes import Pane, PaneKey

_ROW_SIZE = 50  # about what a part takes besides its metrics

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode_profiles = msgspec.msgpack.Decoder(dict[str, Dump]).decode


class Part(NamedTuple):
    start: int
    field: str
    value: str
    predictions: int
    sums_crc: int
    sums: bytes
    histogram_crc: int  # of the profiles too
    histogram: bytes
    profiles: bytes

    @classmethod
    def of(cls, key: PaneKey, pane: Pane) -> "Part":
        sums, histogram = pane.metrics._dump() if pane.metrics.get("count") else (b"", b"")
        dumps = {name: profile.dump() for name, profile in pane.profiles.items()}
        profiles = _encode(dumps) if dumps else b""
        sums_crc, histogram_crc = _checksums(key, pane.predictions, sums, histogram, profiles)
        return cls(*key, pane.predictions, sums_crc, sums, histogram_crc, histogram, profiles)

    def add_to(self, pane: Pane, *, with_profiles: bool = True) -> None:
        found = _checksums(self.key, self.predictions, self.sums, self.histogram, self.profiles)
        if found != (self.sums_crc, self.histogram_crc):
            raise ValueError("a pane's checksum does not match")
        if self.sums:
            pane.metrics._merge_dump(self.sums, self.histogram)
        pane.predictions += self.predictions
        if self.profiles and with_profiles:
            for name, dump in _decode_profiles(self.profiles).items():
                pane.profile(name).merge_dump(dump)

    @property
    def key(self) -> PaneKey:
        return PaneKey(self.start, self.field, self.value)

    @property
    def size(self) -> int:
        return _ROW_SIZE + len(self.sums) + len(self.histogram) + len(self.profiles)


def _checksums(
    key: PaneKey, predictions: int, sums: bytes, histogram: bytes, profiles: bytes
) -> tuple[int, int]:
    label = f"{key.start}\0{key.field}\0{key.value}\0{predictions}"
    return zlib.crc32(sums, zlib.crc32(label.encode())), zlib.crc32(profiles, zlib.crc32(histogram))
