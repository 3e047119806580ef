"""Kafka's messages as columns, whichever client fetched them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Headers = Sequence[tuple[str, bytes | None]]

HEADER_LISTS = pa.large_list(pa.struct({"key": pa.large_binary(), "value": pa.large_binary()}))


@dataclass(frozen=True)
class Messages:
    offsets: NDArray[np.int64]
    timestamps: NDArray[np.int64]  # in milliseconds, or -1
    leader_epochs: NDArray[np.int64]  # or -1
    keys: Any  # Arrow's large_binary
    values: Any  # likewise, with a null for a tombstone
    headers: Any  # HEADER_LISTS

    @classmethod
    def of(
        cls,
        offsets: Sequence[int],
        timestamps: Sequence[int | None],
        leader_epochs: Sequence[int | None],
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers | None],
    ) -> "Messages":
        numbers = (pa.array(each, pa.int64()) for each in (offsets, timestamps, leader_epochs))
        first, second, third = (each.fill_null(-1).to_numpy() for each in numbers)
        binary = pa.large_binary()
        lists = pa.array(headers, HEADER_LISTS)
        return cls(first, second, third, pa.array(keys, binary), pa.array(values, binary), lists)

    def __len__(self) -> int:
        return len(self.offsets)

    def take(self, rows: NDArray[np.intp]) -> "Messages":
        """The rows must be in order, with none twice."""
        if len(rows) == len(self):
            return self
        return Messages(*(column.take(rows) for column in vars(self).values()))

    def by_partition(self, partitions: NDArray[np.integer]) -> Iterator[tuple[int, "Messages"]]:
        for partition in np.unique(partitions).tolist():
            yield partition, self.take(np.flatnonzero(partitions == partition))

    def without_tombstones(self) -> "Messages":
        """A tombstone deletes a key. It is not a record."""
        if not self.values.null_count:
            return self
        return self.take(np.flatnonzero(self.values.is_valid()))

    def header(self, name: str) -> Any:
        """Each message's last header of this name, or null. None if no message has one."""
        if not len(pairs := self.headers.flatten()):
            return None
        wanted = pa.scalar(name.encode(errors="surrogatepass"), pa.large_binary())
        if not len(found := np.flatnonzero(pc.equal(pairs.field("key"), wanted))):
            return None
        latest = np.full(len(self), -1)
        np.maximum.at(latest, self.headers.value_parent_indices().to_numpy()[found], found)
        return pairs.field("value").take(pa.array(latest, mask=latest < 0))

    def header_lists(self) -> list[Headers]:
        """Each message's headers, as Python objects."""
        pairs = self.headers.flatten()
        names = [name.decode(errors="replace") for name in pairs.field("key").to_pylist()]
        flat = list(zip(names, pairs.field("value").to_pylist(), strict=True))
        ends = self.headers.value_lengths().fill_null(0).to_numpy().cumsum().tolist()
        return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]
