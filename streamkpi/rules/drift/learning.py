"""How a rule comes by its baseline: from reference data, or else from the stream's first span."""

from typing import Any

import msgspec

from streamkpi.alerts.drift_state import Sample
from streamkpi.alerts.fields.sample import FieldSample
from streamkpi.alerts.losses import losses_of
from streamkpi.config.patterns import is_pattern, matches
from streamkpi.config.rules import LOSS, PREDICTION, RuleConfig, baseline_length
from streamkpi.query.baseline import Baseline
from streamkpi.query.reader import PaneReader
from streamkpi.rules.drift.settling import LabelWindows
from streamkpi.rules.rule import Rule, RuleContext, RuleRecord, S
from streamkpi.state.panes import DISTRIBUTIONS, METRICS, Pane, Panes
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.times import NO_TIME, latest_credible, now, parse_duration

FEWEST_WINDOWS = 10
_SPARE = 0.05  # the share of a baseline that may be left out, and not be made up for


class Learning(msgspec.Struct, array_like=True):
    """A baseline that is not complete yet."""

    windows: list[int] = []  # the starts of its first few
    last: int = NO_TIME
    ends: int = NO_TIME  # or later, if it has too few windows by then
    # Once it has left out the windows that hold only the quickest labels:
    began: int | None = None  # the number of the window of its first predictions
    first: int | None = None  # the start of the first that it left out


class LearningRule(Rule[S]):
    def __init__(self, config: RuleConfig, context: RuleContext, stored: RuleRecord | None) -> None:
        super().__init__(config, context, stored)
        record, version = self._record, self._offered.version if self._offered else ""
        categorical = [x for x in self._monitor.categorical if _overlaps(x, config.watched)]
        closed_by = "a change to the rule" if categorical != record.categorical else None
        if version != record.reference:
            if version or not record.has_own:
                closed_by = "new reference data" if version else "the end of the reference data"
            record.reference, record.has_own = version, False
        record.categorical = categorical
        # The stored windows were read another way, or belong with the former reference.
        if closed_by and stored and self._has_begun:
            latest = self._store.panes.latest_starts(1, latest_credible(now()), self._kinds)
            since = max([self.cursor, *map(self._windows.end_of, latest)])
            self.restart(since, self.cursor, closed_by)
        self._pin_reference()

    def restart(self, since: int, time: int, closed_by: str) -> None:
        super().restart(since, time, closed_by)
        self._pin_reference()

    def rebaseline(self, since: int, time: int) -> None:
        self._record.has_own = True
        super().rebaseline(since, time)

    @property
    def _has_begun(self) -> bool:
        return self.cursor != NO_TIME or self._owner in self._baselines

    @property
    def _reference(self) -> Baseline | None:
        return None if self._record.has_own else self._offered

    def _pin_reference(self) -> None:
        if self._reference and not self.config.by:
            self._baselines.pin_reference(self._owner)

    def _prepare(self) -> None:
        loss, retention = self.config.explained_loss(self._monitor.task), self._monitor.retention
        self._loss = self._store.schema.task.loss(loss) if loss else None
        self._baseline_length = baseline_length(self.config.baseline, self._windows.length)
        self._fewest = min(FEWEST_WINDOWS, self._windows.count_in(self._baseline_length))
        # A rare slice must not keep old windows from expiring.
        self._longest = (
            max(parse_duration(retention), 2 * self._baseline_length) if retention else 2**62
        )
        components = [METRICS] if loss else [METRICS, DISTRIBUTIONS]
        self._reader = PaneReader(self._store, Selection([self._segment], components, self._kinds))
        self._selected = repr(self._reader.selection)
        self._has_patterns = any(map(is_pattern, self.config.watched))
        reference = self._baselines.reference
        panes = reference.panes.items() if reference else ()
        samples = (
            self._sample(pane, field)
            for which, pane in panes
            if which.fields == self._segment or (self._loss and not which.fields)
            for field in self._fields(pane)
        )
        self._offered = reference if any(samples) else None

    def _settings(self) -> list[Any]:
        config = self.config
        return [config.drift or {"quality": config.quality}, config.by, self._baseline_length]

    def _next_window(self, until: int) -> tuple[int, Panes] | None:
        """The start and the panes of the first that it has not read, if that is before `until`."""
        reader, span = self._reader, Window(self.cursor, until)

        def read() -> tuple[int, Panes] | None:
            start = reader.first_start(span)
            return None if start is None else (start, reader.at(start))

        return self._round.once(("window", self._selected, span), read)

    def _fields(self, pane: Pane, known: tuple[str, ...] = ()) -> list[str]:
        """Those to watch. A field that a pattern has matched before stays, even without a value."""
        if self._loss:
            return [LOSS]
        schema, watched = self._store.schema, self.config.watched
        if not self._has_patterns:
            return watched
        names = {*schema.features.named, *schema.matched_in(pane), *known}
        return schema.features.chosen(watched, names.union(x for x in watched if not is_pattern(x)))

    def _sample(self, pane: Pane, field: str) -> Sample | None:
        """What the rule watches in a pane, if that has events enough."""
        least = max(self.config.min_count or 0, 1)
        if self._loss:
            losses = losses_of(pane.metrics, self._loss)
            return losses if losses and losses.events >= least else None
        sketch = self._store.schema.sketch(pane, field) if pane.predictions >= least else None
        rate = pane.outputs.positive_rate if field == PREDICTION else None
        return FieldSample(sketch, rate) if sketch else None

    def _has_learnt(self, learning: Learning, start: int, share: float = 1) -> bool:
        """Whether that share of the baseline was complete before this window."""
        if start < learning.ends - round((1 - share) * self._baseline_length):
            return False
        return len(self._fresh(learning, start)) >= self._fewest

    def _learn(self, learning: Learning, start: int) -> None:
        """The window joins the baseline."""
        learning.windows = self._fresh(learning, start)
        # A stray record from long before the stream does not start the baseline.
        if not learning.windows or start - learning.last > self._baseline_length:
            learning.ends = start + self._baseline_length
            learning.began = learning.first = None
        learning.last = start
        learning.windows += [start] * (len(learning.windows) < self._fewest)

    def _settled(self, learning: Learning, read: LabelWindows, start: int) -> Learning:
        """The same baseline, without the windows that hold only the quickest labels."""
        windows, length = self._windows, self._baseline_length
        if not (found := read.settling(learning.began, windows.number_of(start))):
            return learning
        began, delay = found
        if (since := int(windows.start_at(began + delay))) <= read.starts[0]:
            return learning
        lost = min(delay * windows.length, since + length - learning.ends)
        return Learning(
            [at for at in read.starts if at >= since][: self._fewest],
            learning.last,
            since + length if lost > _SPARE * length else learning.ends,
            began,
            read.starts[0] if learning.first is None else learning.first,
        )

    def _fresh(self, learning: Learning, start: int) -> list[int]:
        return [at for at in learning.windows if at >= start - self._longest]


def _overlaps(choice: str, others: list[str]) -> bool:
    return any(matches(choice, other) or matches(other, choice) for other in others)
