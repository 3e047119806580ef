"""Request queues, so that one greedy client blocks neither other routes nor the store."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PLACES = 8

# SQLite can reset its write-ahead log only while nobody reads, so a busy lane pauses at times.
_MAX_BUSY_SECONDS = 8
_PAUSE_SECONDS = 2


class Busy(Exception):
    """The queue is full."""


class Lane:
    """Runs one request at a time, and holds at most PLACES."""

    def __init__(self) -> None:
        self._slots = threading.Semaphore(PLACES)
        self._lock = threading.Lock()
        self._busy_seconds, self._ended_at = 0.0, 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        if not self._slots.acquire(blocking=False):
            raise Busy("Too many requests are waiting. Try again shortly")
        try:
            with self._lock:
                self._pause_if_due()
                start = time.monotonic()
                try:
                    yield
                finally:
                    self._ended_at = time.monotonic()
                    self._busy_seconds += self._ended_at - start
        finally:
            self._slots.release()

    def _pause_if_due(self) -> None:
        left = self._ended_at + _PAUSE_SECONDS - time.monotonic()
        if left <= 0 or self._busy_seconds > _MAX_BUSY_SECONDS:
            time.sleep(max(left, 0))
            self._busy_seconds = 0


class Lanes:
    """All models share these. No page waits for a slow query, and a scrape waits for neither."""

    def __init__(self) -> None:
        self.scrapes, self.overviews, self.queries = Lane(), Lane(), Lane()
