"""Finds the entry under each key.

Ids are random, so writing each change in its place would rewrite a page for every record. Instead
a checkpoint appends its changes to a journal, and they stay in memory. Once there are many, they
are written in the order of their keys, over several checkpoints, and the journal is cut.
"""

from collections.abc import Iterable, Mapping

import msgspec

from streamkpi.monitor.blobs import BlobChanges, Blobs
from streamkpi.monitor.join.entries import Entry

_MOST_JOURNALED = 400_000
_MOST_JOURNALED_BYTES = 48 * 2**20
_FEWEST_WRITTEN = 20_000

_encode = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_changes = msgspec.msgpack.Decoder(dict[bytes, bytes | None]).decode


class Index:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._recent: dict[bytes, bytes | None] = {}  # None where the entry was deleted
        self._unjournaled: dict[bytes, bytes | None] = {}
        self._journal: dict[int, float] = {}  # each page's share of the limit
        self._queue: list[bytes] = []  # the keys to write before the journal is cut, last first
        self._cut_at = 0
        # Replaying a change that was written already does no harm: the last one is the newest.
        for page, data in blobs.scan("journal").items():
            self._recent |= (changes := _decode_changes(data))
            self._journal[page] = _share(len(changes), len(data))

    def load(self, keys: Iterable[bytes]) -> dict[bytes, Entry]:
        """An entry for every key, which is empty for a new one."""
        recent, wanted = self._recent, dict.fromkeys(keys)
        stored = self._blobs.get("entries", sorted(key for key in wanted if key not in recent))
        return {
            key: _decode_entry(data) if (data := stored.get(key) or recent.get(key)) else Entry()
            for key in wanted
        }

    def store(self, entries: Mapping[bytes, Entry]) -> None:
        """Deletes those that no row refers to."""
        changes = {
            key: _encode(entry) if entry.rows or entry.marker is not None else None
            for key, entry in entries.items()
        }
        self._recent |= changes
        self._unjournaled |= changes

    def stage(self, changes: BlobChanges) -> None:
        page = max(self._journal, default=self._cut_at - 1) + 1
        arrived = 0.0
        if self._unjournaled:
            changes.values["journal"][page] = data = _encode(self._unjournaled)
            self._journal[page] = arrived = _share(len(self._unjournaled), len(data))
            self._unjournaled = {}
            page += 1
        fullness = sum(self._journal.values())
        if not self._queue and fullness > 1:
            self._queue, self._cut_at = sorted(self._recent, reverse=True), page
        if self._queue:
            # Three times as fast as they arrive, and all at once if restarts have kept it back.
            pace = _FEWEST_WRITTEN + int(3 * arrived * _MOST_JOURNALED)
            self._write(changes, len(self._queue) if fullness > 1.5 else pace)

    def saved(self, changes: BlobChanges) -> None:
        for key, data in changes.values["entries"].items():
            if self._recent.get(key, b"") is data:
                del self._recent[key]

    def _write(self, changes: BlobChanges, count: int) -> None:
        recent, keys = self._recent, self._queue[-count:]
        changes.values["entries"] |= {key: recent[key] for key in keys if key in recent}
        del self._queue[-count:]
        if not self._queue:
            changes.dropped.append(("journal", 0, self._cut_at))
            self._journal = {at: share for at, share in self._journal.items() if at >= self._cut_at}


def _share(count: int, size: int) -> float:
    return max(count / _MOST_JOURNALED, size / _MOST_JOURNALED_BYTES)
