"""A baseline is the period that others are compared with.

Drift rules, PSI, causes, estimates and the dashboard all read theirs from here.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from streamkpi.alerts.drift_state import DriftState
from streamkpi.analysis.causes.breakdown import Breakdown
from streamkpi.config.rules import LOSS, RuleConfig, baseline_length
from streamkpi.config.schema import Config
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Loss
from streamkpi.query.custom.losses import CustomLoss
from streamkpi.query.intervals import with_intervals, with_weights
from streamkpi.query.period import Period
from streamkpi.query.ranges import counted_before
from streamkpi.query.reader import PaneReader
from streamkpi.query.samples import PeriodSample, sample_in
from streamkpi.state.baselines import PINS, REFERENCE_OWNER, Pin, rule_owner
from streamkpi.state.checkpoint import ValueState
from streamkpi.state.panes import Panes
from streamkpi.state.samples.component import EventSample
from streamkpi.state.windows import Slice, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME


@dataclass
class Baseline(Period):
    """A period whose panes are pinned in the store, so that it outlives its windows."""

    span: Window
    source: str | None = None  # for reference data
    version: str = ""

    def origin(self) -> Figures:
        return {"source": self.source} if self.source else self.span.to_json()

    @staticmethod
    def load(store: Store, pin: Pin, selection: Selection) -> "Baseline":
        if pin.summary:
            return _SummarisedBaseline(store, pin.span, {}, summary=pin.summary)

        def read(wanted: Selection) -> Panes:
            return store.panes.merge(store.panes.baseline_parts(pin.id, wanted), {})

        @cache
        def sampled() -> PeriodSample:
            return sample_in(store, read(Selection(components=[EventSample.TYPE])))

        return Baseline(store, pin.span, read(selection), pin.source, pin.version, sampled=sampled)

    @staticmethod
    def of(store: Store, owner: str, selection: Selection) -> "Baseline | None":
        pin = store.state.get(ValueState[Any](PINS, owner, None))
        return Baseline.load(store, pin, selection) if pin else None


@dataclass(kw_only=True)
class _SummarisedBaseline(Baseline):
    """A rule's baseline from a store of format 1, which kept the results and not the panes."""

    summary: dict[str, Any]

    def figures(self, which: Slice) -> Figures | None:
        figures: dict[str, dict[str, Figures]] = self.summary["figures"]
        found = figures.get("".join(which.fields), {}).get(which.key)
        custom = dict.fromkeys(metric.name for metric in self.store.config.metrics)
        return found and found | {"metrics": found["metrics"] | custom}

    def losses(self, loss: Loss) -> Breakdown | None:
        # It has whichever of the two its rule needs.
        return None if isinstance(loss, CustomLoss) else self.traffic()

    def traffic(self, only: Collection[str] | None = None) -> Breakdown | None:
        overall = self.summary["overall"]
        return msgspec.convert(overall, Breakdown) if overall and not self.which.fields else None

    def bin_share(self, field: str, drift: DriftState, at: int) -> Breakdown:
        return msgspec.convert(self.summary["bins"][at], Breakdown)


def loss_baselines(store: Store, selection: Selection) -> Iterator[tuple[str | None, Baseline]]:
    """Those of the whole model's loss, each with its rule. Without one, it is the reference."""
    names: list[str | None] = [rule.name for rule in loss_rules(store.config)]
    for name in names or [None]:
        if baseline := Baseline.of(store, rule_owner(name) if name else REFERENCE_OWNER, selection):
            yield name, baseline


def loss_rules(config: Config) -> list[RuleConfig]:
    """The rules whose baseline is that of the model's loss as a whole."""
    return [rule for rule in config.alerts if rule.drift == LOSS and not rule.by]


def _figures_of(period: Period, which: Slice) -> Figures | None:
    figures, pane = period.figures(which), period.panes.get(which)
    return with_intervals(period.store, pane, figures) if figures and pane else figures


def baseline_metrics(store: Store, before: int, which: Slice) -> Figures:
    """The metrics to show beside those of a range, or nothing if no baseline has a label.

    They are those of a loss rule's baseline or the reference, or else of the time before the range.
    """
    selection = with_weights(store, Selection.of(which))
    for rule, baseline in loss_baselines(store, selection):
        if figures := _figures_of(baseline, which):
            return {"baseline": baseline.origin() | {"rule": rule} | figures}
    end = min(before, counted_before(store))
    since = max(store.windows.before(end, baseline_length(None, store.windows.length)), NO_TIME)
    if (start := store.panes.first_start(Window(since, end))) is None:
        return {}
    span = Window(start, end)
    figures = _figures_of(Period(store, span, PaneReader(store, selection).merged(span)), which)
    return {"baseline": span.to_json() | {"rule": None} | figures} if figures else {}
