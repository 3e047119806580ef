"""Decides which targets hear of an alert, by their `match` and by the mutes."""

import logging
from collections.abc import Callable

import msgspec

from streamkpi.errors import shown
from streamkpi.rules.outbox import Outbox
from streamkpi.state.alerts import MUTES, Message, muted_until
from streamkpi.state.checkpoint import Checkpointed, Delta, MapState
from streamkpi.store.store import Store
from streamkpi.times import SECOND, now

log = logging.getLogger("streamkpi")


class Audience(msgspec.Struct, frozen=True):
    """Of an alert that is firing."""

    told: list[str] = []  # the targets that know of it, and so must hear of its end
    muted_until: str | None = None


AUDIENCES: MapState[Audience] = MapState("audience", Audience)  # by the id in the alert's messages


class Router(Checkpointed):
    def __init__(self, store: Store, outbox: Outbox) -> None:
        self._store, self._outbox, config = store, outbox, store.config
        self._targets = outbox.targets
        named = list(zip(self._targets, config.notify, strict=True))
        self._matching = {
            x.name: [name for name, to in named if to.takes(x)] for x in config.alerts
        }
        for rule in (name for name, targets in self._matching.items() if named and not targets):
            log.warning(
                "No target under [[notify]] matches the rule %s, so it pages nobody.", shown(rule)
            )
        self._audiences, self._mutes = store.state.read(AUDIENCES), store.state.read(MUTES)
        self._unsaved: dict[str, Audience | None] = {}
        self._firing: list[Message] = []
        self._has_changed = False

    def set_firing(self, messages: list[Message]) -> None:
        self._firing, self._has_changed = messages, True
        for message in messages:
            if (key := message["id"]) not in self._audiences:  # as in a store of format 1
                self._audiences[key] = self._unsaved[key] = self._usual_audience(message)

    def post(self, message: Message) -> None:
        if message["status"] == "firing":
            self._announce(message, Audience())
            return
        self._outbox.post(
            message, self._audiences.pop(message["id"], self._usual_audience(message)).told
        )
        self._unsaved[message["id"]] = None

    def read_mutes(self) -> None:
        with self._store.transaction():
            self._mutes = self._store.state.read(MUTES)

    def review(self, is_current: Callable[[str], bool]) -> None:
        """Pages for the alerts whose mute has ended, and tells targets that have come to match.

        A rule that has yet to reach the present may find that its alert is over.
        """
        for message in self._firing:
            audience = self._audiences.get(message["id"])
            if audience and (self._muted_until(message) or is_current(message["name"])):
                self._announce(message, audience)

    def stage(self, delta: Delta) -> None:
        for key, audience in self._unsaved.items():
            delta.put(AUDIENCES, key, audience)
        if self._unsaved or self._has_changed:
            self._outbox.set_firing(self.firing_by_target())
        self._unsaved, self._has_changed = {}, False

    def firing_by_target(self) -> dict[str, list[Message]]:
        known = [(x, audience) for x in self._firing if (audience := self._audiences.get(x["id"]))]
        return {
            name: [x | {"muted_until": self._muted_until(x)} for x, to in known if name in to.told]
            for name in self._targets
        }

    def _muted_until(self, message: Message) -> str | None:
        return muted_until(self._mutes.values(), message["name"], message["segment"])

    def _usual_audience(self, message: Message) -> Audience:
        return Audience(self._matching.get(message["name"], self._targets))

    def _announce(self, message: Message, audience: Audience) -> None:
        until = self._muted_until(message)
        matching = [] if until else self._matching.get(message["name"], [])
        new = [name for name in matching if name not in audience.told]
        self._outbox.post(message, new)
        if audience.muted_until and (again := [name for name in matching if name in audience.told]):
            # Under the first message's key, a target would take it for a repeat.
            self._outbox.post(message | {"key": f"{message['key']}-{now() // SECOND}"}, again)
        if (audience := Audience(audience.told + new, until)) != self._audiences.get(message["id"]):
            self._audiences[message["id"]] = self._unsaved[message["id"]] = audience
