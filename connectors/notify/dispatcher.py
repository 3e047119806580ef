"""Empties the outbox: a thread for each target, so that none holds up another, or the reading."""

import logging
import threading
import time

from streamkpi.connectors.notify.targets import Target, Undelivered
from streamkpi.errors import counted
from streamkpi.rules.outbox import Message, Outbox

_SECONDS_BETWEEN_LOOKS = 0.1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0
_LONGEST_ASKED_PAUSE = 3600
_SECONDS_TO_FINISH, _SECONDS_IN_A_HURRY = 10, 1
_TRIES_WHILE_FINISHING = 3

log = logging.getLogger("streamkpi")


class Dispatcher:
    def __init__(self, targets: list[Target], outbox: Outbox) -> None:
        self._couriers = [_Courier(target, outbox) for target in targets]

    def finish(self, *, is_hurried: bool) -> None:
        """Gives them a few seconds for what waits. The rest stays for the next run."""
        couriers, self._couriers = self._couriers, []
        end = time.monotonic() + (_SECONDS_IN_A_HURRY if is_hurried else _SECONDS_TO_FINISH)
        for courier in couriers:
            courier.is_finishing.set()
        for courier in couriers:
            courier.stop_by(end)


class _Courier:
    def __init__(self, target: Target, outbox: Outbox) -> None:
        self._target, self._outbox = target, outbox
        self.is_finishing, self._is_stopped = threading.Event(), threading.Event()
        self._failures = 0
        self._refused: dict[tuple[str, str], float] = {}  # when a message of each alert last failed
        self._reminded_at = float("-inf")
        self._thread = threading.Thread(target=self._run, name="streamkpi alerts", daemon=True)
        self._thread.start()

    def stop_by(self, end: float) -> None:
        self._thread.join(max(end - time.monotonic(), 0))
        self._is_stopped.set()
        if waiting := len(self._outbox.waiting(self._target.name)):
            log.warning(
                "%s for %s will go with the next run.", counted(waiting, "message"), self._target
            )

    def _run(self) -> None:
        while not self.is_finishing.is_set():
            self.is_finishing.wait(
                _SECONDS_BETWEEN_LOOKS if (pause := self._try()) is None else pause
            )
        self._failures = 0
        while self._failures < _TRIES_WHILE_FINISHING and (pause := self._try()) is not None:
            if not self._outbox.waiting(self._target.name) or self._is_stopped.wait(pause):
                return

    def _try(self) -> float | None:
        """Returns the seconds until the next try, or None if there was nothing to do."""
        try:
            if not (self._send_next() or self._remind()):
                return None
        except Undelivered as error:
            pause = min(_FIRST_PAUSE * 2 ** min(self._failures, 20), _LONGEST_PAUSE)
            self._failures += 1
            if self._failures == 1 or pause == _LONGEST_PAUSE:
                log.warning("Cannot reach %s: %s. It will be tried again.", self._target, error)
            return max(pause, min(error.pause, _LONGEST_ASKED_PAUSE))
        self._failures = 0
        return self._target.SECONDS_BETWEEN_MESSAGES

    def _send_next(self) -> bool:
        """Each alert's messages keep their order, and one that is refused lets the others by."""
        firsts: dict[tuple[str, str], tuple[str, Message]] = {}
        for name, message in self._outbox.waiting(self._target.name).items():
            firsts.setdefault((message["name"], str(message["segment"])), (name, message))
        if not firsts:
            return False
        alert = min(firsts, key=lambda each: self._refused.get(each, float("-inf")))
        name, message = firsts[alert]
        self._refused[alert] = time.monotonic()
        self._target.send(message)
        del self._refused[alert]
        self._outbox.delivered(self._target.name, name)
        return True

    def _remind(self) -> bool:
        every, firing = self._target.SECONDS_BETWEEN_REMINDERS, self._outbox.firing
        if not (every and firing and time.monotonic() >= self._reminded_at + every):
            return False
        self._target.remind(firing)
        self._reminded_at = time.monotonic()
        return True
