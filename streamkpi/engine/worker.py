"""The one thread that runs an engine.

Callers only hand it work. So they never wait for the disk, and a KeyboardInterrupt in one of them
cannot leave a batch half counted.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple, TypeVar

from streamkpi.engine.engine import Engine
from streamkpi.engine.neighbours import Neighbours
from streamkpi.errors import StoreError
from streamkpi.ingest.source import Batch
from streamkpi.times import SECOND

_SECONDS_BETWEEN_CHECKPOINTS = 0.75
_SECONDS_OF_AGGREGATING = 0.25
_REST_AFTER_AGGREGATING = 3  # times as long as it took, so it has a quarter of the time at most

T = TypeVar("T")

log = logging.getLogger("streamkpi")


class _Job(NamedTuple):
    work: Callable[[], object] | None
    checkpoint: bool
    last: bool
    outcome: SimpleQueue[BaseException | None]


class Stopped(Exception):
    """The worker has stopped, and the work was not done."""


class Ticket:
    """Tells when a job is done, and raises what went wrong with it."""

    def __init__(self, outcome: SimpleQueue[BaseException | None]) -> None:
        self._outcome = outcome

    def wait(self) -> None:
        if error := self._outcome.get():
            raise error


class Worker:
    def __init__(
        self,
        engine: Engine,
        inboxes: Sequence[Callable[[], Batch | None]] = (),
        name: str = "streamkpi",
        neighbours: Neighbours | None = None,
    ) -> None:
        """Each of the `inboxes` gives the records that were pushed one at a time."""
        self._engine = engine
        self._inboxes, self.neighbours = inboxes, neighbours or Neighbours()
        self._records, self._has_worked = 0, False  # as of, and since, the last maintenance
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._accepting = threading.Lock()
        self._stopped = self._is_waiting = False
        self.broken: BaseException | None = None
        self._unsaved: StoreError | None = None
        self._rested_at, self._busy_pause = 0.0, _SECONDS_BETWEEN_CHECKPOINTS
        self._due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
        self._finished = threading.Event()  # after a Ctrl-C, a thread's `join` can return early
        self._has_thread = False
        try:
            threading.Thread(target=self._run, name=name, daemon=True).start()
            self._has_thread = True
        except RuntimeError:
            pass  # Python is shutting down, so callers do the work themselves
        except BaseException:
            self._finished.set()  # after a Ctrl-C, the thread may have started all the same
            raise

    @property
    def is_running(self) -> bool:
        return not self._finished.is_set()

    def is_busy(self) -> bool:
        return not (self._is_waiting and self._jobs.empty())

    def submit(
        self, work: Callable[[], object] | None = None, *, checkpoint: bool = False
    ) -> Ticket:
        """Once the worker has stopped, work is dropped: a batch along with its positions."""
        return self._put(_Job(work, checkpoint, last=False, outcome=SimpleQueue()))

    def call(self, work: Callable[[], T], *, checkpoint: bool = False) -> T:
        """Waits for the work, and returns what it does."""
        results: list[T] = []
        self.submit(lambda: results.append(work()), checkpoint=checkpoint).wait()
        if not results:
            raise Stopped
        return results[0]

    def finish(self, step: Callable[[], bool]) -> None:
        """Writes a checkpoint, and repeats one of the engine's steps until it has no more work."""
        self.submit(partial(self._repeat, step, math.inf), checkpoint=True).wait()

    def stop(self) -> None:
        """Finishes the jobs, and writes a last checkpoint."""
        ticket = self._put(_Job(None, checkpoint=True, last=True, outcome=SimpleQueue()))
        self._finished.wait()
        ticket.wait()

    def _put(self, job: _Job) -> Ticket:
        with self._accepting:
            accepted = not self._stopped
            if accepted:
                self._stopped = job.last
                (self._jobs.put if self._has_thread else self._process)(job)
        if not accepted:
            self._finished.wait()  # whoever asks for a checkpoint gets the last one
            job.outcome.put(None)
        return Ticket(job.outcome)

    def _run(self) -> None:
        while self.is_running:
            job, self._is_waiting = None, True
            with suppress(Empty):
                job = self._jobs.get(timeout=max(self._due - time.monotonic(), 0))
            self._is_waiting = False
            with self.neighbours.turn():
                self._process(job)

    def _process(self, job: _Job | None) -> None:
        self._collect()
        if job and job.work:
            self._do(job.work)
        if self._engine.records != self._records:
            self._due = min(self._due, time.monotonic() + self._busy_pause)
        if (is_full := self._engine.is_full) or time.monotonic() >= self._due:
            start = time.monotonic()
            if not self._engine.is_report:
                self._maintain()
            elif is_full:
                self._checkpoint()
            self._due = (end := time.monotonic()) + self._pause(end - start)
        if job and job.checkpoint:
            self._checkpoint()
        if job:
            # A caller that only asks for room goes on counting while the disk is full.
            waits_for_disk = job.checkpoint or job.work is not None
            job.outcome.put(self.broken or (self._unsaved if waits_for_disk else None))
            if job.last:
                self._finished.set()

    def _pause(self, took: float) -> float:
        """Until the next maintenance."""
        self._busy_pause = max(self.neighbours.rest_after(took), _SECONDS_BETWEEN_CHECKPOINTS)
        is_idle = not self._has_worked and self._engine.records == self._records
        self._records, self._has_worked = self._engine.records, False
        seconds = self.neighbours.idle_seconds
        self._engine.health.slow_down(int(2 * seconds * SECOND))
        return max(seconds * is_idle, self._busy_pause)

    def _collect(self) -> None:
        def add(inbox: Callable[[], Batch | None]) -> None:
            if batch := inbox():
                self._engine.add(batch)

        for inbox in self._inboxes:
            self._do(partial(add, inbox))

    def _maintain(self) -> None:
        """Writes a checkpoint, and gives the engine's steps their share of the time."""
        self._repeat(self._engine.expire, _SECONDS_BETWEEN_CHECKPOINTS)
        self._repeat(self._engine.evaluate, _SECONDS_BETWEEN_CHECKPOINTS)
        if (start := time.monotonic()) >= self._rested_at:
            self._repeat(self._engine.aggregate_matches, _SECONDS_OF_AGGREGATING)
            self._rested_at = start + (1 + _REST_AFTER_AGGREGATING) * (time.monotonic() - start)
        self._repeat(self._engine.compact, _SECONDS_BETWEEN_CHECKPOINTS)

    def _repeat(self, step: Callable[[], bool], seconds: float) -> None:
        """It takes no records in meanwhile, so the work has an end. A stop cuts it short."""
        self._checkpoint()
        end = time.monotonic() + seconds
        while not (self._unsaved or self._stopped) and time.monotonic() < end and self._do(step):
            self._has_worked = True
            self._checkpoint()

    def _do(self, work: Callable[[], object]) -> object:
        try:
            return None if self.broken else work()
        except BaseException as error:
            self._break(error)
            return None

    def _checkpoint(self) -> None:
        if self.broken:
            return
        try:
            self._engine.checkpoint()
        except StoreError as error:
            if self._engine.is_report:
                self._break(error)
            elif not self._unsaved:
                log.error("Cannot write a checkpoint, so counts wait in memory: %s", error)
            self._unsaved = error
        except BaseException as error:
            self._break(error)
        else:
            self._unsaved = None

    def _break(self, error: BaseException) -> None:
        # A batch may be half counted, so nothing more may be saved.
        self.broken = error
        if self._engine.is_report:  # its caller is told at once
            return
        if isinstance(error, StoreError):
            log.error("The monitor has stopped counting: %s", error)
        else:
            log.error("The monitor has stopped counting. Its checkpoint is whole.", exc_info=error)
