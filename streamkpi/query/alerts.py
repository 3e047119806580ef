"""What a summary says of alerts and rules."""

from collections import Counter

from streamkpi.config.format_options import zone_named
from streamkpi.errors import counted, shown
from streamkpi.metrics.base import Figures
from streamkpi.query.alert_links import links_of
from streamkpi.state.alerts import (
    FIRING_ALERTS,
    LATE_RECORDS,
    MUTES,
    OUTBOX,
    PAST_ALERTS,
    REFUSALS,
    RULE_LAGS,
    RULE_STATUSES,
    muted_until,
)
from streamkpi.state.windows import OVERALL, Slice, Window
from streamkpi.store.store import Store
from streamkpi.times import format_duration, in_words, now

_NOT_RUN = {"segment": {}, "state": "no data", "detail": "No monitor has run with it yet."}


def _lagging_rules(store: Store) -> dict[str, int]:
    """Those that are behind by more than the window that has just closed, each with its lag."""
    lags = store.state.get(RULE_LAGS)
    return {
        name: lag for name, lag in lags.items() if lag > store.windows.length + store.windows.slack
    }


def undelivered(store: Store) -> Counter[tuple[str, str]]:
    """The messages that wait, by their target and by the reason why it refuses them, if it does."""
    refusals, waiting = store.state.read(REFUSALS), store.state.read(OUTBOX)
    return Counter((target, refusals.get(key, "")) for key, (target, _) in waiting.items())


def alert_figures(store: Store, span: Window, which: Slice = OVERALL) -> tuple[Figures, list[str]]:
    """The alerts that were open at some time in the span, the rules' states, and notes.

    With a slice, those of its segment's other slices are left out.
    """

    def is_wanted(segment: dict[str, str]) -> bool:
        return all(segment.get(field, value) == value for field, value in which.to_json().items())

    state = store.state
    alerts = [
        alert
        for alert in (*state.read(PAST_ALERTS).values(), *state.read(FIRING_ALERTS).values())
        if alert.opened <= span.end and (alert.resolved is None or alert.resolved > span.start)
        if is_wanted(alert.segment)
    ]
    disproved = [alert for alert in alerts if alert.closed_by == LATE_RECORDS]
    alerts = [alert for alert in alerts if alert.closed_by != LATE_RECORDS]
    alerts.sort(key=lambda alert: (alert.opened, alert.name, *alert.segment.values()))
    statuses = state.read(RULE_STATUSES)
    rules: list[Figures] = [
        {"name": rule.name} | status | {"as_of": status.get("as_of")}
        for rule in store.config.alerts
        for status in statuses.get(rule.name, [_NOT_RUN])
        if is_wanted(status["segment"])
    ]
    caveats = dict.fromkeys((x["name"], note) for x in rules for note in x.pop("notes", []))
    notes = [f"The rule {shown(name)} {note}." for name, note in caveats]
    if late := _lagging_rules(store):
        name = max(late, key=late.__getitem__)
        others = f" In all, {len(late):,} rules are behind." * (len(late) > 1)
        notes.append(
            f"The rule {shown(name)} is {format_duration(late[name])} behind the stream, so its "
            f"state is out of date.{others}"
        )
    if disproved:
        zone = zone_named(store.config.shown_zone)
        last = max(disproved, key=lambda alert: alert.opened)
        notes.append(
            f"Late records disproved {counted(len(disproved), 'alert')} that had been sent. "
            f"The last was {shown(last.name)}, at {in_words(last.opened, zone)}."
        )
    for (target, refusal), count in undelivered(store).items():
        verb, why = ("has refused", f": {refusal}") if refusal else ("has not yet accepted", "")
        notes.append(f"The target {shown(target)} {verb} {counted(count, 'message')}{why}.")
    mutes = [mute for mute in state.read(MUTES).values() if mute.until > now()]
    notes += [mute.in_words(store.config.shown_zone) for mute in mutes]
    listed = [
        alert.to_json()
        | links_of(store.config, alert)
        | {"muted_until": None if alert.resolved else muted_until(mutes, alert.name, alert.segment)}
        for alert in alerts
    ]
    optional = {"rules": rules, "mutes": [mute.to_json() for mute in mutes]}
    return {"alerts": listed} | {key: each for key, each in optional.items() if each}, notes
