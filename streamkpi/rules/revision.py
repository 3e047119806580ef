"""Compares the alerts on record with those that a rule gives when it reads its windows again."""

from collections.abc import Iterable
from typing import NamedTuple

from streamkpi.state.alerts import Alert
from streamkpi.state.windows import Slice
from streamkpi.times import END_OF_TIME


class AlertDraft:
    """Stands in for the registry meanwhile, so that nothing is announced twice."""

    def __init__(self, firing: Iterable[Alert]) -> None:
        self._firing = {Slice.of(alert.segment).key: alert for alert in firing}
        self._past: list[Alert] = []

    @property
    def alerts(self) -> list[Alert]:
        return [*self._past, *self._firing.values()]

    def firing(self, name: str) -> list[Alert]:
        return list(self._firing.values())

    def open(self, alert: Alert) -> None:
        self._firing[Slice.of(alert.segment).key] = alert

    def resolve(self, name: str, key: str, time: int, closed_by: str | None = None) -> None:
        self._past.append(alert := self._firing.pop(key))
        alert.resolved, alert.closed_by = max(time, alert.opened), closed_by

    def withdraw(self, name: str, key: str, time: int) -> None:
        del self._firing[key]


class Pairing(NamedTuple):
    new: Alert
    overlapped: list[Alert]  # the old alerts of the same slice and time
    announced: Alert | None  # the one of those under whose id it is known to the targets


def paired(old: list[Alert], new: list[Alert]) -> list[Pairing]:
    """Each alert that was announced goes to one new alert at most, the firing ones first."""
    by_slice: dict[Slice, list[Alert]] = {}
    for alert in sorted(old, key=_end, reverse=True):
        by_slice.setdefault(Slice.of(alert.segment), []).append(alert)
    pairings, taken = [], set()
    for alert in sorted(new, key=_end, reverse=True):
        overlapped = [
            each
            for each in by_slice.get(Slice.of(alert.segment), ())
            if each.opened <= _end(alert) and alert.opened <= _end(each)
        ]
        # An alert whose end was announced cannot go on firing.
        free = (x for x in overlapped if x.is_announced and x.id not in taken)
        announced = next(
            (x for x in free if x.resolved is None or alert.resolved is not None), None
        )
        taken |= {announced.id} if announced else set()
        pairings.append(Pairing(alert, overlapped, announced))
    return pairings[::-1]


def _end(alert: Alert) -> int:
    return END_OF_TIME if alert.resolved is None else alert.resolved
