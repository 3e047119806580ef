"""The messages that wait for each target. One is sent only once a checkpoint holds it."""

import logging
import threading
from collections.abc import Container

from streamkpi.errors import counted
from streamkpi.rules.target_names import TARGETS, named_targets
from streamkpi.state.alerts import OUTBOX, REFUSALS, Message
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.store.store import Store

log = logging.getLogger("streamkpi")


class Outbox(Checkpointed):
    """`firing`, `has_news`, `waiting`, `delivered` and `refused` are for any thread."""

    def __init__(self, store: Store) -> None:
        self._lock = threading.Lock()
        known = store.state.read(TARGETS)
        named = named_targets(store.config.notify, known)
        self.targets = list(named)  # in the order of [[notify]]
        self._unsaved_targets = {name: x for name, x in named.items() if known.get(name) != x}
        self._waiting: dict[str, dict[str, Message]] = {name: {} for name in named}
        stored = dict(sorted(store.state.read(OUTBOX).items()))
        self._next = max(map(int, stored), default=0) + 1
        self._done = [name for name, (target, _) in stored.items() if target not in self._waiting]
        if self._done:
            dropped = counted(len(self._done), "message")
            log.warning("Dropping %s for a target that is no longer under [[notify]].", dropped)
        self._unsaved = {name: at for name, at in stored.items() if at[0] in self._waiting}
        self._refusals: dict[str, str] = {}
        self.firing: dict[str, list[Message]] = {}  # by the target that has been told of them
        self._firing_once_saved: dict[str, list[Message]] | None = None
        self.has_news = {name: threading.Event() for name in named}  # by target
        self._release()

    def post(self, message: Message, targets: Container[str]) -> None:
        for target in filter(targets.__contains__, self._waiting):
            self._unsaved[f"{self._next:012}"] = target, message
            self._next += 1

    def set_firing(self, messages: dict[str, list[Message]]) -> None:
        self._firing_once_saved = messages

    def stage(self, delta: Delta) -> None:
        with self._lock:
            done, self._done = self._done, []
            refusals, self._refusals = self._refusals, {}
        for name, reason in ({**refusals, **dict.fromkeys(done)}).items():
            delta.put(REFUSALS, name, reason)
        for name, item in (dict.fromkeys(done) | self._unsaved).items():
            delta.put(OUTBOX, name, item)
        for name in self._unsaved_targets:
            delta.put(TARGETS, name, self._unsaved_targets[name])

    def committed(self) -> None:
        self._unsaved_targets = {}
        self._release()

    def _release(self) -> None:
        with self._lock:
            if self._firing_once_saved is not None:
                self.firing, self._firing_once_saved = self._firing_once_saved, None
                for event in self.has_news.values():
                    event.set()
            for name, (target, message) in self._unsaved.items():
                self._waiting[target][name] = message
                self.has_news[target].set()
        self._unsaved = {}

    def waiting(self, target: str) -> dict[str, Message]:
        """By name, the oldest first."""
        with self._lock:
            return dict(self._waiting[target])

    def delivered(self, target: str, name: str) -> None:
        with self._lock:
            del self._waiting[target][name]
            self._done.append(name)

    def refused(self, name: str, reason: str) -> None:
        with self._lock:
            self._refusals[name] = reason
