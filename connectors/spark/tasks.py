"""What runs on the executors. Each function takes Arrow batches, and gives others."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
from pyspark import TaskContext

from streamkpi.config.schema import Config
from streamkpi.engine.distributed.executor import Brief, Share
from streamkpi.engine.distributed.join_input import TICK, Entries, on_scale
from streamkpi.engine.distributed.join_output import Outcomes
from streamkpi.ingest.source import Batch

Tables = Iterable[Any]
Read = Callable[[Tables, Share], Iterator[Batch]]  # gives a source's rows as decoded records

# A stream's plan is made once, so each batch's brief travels as a property of its jobs.
BRIEF = "streamkpi.brief"
DELTAS = "shard int, data binary"

_SHARDS = 64


@dataclass(frozen=True)
class Tasks:
    config: Config
    brief: Brief | None = None  # None in a stream

    def count(self, read: Read, tables: Tables) -> Iterator[Any]:
        share = self._share()
        with share.reporting():
            for batch in read(tables, share):
                share.count(batch)
                yield from _deltas(share, only_if_large=True)
        yield from _deltas(share)

    def enter(self, read: Read, tables: Tables) -> Iterator[Any]:
        share = self._share()
        entries = Entries(share)
        with share.reporting():
            for batch in read(tables, share):
                yield from entries.of(batch)
        yield entries.of_delta()

    def tell_watermark(self, tables: Tables) -> Iterator[Any]:
        """To Spark in a column, and to the driver in a delta."""
        for _ in tables:
            share = self._share()
            share.delta.findings.watermark = due_before = share.brief.due_before
            watermark = pa.array([on_scale(due_before) - TICK])  # it ends what is not later
            yield from (each.add_column(0, "watermark", watermark) for each in _deltas(share))

    def count_outcomes(self, tables: Tables) -> Iterator[Any]:
        share = self._share()
        outcomes = Outcomes(share)
        with share.reporting():
            for table in tables:
                outcomes.add(table)
                yield from _deltas(share, only_if_large=True)
        yield from _deltas(share)

    def merge(self, tables: Tables) -> Iterator[Any]:
        share = self._share()
        with share.reporting():
            for table in tables:
                for data in table["data"]:
                    share.delta.merge(data.as_py())
            share.delta.pool(share.intake.admission)
        yield from _deltas(share)

    def _share(self) -> Share:
        if self.brief:
            return Share(self.config, self.brief)
        context = TaskContext.get()
        assert context
        brief = msgspec.json.decode(context.getLocalProperty(BRIEF) or "", type=Brief)
        return Share(self.config, brief)


def _deltas(share: Share, *, only_if_large: bool = False) -> Iterator[Any]:
    if only_if_large and not share.delta.changes.are_many_panes:
        return
    shards, data = zip(*share.hand_over(_SHARDS), strict=True)
    yield pa.record_batch({"shard": pa.array(shards, pa.int32()), "data": data})
