"""Delivers the outbox. Each target has a thread, so none blocks another, or the ingestion."""

import logging
import threading
import time

from streamkpi.connectors.notify.targets import DeliveryError, Notifier
from streamkpi.errors import counted
from streamkpi.rules.outbox import Outbox
from streamkpi.state.alerts import Message

_POLL_SECONDS = 0.1
FIRST_BACKOFF, MAX_BACKOFF = 0.5, 60.0
_MAX_RETRY_AFTER = 3600
_SECONDS_TO_FINISH, _SECONDS_TO_FINISH_HURRIED = 10, 1
_TRIES_WHILE_FINISHING = 3

log = logging.getLogger("streamkpi")


class Dispatcher:
    def __init__(self, targets: list[Notifier], outbox: Outbox) -> None:
        self._senders = [_Sender(target, outbox) for target in targets]

    def finish(self, *, is_hurried: bool) -> None:
        """Allows a few seconds for pending messages. The rest stay for the next run."""
        senders, self._senders = self._senders, []
        end = time.monotonic() + (_SECONDS_TO_FINISH_HURRIED if is_hurried else _SECONDS_TO_FINISH)
        for sender in senders:
            sender.is_finishing.set()
        for sender in senders:
            sender.stop_by(end)


class _Sender:
    """The thread that delivers to one target, with exponential backoff."""

    def __init__(self, target: Notifier, outbox: Outbox) -> None:
        self._target, self._outbox = target, outbox
        self.is_finishing, self._is_stopped = threading.Event(), threading.Event()
        self._failures = 0
        self._failed_at: dict[tuple[str, str], float] = {}  # by alert name and segment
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
            pause = self._attempt()
            self.is_finishing.wait(_POLL_SECONDS if pause is None else pause)
        self._failures = 0
        while self._failures < _TRIES_WHILE_FINISHING and (pause := self._attempt()) is not None:
            if not self._outbox.waiting(self._target.name) or self._is_stopped.wait(pause):
                return

    def _attempt(self) -> float | None:
        """Returns the seconds until the next try, or None if there was nothing to do."""
        try:
            if not (self._send_next() or self._remind()):
                return None
        except DeliveryError as error:
            pause = min(FIRST_BACKOFF * 2 ** min(self._failures, 20), MAX_BACKOFF)
            self._failures += 1
            if self._failures == 1 or pause == MAX_BACKOFF:
                log.warning("Cannot reach %s: %s. It will be tried again.", self._target, error)
            return max(pause, min(error.pause, _MAX_RETRY_AFTER))
        self._failures = 0
        return self._target.SECONDS_BETWEEN_MESSAGES

    def _send_next(self) -> bool:
        """Each alert's messages keep their order, and a failing alert blocks no other."""
        oldest: dict[tuple[str, str], tuple[str, Message]] = {}
        for name, message in self._outbox.waiting(self._target.name).items():
            oldest.setdefault((message["name"], str(message["segment"])), (name, message))
        if not oldest:
            return False
        alert = min(oldest, key=lambda each: self._failed_at.get(each, float("-inf")))
        name, message = oldest[alert]
        self._failed_at[alert] = time.monotonic()
        self._target.send(message)
        del self._failed_at[alert]
        self._outbox.delivered(self._target.name, name)
        return True

    def _remind(self) -> bool:
        every, firing = self._target.SECONDS_BETWEEN_REMINDERS, self._outbox.firing
        if not (every and firing and time.monotonic() >= self._reminded_at + every):
            return False
        self._target.remind(firing)
        self._reminded_at = time.monotonic()
        return True
