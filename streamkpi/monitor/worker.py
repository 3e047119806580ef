"""The one thread that runs an engine.

Callers only hand it work. So they never wait for the disk, and a KeyboardInterrupt in one of them
cannot leave a batch half counted.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from streamkpi.errors import StoreError
from streamkpi.monitor.engine import Engine
from streamkpi.monitor.source import Batch

_SECONDS_BETWEEN_CHECKPOINTS = 0.75

log = logging.getLogger("streamkpi")


class _Job(NamedTuple):
    batch: Batch | None
    checkpoint: bool
    last: bool
    outcome: SimpleQueue[BaseException | None]


class Ticket:
    """Tells when a job is done, and raises what went wrong with it."""

    def __init__(self, outcome: SimpleQueue[BaseException | None]) -> None:
        self._outcome = outcome

    def wait(self) -> None:
        if error := self._outcome.get():
            raise error


class Worker:
    def __init__(self, engine: Engine, collect: Callable[[], Batch | None]) -> None:
        """`collect` gives the records that were handed over one at a time."""
        self._engine = engine
        self._collect = collect
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._accepting = threading.Lock()
        self._stopped = False
        self.broken: BaseException | None = None
        self._unsaved: StoreError | None = None
        self._thread = threading.Thread(target=self._run, name="streamkpi", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def submit(self, batch: Batch | None = None, *, checkpoint: bool = False) -> Ticket:
        """Once the worker has stopped, a batch is dropped, along with its positions."""
        return self._put(_Job(batch, checkpoint, last=False, outcome=SimpleQueue()))

    def stop(self) -> None:
        """Finishes the jobs, and writes a last checkpoint."""
        ticket = self._put(_Job(None, checkpoint=True, last=True, outcome=SimpleQueue()))
        self._thread.join()
        ticket.wait()

    def _put(self, job: _Job) -> Ticket:
        with self._accepting:
            accepted = not self._stopped
            if accepted:
                self._jobs.put(job)
                self._stopped = job.last
        if not accepted:
            self._thread.join()  # whoever asks for a checkpoint gets the last one
            job.outcome.put(None)
        return Ticket(job.outcome)

    def _run(self) -> None:
        due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
        while True:
            job = None
            with suppress(Empty):
                job = self._jobs.get(timeout=max(due - time.monotonic(), 0))
            self._add(job.batch if job else None)
            if (job and job.checkpoint) or time.monotonic() >= due or self._engine.is_full:
                self._add(None)
                self._checkpoint()
                due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
            if job:
                # One who only asks for room goes on counting while the disk is full.
                waits_for_disk = job.checkpoint or job.batch is not None
                job.outcome.put(self.broken or (self._unsaved if waits_for_disk else None))
                if job.last:
                    return

    def _add(self, batch: Batch | None) -> None:
        try:
            if (batch := batch or self._collect()) and not self.broken:
                self._engine.add(batch)
        except BaseException as error:
            self._break(error)

    def _checkpoint(self) -> None:
        if self.broken:
            return
        try:
            self._engine.checkpoint()
        except StoreError as error:
            if not self._unsaved:
                log.error("Cannot write a checkpoint, so counts wait in memory: %s", error)
            self._unsaved = error
        except BaseException as error:
            self._break(error)
        else:
            self._unsaved = None

    def _break(self, error: BaseException) -> None:
        # A batch may be half counted, so nothing more may be saved.
        log.error("The monitor has stopped counting. Its last checkpoint is whole.", exc_info=error)
        self.broken = error
