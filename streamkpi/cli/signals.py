"""Waits for a worker thread or a signal. Imports little, so that handlers are set early."""

import signal
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue


class Supervisor:
    """Once one exists, SIGINT and SIGTERM end `wait` instead of killing the process."""

    def __init__(self, *, reloads: bool = False) -> None:
        """With `reloads`, so does SIGHUP, which then sets `must_reload`."""
        # Unlike an Event, a SimpleQueue is safe to use in a signal handler.
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        self._failure: BaseException | None = None
        self._thread = threading.Thread()
        self.interrupted = self.must_reload = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)
        if reloads and hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, self._hang_up)

    def wake(self) -> None:
        self._outcomes.put(None)

    def start(self, work: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._work, args=[work], daemon=True)
        self._thread.start()

    def wait(self, seconds: float | None) -> bool:
        """Returns whether the work has ended or a signal has come."""
        try:
            self._failure = self._outcomes.get(timeout=seconds)
        except Empty:
            return False
        return True

    def finish(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for the thread to clean up, and re-raises its error."""
        self._thread.join(timeout)
        if self._failure:
            raise self._failure

    def _work(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self._outcomes.put(error)
        else:
            self._outcomes.put(None)

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True
        self._outcomes.put(None)

    def _hang_up(self, *_: object) -> None:
        self.must_reload = True
        self.wake()
