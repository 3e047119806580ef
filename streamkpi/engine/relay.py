"""Runs one job at a time on another thread, while the caller prepares the next."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue


class Relay:
    """An executor would refuse work once the main thread has ended, as in an `atexit` handler."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        self._working = threading.Lock()
        self._is_awaited = self._is_stopped = False
        self._thread = threading.Thread(target=self._run, name="streamkpi", daemon=True)
        with suppress(RuntimeError):  # Python is shutting down
            self._thread.start()

    def hand(self, job: Callable[[], object]) -> None:
        self.wait()
        if self._thread.is_alive():
            self._jobs.put(job)
            self._is_awaited = True
        else:
            job()

    def wait(self) -> None:
        """For the latest job, and raises what it did."""
        was_awaited, self._is_awaited = self._is_awaited, False
        if was_awaited and (error := self._outcomes.get()):
            raise error

    def stop(self) -> None:
        """Once this returns, no job runs. `join` cannot promise that after a Ctrl-C."""
        self._jobs.put(None)
        with self._working:
            self._is_stopped = True

    def _run(self) -> None:
        while job := self._jobs.get():
            with self._working:
                try:
                    if not self._is_stopped:
                        job()
                except BaseException as error:
                    self._outcomes.put(error)
                else:
                    self._outcomes.put(None)
