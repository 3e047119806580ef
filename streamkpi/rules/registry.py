"""Opens and resolves alerts, and announces them through the outbox."""

import hashlib
import json
import logging
from collections.abc import Callable

import msgspec

from streamkpi.config.rules import RuleConfig
from streamkpi.errors import shown
from streamkpi.rules.outbox import Outbox
from streamkpi.state.alerts import FIRING_ALERTS, PAST_ALERTS, Alert, Message
from streamkpi.state.checkpoint import Checkpointed, Delta, MapState
from streamkpi.state.watermark import RECENT
from streamkpi.state.windows import Slice
from streamkpi.store.store import Store
from streamkpi.times import format_time, now

log = logging.getLogger("streamkpi")


class AlertRegistry(Checkpointed):
    def __init__(self, store: Store, outbox: Outbox) -> None:
        self._config, self._outbox = store.config, outbox
        stored = store.state.read(FIRING_ALERTS).values()
        self._firing = {_firing_key(alert): alert for alert in stored}
        self._unsaved: dict[tuple[MapState[Alert], str], Alert | None] = {}
        outbox.firing = self._firing_messages()

    def new(self, rule: RuleConfig, which: Slice, time: int, summary: str, run: int = 0) -> Alert:
        """`run` counts the rule's fresh starts, so that an alert at the same time gets a new id."""
        identity = json.dumps([self._config.name, rule.name, which.to_json(), time, run]).encode()
        key = hashlib.sha256(identity).hexdigest()[:20]
        return Alert(key, rule.name, which.to_json(), time, summary, None, rule.severity)

    def open(self, alert: Alert) -> None:
        self._firing[_firing_key(alert)] = self._unsaved[FIRING_ALERTS, alert.id] = alert

    def resolve(self, name: str, key: str, time: int, closed_by: str | None = None) -> None:
        alert = self._firing.pop((name, key))
        self._unsaved[FIRING_ALERTS, alert.id] = None
        self.end(alert, time, closed_by)

    def end(self, alert: Alert, time: int, closed_by: str | None = None) -> None:
        """Also for an episode that was found only after it had ended, and so was never open."""
        alert.resolved, alert.closed_by = max(time, alert.opened), closed_by
        self._unsaved[_past_key(alert)] = alert
        # An episode that ended before it was announced pages only if it is fresh.
        is_fresh = not closed_by and time >= now() - self._config.grace_length - RECENT
        if not alert.is_announced and is_fresh:
            self._post(msgspec.structs.replace(alert, resolved=None))
        if alert.is_announced or is_fresh:
            self._post(alert)

    def withdraw(self, name: str, key: str, time: int) -> None:
        """As `resolve`, for an episode that is in the record already, from an earlier run."""
        alert = self._firing[name, key]
        self.resolve(name, key, time)
        if not alert.is_announced:
            del self._unsaved[_past_key(alert)]

    def close_all(self, name: str, time: int, closed_by: str) -> None:
        for key in [key for rule, key in self._firing if rule == name]:
            self.resolve(name, key, time, closed_by)

    def announce(self, is_current: Callable[[str], bool]) -> bool:
        """Announces the alerts whose rules have reached the present. False if there are none."""
        due = [x for x in self._firing.values() if not x.is_announced and is_current(x.name)]
        for alert in due:
            alert.is_announced = True
            self._unsaved[FIRING_ALERTS, alert.id] = alert
            self._post(alert)
        return bool(due)

    def stage(self, delta: Delta) -> None:
        if self._unsaved:
            for (state, key), alert in self._unsaved.items():
                delta.put(state, key, alert)
            self._unsaved = {}
            self._outbox.set_firing(self._firing_messages())

    def _firing_messages(self) -> list[Message]:
        return [self._message(alert) for alert in self._firing.values() if alert.is_announced]

    def _message(self, alert: Alert) -> Message:
        status = "firing" if alert.resolved is None else "resolved"
        heading = {"key": f"{alert.id}-{status}", "status": status, "monitor": self._config.name}
        return heading | alert.to_json()

    def _post(self, alert: Alert) -> None:
        if self._config.is_report:  # it only lists them
            return
        self._outbox.post(self._message(alert))
        where = "".join(f" for {field} {shown(value)}" for field, value in alert.segment.items())
        if alert.resolved is None:
            text = " ".join([alert.summary, *(cause.summary for cause in alert.causes[:1])])
            log.warning("The alert %s is firing%s. %s", shown(alert.name), where, text)
        else:
            log.info("The alert %s is resolved%s.", shown(alert.name), where)


def _firing_key(alert: Alert) -> tuple[str, str]:
    return alert.name, Slice.of(alert.segment).key


def _past_key(alert: Alert) -> tuple[MapState[Alert], str]:
    assert alert.resolved is not None
    return PAST_ALERTS, f"{format_time(alert.resolved)} {alert.id}"
