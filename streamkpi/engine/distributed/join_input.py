"""Validates records, and sends each to its bucket of the executors' join."""

from streamkpi.engine.distributed import entries
from streamkpi.engine.distributed.entries import EntryKind, PredictionCodec, Routed
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.ingest.source import Batch
from streamkpi.join.digests import Digests
from streamkpi.state.column_blocks import Table
from streamkpi.times import NO_TIME


class JoinInput:
    def __init__(self, task: ExecutorTask) -> None:
        self._task, self._codec = task, PredictionCodec(task.config)
        self._buckets = len(task.context.join.buckets)
        self._reached: dict[str, int] = {}
        self._count = 0

    def of(self, batch: Batch) -> Routed:
        if batch.size:
            yield from (self._of_labels if batch.side == "labels" else self._of_predictions)(batch)
        self._task.note_progress(batch)

    def _of_predictions(self, batch: Batch) -> Routed:
        found = self._task.predictions(batch)
        table = self._codec.table_of(found.events) | {entries.JOIN_ID: found.join_ids}
        digests = entries.digests_of_join_ids(found.join_ids)
        if len(ids := found.ids):  # it goes first to where its repeats are told
            table[entries.OWN_ID] = ids
            digests[ids.is_filled] = entries.digests_of_own_ids(ids)[ids.is_filled]
        return self._routed(EntryKind.PREDICTIONS, batch, table, digests)

    def _of_labels(self, batch: Batch) -> Routed:
        task = self._task
        labels = task.ingestor.labels(batch, task.context.cutoffs, task.result.delta)
        table = {
            entries.JOIN_ID: labels.ids,
            entries.TIMES: labels.times[labels.usable],
            entries.DATED: labels.dated[labels.usable],
            entries.LABEL: labels.values,
        }
        return self._routed(EntryKind.LABELS, batch, table, entries.digests_of_join_ids(labels.ids))

    def _routed(self, kind: EntryKind, batch: Batch, table: Table, digests: Digests) -> Routed:
        """A partition's records stay in order. A topic's partitions take turns by their times.

        Files, which have no positions here, go by name as in one process. That decides which
        repeat stands, and which of two labels with the same time.
        """
        name, self._count = batch.partition, self._count + 1
        reached = self._reached.get(name, NO_TIME)
        if batch.positions:
            self._reached[name] = reached = int(table[entries.TIMES].max(initial=reached))
        return entries.routed(kind, table, digests, self._buckets, (reached, name, self._count))
