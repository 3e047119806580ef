"""Compares the alerts on record with those that a rule gives when it reads its windows again."""

from collections.abc import Iterable
from typing import NamedTuple

from streamkpi.state.alerts import Alert, FiringKey
from streamkpi.times import END_OF_TIME


class AlertDraft:
    """Stands in for the registry meanwhile, so that nothing is announced twice."""

    def __init__(self, firing: Iterable[Alert]) -> None:
        self._firing = {alert.firing_key: alert for alert in firing}
        self._past: list[Alert] = []

    @property
    def alerts(self) -> list[Alert]:
        return [*self._past, *self._firing.values()]

    def firing(self, name: str) -> list[Alert]:
        return list(self._firing.values())

    def open(self, alert: Alert) -> None:
        self._firing[alert.firing_key] = alert

    def amend(self, key: FiringKey, summary: str, fields: list[str]) -> None:
        self._firing[key].amend(summary, fields)

    def resolve(self, key: FiringKey, time: int, closed_by: str | None = None) -> None:
        self._past.append(alert := self._firing.pop(key))
        alert.resolved, alert.closed_by = max(time, alert.opened), closed_by

    def withdraw(self, key: FiringKey, time: int) -> None:
        del self._firing[key]


class Pairing(NamedTuple):
    new: Alert
    overlapped: list[Alert]  # the old alerts of the same slice, kind, fields and time
    announced: Alert | None  # the one of those under whose id it is known to the targets


def paired(old: list[Alert], new: list[Alert]) -> list[Pairing]:
    """Each alert that was announced goes to one new alert at most, the firing ones first."""
    by_slice: dict[str, list[Alert]] = {}
    for alert in old:
        by_slice.setdefault(alert.firing_key.slice, []).append(alert)
    pairings, taken = [], set()
    for alert in sorted(new, key=_end, reverse=True):
        overlapped = [x for x in by_slice.get(alert.firing_key.slice, ()) if _overlap(x, alert)]
        overlapped.sort(key=lambda each: (-_end(each), abs(each.opened - alert.opened)))
        # An alert whose end was announced cannot go on firing.
        free = (x for x in overlapped if x.is_announced and x.id not in taken)
        announced = next(
            (x for x in free if x.resolved is None or alert.resolved is not None), None
        )
        taken |= {announced.id} if announced else set()
        pairings.append(Pairing(alert, overlapped, announced))
    return pairings[::-1]


def _overlap(first: Alert, second: Alert) -> bool:
    """An alert of format 1 lists no fields."""
    is_alike = not (first.fields and second.fields) or not set(first.fields).isdisjoint(
        second.fields
    )
    is_at_once = first.opened <= _end(second) and second.opened <= _end(first)
    return first.kind == second.kind and is_alike and is_at_once


def _end(alert: Alert) -> int:
    return END_OF_TIME if alert.resolved is None else alert.resolved
