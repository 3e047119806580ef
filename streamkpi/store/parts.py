"""A part of a pane as the store keeps it: bytes, with checksums."""

import zlib
from typing import NamedTuple

import msgspec

from streamkpi.alerts.profiles import Dump
from streamkpi.analysis.ledger import LedgerDump
from streamkpi.state.panes import Extra, Pane, PaneKey

_ROW_SIZE = 50  # about what a part takes besides its metrics


class _Extras(msgspec.Struct, omit_defaults=True):
    profiles: dict[str, Dump] = {}
    ledgers: dict[str, LedgerDump] = {}
    scores: LedgerDump | None = None
    comparisons: dict[str, tuple[bytes, bytes]] = {}

    @classmethod
    def of(cls, pane: Pane) -> "_Extras":
        return cls(
            {name: profile.dump() for name, profile in pane.profiles.items()},
            {name: ledger.dump() for name, ledger in pane.ledgers.items()},
            pane.scores.dump() if pane.scores else None,
            {name: comparison.dump() for name, comparison in pane.comparisons.items()},
        )

    def add_to(self, pane: Pane, wanted: Extra) -> None:
        for name, profile in self.profiles.items() if Extra.PROFILES in wanted else ():
            pane.profile(name).merge_dump(profile)
        for name, ledger in self.ledgers.items() if Extra.LOSSES in wanted else ():
            pane.ledger(name).merge_dump(ledger)
        if self.scores and Extra.SCORES in wanted:
            pane.ledger_of_scores().merge_dump(self.scores)
        for name, dump in self.comparisons.items() if Extra.COMPARISONS in wanted else ():
            pane.comparison(name).load(*dump)


_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode_extras = msgspec.msgpack.Decoder(_Extras).decode


class Part(NamedTuple):
    start: int
    field: str
    value: str
    predictions: int
    sums_crc: int
    sums: bytes
    histogram_crc: int
    histogram: bytes
    extras_crc: int
    extras: bytes

    @classmethod
    def of(cls, key: PaneKey, pane: Pane) -> "Part":
        sums, histogram = pane.metrics.dump() if pane.metrics.get("count") else (b"", b"")
        has_extras = pane.profiles or pane.ledgers or pane.scores or pane.comparisons
        extras = _encode(_Extras.of(pane)) if has_extras else b""
        crcs = _checksums(key, pane.predictions, sums, histogram, extras)
        return cls(*key, pane.predictions, crcs[0], sums, crcs[1], histogram, crcs[2], extras)

    def add_to(self, pane: Pane, wanted: Extra) -> None:
        found = _checksums(self.key, self.predictions, self.sums, self.histogram, self.extras)
        if found != (self.sums_crc, self.histogram_crc, self.extras_crc):
            raise ValueError("a pane's checksum does not match")
        if self.sums:
            pane.metrics.merge_dump(self.sums, self.histogram)
        pane.predictions += self.predictions
        if self.extras and wanted:
            _decode_extras(self.extras).add_to(pane, wanted)

    @property
    def key(self) -> PaneKey:
        return PaneKey(self.start, self.field, self.value)

    @property
    def size(self) -> int:
        return _ROW_SIZE + len(self.sums) + len(self.histogram) + len(self.extras)


def _checksums(
    key: PaneKey, predictions: int, sums: bytes, histogram: bytes, extras: bytes
) -> tuple[int, int, int]:
    label = f"{key.start}\0{key.field}\0{key.value}\0{predictions}"
    return zlib.crc32(sums, zlib.crc32(label.encode())), zlib.crc32(histogram), zlib.crc32(extras)
