"""What every rule has: a cursor on its timeline, a state that is saved, and alerts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import msgspec

from streamkpi.config.rules import RuleConfig
from streamkpi.rules.baselines import Baselines
from streamkpi.rules.label_mix.mix import LabelMix
from streamkpi.rules.registry import AlertRegistry, new_alert
from streamkpi.rules.revision import AlertDraft
from streamkpi.rules.rounds import Round
from streamkpi.rules.snapshots import SnapshotMark
from streamkpi.state.alerts import RULE_STATUSES, FiringKey, RuleStatus
from streamkpi.state.baselines import rule_owner
from streamkpi.state.checkpoint import Checkpointed, Delta, MapState
from streamkpi.state.panes import PaneKind
from streamkpi.state.windows import Slice
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, format_time

S = TypeVar("S", bound=msgspec.Struct)


class RuleRecord(msgspec.Struct):
    fingerprint: list[Any]  # the settings that the state depends on. Empty once a rule is removed
    cursor: int = NO_TIME  # the rule has read the windows that start before this
    origin: int = NO_TIME  # and began here
    run: int = 0  # counts its fresh starts
    recorded_before: int = NO_TIME  # an earlier run has recorded the alerts up to here
    state: Any = {}
    # For the rules with a baseline:
    reference: str = ""  # the version of the reference data that it was offered
    has_own: bool = False  # it was told to learn from the stream in place of that
    categorical: list[str] = []
    # For the rules that evaluate windows:
    late_from: int = END_OF_TIME  # the first window that has changed since the rule read it
    snapshots: list[SnapshotMark] = []
    snapshots_of: str = ""  # the settings under which they were taken
    has_caught_up: bool = False  # so that what late records show from now on is news
    absent_since: dict[str, int] = {}  # of each slice that is pending or firing, by its key
    last_flow: int = NO_TIME  # the end of the last window in which any slice had events


RULES: MapState[RuleRecord] = MapState("rule", RuleRecord)  # by name


class RuleContext(NamedTuple):
    store: Store
    registry: AlertRegistry
    baselines: Baselines
    round: Round
    label_mix: LabelMix
    draft: AlertDraft | None = None  # takes the alerts while windows are read again


class Rule(Checkpointed, ABC, Generic[S]):
    RECORDS: ClassVar[MapState[RuleRecord]] = RULES
    STATE: type[S]

    def __init__(self, config: RuleConfig, context: RuleContext, stored: RuleRecord | None) -> None:
        self._context, self._store, self._round = context, context.store, context.round
        self._registry, self._baselines = context.registry, context.baselines
        self._alerts = context.draft or self._registry
        self._monitor, self._windows = self._store.config, self._store.windows
        self.config, self.timeline = config, config.timeline(self._monitor)
        self._segment, self._owner = config.segment, rule_owner(config.name)
        self._kinds = [PaneKind.FOR_RULES if self.timeline == "labels" else PaneKind.FINAL]
        # With `mature = false` written out, it takes the labels as they come.
        allows_for_mix = self.timeline == "labels" and config.mature is None
        self._label_mix = context.label_mix if allows_for_mix else None
        self._prepare()
        fingerprint = msgspec.json.decode(msgspec.json.encode([self.timeline, *self._settings()]))
        self._record, self._is_unsaved = stored or RuleRecord(fingerprint), True
        if self._record.fingerprint == fingerprint:
            self._state = msgspec.convert(self._record.state, self.STATE)
        elif not self._adapt(self._record, fingerprint):
            self.restart(self._record.origin, self.cursor, "a change to the rule")
        self._record.fingerprint = fingerprint

    @property
    def cursor(self) -> int:
        return self._record.cursor

    @property
    def needs_no_labels(self) -> bool:
        """Whether it also evaluates the windows that hold no label."""
        return False

    def step(self, until: int) -> bool:
        """Evaluates one more of the windows that start before `until`. False if none is left."""
        if self.cursor >= until:
            return False
        self._record.cursor, self._is_unsaved = self._evaluate_next(until), True
        return True

    def rewind(self, start: int) -> None:
        """Event time has stepped back, and the windows from here on are open again."""
        if start >= self._record.origin:
            self._record.cursor, self._is_unsaved = start, True

    def restart(self, since: int, time: int, closed_by: str) -> None:
        """Closes its alerts at `time`, and begins afresh with the windows from `since` on."""
        self._clear(time, closed_by)
        old = self._record
        self._record = RuleRecord(old.fingerprint, since, since, old.run + 1, old.cursor)
        for key in ("reference", "has_own", "categorical"):
            setattr(self._record, key, getattr(old, key))
        self._state, self._is_unsaved = self.STATE(), True

    def rebaseline(self, since: int, time: int) -> None:
        self.restart(since, time, "a new baseline")

    def stage(self, delta: Delta) -> None:
        if self._is_unsaved:
            self._record.state, self._is_unsaved = self._state, False
            delta.put(self.RECORDS, self.config.name, self._record)
            self._stage_statuses(delta)

    def needs_from(self) -> int:
        """The start of the first window that it may yet read."""
        return self.cursor

    def _adapt(self, stored: RuleRecord, fingerprint: list[Any]) -> bool:
        """Takes over the state that other settings made. False if it must start afresh."""
        return False

    def _clear(self, time: int, closed_by: str) -> None:
        """Lets go of all that it has outside its own state."""
        self._registry.close_all(self.config.name, time, closed_by)
        self._baselines.release(self._owner)

    def _stage_statuses(self, delta: Delta) -> None:
        statuses = sorted(self._statuses(), key=lambda item: item[0])
        listed = [{"segment": self._slice(key).to_json()} | status for key, status in statuses]
        as_of = {"as_of": None if self.cursor == NO_TIME else format_time(self.cursor)}
        delta.put(
            RULE_STATUSES,
            self.config.name,
            [x | as_of for x in listed or [self._without_statuses()]],
        )

    def _without_statuses(self) -> RuleStatus:
        return {"segment": {}, "state": "no data", "detail": "It has read no window yet."}

    def _slice(self, key: str) -> Slice:
        return Slice.from_key(self._segment, key)

    def _time_of(self, start: int) -> int:
        """When a window's evaluation holds: at its end, or else once it is mature."""
        wait = self._monitor.wait_length if self.timeline == "mature" else None
        return self._windows.end_of(start) + (wait or 0)

    def _open(self, key: str, time: int, summary: str, slot: int = 0, **details: Any) -> None:
        """`details` are further attributes of the alert."""
        about = self._monitor, self.config, self._slice(key)
        alert = new_alert(*about, time, summary, self._record.run, slot)
        self._alerts.open(msgspec.structs.replace(alert, **details))

    def _resolve(self, key: str, time: int, slot: int = 0) -> None:
        is_recorded = time < self._time_of(self._record.recorded_before)
        end = self._alerts.withdraw if is_recorded else self._alerts.resolve
        end(self._identity(key, slot), time)

    def _identity(self, key: str, slot: int = 0) -> FiringKey:
        return FiringKey(self.config.name, key, slot)

    @abstractmethod
    def _prepare(self) -> None:
        """Works out what its configuration means."""

    @abstractmethod
    def _settings(self) -> list[Any]:
        """Those that its state depends on."""

    @abstractmethod
    def _evaluate_next(self, until: int) -> int:
        """Returns the new cursor."""

    def _statuses(self) -> Iterator[tuple[str, RuleStatus]]:
        """By the key of each slice."""
        return iter(())
