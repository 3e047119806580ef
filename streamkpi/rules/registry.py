"""Opens and resolves alerts, and announces them through the router."""

import hashlib
import json
import logging
from collections.abc import Callable

from msgspec.structs import replace

from streamkpi.alerts.grouping import free_slot
from streamkpi.config.rules import RuleConfig
from streamkpi.config.schema import Config
from streamkpi.errors import shown
from streamkpi.query.alert_links import links_of
from streamkpi.rules.revision import paired
from streamkpi.rules.router import Router
from streamkpi.state.alerts import (
    FIRING_ALERTS,
    LATE_RECORDS,
    PAST_ALERTS,
    Alert,
    FiringKey,
    Message,
    for_slice,
)
from streamkpi.state.backfills import BACKFILLS
from streamkpi.state.checkpoint import Checkpointed, Delta, MapState
from streamkpi.state.watermark import RECENT
from streamkpi.state.windows import Slice
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, format_time, now

log = logging.getLogger("streamkpi")


def new_alert(
    monitor: Config,
    rule: RuleConfig,
    which: Slice,
    time: int,
    summary: str,
    run: int = 0,
    slot: int = 0,
) -> Alert:
    """`run` counts the rule's fresh starts, so that an alert at the same time gets a new id."""
    identity = json.dumps(
        [monitor.unique_name, rule.name, which.to_json(), time, run, *[slot] * bool(slot)]
    )
    key = hashlib.sha256(identity.encode()).hexdigest()[:20]
    alert = Alert(key, rule.name, which.to_json(), time, summary, None, rule.severity)
    return replace(
        alert,
        run=run,
        kind=rule.kind,
        slot=slot,
        labels=rule.labels or {},
        instance=monitor.instance,
    )


