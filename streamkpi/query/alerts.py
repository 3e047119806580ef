"""What a summary says of alerts, rules and drift. It only reads the store."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from streamkpi.alerts.distances import Yardstick
from streamkpi.alerts.profiles import Profile
from streamkpi.config.rules import PREDICTION
from streamkpi.errors import counted, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.classifier import lookalike_warning
from streamkpi.rules.field_baselines import pinned_baselines
from streamkpi.rules.outbox import OUTBOX
from streamkpi.rules.registry import LIVE_ALERT, Alert
from streamkpi.rules.rule import STATUS
from streamkpi.state.panes import EVERYTHING, Extra, Pane, Slice
from streamkpi.store.store import PAST_ALERT, Store
from streamkpi.times import format_span

_NOT_RUN = {"segment": {}, "state": "no data", "detail": "No monitor has run with it yet."}


def overview(
    store: Store, first: int, last: int, which: Slice = EVERYTHING
) -> tuple[Figures, list[str]]:
    """The alerts that were open at some time in [first, last), the rules' states, and notes.

    Those of the other values of a chosen segment are left out.
    """

    def is_wanted(segment: dict[str, str]) -> bool:
        return segment.get(which.field, which.value) == which.value

    stored = [*store.progress(PAST_ALERT).values(), *store.progress(LIVE_ALERT).values()]
    alerts = [
        alert
        for alert in msgspec.convert(stored, list[Alert])
        if alert.opened <= last and (alert.resolved is None or alert.resolved > first)
        if is_wanted(alert.segment)
    ]
    alerts.sort(key=lambda alert: (alert.opened, alert.name, *alert.segment.values()))
    statuses = store.progress(STATUS)
    rules = [
        {"name": keys.name} | status
        for keys in store.config.alerts
        for status in statuses.get(keys.name, [_NOT_RUN])
        if is_wanted(status["segment"])
    ]
    doubts = dict.fromkeys((rule["name"], note) for rule in rules for note in rule.pop("notes", []))
    notes = [f"The rule {shown(name)} {note}." for name, note in doubts]
    for target, count in Counter(target for target, _ in store.progress(OUTBOX).values()).items():
        notes.append(f"The target {shown(target)} has yet to take {counted(count, 'message')}.")
    figures = {"alerts": [alert.to_json() for alert in alerts]}
    return figures | ({"rules": rules} if rules else {}), notes


class Distances:
    """Of each window after a baseline, and of all of those together."""

    def __init__(self, store: Store) -> None:
        self._baselines = pinned_baselines(store)
        self._yardsticks = {name: Yardstick(at.profile()) for name, at in self._baselines.items()}
        self._totals: dict[str, Profile] = {}
        self.needs = Extra.PROFILES if self._baselines else Extra.NONE

    def take(self, start: int, window: Pane, *, is_counted: bool) -> Figures:
        """Takes the profiles out of the pane."""
        profiles, window.profiles, figures = window.profiles, {}, {}
        for name, yardstick in self._yardsticks.items():
            if name in profiles and start >= self._baselines[name].end:
                figures[name] = yardstick.distances(profiles[name])
                self._totals.setdefault(name, Profile()).merge(profiles[name])
        return {"drift": figures} if figures else {}

    def figures(self, events: int) -> Figures:
        rows = [
            {"field": name, "count": int(self._totals[name].count())}
            | self._yardsticks[name].distances(self._totals[name])
            | {"baseline": format_span(pinned.start, pinned.end)}
            for name, pinned in self._baselines.items()
            if name in self._totals
        ]
        return {"drift": rows} if rows else {}

    def notes(self) -> Iterator[str]:
        for name, total in self._totals.items():
            categories = {*total.categories, *self._baselines[name].profile().categories}
            if name != PREDICTION:  # whose classes have a warning of their own
                yield from lookalike_warning(list(categories), f"values of the feature {name!r}")
