"""Runs one job at a time on another thread, while the caller prepares the next."""

import threading
from collections.abc import Callable


class Relay:
    """An executor would refuse work once the main thread has ended, as in an `atexit` handler."""

    def __init__(self) -> None:
        self._working = threading.Lock()
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._is_stopped = False

    def hand(self, job: Callable[[], object]) -> None:
        self.wait()
        thread = threading.Thread(target=self._run, args=[job], name="streamkpi")
        try:
            thread.start()
        except RuntimeError:  # Python is shutting down
            job()
        else:
            self._thread = thread

    def wait(self) -> None:
        """For the latest job, and raises what it did."""
        if self._thread:
            self._thread.join()
        if self._error:
            raise self._error

    def stop(self) -> None:
        """Once this returns, no job runs. `join` cannot promise that after a Ctrl-C."""
        with self._working:
            self._is_stopped = True

    def _run(self, job: Callable[[], object]) -> None:
        with self._working:
            try:
                if not self._is_stopped:
                    job()
            except BaseException as error:
                self._error = error
