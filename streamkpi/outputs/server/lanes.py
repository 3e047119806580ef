"""Takes requests in turn, so that one greedy client holds up neither the rest nor the store."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PLACES = 8

# SQLite can start its log afresh only if some commit meets no reader.
_LONGEST_WORK = 8
_PAUSE = 2


class Busy(Exception):
    """As many requests wait as may."""


class Lane:
    def __init__(self) -> None:
        self._places = threading.Semaphore(PLACES)
        self._turn = threading.Lock()
        self._worked, self._ended_at = 0.0, 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise Busy
        try:
            with self._turn:
                self._rest()
                start = time.monotonic()
                try:
                    yield
                finally:
                    self._ended_at = time.monotonic()
                    self._worked += self._ended_at - start
        finally:
            self._places.release()

    def _rest(self) -> None:
        left = self._ended_at + _PAUSE - time.monotonic()
        if left <= 0 or self._worked > _LONGEST_WORK:
            time.sleep(max(left, 0))
            self._worked = 0
