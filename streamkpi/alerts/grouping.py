"""Fields that break together make one alert, and one that breaks later makes its own."""

from collections.abc import Collection, Mapping
from itertools import count

import msgspec

from streamkpi.alerts.drift_state import DriftState

# Shares of the evidence that opens an alert. A quality check needs less, as it seldom has any by
# chance.
_TO_BE_LISTED_AS_BROKEN, _TO_BE_LISTED, _TO_BE_SUSPECTED = 1 / 2, 5 / 6, 1 / 5
_WINDOWS_TO_JOIN = 24


class FieldGroup(msgspec.Struct, array_like=True):
    """The fields of one open alert."""

    slot: int
    broken: list[str]  # those that have not recovered
    suspects: list[str] = []  # they had some evidence when it opened
    age: int = 0  # in windows

    def takes(self, field: str, drift: DriftState) -> bool:
        """Whether the field broke along with these, and has only been slower to show it."""
        return field in self.suspects and self.age < drift.unusual_for()

    def grow_older(self) -> None:
        self.age += 1
        self.suspects = self.suspects if self.age <= _WINDOWS_TO_JOIN else []


def new_group(
    opened: list[str], fields: Mapping[str, DriftState], slot: int, time: int, limit: float
) -> FieldGroup:
    """Groups the fields that have just opened with those that have nearly done so meanwhile."""
    group, since = FieldGroup(slot, list(opened)), max(fields[x].unusual_for() for x in opened)
    for field, drift in fields.items():
        if drift.alert.opened is not None:
            continue
        share = _TO_BE_LISTED_AS_BROKEN if drift.checks else _TO_BE_LISTED
        if drift.evidence >= share * limit and drift.unusual_for() <= since + 1:
            drift.open_early(time, limit)
            group.broken.append(field)
        elif drift.evidence >= _TO_BE_SUSPECTED * limit or (
            drift.checks and drift.unusual_for() > 1
        ):
            group.suspects.append(field)
    return group


def free_slot(taken: Collection[int]) -> int:
    """Alerts that are open together each have a slot, and the first has 0."""
    return next(slot for slot in count() if slot not in taken)
