"""Keeps a threshold rule from firing on a figure that the mix of labels has put past its limit."""

import math
from dataclasses import replace

from streamkpi.alerts.losses import losses_of
from streamkpi.analysis.causes.sentences import figure
from streamkpi.config.rules import RuleConfig
from streamkpi.query.reader import PaneReader
from streamkpi.rules.label_mix.mix import PREMATURE, LabelMix
from streamkpi.rules.threshold.measures import Measure
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Slice, Window
from streamkpi.store.store import Store

_SURPRISE, _STANDARD_ERRORS = 1.25, 4  # for a loss to be more than the mix can account for


class SkewGuard:
    def __init__(
        self, config: RuleConfig, store: Store, mix: LabelMix, reader: PaneReader, measure: Measure
    ) -> None:
        self._config, self._store, self._mix, self._measure = config, store, mix, measure
        self._selection = reader.selection
        self._loss = store.schema.task.loss(config.explained_loss(store.config.task))
        self._long_runs: dict[Slice, tuple[Window, bool]] = {}

    def objection(self, which: Slice, pane: Pane, span: Window, value: float) -> str | None:
        """Why the figure must not count as a breach, if it is one."""
        if not (passed := self._config.limit_passed(value)):
            return None
        reading = f"{self._measure.subject} is {figure(value)}, {passed}."
        if self._mix.is_premature(self._loss.name, span.end):
            return f"{reading} {PREMATURE}"
        skew = self._mix.skew(self._loss.name, which, span)
        if not skew.matters or self._exceeds(pane, skew.expected_loss):
            return None
        if self._breaches_in_long_run(which, self._mix.long_run(span.end)):
            return None
        return (
            f"{reading} It waits for a fair mix of quick and slow labels, since traffic has "
            "changed, and the loss is no higher than this mix accounts for."
        )

    def _exceeds(self, pane: Pane, expected: float) -> bool:
        if not (self._loss.mean and (losses := losses_of(pane.metrics, self._loss))):
            return False
        variance = expected * (1 - expected) if losses.variance is None else losses.variance
        error = math.sqrt(max(variance, 0) / losses.events)
        return losses.mean > max(_SURPRISE * expected, expected + _STANDARD_ERRORS * error)

    def _breaches_in_long_run(self, which: Slice, span: Window) -> bool:
        """Where predictions come in batches, no short span is fair, but a long one is."""
        known = self._long_runs.get(which)
        if not known or known[0] != span:
            breaches = not self._mix.skew(self._loss.name, which, span).matters
            if breaches:
                reader = PaneReader(self._store, replace(self._selection, keys=[which.key]))
                pane = self._store.schema.pane_in(reader.merged(span), which)
                breaches = bool(self._config.limit_passed(self._measure.read(pane, span)[1]))
            known = self._long_runs[which] = span, breaches
        return known[1]
