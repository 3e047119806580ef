"""Keeps a threshold rule from firing on a figure that the mix of labels has put past its limit."""

import math
from dataclasses import replace
from typing import NamedTuple

from streamkpi.alerts.losses import Losses, losses_of
from streamkpi.analysis.causes.sentences import figure
from streamkpi.config.rules import RuleConfig
from streamkpi.query.reader import PaneReader
from streamkpi.rules.label_mix.mix import PREMATURE, LabelMix
from streamkpi.rules.threshold.measures import Measure
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Slice, Window
from streamkpi.store.store import Store

_SURPRISE, _STANDARD_ERRORS = 1.25, 4  # for a loss to be more than the mix can account for
# With fewer past labels than so many spans hold, a slice is compared with the whole stream's loss.
_SPANS_OF_A_PAST = 3


class _LongRun(NamedTuple):
    """Of one slice."""

    breaches: bool  # with a fair mix of labels
    events: float
    loss: float  # as a fair mix would have it


class SkewGuard:
    def __init__(
        self, config: RuleConfig, store: Store, mix: LabelMix, reader: PaneReader, measure: Measure
    ) -> None:
        self._config, self._store, self._mix, self._measure = config, store, mix, measure
        self._selection = reader.selection
        self._loss = store.schema.task.loss(config.explained_loss(store.config.task))
        self._long_span, self._long_runs = Window(0, 0), dict[Slice, _LongRun]()

    def objection(self, which: Slice, pane: Pane, span: Window, value: float) -> str | None:
        """Why the figure must not count as a breach, if it is one."""
        if not (passed := self._config.limit_passed(value)):
            return None
        reading = f"{self._measure.subject} is {figure(value)}, {passed}."
        if self._mix.is_premature(self._loss.name, span.end):
            return f"{reading} {PREMATURE}"
        skew = self._mix.skew(self._loss.name, which, span)
        if not skew.matters or self._mix.has_new_outputs(self._loss.name, which, span):
            return None
        usual = self._long_run(which, self._mix.long_run(span.end))
        has_past = usual.events >= _SPANS_OF_A_PAST * pane.labelled
        expected = usual.loss * skew.loss_ratio if has_past else skew.expected_loss
        if usual.breaches or _exceeds(self._losses(pane), expected):
            return None
        return (
            f"{reading} It waits for a fair mix of quick and slow labels, since traffic has "
            "changed, and the loss is no higher than this mix accounts for."
        )

    def _losses(self, pane: Pane) -> Losses | None:
        return losses_of(pane.metrics, self._loss) if self._loss.mean else None

    def _long_run(self, which: Slice, span: Window) -> _LongRun:
        """Where predictions come in batches, no short span is fair, but a long one is."""
        if span != self._long_span:
            self._long_span, self._long_runs = span, {}
        if which not in self._long_runs:
            self._long_runs[which] = self._read(which, span)
        return self._long_runs[which]

    def _read(self, which: Slice, span: Window) -> _LongRun:
        reader = PaneReader(self._store, replace(self._selection, keys=[which.key]))
        skew = self._mix.skew(self._loss.name, which, span)
        pane = self._store.schema.pane_in(reader.merged(span), which)
        losses, (_, value) = self._losses(pane), self._measure.read(pane, span)
        breaches = bool(self._config.limit_passed(value)) and not skew.matters
        if not (losses and skew.loss_ratio):
            return _LongRun(breaches, 0, 0)
        return _LongRun(breaches, losses.events, losses.mean / skew.loss_ratio)


def _exceeds(losses: Losses | None, expected: float) -> bool:
    if not losses:
        return False
    variance = expected * (1 - expected) if losses.variance is None else losses.variance
    error = math.sqrt(max(variance, 0) / losses.events)
    return losses.mean > max(_SURPRISE * expected, expected + _STANDARD_ERRORS * error)