class AlertRegistry(Checkpointed):
    def __init__(self, store: Store, router: Router) -> None:
        self._config, self._state, self._router = store.config, store.state, router
        stored = store.state.read(FIRING_ALERTS).values()
        self._firing = {alert.firing_key: alert for alert in stored}
        self._unsaved: dict[tuple[MapState[Alert], str], Alert | None] = {}
        self.is_quiet = False  # then the targets hear only of the end of what they know
        self._backfilled_at = store.state.get(BACKFILLS).last_at
        self._share_firing()

    def firing(self, name: str) -> list[Alert]:
        return [alert for alert in self._firing.values() if alert.name == name]

    def open(self, alert: Alert) -> None:
        self._firing[alert.firing_key] = self._unsaved[FIRING_ALERTS, alert.id] = alert

    def amend(self, key: FiringKey, summary: str, fields: list[str]) -> None:
        self._firing[key].amend(summary, fields)
        self.open(self._firing[key])

    def resolve(self, key: FiringKey, time: int, closed_by: str | None = None) -> None:
        alert = self._firing.pop(key)
        self._unsaved[FIRING_ALERTS, alert.id] = None
        self.end(alert, time, closed_by)

    def end(self, alert: Alert, time: int, closed_by: str | None = None) -> None:
        """Also for an episode that was found only after it had ended, and so was never open."""
        alert.resolved, alert.closed_by = max(time, alert.opened), closed_by
        self._unsaved[_past_key(alert)] = alert
        # An episode that ended before it was announced pages only if it is fresh.
        if not (alert.is_announced or closed_by) and self._is_news(alert, time):
            self._post(replace(alert, resolved=None))
            alert.is_announced = True
        if alert.is_announced:
            self._post(alert)

    def revise(self, is_old: Callable[[Alert], bool], new: list[Alert], news_since: int) -> None:
        """Puts these alerts in place of the old ones, and announces only what has changed.

        An episode that was not known pages at once, unless it ended before `news_since`.
        """
        unsaved = {key: x for (state, key), x in self._unsaved.items() if state is PAST_ALERTS}
        past = self._state.read(PAST_ALERTS) | unsaved
        old = [x for x in (*past.values(), *self._firing.values()) if x and is_old(x)]
        # Those that carry on come before the news, which must not take their slots.
        pairings = sorted(paired(old, new), key=lambda x: x.announced is None)
        replaced = {alert.id for pairing in pairings for alert in pairing.overlapped}
        carried_on = {pairing.announced.id for pairing in pairings if pairing.announced}
        for alert in old:
            self._remove(alert)
            if alert.is_announced and alert.id not in carried_on:
                self._disprove(alert, is_kept=alert.id not in replaced)
        known_ids = {alert.announced_as or alert.id for alert in old if alert.is_announced}
        for alert, overlapped, announced in pairings:
            alert.is_announced, alert.announced_as = bool(announced), None
            alert.announced_slot = announced.announced_slot if announced else None
            if announced:
                alert.announced_as = announced.announced_as or announced.id
                alert.labels, alert.instance = announced.labels, announced.instance
            elif alert.id in known_ids:  # a target would take its messages for repeats
                alert.announced_as = f"{alert.id[:10]}{now() % 16**10:010x}"
            if alert.resolved is None:
                self.open(alert)
                if not (overlapped or self.is_quiet) and news_since != END_OF_TIME:
                    alert.is_announced = True
                    self._post(alert)
                continue
            self._unsaved[_past_key(alert)] = alert
            if not overlapped and self._is_news(alert, alert.resolved, news_since):
                self._post(replace(alert, resolved=None))
                alert.is_announced = True
            if alert.is_announced and not (announced and announced.resolved is not None):
                self._post(alert)

    def withdraw(self, key: FiringKey, time: int) -> None:
        """As `resolve`, for an episode that is in the record already, from an earlier run."""
        alert = self._firing[key]
        self.resolve(key, time)
        if not alert.is_announced:
            del self._unsaved[_past_key(alert)]

    def close_all(self, name: str, time: int, closed_by: str) -> None:
        for key in [key for key in self._firing if key.rule == name]:
            self.resolve(key, time, closed_by)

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
            self._share_firing()

    def _is_news(self, alert: Alert, ended: int, since: int = END_OF_TIME) -> bool:
        """For an episode that is over. One that began before a backfill may be of its making."""
        if self.is_quiet or alert.opened < self._backfilled_at:
            return False
        return ended >= min(since, now() - self._config.grace_length - RECENT)

    def _remove(self, alert: Alert) -> None:
        if alert.resolved is None:
            del self._firing[alert.firing_key]
        key = (FIRING_ALERTS, alert.id) if alert.resolved is None else _past_key(alert)
        self._unsaved[key] = None

    def _disprove(self, alert: Alert, *, is_kept: bool) -> None:
        was_firing, alert.closed_by = alert.resolved is None, LATE_RECORDS
        if was_firing:
            alert.resolved = alert.opened
            self._post(alert)
        if is_kept:
            self._unsaved[_past_key(alert)] = alert

    def _share_firing(self) -> None:
        announced = [alert for alert in self._firing.values() if alert.is_announced]
        self.firing_rules = sorted({alert.name for alert in announced})
        self._router.set_firing(list(map(self._message, announced)))

    def _message(self, alert: Alert) -> Message:
        status = "firing" if alert.resolved is None else "resolved"
        known_as = alert.announced_as or alert.id
        heading = {"key": f"{known_as}-{status}", "status": status, "monitor": self._config.name}
        return (
            heading
            | alert.to_json()
            | links_of(self._config, alert)
            | {"id": known_as, "muted_until": None}
            | ({"instance": alert.instance} if alert.instance else {})
            | ({"slot": alert.announced_slot} if alert.announced_slot else {})
        )

    def _post(self, alert: Alert) -> None:
        if self._config.is_report:  # it only lists them
            return
        if alert.announced_slot is None:
            beside = (x for x in self.firing(alert.name) if x.segment == alert.segment)
            taken = {x.announced_slot or 0 for x in beside if x.is_announced and x is not alert}
            alert.announced_slot = free_slot(taken)
        self._router.post(self._message(alert))
        where = for_slice(alert.segment)
        if alert.resolved is None:
            text = " ".join([alert.summary, *(cause.summary for cause in alert.causes[:1])])
            log.warning("The alert %s is firing%s. %s", shown(alert.name), where, text)
        elif alert.closed_by:
            log.info("The alert %s is closed%s, by %s.", shown(alert.name), where, alert.closed_by)
        else:
            log.info("The alert %s is resolved%s.", shown(alert.name), where)


def _past_key(alert: Alert) -> tuple[MapState[Alert], str]:
    assert alert.resolved is not None
    return PAST_ALERTS, f"{format_time(alert.resolved)} {alert.id}"
