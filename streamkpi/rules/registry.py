"""The record of alerts, and what each target has yet to be told of them."""

import hashlib
import json
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from streamkpi.analysis.causes import Cause
from streamkpi.config.rules import RuleConfig
from streamkpi.errors import shown
from streamkpi.rules.outbox import Message, Outbox
from streamkpi.state.panes import Changes
from streamkpi.state.watermark import RECENT
from streamkpi.store.store import PAST_ALERT, Store
from streamkpi.times import format_time, now

LIVE_ALERT = "alert"

log = logging.getLogger("streamkpi")


class Alert(msgspec.Struct):
    id: str
    name: str
    segment: dict[str, str]
    opened: int
    summary: str
    value: float | None
    severity: str | None
    resolved: int | None = None
    closed_by: str | None = None  # where it was not the data that resolved it
    is_told: bool = False
    causes: list[Cause] = []

    def to_json(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        del fields["is_told"]
        resolved = None if self.resolved is None else format_time(self.resolved)
        causes = [cause.to_json() for cause in self.causes]
        return fields | {"opened": format_time(self.opened), "resolved": resolved, "causes": causes}


class Book:
    def __init__(self, store: Store, outbox: Outbox) -> None:
        self._config, self._outbox = store.config, outbox
        stored = msgspec.convert(list(store.progress(LIVE_ALERT).values()), list[Alert])
        self._firing = {_identity(alert): alert for alert in stored}
        self._unsaved: dict[tuple[str, str], Alert | None] = {}
        outbox.firing = self._firing_messages()

    def open(
        self,
        rule: RuleConfig,
        value: str,
        time: int,
        summary: str,
        reading: float | None,
        run: int,
        causes: list[Cause],
    ) -> None:
        """`run` counts the rule's fresh starts, after which the same time is another alert."""
        alert = self._new(rule, {rule.by: value} if rule.by else {}, time, summary, reading, run)
        alert.causes = causes
        self._firing[rule.name, value] = self._unsaved[LIVE_ALERT, alert.id] = alert

    def resolve(self, name: str, value: str, time: int, closed_by: str | None = None) -> None:
        alert = self._firing.pop((name, value))
        self._unsaved[LIVE_ALERT, alert.id] = None
        self._end(alert, time, closed_by)

    def record(self, rule: RuleConfig, opened: int, resolved: int, summary: str) -> None:
        """An episode that shows only once it is over."""
        self._end(self._new(rule, {}, opened, summary, None, 0), resolved, None)

    def withdraw(self, name: str, value: str, time: int) -> None:
        """As `resolve`, for an episode that is in the record already, from an earlier run."""
        alert = self._firing[name, value]
        self.resolve(name, value, time)
        if not alert.is_told:
            del self._unsaved[_past_key(alert)]

    def close_all(self, name: str, time: int, closed_by: str) -> None:
        for value in [value for rule, value in self._firing if rule == name]:
            self.resolve(name, value, time, closed_by)

    def announce(self, is_current: Callable[[str], bool]) -> bool:
        """Tells of the alerts whose rules have reached the present. False if there are none."""
        due = [each for each in self._firing.values() if not each.is_told and is_current(each.name)]
        for alert in due:
            alert.is_told = True
            self._unsaved[LIVE_ALERT, alert.id] = alert
            self._tell(alert)
        return bool(due)

    def stage(self, changes: Changes) -> None:
        if self._unsaved:
            changes.progress |= {key: msgspec.to_builtins(at) for key, at in self._unsaved.items()}
            self._unsaved = {}
            self._outbox.set_firing(self._firing_messages())

    def _new(
        self,
        rule: RuleConfig,
        segment: dict[str, str],
        time: int,
        summary: str,
        reading: float | None,
        run: int,
    ) -> Alert:
        identity = json.dumps([self._config.name, rule.name, segment, time, run]).encode()
        key = hashlib.sha256(identity).hexdigest()[:20]
        return Alert(key, rule.name, segment, time, summary, reading, rule.severity)

    def _end(self, alert: Alert, time: int, closed_by: str | None) -> None:
        alert.resolved, alert.closed_by = max(time, alert.opened), closed_by
        self._unsaved[_past_key(alert)] = alert
        # An episode that was over before anyone could be told pages only if it is fresh.
        is_fresh = not closed_by and time >= now() - self._config.grace_length - RECENT
        if not alert.is_told and is_fresh:
            self._tell(msgspec.structs.replace(alert, resolved=None))
        if alert.is_told or is_fresh:
            self._tell(alert)

    def _firing_messages(self) -> list[Message]:
        return [self._message(alert) for alert in self._firing.values() if alert.is_told]

    def _message(self, alert: Alert) -> Message:
        status = "firing" if alert.resolved is None else "resolved"
        heading = {"key": f"{alert.id}-{status}", "status": status, "monitor": self._config.name}
        return heading | alert.to_json()

    def _tell(self, alert: Alert) -> None:
        if not self._config.state:  # a report only lists them
            return
        self._outbox.post(self._message(alert))
        where = "".join(f" for {field} {shown(value)}" for field, value in alert.segment.items())
        if alert.resolved is None:
            told = " ".join([alert.summary, *(cause.summary for cause in alert.causes[:1])])
            log.warning("The alert %s is firing%s. %s", shown(alert.name), where, told)
        else:
            log.info("The alert %s is resolved%s.", shown(alert.name), where)


def _identity(alert: Alert) -> tuple[str, str]:
    return alert.name, next(iter(alert.segment.values()), "")


def _past_key(alert: Alert) -> tuple[str, str]:
    assert alert.resolved is not None
    return PAST_ALERT, f"{format_time(alert.resolved)} {alert.id}"
