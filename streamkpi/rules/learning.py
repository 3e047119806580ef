"""The part of a rule that waits until a baseline is complete."""

from typing import Any

import msgspec

from streamkpi.alerts.drift_state import Sample
from streamkpi.alerts.losses import losses_of
from streamkpi.config.rules import baseline_length
from streamkpi.query.reader import PaneReader
from streamkpi.rules.rule import Rule, S
from streamkpi.state.panes import DISTRIBUTIONS, METRICS, Pane, Panes
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.times import NO_TIME, parse_duration

FEWEST_WINDOWS = 10


class Learning(msgspec.Struct, array_like=True):
    """A baseline that is not complete yet."""

    windows: list[int] = []  # the starts of its first few
    last: int = NO_TIME
    ends: int = NO_TIME  # or later, if it has too few windows by then


class LearningRule(Rule[S]):
    def _prepare(self) -> None:
        loss, retention = self.config.explained_loss(self._monitor.task), self._monitor.retention
        self._loss = self._store.schema.task.loss(loss) if loss else None
        self.field = self.config.drift or ""
        self._baseline_length = baseline_length(self.config.baseline, self._windows.length)
        self._fewest = min(FEWEST_WINDOWS, self._windows.count_in(self._baseline_length))
        # A rare slice must not keep old windows from expiring.
        self._longest = (
            max(parse_duration(retention), 2 * self._baseline_length) if retention else 2**62
        )
        components = [METRICS] if loss else [METRICS, DISTRIBUTIONS]
        self._reader = PaneReader(self._store, Selection([self._segment], components, self._kinds))
        self._selected = repr(self._reader.selection)

    def _settings(self) -> list[Any]:
        return [self.config.drift, self.config.by, self._baseline_length]

    def _next_window(self, until: int) -> tuple[int, Panes] | None:
        """The start and the panes of the first that it has not read, if that is before `until`."""
        reader, span = self._reader, Window(self.cursor, until)

        def read() -> tuple[int, Panes] | None:
            start = reader.first_start(span)
            return None if start is None else (start, reader.at(start))

        return self._round.once(("window", self._selected, span), read)

    def sample(self, pane: Pane) -> Sample | None:
        """What the rule watches in a pane, if that has events enough."""
        least = max(self.config.min_count or 0, 1)
        if self._loss:
            losses = losses_of(pane.metrics, self._loss)
            return losses if losses and losses.events >= least else None
        return pane.sketches().get(self.field) if pane.predictions >= least else None

    def _has_learnt(self, learning: Learning, start: int) -> bool:
        """Whether the baseline was complete before this window. If not, the window joins it."""
        self._forget_stale(learning, start)
        if start >= learning.ends and len(learning.windows) >= self._fewest:
            return True
        # A stray record from long before the stream does not start the baseline.
        if not learning.windows or start - learning.last > self._baseline_length:
            learning.ends = start + self._baseline_length
        learning.last = start
        learning.windows += [start] * (len(learning.windows) < self._fewest)
        return False

    def _forget_stale(self, learning: Learning, start: int) -> None:
        learning.windows = [at for at in learning.windows if at >= start - self._longest]
