"""Waits for work to end, or for a signal. It imports little, so that it can listen early."""

import signal
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue


class Supervisor:
    """From its making on, SIGINT and SIGTERM only end the wait."""

    def __init__(self) -> None:
        # Unlike an Event, a SimpleQueue is safe to use in a signal handler.
        self._endings: SimpleQueue[BaseException | None] = SimpleQueue()
        self._failure: BaseException | None = None
        self._thread = threading.Thread()
        self.interrupted = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._interrupt)

    def start(self, work: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._work, args=[work], daemon=True)
        self._thread.start()

    def wait(self, seconds: float | None) -> bool:
        """Returns whether the work has ended or a signal has come."""
        try:
            self._failure = self._endings.get(timeout=seconds)
        except Empty:
            return False
        return True

    def finish(self, patience: float) -> None:
        """Gives the work some seconds to tidy up, and raises what it failed with."""
        self._thread.join(patience)
        if self._failure:
            raise self._failure

    def _work(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self._endings.put(error)
        else:
            self._endings.put(None)

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True
        self._endings.put(None)
