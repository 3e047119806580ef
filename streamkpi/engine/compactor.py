"""Makes the past quick to read, between checkpoints and in a small share of the time.

It merges the parts of the windows that have ended, and builds the rollups.
"""

import logging
import time

from streamkpi.errors import StoreError
from streamkpi.state.windows import Window
from streamkpi.store.rollups import Rollup
from streamkpi.store.store import Store

_SHARE_OF_TIME = 0.05
_SECONDS_SAVED_UP = 5  # an idle compactor may spend its share of these at once
_SECONDS_OF_A_STEP = 0.05
# A rollup that corrections or a flood of late records keep dropping is not built again at once.
_SECONDS_OF_REST = 60

Job = Rollup | int  # or the start of a window

log = logging.getLogger("streamkpi")


class Compactor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: list[Job] = []  # the next is last
        self._resting_until: dict[Job, float] = {}
        self._failed: set[Job | None] = set()
        self._next_turn = 0.0

    def step(self, span: Window, *, settle: bool) -> bool:
        """Does a few jobs inside the span, if any are due. With `settle`, it does not rest."""
        start, job = time.monotonic(), None
        if start < self._next_turn and not settle:
            return False
        try:
            self._queue = self._queue or self._due(span, start, settle=settle)
            if not self._queue:
                return False
            with self._store.transaction(writing=True):
                done: list[Job] = []
                while self._queue and not (done and time.monotonic() > start + _SECONDS_OF_A_STEP):
                    done.append(job := self._queue.pop())
                    self._run(job)
            self._resting_until |= dict.fromkeys(done, start + _SECONDS_OF_REST)
        except StoreError as error:  # a full disk or a damaged window must not stop the counting
            if not self._failed:
                log.warning("Cannot compact the store, so long queries may be slow: %s", error)
            self._failed.add(job)
            if job is None:
                return False
            self._resting_until[job] = start + _SECONDS_OF_REST
        spent = time.monotonic() - start
        self._next_turn = max(self._next_turn, start - _SECONDS_SAVED_UP) + spent / _SHARE_OF_TIME
        return True

    def _run(self, job: Job) -> None:
        if isinstance(job, Rollup):
            self._store.rollups.build(job)
        else:
            self._store.panes.defragment(job)

    def _due(self, span: Window, now: float, *, settle: bool) -> list[Job]:
        store = self._store
        resting = self._resting_until = {x: at for x, at in self._resting_until.items() if at > now}
        with store.transaction():
            rollups, starts = store.rollups.due(span), store.panes.fragmented(span)
        jobs: list[Job] = [*reversed(rollups), *starts]
        is_built = {job for job in rollups if rollups[job]}
        return [
            job
            for job in jobs
            if job not in resting or ((settle or job in is_built) and job not in self._failed)
        ]
