"""The part of a rule that waits for a baseline to be complete, and then reads it back."""

from collections.abc import Collection
from typing import Any

import msgspec

from streamkpi.alerts.drift_state import Sample
from streamkpi.alerts.losses import losses_of
from streamkpi.config.rules import baseline_length
from streamkpi.rules.rule import Rule, State
from streamkpi.rules.trailing import Windows
from streamkpi.state.panes import Extra, Pane
from streamkpi.times import NO_TIME, parse_duration

FEWEST_WINDOWS = 10


class Learning(msgspec.Struct, array_like=True):
    """A baseline that is under way."""

    windows: list[int] = []  # the starts of its first few
    last: int = NO_TIME
    ends: int = NO_TIME  # or later, if it has too few windows by then


class Learner(Rule[State]):
    def _prepare(self) -> None:
        keys, config = self.keys, self._config
        self._loss = keys.explained_loss(config.task)
        self._baseline = baseline_length(keys.baseline, self._window)
        self._fewest = min(FEWEST_WINDOWS, self._baseline // self._window)
        # A rare slice must not keep old windows from expiring.
        kept = config.retention and max(parse_duration(config.retention), 2 * self._baseline)
        self._longest = kept or 2**62
        extras = Extra.NONE if self._loss else Extra.PROFILES
        self._windows = Windows(self._store, self._field, self._kinds(), extras)

    def _meaning(self) -> list[Any]:
        return [self.keys.drift, self.keys.by, self._baseline]

    def _sample(self, pane: Pane) -> Sample | None:
        least = max(self.keys.min_count or 0, 1)
        if self._loss:
            losses = losses_of(pane.metrics, pane.metrics.task.loss(self._loss))
            return losses if losses and losses.events >= least else None
        profile = pane.profiles.get(self.keys.drift or "")
        return profile if profile and pane.predictions >= least else None

    def _has_learnt(self, learning: Learning, start: int) -> bool:
        """Whether the baseline was complete before this window. If not, the window joins it."""
        self._forget_stale(learning, start)
        if start >= learning.ends and len(learning.windows) >= self._fewest:
            return True
        # A stray record from long before the stream does not start the clock.
        if not learning.windows or start - learning.last > self._baseline:
            learning.ends = start + self._baseline
        learning.last = start
        learning.windows += [start] * (len(learning.windows) < self._fewest)
        return False

    def _forget_stale(self, learning: Learning, start: int) -> None:
        learning.windows = [at for at in learning.windows if at >= start - self._longest]

    def _samples(self, since: int, until: int, values: Collection[str]) -> dict[str, "Samples"]:
        found: dict[str, Samples] = {value: {} for value in values}
        for start, slices in self._windows.between(since, until, values):
            for value, pane in slices.items():
                if sample := self._sample(pane):
                    found[value][start] = sample
        return found


Samples = dict[int, Sample]  # by start
