"""The categories that a baseline has seen. A sketch keeps only the commonest of them."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgspec

from streamkpi.analysis.fields import MISSING, OTHER

_BITS_A_NAME, _PROBES = 16, 8  # then one new name in 1,700 is taken for a known one
_FEWEST_BYTES, _MOST_BYTES = 64, 2**16
_MOST_NAMES = 100_000


class Vocabulary(msgspec.Struct, array_like=True):
    """A Bloom filter, since a rule's state is saved after every window."""

    bits: bytes
    novel: float  # the baseline's events whose category none of its other windows had

    def unseen(self, names: Iterable[str]) -> list[str]:
        bits, size = self.bits, 8 * len(self.bits)
        return [
            name
            for name in names
            if not all(bits[probe % size >> 3] >> (probe & 7) & 1 for probe in _probes(name))
        ]


class VocabularyBuilder:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self.once: dict[str, float] = {}  # the events of those that only one window had
        self._beyond_limit = 0.0

    def add_window(self, counts: Mapping[str, float]) -> None:
        for name in sorted(counts.keys() - {MISSING, OTHER}):
            if name in self._known:
                self.once.pop(name, None)
            elif len(self._known) < _MOST_NAMES:
                self._known.add(name)
                self.once[name] = counts[name]
            else:
                self._beyond_limit += counts[name]

    def add_events(self, counts: Mapping[str, float]) -> None:
        """For events without times, each of which then stands for a window."""
        self.add_window(counts)
        for name in [name for name, count in counts.items() if count > 1]:
            self.once.pop(name, None)

    def build(self) -> Vocabulary:
        length = min(max(len(self._known) * _BITS_A_NAME // 8, _FEWEST_BYTES), _MOST_BYTES)
        bits = bytearray(length)
        for probe in (probe for name in self._known for probe in _probes(name)):
            bits[probe % (8 * length) >> 3] |= 1 << (probe & 7)
        return Vocabulary(bytes(bits), sum(self.once.values()) + self._beyond_limit)


@lru_cache(2**14)
def _probes(name: str) -> tuple[int, ...]:
    digest = hashlib.blake2s(name.encode(errors="surrogatepass"), digest_size=4 * _PROBES).digest()
    return tuple(int.from_bytes(digest[at : at + 4], "little") for at in range(0, len(digest), 4))
