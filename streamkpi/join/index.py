"""Finds the entry under each key.

Ids are random, so writing each change in its place would rewrite a page for every record. Instead
a checkpoint appends its changes to a journal, and they stay in memory. Once there are many, they
are written in the order of their keys, over several checkpoints, and the journal is cut.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from streamkpi.ingest.parsing.ids import KEY, Keys
from streamkpi.join.entries import Entry
from streamkpi.join.runs import Run, add_run
from streamkpi.state.checkpoint import BlobChanges
from streamkpi.store.blobs import Blobs

JOURNAL_SIZE = 32 * 2**20
_LEAST_PAGE_SIZE = 4096  # what a page counts for, so that a restart never has too many to read
FEWEST_WRITTEN = 20_000
_DELETED = b""

_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_page = msgspec.msgpack.Decoder(tuple[bytes, list[bytes]]).decode


class Index:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._recent: list[Run] = []  # the oldest first
        self._unsaved: dict[int, bytes] = {}
        self._next_page = self._journal_size = 0
        # The changes that are being written, how far that has come, and where their pages end.
        self._flushing: Run | None = None
        self._written = self._cut_at = 0
        # Replaying a change that was written already does no harm: the last one is the newest.
        for number, page in blobs.scan("journal").items():
            keys, values = _decode_page(page)
            add_run(self._recent, Run.of(np.frombuffer(keys, KEY), values))
            self._next_page = number + 1
            self._journal_size += _size_of(page)

    def edit(self, keys: Keys) -> Iterator[Entry]:
        """Yields each key's entry in turn, empty if it is new, and must be run to its end.

        It keeps what the caller makes of the entry, unless no row refers to it any more. Few
        entries are objects at one time, which keeps the garbage collector idle.
        """
        if not len(keys):
            return
        distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
        values = self._find(distinct)
        repeated = {at: _decoded(values[at]) for at in np.flatnonzero(counts > 1).tolist()}
        for at in places.tolist():
            if at in repeated:
                yield repeated[at]
            else:
                yield (entry := _decoded(values[at]))
                values[at] = _encoded(entry)
        for at, entry in repeated.items():
            values[at] = _encoded(entry)
        add_run(self._recent, Run.of(distinct, values))
        self._unsaved[self._next_page] = _encode((distinct.tobytes(), values))
        self._next_page += 1

    def stage(self, changes: BlobChanges) -> None:
        changes.values["journal"] |= self._unsaved
        arrived = sum(map(_size_of, self._unsaved.values()))
        self._unsaved = {}
        self._journal_size += arrived
        # Only if restarts have cut the writing short, time after time.
        is_overdue = self._journal_size - arrived > 1.5 * JOURNAL_SIZE
        if self._flushing is None and self._journal_size > JOURNAL_SIZE:
            self._flushing, self._recent = Run.merged(self._recent), []
            self._written, self._cut_at, self._journal_size = 0, self._next_page, 0
        if self._flushing is not None:
            # Twice as fast as changes arrive, so that these are gone before the next are due.
            share = 1 if is_overdue else 2 * arrived / JOURNAL_SIZE
            self._write(self._flushing, FEWEST_WRITTEN + int(share * len(self._flushing)), changes)

    def committed(self) -> None:
        if self._flushing is not None and self._written >= len(self._flushing):
            self._flushing = None

    def _find(self, keys: Keys) -> list[Any]:
        values = np.full(len(keys), None)
        unknown = np.arange(len(keys))
        for run in filter(None, [*reversed(self._recent), self._flushing]):
            are_here, found = run.find(keys[unknown])
            values[unknown[are_here]] = found
            unknown = unknown[~are_here]
        wanted = keys[unknown].tolist()
        if stored := self._blobs.get("entries", wanted):
            values[unknown] = np.fromiter(map(stored.get, wanted), object, len(wanted))
        return list(values.tolist())

    def _write(self, run: Run, count: int, changes: BlobChanges) -> None:
        some = slice(self._written, self._written + count)
        values = [value or None for value in run.values[some].to_numpy(zero_copy_only=False)]
        changes.values["entries"].update(zip(run.keys[some].tolist(), values, strict=True))
        self._written = min(some.stop, len(run))
        if self._written == len(run):
            changes.dropped.append(("journal", 0, self._cut_at))


def _decoded(data: bytes | None) -> Entry:
    return _decode_entry(data) if data else Entry()


def _encoded(entry: Entry) -> bytes:
    return _encode(entry) if entry.rows or entry.marker is not None else _DELETED


def _size_of(page: bytes) -> int:
    return max(len(page), _LEAST_PAGE_SIZE)
