"""What is stored of alerts and rules, for the rules to write and for queries to read."""

from typing import Any, TypeAlias

import msgspec

from streamkpi.analysis.causes import Cause
from streamkpi.state.checkpoint import MapState
from streamkpi.times import format_time

Message: TypeAlias = dict[str, Any]  # an alert as its targets are told of it
RuleStatus: TypeAlias = dict[str, Any]  # one slice of a rule, as queries give it in JSON

LATE_RECORDS = "late records"  # what closes an alert that was announced, and that they disprove


class Alert(msgspec.Struct):
    id: str
    name: str
    segment: dict[str, str]
    opened: int
    summary: str
    value: float | None
    severity: str | None
    resolved: int | None = None
    closed_by: str | None = None  # set if it was not the data that resolved it
    is_announced: bool = False
    causes: list[Cause] = []
    run: int = 0  # of its rule
    announced_as: str | None = None  # the id that the targets know, if late records changed it

    def to_json(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        del fields["is_announced"], fields["run"], fields["announced_as"]
        resolved = None if self.resolved is None else format_time(self.resolved)
        causes = [cause.to_json() for cause in self.causes]
        return fields | {"opened": format_time(self.opened), "resolved": resolved, "causes": causes}


FIRING_ALERTS: MapState[Alert] = MapState("alert", Alert)  # by id
# A key starts with the time when the alert was resolved, by which retention deletes it.
PAST_ALERTS: MapState[Alert] = MapState("past alert", Alert)
RULE_STATUSES: MapState[list[RuleStatus]] = MapState("rule status", list[RuleStatus])
# By a rising number: the target's name, and a message that it has yet to take.
OUTBOX: MapState[tuple[str, Message]] = MapState("outbox", tuple[str, Message])
