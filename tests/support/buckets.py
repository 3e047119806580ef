"""Runs the executors' join without Spark, which only shuffles its entries and keeps its state."""

import shutil
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial

from streamkpi.connectors.files.source import FileSource
from streamkpi.connectors.memory import RecordSource
from streamkpi.engine.distributed.bucket import joined, run_bucket, without_repeats
from streamkpi.engine.distributed.driver import DriverEngine
from streamkpi.engine.distributed.entries import EntrySpool, result_entry
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.engine.distributed.join_input import JoinInput
from streamkpi.engine.distributed.partial import PartialResult
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.source import Batch, ReadRequest
from streamkpi.state.feeds import Feed
from streamkpi.store.store import Store


class Cluster:
    def __init__(self, config, folder, buckets=3):
        self.config, self.folder, self.buckets = config, folder, range(buckets)
        self.logs = defaultdict(dict)  # by stage and bucket
        self.open()
        self.engine.update_state(buckets=list(self.buckets))

    def open(self):
        self.store = Store(self.config, writing=True)
        self.engine = DriverEngine(self.store)
        self.engine.open(feeds := [Feed("predictions"), Feed("labels")])
        for feed in feeds:
            self.engine.on_source_status(Batch(source="", side=feed.side), feed)

    def restart(self):
        self.engine.checkpoint()
        self.store.close()
        self.open()

    def lose_an_executor(self):
        for home in self.folder.glob("* 0"):
            shutil.rmtree(home)

    def run(self, predictions=(), labels=(), *, attempts=1):
        """One batch. The driver counts its first attempt, and Spark keeps the last one's state."""
        engine = self.engine
        context = engine.begin(engine.state.batch + 1)
        engine.checkpoint()
        results = []
        for _ in range(attempts):
            logs = defaultdict(dict, {name: dict(log) for name, log in self.logs.items()})
            results.append(self._attempt(context, logs, predictions, labels))
        self.logs, result = logs, results[0]
        engine.check(result)
        engine.end(context, result, is_drained=True)
        engine.checkpoint()
        while engine.evaluate(settle=True):
            engine.checkpoint()

    def finish(self):
        for _ in range(4):
            if self.engine.has_join_work:
                self.run()
        assert not self.engine.has_join_work
        self.engine.checkpoint()

    def _attempt(self, context, logs, predictions, labels):
        new_task, result = partial(ExecutorTask, self.config, context), PartialResult(self.config)

        def stage(work, shuffled, last):
            for number in self.buckets:
                task, name = new_task(), f"{work.__name__} {number}"
                with closing(EntrySpool(self.folder)) as spool:
                    spool.add(data for bucket, data in shuffled if bucket == number)
                    yield from run_bucket(task, work, logs[name], self.folder / name, spool)
                yield from last(task, number)

        entries = self._entries(new_task(), "predictions", predictions)
        if self.config.labels.on:
            entries = list(stage(without_repeats, entries, lambda x, y: [(y, result_entry(x))]))
        entries += self._entries(new_task(), "labels", labels)
        for _, data in stage(joined, entries, lambda task, _: task.flush()):
            result.merge(data)
        return result

    def _entries(self, task, side, records):
        """`records` may be a folder's files instead."""
        is_folder, entries = isinstance(records, FileSource), JoinInput(task)
        source = records if is_folder else RecordSource(records)
        batches = filter(None, decoded(source, ReadRequest(self.config, {}, side)))
        if is_folder:  # Spark keeps track of the files
            batches = (replace(batch, positions={}) for batch in batches)
        return [*(each for batch in batches for each in entries.of(batch)), (0, result_entry(task))]
