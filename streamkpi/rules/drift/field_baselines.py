"""Pins the distributions that PSI, KS and Jensen-Shannon compare each field with."""

import msgspec

from streamkpi.config.rules import PSI, RuleConfig
from streamkpi.query.drift import compared_fields
from streamkpi.rules.drift.learning import Learning, LearningRule
from streamkpi.rules.rule import RuleRecord
from streamkpi.state.baselines import field_owner
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.panes import DISTRIBUTIONS, METRICS
from streamkpi.state.windows import OVERALL
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME


class _FieldState(msgspec.Struct):
    learning: Learning = msgspec.field(default_factory=Learning)


def field_configs(store: Store, default: str | None) -> list[RuleConfig]:
    """One for each field or pattern, as long as its own rule's, or else as the first rule's."""
    rules = [rule for rule in store.config.alerts if rule.has_baseline]
    rules.sort(key=lambda rule: (rule.metric == PSI, not rule.drift))
    configs = []
    for name in compared_fields(store):
        own = [x for x in rules if not x.metric and x.watches(name)]
        baseline = (own or rules)[0].baseline if rules else default
        configs.append(RuleConfig(name=name, drift=name, baseline=baseline))
    return configs


class FieldBaseline(LearningRule[_FieldState]):
    """A rule that only learns. It has no alerts and no status."""

    RECORDS, STATE = MapState[RuleRecord]("baseline", RuleRecord), _FieldState

    @property
    def is_complete(self) -> bool:
        return self._owner in self._baselines

    def step(self, until: int) -> bool:
        return not self.is_complete and super().step(until)

    def needs_from(self) -> int:
        return (
            END_OF_TIME if self.is_complete else min([self.cursor, *self._state.learning.windows])
        )

    def _prepare(self) -> None:
        self._owner = field_owner(self.config.name)
        super()._prepare()

    def _clear(self, time: int, closed_by: str) -> None:
        self._baselines.release(self._owner)

    def _stage_statuses(self, delta: Delta) -> None:
        pass

    def _evaluate_next(self, until: int) -> int:
        if not (window := self._next_window(until)):
            return until
        (start, panes), learning = window, self._state.learning
        if not any(self._sample(panes[OVERALL], x) for x in self._fields(panes[OVERALL])):
            return self._windows.end_of(start)
        if self._has_learnt(learning, start):
            # These have every field's distribution, so fields with the same span share the panes.
            selection = Selection(components=[METRICS, DISTRIBUTIONS], kinds=self._kinds)
            span = self._windows.span(self._fresh(learning, start)[0], learning.last)
            self._baselines.pin(self._owner, span, selection)
        else:
            self._learn(learning, start)
        return self._windows.end_of(start)
