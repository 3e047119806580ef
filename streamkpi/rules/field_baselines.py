"""Pins the distributions that reports measure the prediction and the features against."""

from collections.abc import Iterator

import msgspec

from streamkpi.alerts.profiles import Dump, Profile
from streamkpi.config.rules import RuleConfig
from streamkpi.config.schema import Config
from streamkpi.rules.learning import Learner, Learning
from streamkpi.rules.rule import Status
from streamkpi.state.panes import COUNTED, OVERALL, Changes, Kind
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME

BASELINE = "baseline"


class Pinned(msgspec.Struct):
    start: int
    end: int
    dump: Dump

    def profile(self) -> Profile:
        profile = Profile()
        profile.merge_dump(self.dump)
        return profile


class _State(msgspec.Struct):
    learning: Learning = msgspec.field(default_factory=Learning)
    pinned: Pinned | None = None


def baseline_keys(config: Config, default: str | None = None) -> list[RuleConfig]:
    """Each field takes the span of its own rule, or else that of the first drift rule."""
    rules = [rule for rule in config.alerts if rule.drift]
    keys = []
    for name in config.profiled(OVERALL) if rules or config.features else []:
        own = [rule for rule in rules if rule.drift == name] or rules
        keys.append(RuleConfig(name=name, drift=name, baseline=own[0].baseline if own else default))
    return keys


def pinned_baselines(store: Store) -> dict[str, Pinned]:
    stored = store.progress(BASELINE)
    names = [keys.name for keys in baseline_keys(store.config) if keys.name in stored]
    states = {name: msgspec.convert(stored[name]["state"], _State) for name in names}
    return {name: state.pinned for name, state in states.items() if state.pinned}


class Baseline(Learner[_State]):
    _KIND, _STATE = BASELINE, _State

    def step(self, until: int) -> bool:
        return not self._state.pinned and super().step(until)

    def needs_from(self) -> int:
        return (
            END_OF_TIME if self._state.pinned else min([self.cursor, *self._state.learning.windows])
        )

    def _kinds(self) -> list[Kind]:
        return list(COUNTED)

    def _close_alerts(self, time: int, closed_by: str) -> None:
        """It has none, and a rule may have its name."""

    def _read_next(self, until: int) -> int:
        if (start := self._windows.first(self.cursor, until)) is None:
            return until
        pane, learning = self._windows.at(start)[OVERALL], self._state.learning
        if self._sample(pane) and self._has_learnt(learning, start):
            windows = self._windows.between(learning.windows[0], start)
            merged = self._windows.merged(slices for _, slices in windows)[OVERALL]
            dump = merged.profiles[self.keys.name].dump()
            self._state.pinned = Pinned(learning.windows[0], learning.last + self._window, dump)
        return start + self._window

    def _stage_status(self, changes: Changes) -> None:
        pass

    def _statuses(self) -> Iterator[tuple[str, Status]]:
        return iter(())
