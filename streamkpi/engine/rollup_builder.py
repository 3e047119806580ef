"""Builds the store's rollups between checkpoints, in a small share of the time."""

import logging
import time

from streamkpi.errors import StoreError
from streamkpi.state.windows import Window
from streamkpi.store.rollups import Rollup
from streamkpi.store.store import Store

_SHARE_OF_TIME = 0.05
_SECONDS_SAVED_UP = 5  # of which an idle builder may then spend its share at once
# A period that corrections or a flood of late records keep changing is not built again at once.
_SECONDS_BETWEEN_BUILDS = 60

log = logging.getLogger("streamkpi")


class RollupBuilder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: list[Rollup] = []
        self._resting_until: dict[Rollup, float] = {}
        self._failed: set[Rollup] = set()
        self._next_turn = 0.0

    def step(self, span: Window, *, settle: bool) -> bool:
        """Builds one rollup inside the span, if one is due. With `settle`, it does not rest."""
        start = time.monotonic()
        if start < self._next_turn and not settle:
            return False
        rollup = None
        try:
            with self._store.transaction():
                self._queue = self._queue or self._due(span, start, settle=settle)
            if not self._queue:
                return False
            rollup = self._queue.pop()
            self._resting_until[rollup] = start + _SECONDS_BETWEEN_BUILDS
            with self._store.transaction(writing=True):
                self._store.rollups.build(rollup)
        except StoreError as error:  # a full disk or a damaged window must not stop the counting
            if not self._failed:
                log.warning("Cannot build a rollup, so long queries may be slow: %s", error)
            if not rollup:
                return False
            self._failed.add(rollup)
        spent = time.monotonic() - start
        self._next_turn = max(self._next_turn, start - _SECONDS_SAVED_UP) + spent / _SHARE_OF_TIME
        return True

    def _due(self, span: Window, now: float, *, settle: bool) -> list[Rollup]:
        """The next one is last."""
        resting = self._resting_until = {x: at for x, at in self._resting_until.items() if at > now}
        return [
            rollup
            for rollup, is_built in reversed(self._store.rollups.due(span).items())
            if rollup not in resting or ((is_built or settle) and rollup not in self._failed)
        ]
