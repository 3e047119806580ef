"""What is shuffled to the join's buckets: blocks of columns, so that Spark moves few rows."""

import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from streamkpi.config.features import Features
from streamkpi.config.rules import PREDICTION
from streamkpi.config.schema import Config
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.ingest.events import Events, FieldValues
from streamkpi.ingest.parsing.ids import OF_AN_ID, Ids
from streamkpi.join.digests import NO_DIGEST, Digests, digests_of_keys
from streamkpi.join.format1.ids import in_format_1
from streamkpi.metrics.task import TASKS
from streamkpi.state import column_blocks
from streamkpi.state.column_blocks import Table
from streamkpi.state.tables import TableCodec, feature_in
from streamkpi.state.thresholds import Thresholds
from streamkpi.store.parts import in_chunks

Routed: TypeAlias = Iterator[tuple[int, bytes]]  # each goes to a bucket, or to a shard of panes
Order: TypeAlias = tuple[int, str, int]  # how far its partition had come, its name, and a count

# Columns, besides a prediction's own. Those that start with @ are never a field's.
JOIN_ID, OWN_ID, DIGEST = "@join id", "@own id", "@digest"
TIMES, DATED, LABEL = "@time", "@dated", "@label"


class EntryKind(IntEnum):
    """In the order that a bucket takes them."""

    TICK = 0  # every bucket gets one in each batch
    RESULT = 1  # a partial result, which only passes through
    # From the checkpoint of the first release.
    OLD_SERVED = 2  # labels that have met a prediction
    OLD_PREDICTIONS = 3
    OLD_UNMATCHED = 4
    OLD_IDS = 5
    # New records.
    PREDICTIONS = 6
    LABELS = 7


OLD_KINDS = [kind for kind in EntryKind if kind.name.startswith("OLD")]


class Entry(msgspec.Struct, array_like=True):
    kind: EntryKind
    order: Order = 0, "", 0
    size: int = 0
    block: memoryview = memoryview(b"")

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)


_decode = msgspec.msgpack.Decoder(Entry).decode


def digests_of_join_ids(ids: Ids) -> Digests:
    """They choose the bucket. An id goes to the same bucket as its form in format 1."""
    return digests_of_keys(in_format_1(ids).keys())


def digests_of_own_ids(ids: Ids) -> Digests:
    return np.where(ids.is_filled, digests_of_keys(ids.keys(OF_AN_ID)), NO_DIGEST)


def routed(kind: EntryKind, table: Table, digests: Digests, buckets: int, order: Order) -> Routed:
    """An entry for each bucket that gets some of the rows. They stay in order."""
    chosen = (digests % np.uint64(buckets)).astype(np.min_scalar_type(buckets))
    used, sizes = np.unique(chosen, return_counts=True)
    ordered = column_blocks.rows_of(table, np.argsort(chosen, kind="stable"))
    blocks = column_blocks.pack(ordered, [0, *np.cumsum(sizes).tolist()]) if len(used) else []
    for bucket, size, block in zip(used.tolist(), sizes.tolist(), blocks, strict=True):
        yield bucket, Entry(kind, order, size, memoryview(block)).pack()


def result_entry(task: ExecutorTask) -> bytes:
    """Takes all that the task has counted."""
    ((_, data),) = task.flush()
    return Entry(EntryKind.RESULT, block=memoryview(data)).pack()


class PredictionCodec:
    """Keeps all of a new prediction, which is more than waits for its label."""

    def __init__(self, config: Config) -> None:
        self._codec, self._task = TableCodec(config, Thresholds()), TASKS[config.task]
        sketched = (features := Features(config)).sketched()
        self._has_prediction = PREDICTION in sketched
        self._others = [x for x in sketched if x != PREDICTION and x not in features]

    def table_of(self, events: Events) -> Table:
        table = self._codec.table_of(events) | {TIMES: events.times}
        for name in filter(events.features.__contains__, self._others):
            values = events.features[name]
            table |= {f"numbers {name}": values.numbers, f"categories {name}": values.categories}
        return {name: column for name, column in table.items() if column is not None}

    def events_of(self, table: Table) -> Events:
        events = self._codec.events_of(table, table[TIMES], None)
        columns, size = {"y_true": None, **events.columns}, len(events)
        features = {**events.features, **{x: feature_in(table, x, size) for x in self._others}}
        if self._has_prediction:
            features = {PREDICTION: FieldValues(*self._task.prediction(columns)), **features}
        labelled = np.zeros(size, np.bool_)
        return replace(events, columns=columns, features=features, labelled=labelled, are_new=True)


class _Spooled(NamedTuple):
    kind: EntryKind
    order: Order
    checksum: int  # breaks ties, since each attempt at a batch gets the entries in another order
    at: int
    length: int
    size: int


class EntrySpool:
    """Puts a bucket's entries in order. They wait on disk, since a backlog is one batch."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(2**24, dir=str(folder))  # noqa: SIM115
        self._spooled: list[_Spooled] = []

    def add(self, entries: Iterable[bytes]) -> None:
        for entry in map(_decode, entries):
            at, length = self._file.tell(), self._file.write(entry.block)
            place = entry.kind, entry.order, zlib.crc32(entry.block)
            self._spooled.append(_Spooled(*place, at, length, entry.size))

    def results(self) -> Iterator[bytes]:
        return (self._read(each) for each in self._spooled if each.kind == EntryKind.RESULT)

    def tables(self, *kinds: EntryKind) -> Iterator[tuple[EntryKind, Table]]:
        """The records of these kinds in order, a few megabytes at a time."""
        records = sorted(each for each in self._spooled if each.kind in kinds)
        for kind, own in groupby(records, lambda each: each.kind):
            for chunk in in_chunks(own, lambda each: each.length):
                blocks, size = list(map(self._read, chunk)), sum(each.size for each in chunk)
                yield kind, column_blocks.unpack_all(blocks, size)

    def close(self) -> None:
        self._file.close()

    def _read(self, spooled: _Spooled) -> bytes:
        self._file.seek(spooled.at)
        return self._file.read(spooled.length)
