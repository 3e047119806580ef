"""What is stored of alerts and rules, for the rules to write and for queries to read."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import msgspec

from streamkpi.analysis.causes.finding import Cause
from streamkpi.config.format_options import zone_named
from streamkpi.config.patterns import in_natural_order
from streamkpi.errors import legible, shown
from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.state.windows import Slice
from streamkpi.times import format_time, in_words, now

Message: TypeAlias = dict[str, Any]  # an alert as its targets are told of it
RuleStatus: TypeAlias = dict[str, Any]  # one slice of a rule, as queries give it in JSON

LATE_RECORDS = "late records"  # what closes an alert that was announced, and that they disprove


class FiringKey(NamedTuple):
    """Tells an open alert from the others."""

    rule: str
    slice: str
    slot: int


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
    kind: str = "threshold"  # or drift, surge, quality, silence
    fields: list[str] = []  # those that moved
    slot: int = 0  # the alerts of one rule and slice that are open together each have their own
    announced_slot: int | None = None  # the one that the targets know, which late records keep
    # As it opened, since Alertmanager knows an alert by these:
    labels: dict[str, str] = {}
    instance: str | None = None

    @property
    def firing_key(self) -> FiringKey:
        return FiringKey(self.name, Slice.of(self.segment).key, self.slot)

    def amend(self, summary: str, fields: list[str]) -> None:
        """Adds fields that were slower to show the same break."""
        self.summary, self.fields = summary, in_natural_order({*self.fields, *fields})

    def to_json(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        for private in (
            "is_announced",
            "run",
            "announced_as",
            "slot",
            "announced_slot",
            "instance",
        ):
            del fields[private]
        resolved = None if self.resolved is None else format_time(self.resolved)
        causes = [cause.to_json() for cause in self.causes]
        return fields | {"opened": format_time(self.opened), "resolved": resolved, "causes": causes}


class Mute(msgspec.Struct):
    rule: str | None  # None for every rule
    segment: dict[str, str]
    until: int  # by the wall clock
    reason: str | None = None

    def covers(self, rule: str, segment: dict[str, str]) -> bool:
        return self.rule in (None, rule) and self.segment.items() <= segment.items()

    def in_words(self, zone: str) -> str:
        rule = f"The rule {shown(self.rule)}" if self.rule else "Every rule"
        where = for_slice(self.segment)
        why = f": {legible(self.reason).rstrip('.')}" if self.reason else ""
        return f"{rule} is muted{where} until {in_words(self.until, zone_named(zone))}{why}."

    def to_json(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | {"until": format_time(self.until)}


def for_slice(segment: dict[str, str]) -> str:
    """For a sentence, as in " for country 'BR'". Empty for the whole stream."""
    values = " and ".join(f"{field} '{value}'" for field, value in segment.items())
    return f" for {legible(values)}" if values else ""


def muted_until(mutes: Iterable[Mute], rule: str, segment: dict[str, str]) -> str | None:
    ends = [mute.until for mute in mutes if mute.until > now() and mute.covers(rule, segment)]
    return format_time(max(ends)) if ends else None


FIRING_ALERTS: MapState[Alert] = MapState("alert", Alert)  # by id
# A key starts with the time when the alert was resolved, by which retention deletes it.
PAST_ALERTS: MapState[Alert] = MapState("past alert", Alert)
RULE_STATUSES: MapState[list[RuleStatus]] = MapState("rule status", list[RuleStatus])
# By rule: how much event time has closed that it has yet to evaluate.
RULE_LAGS = ValueState(MapState[dict[str, int]]("rule lag", dict[str, int]), "all", {})
# By a rising number: the target's name, and a message that it has yet to take.
OUTBOX: MapState[tuple[str, Message]] = MapState("outbox", tuple[str, Message])
REFUSALS: MapState[str] = MapState("refusal", str)  # by that number: why the target refuses it
MUTES: MapState[Mute] = MapState("mute", Mute)  # only commands write them, and never the monitor
