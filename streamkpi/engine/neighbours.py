"""How the engines of one process make room for one another."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_IDLE_SECONDS_FOR_EACH, _LONGEST_IDLE = 0.1, 10.0
_LONGEST_REST = 5.0
_LONGEST_WAIT = 2.0  # seconds for a turn, so that an engine which is stuck holds up no other


class Neighbours:
    def __init__(self) -> None:
        self.count = 1
        self._turn = threading.Lock()
        self._turns, self._stuck_in = 0, -1

    @property
    def idle_seconds(self) -> float:
        """How long an engine with nothing to do may sleep. Many then cost as little as a few."""
        return min(self.count * _IDLE_SECONDS_FOR_EACH, _LONGEST_IDLE)

    def rest_after(self, seconds: float) -> float:
        """The pause after a checkpoint of this length, so that all take a fifth of the time."""
        return min(4 * (self.count - 1) * seconds, _LONGEST_REST)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Threads that all want the GIL at once spend more time passing it round than working."""
        has_turn = self._turn.acquire(blocking=False)
        while not has_turn and (turns := self._turns) != self._stuck_in:
            if not (has_turn := self._turn.acquire(timeout=_LONGEST_WAIT)) and turns == self._turns:
                self._stuck_in = turns
        self._turns += has_turn
        try:
            yield
        finally:
            if has_turn:
                self._turn.release()
