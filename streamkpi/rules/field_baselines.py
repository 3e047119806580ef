"""Pins the distributions that summaries compare the prediction and the features with."""

import msgspec

from streamkpi.config.rules import RuleConfig
from streamkpi.query.sections import compared_fields
from streamkpi.rules.learning import Learning, LearningRule
from streamkpi.rules.rule import RuleRecord
from streamkpi.state.baselines import field_owner
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.panes import DISTRIBUTIONS
from streamkpi.state.windows import OVERALL
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME


class _FieldState(msgspec.Struct):
    learning: Learning = msgspec.field(default_factory=Learning)


def field_configs(store: Store, default: str | None) -> list[RuleConfig]:
    """A field's baseline is as long as its own rule's, or else as the first drift rule's."""
    rules = [rule for rule in store.config.alerts if rule.drift]
    configs = []
    for name in compared_fields(store):
        own = [rule for rule in rules if rule.drift == name] or rules
        baseline = own[0].baseline if own else default
        configs.append(RuleConfig(name=name, drift=name, baseline=baseline))
    return configs


class FieldBaseline(LearningRule[_FieldState]):
    """A rule that only learns. It has no alerts and no status."""

    RECORDS, STATE = MapState[RuleRecord]("baseline", RuleRecord), _FieldState

    def step(self, until: int) -> bool:
        return self._owner not in self._baselines and super().step(until)

    def needs_from(self) -> int:
        is_pinned = self._owner in self._baselines
        return END_OF_TIME if is_pinned else min([self.cursor, *self._state.learning.windows])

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
        if self.sample(panes[OVERALL]) and self._has_learnt(learning, start):
            # These have every field's distribution, so fields with the same span share the panes.
            selection = Selection(components=[DISTRIBUTIONS], kinds=self._kinds)
            span = self._windows.span(learning.windows[0], learning.last)
            self._baselines.pin(self._owner, span, selection)
        return self._windows.end_of(start)
