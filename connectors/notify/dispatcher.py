"""Delivers the outbox. Each target has a thread, so none blocks another, or the ingestion."""

import logging
import threading
import time
from itertools import takewhile

from streamkpi.connectors.notify.notifier import DeliveryError, FinalRefusal, Notifier
from streamkpi.errors import counted
from streamkpi.rules.outbox import Outbox

_POLL_SECONDS = 0.1
FIRST_BACKOFF, MAX_BACKOFF = 0.5, 60.0
_MAX_RETRY_AFTER = 3600
SECONDS_AFTER_REFUSAL = 300
_SECONDS_TO_FINISH, _SECONDS_TO_FINISH_HURRIED = 10, 1
_TRIES_WHILE_FINISHING = 3

log = logging.getLogger("streamkpi")


class Dispatcher:
    def __init__(self, targets: list[Notifier], outbox: Outbox) -> None:
        self._senders = [
            _Sender(*each, outbox) for each in zip(targets, outbox.targets, strict=True)
        ]

    def finish(self, *, is_hurried: bool) -> None:
        """Allows a few seconds for pending messages. The rest stay for the next run."""
        senders, self._senders = self._senders, []
        end = time.monotonic() + (_SECONDS_TO_FINISH_HURRIED if is_hurried else _SECONDS_TO_FINISH)
        for sender in senders:
            sender.finish()
        for sender in senders:
            sender.stop_by(end)


class _Sender:
    """The thread that delivers to one target, with exponential backoff."""

    def __init__(self, target: Notifier, name: str, outbox: Outbox) -> None:
        self._target, self._name, self._outbox = target, name, outbox
        self.is_finishing, self._is_stopped = threading.Event(), threading.Event()
        self._failures = 0
        self._failed_at: dict[tuple[str, str], float] = {}  # by alert name and segment
        self._set_aside: dict[str, float] = {}  # the refused messages, each until a time
        self._reminded_at = float("-inf")
        self._muted: dict[str, str] = {}  # as of the last reminder
        self._thread = threading.Thread(target=self._run, name="streamkpi alerts", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self.is_finishing.set()
        self._outbox.has_news[self._name].set()

    def stop_by(self, end: float) -> None:
        self._thread.join(max(end - time.monotonic(), 0))
        self._is_stopped.set()
        if waiting := len(self._outbox.waiting(self._name)):
            log.warning(
                "%s for %s will go with the next run.", counted(waiting, "message"), self._target
            )

    def _run(self) -> None:
        while not self.is_finishing.is_set():
            (has_news := self._outbox.has_news[self._name]).clear()
            if (pause := self._attempt()) is not None:
                self.is_finishing.wait(pause)
            elif self._outbox.waiting(self._name) or self._outbox.firing.get(self._name):
                has_news.wait(_POLL_SECONDS)  # for a retry or a reminder
            elif not self.is_finishing.is_set():
                has_news.wait()
        self._failures = 0
        while self._failures < _TRIES_WHILE_FINISHING and (pause := self._attempt()) is not None:
            if not self._outbox.waiting(self._name) or self._is_stopped.wait(pause):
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
        waiting, oldest = self._outbox.waiting(self._name), dict[tuple[str, str], str]()
        muted = self._mutes() if waiting else {}
        for name, message in waiting.items():
            if message["status"] == "firing" and message["id"] in muted:
                self._outbox.delivered(self._name, name)  # another comes when the mute ends
                return True
            if self._set_aside.get(name, float("-inf")) <= time.monotonic():
                oldest.setdefault((message["name"], str(message["segment"])), name)
        if not oldest:
            return False
        alert = min(oldest, key=lambda each: self._failed_at.get(each, float("-inf")))
        name = oldest[alert]
        self._failed_at[alert] = time.monotonic()
        try:
            self._target.send(waiting[name])
        except FinalRefusal as refusal:
            if name not in self._set_aside:
                log.warning("A message is refused by %s: %s.", self._target, refusal)
            self._set_aside[name] = time.monotonic() + SECONDS_AFTER_REFUSAL
            self._outbox.refused(name, str(refusal))
            return True
        del self._failed_at[alert]
        # An earlier message of this alert, which was refused, would now undo this one.
        identity = self._target.identity
        earlier = takewhile(lambda each: each <= name, waiting)
        for done in [x for x in earlier if identity(waiting[x]) == identity(waiting[name])]:
            self._set_aside.pop(done, None)
            self._outbox.delivered(self._name, done)
        return True

    def _remind(self) -> bool:
        every = self._target.SECONDS_BETWEEN_REMINDERS
        if not (every and (firing := self._outbox.firing.get(self._name))):
            return False
        muted = self._mutes()
        if muted == self._muted and time.monotonic() < self._reminded_at + every:
            return False
        try:
            self._target.remind(firing)
        except FinalRefusal as refusal:
            log.warning("A reminder is refused by %s: %s.", self._target, refusal)
        self._reminded_at, self._muted = time.monotonic(), muted
        return True

    def _mutes(self) -> dict[str, str]:
        firing = self._outbox.firing.get(self._name, [])
        return {each["id"]: each["muted_until"] for each in firing if each["muted_until"]}
