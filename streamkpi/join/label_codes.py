"""The join keeps each label as a code of 64 bits: a number's own, or a digest of its classes.

Each window has the classes behind the digests that it holds, so they go when it does.
"""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.hash_index import grouped
from streamkpi.config.schema import Config
from streamkpi.join.arrays import PLACE_BITS, Addresses
from streamkpi.join.digests import digests_of_column
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.plain import as_plain, from_plain
from streamkpi.state.checkpoint import BlobChanges
from streamkpi.state.tables import role_types
from streamkpi.store.blobs import Blobs

Codes = NDArray[np.uint64]

_TABLE = "join_classes"  # by a window's number and a code
_MOST_CACHED = 2**16


class LabelCodes:
    def __init__(self, blobs: Blobs, config: Config) -> None:
        self._blobs, self._like = blobs, role_types(config)["y_true"]
        self._has_classes = isinstance(self._like, ClassRows)
        self._classes: dict[int, Any] = {}  # by code: all that are unsaved, and a cache
        self._kept: set[tuple[int, int]] = set()
        self._changes = BlobChanges()

    def encode(self, column: Any) -> Codes:
        if not self._has_classes:
            return (np.asarray(column, np.float64) + 0.0).view(np.uint64)  # -0.0 is zero
        order, edges = grouped(codes := digests_of_column(column, len(column)))
        firsts = order[edges[:-1]]
        self._classes.update(zip(codes[firsts].tolist(), as_plain(column[firsts]), strict=True))
        return codes

    def encode_plain(self, values: list[Any]) -> Codes:
        return self.encode(from_plain(values, self._like))

    def decode(self, addresses: Addresses, codes: Codes) -> Any:
        """Here and below, an address says which window holds the code."""
        if not self._has_classes:
            return codes.view(np.float64).astype(self._like.dtype)
        self.load(addresses, codes)
        distinct, places = np.unique(codes, return_inverse=True)
        return from_plain([self._classes[code] for code in distinct.tolist()], self._like)[places]

    def classes_of(self, code: int) -> Any:
        """The label behind a code that was encoded or loaded since the last checkpoint."""
        return self._classes[code]

    def load(self, addresses: Addresses, codes: Codes) -> None:
        """Makes stored codes known, so that another window can keep them."""
        pairs = self._pairs(addresses, codes)
        keys = {_key(*pair): pair[1] for pair in pairs if pair[1] not in self._classes}
        if len(found := self._blobs.get(_TABLE, sorted(keys))) < len(keys):
            raise self._blobs.damaged("the classes of a label are missing")
        self._classes |= {keys[key]: msgspec.msgpack.decode(data) for key, data in found.items()}

    def keep(self, addresses: Addresses, codes: Codes) -> None:
        for pair in set(self._pairs(addresses, codes)) - self._kept:
            self._kept.add(pair)
            data = msgspec.msgpack.encode(self._classes[pair[1]])
            self._changes.values[_TABLE][_key(*pair)] = data

    def drop(self, number: int) -> None:
        if self._has_classes:
            self._changes.dropped.append((_TABLE, _key(number, 0), _key(number + 1, 0)))

    def stage(self, changes: BlobChanges) -> None:
        changes.values[_TABLE] |= self._changes.values[_TABLE]
        changes.dropped += self._changes.dropped
        self._changes = BlobChanges()

    def committed(self) -> None:
        if len(self._classes) + len(self._kept) > _MOST_CACHED:
            self._classes.clear()
            self._kept.clear()

    def _pairs(self, addresses: Addresses, codes: Codes) -> list[tuple[int, int]]:
        """The distinct pairs of a window's number and a code."""
        if not self._has_classes:
            return []
        pairs = np.stack(((addresses >> PLACE_BITS).view(np.uint64), codes), axis=1)
        order, edges = grouped(pairs.view("V16").ravel())
        return list(map(tuple, pairs[order[edges[:-1]]].tolist()))


def _key(number: int, code: int) -> bytes:
    return number.to_bytes(4) + code.to_bytes(8)
