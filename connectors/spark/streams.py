"""Runs the query, and commits each of its batches to the store before Spark commits it."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import msgspec
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from streamkpi.connectors.files.reader import ListedFile
from streamkpi.connectors.spark.checkpoints import Checkpoint
from streamkpi.connectors.spark.inputs import Input
from streamkpi.connectors.spark.joining import joined_results
from streamkpi.connectors.spark.known_files import Fingerprints, Listing, fingerprint
from streamkpi.connectors.spark.released import ReleasedJoin
from streamkpi.connectors.spark.session import SPARK_ERRORS, cause_of, quiet_planning
from streamkpi.connectors.spark.tasks import CONTEXT, RESULTS, Tasks, check_runs, gather
from streamkpi.engine.distributed.driver import DriverEngine
from streamkpi.engine.distributed.partial import UnreadableRun
from streamkpi.engine.runner import IsStopped
from streamkpi.engine.worker import Stopped, Worker
from streamkpi.errors import SourceError, storable
from streamkpi.ingest.source import Batch, ReadRequest, Side
from streamkpi.state.feeds import Feed
from streamkpi.times import SECOND, now, parse_duration

_SECONDS_BETWEEN_POLLS = 0.25
_SECONDS_BETWEEN_CHECKS = 5
_TRIGGERS_TO_FIND_A_FILE = 3  # the first two may have listed the folder before we did
# One ends the waits that are over, one closes their windows, and either may bring new records.
_MOST_LAST_BATCHES = 4
_DATA_LOSS_ERRORS = re.compile("failOnDataLoss|FILE_NOT_EXIST")


class _DataLoss(Exception):
    pass


class SparkQuery:
    def __init__(
        self,
        spark: SparkSession,
        checkpoint: Checkpoint,
        inputs: Mapping[Feed, Input],
        request: ReadRequest,
        engine: DriverEngine,
        worker: Worker,
        latest: dict[Side, Batch],
        is_stopped: IsStopped,
    ) -> None:
        """`latest` receives each source's status, for the progress display."""
        self._spark, self._inputs, self._request = spark, inputs, request
        self._checkpoint, self._engine, self._worker = checkpoint, engine, worker
        self._latest, self._is_stopped = latest, is_stopped
        self._tasks = Tasks(request.config.without_secrets())
        self._interval = parse_duration(request.config.spark.interval) / SECOND
        self._results = cache(self._plan)
        self._planning = ExitStack()  # open until a query's first batch starts
        self._failure: BaseException | None = None
        self._has_run_a_batch = False
        self._planned_earlier: int | None = None  # a batch that may not drain the sources
        self._active_at = self._checked_at = 0.0
        self._reported_batch = engine.state.batch
        self._end_offsets: dict[str, Any] = {}
        self._unreadable: dict[Side, UnreadableRun] = {}
        self._unread: list[ListedFile] = []  # as of the last listing
        self._triggers: set[str] = set()  # the timestamps of Spark's triggers since then
        java: Any = spark._jvm  # noqa: SLF001
        self._log_level = java.org.apache.spark.util.Utils.getLogLevel()

    def run(self, statuses: Mapping[Feed, Batch], *, until_end: bool) -> None:
        """`statuses` has what each input's `open` returned."""
        for feed, status in statuses.items():
            self._on_source_status(status, feed)
        has_gap = any(status.gaps for status in statuses.values())
        self._check_files()
        while True:
            try:
                if self._engine.state.released:
                    self._take_over(ignore_data_loss=has_gap)
                if has_gap:  # accept it for the current data only, so that a later loss is noticed
                    self._query(until_end=True, ignore_data_loss=True)
                self._query(until_end=until_end)
                self._finish_join()
                break
            except _DataLoss as loss:
                self._record_gap(str(loss), "carry on without it")
                self._spark.sparkContext.setLogLevel(self._log_level)
                has_gap = True
        self._check_files()

    def _finish_join(self) -> None:
        """Once the sources have been read, runs the batches that the join still needs."""
        for feed in self._inputs:
            self._worker.submit(feed.end)
        for _ in range(_MOST_LAST_BATCHES):
            self._worker.finish(partial(self._engine.evaluate, settle=True))
            if not self._worker.call(lambda: self._engine.has_join_work):
                break
            self._query(until_end=True)

    def _take_over(self, *, ignore_data_loss: bool) -> None:
        """Runs the first batch, with the rows of the first release's checkpoint."""
        if self._checkpoint.last_committed() < 0:
            self._query(until_end=True, ignore_data_loss=ignore_data_loss)
        self._checkpoint.delete_released()
        self._worker.call(partial(self._engine.update_state, released=None), checkpoint=True)
        self._results.cache_clear()

    def _on_source_status(self, status: Batch, feed: Feed) -> None:
        self._latest[feed.side] = status = replace(status, side=feed.side)
        self._worker.call(partial(self._engine.on_source_status, status, feed))

    def _query(self, *, until_end: bool, ignore_data_loss: bool = False) -> None:
        trigger: dict[str, Any] = {"availableNow": True}
        if not until_end:
            trigger = {"processingTime": f"{round(self._interval * 1000)} milliseconds"}
        self._has_run_a_batch, self._active_at = False, time.monotonic()
        self._unread, self._triggers = self._listing().unread(), set()
        is_planned = self._checkpoint.offsets_digest(batch := self._engine.state.batch + 1)
        self._planned_earlier = batch if is_planned else None
        writer = self._results(ignore_data_loss).writeStream.trigger(**trigger)
        writer = writer.option("checkpointLocation", self._checkpoint.query_location)
        self._planning.enter_context(quiet_planning(self._spark))
        query = writer.foreachBatch(self._commit_or_fail).start()
        try:
            while not query.awaitTermination(_SECONDS_BETWEEN_POLLS):  # type: ignore[arg-type]
                self._poll(query, may_idle=not until_end)
            self._poll(query, may_idle=False)
        except SPARK_ERRORS as error:
            failure, self._failure = self._failure or error, None
            is_loss = isinstance(failure, SPARK_ERRORS) and _DATA_LOSS_ERRORS.search(str(failure))
            if is_loss and not ignore_data_loss:
                cause = cause_of(failure)
                raise _DataLoss(f"Spark cannot read all that it should: {cause}") from None
            raise failure from None
        finally:
            self._planning.close()
            with suppress(*SPARK_ERRORS, OSError):
                if self._is_stopped():  # or Spark logs a stack trace for each interrupted task
                    self._spark.sparkContext.setLogLevel("OFF")
                query.stop()
        self._check_unread()
        self._worker.call(self._engine.on_idle)

    def _plan(self, ignore_data_loss: bool) -> DataFrame:
        sides = {
            feed.side: (source.frame(self._spark, ignore_data_loss=ignore_data_loss), source.read)
            for feed, source in self._inputs.items()
        }
        if "labels" in sides:
            old = None
            if released := self._engine.state.released:
                join = ReleasedJoin(self._spark, self._checkpoint, released.batch)
                old = join.entries(self._tasks, released)
            return joined_results(self._spark, sides, self._tasks, old)
        frame, read = sides["predictions"]
        return frame.mapInArrow(partial(self._tasks.aggregate, read), RESULTS)

    def _commit_or_fail(self, results: DataFrame, batch: int) -> None:
        self._planning.close()
        try:
            self.commit(results, batch)
        except BaseException as error:
            self._failure = error
            self._spark.sparkContext.setLogLevel("OFF")  # or Spark logs a long stack trace too
            raise Stopped from None  # a long message overflows the stack in a regex of Spark's

    def commit(self, results: DataFrame, batch: int) -> None:
        """A replayed batch is not counted again, but it must run to restore the join's state."""
        engine, worker = self._engine, self._worker
        if batch - engine.state.batch not in (0, 1):
            raise SourceError(f"Spark is at batch {batch}, and the store at {engine.state.batch}")
        listing = self._listing()
        worker.call(partial(engine.note_files, listing.update(now())))
        skipped, may_expire = listing.skipped(), batch != self._planned_earlier
        if batch == 0 and (released := engine.state.released):
            skipped += self._checkpoint.released_files(released.batch)
        begin = partial(engine.begin, batch, skipped, listing.resumed, may_expire=may_expire)
        context = worker.call(begin, checkpoint=True)
        self._spark.sparkContext.setLocalProperty(CONTEXT, msgspec.json.encode(context).decode())
        engine.check(result := gather(results, self._tasks, context))
        check_runs(self._unreadable, result)
        digest = self._checkpoint.offsets_digest(batch)
        # An earlier run may have planned the first batch, so that one may not drain the sources.
        end = partial(engine.end, context, result, is_drained=self._has_run_a_batch, digest=digest)
        worker.call(end, checkpoint=True)
        self._has_run_a_batch = True
        worker.finish(engine.evaluate)
        self._active_at = time.monotonic()

    def _poll(self, query: StreamingQuery, *, may_idle: bool) -> None:
        if self._is_stopped():
            raise Stopped
        self._read_progress(query)
        for feed, source in self._inputs.items():
            if status := source.poll(self._engine.saved_positions[feed.side], self._end_offsets):
                self._on_source_status(status, feed)
        time_now, activity = time.monotonic(), query.status
        is_idle = activity["message"].startswith("Waiting") and not activity["isDataAvailable"]
        if may_idle and is_idle and time_now - self._active_at > self._interval:
            self._active_at = time_now
            self._worker.call(self._engine.on_idle)
        if may_idle and (last := query.lastProgress):
            self._triggers.add(last.timestamp)
            if len(self._triggers) >= _TRIGGERS_TO_FIND_A_FILE:
                self._check_unread()
        if time_now - self._checked_at > _SECONDS_BETWEEN_CHECKS:
            self._check_files()

    def _read_progress(self, query: StreamingQuery) -> None:
        if not (last := query.lastProgress) or last.batchId <= self._reported_batch:
            return
        for progress in [json.loads(each.json) for each in query.recentProgress]:
            has_run = "addBatch" in progress["durationMs"]
            if not has_run or progress["batchId"] <= self._reported_batch:
                continue
            self._reported_batch = progress["batchId"]
            for source in progress["sources"]:
                if source["description"].startswith("Kafka"):
                    self._end_offsets |= source["endOffset"] or {}

    def _listing(self) -> Listing:
        patterns = {feed.side: source.local_pattern for feed, source in self._inputs.items()}
        return Listing({side: x for side, x in patterns.items() if x}, self._engine.files)

    def _check_files(self) -> None:
        self._record_files(self._listing().changed(), "changed after Spark had read it")
        self._checked_at = time.monotonic()

    def _check_unread(self) -> None:
        """Reports the files that Spark has had time to read, and has not."""
        earlier = {file.name for file in self._unread}
        self._unread, self._triggers = self._listing().unread(), set()
        missed = {file.name: fingerprint(file) for file in self._unread if file.name in earlier}
        self._record_files(missed, "was empty when Spark read it, or has a deleted file's name")

    def _record_files(self, files: Fingerprints, what: str) -> None:
        if files:
            more = f", and {len(files) - 1:,} more," * (len(files) > 1)
            missed = f"{storable(min(files))}{more} {what}, and Spark reads a file once"
            self._record_gap(missed, "leave it at that")
            self._worker.call(partial(self._engine.note_files, files), checkpoint=True)

    def _record_gap(self, missed: str, remedy: str) -> None:
        gap = Batch(source="", gaps=(self._request.gap(missed, remedy),))
        self._worker.call(partial(self._engine.add, gap), checkpoint=True)
