"""The figures that a threshold rule can read from the panes of a span."""

import math
from collections.abc import Sequence

from streamkpi.alerts.fields.distances import DistanceMeter
from streamkpi.analysis.fields import MISSING
from streamkpi.config import rules
from streamkpi.config.rules import RuleConfig
from streamkpi.query.estimates import Estimator
from streamkpi.rules.baselines import Baselines
from streamkpi.state.baselines import field_owner
from streamkpi.state.components import ScoreDistribution
from streamkpi.state.panes import (
    DISTRIBUTIONS,
    FOR_RULES_ONLY,
    METRICS,
    PREDICTION_WINDOW,
    RECORD_OUTCOME,
    Pane,
    PaneKind,
)
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import DAY


class Measure:
    """One of the task's metrics. Subclasses read the other figures."""

    components: Sequence[str] = (METRICS,)
    kinds: Sequence[PaneKind] | None = None  # None for those of the rule's timeline
    is_count = False  # so a span without events is 0, and not missing
    is_total = False  # so a span that is not whole has too little of it
    needs_whole_span = False
    needs_no_labels = False  # it is defined in a window that has none

    def __init__(self, config: RuleConfig, store: Store, baselines: Baselines) -> None:
        self._store, self._baselines = store, baselines
        self._metric, self._field = config.metric or "", config.field or ""
        self._timeline = config.timeline(store.config)

    @property
    def subject(self) -> str:
        return self._metric

    def lacks(self, span: Window) -> str | None:
        """What it has yet to learn, before it can evaluate this span."""
        return None

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        """The events behind the figure, and the figure or NaN."""
        return pane.labelled, pane.metrics.get(self._metric)

    def is_partial(self, pane: Pane) -> bool:
        """Whether it misses events of the pane, because it was defined after they were read."""
        return False

    @property
    def settings(self) -> list[str]:
        """What its past readings depend on, besides the rule."""
        return []


class _Custom(Measure):
    def __init__(self, config: RuleConfig, store: Store, baselines: Baselines) -> None:
        super().__init__(config, store, baselines)
        (self._custom,) = (x for x in store.config.metrics if x.name == config.metric)
        self.is_total = self._custom.is_sum

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        if self.is_total and not pane.events_for(self._custom):
            return 0, 0
        sums = pane.custom_sums(self._custom.key)
        return sums.events, sums.value_of(self._custom)

    def is_partial(self, pane: Pane) -> bool:
        return pane.uncovered(self._custom) > 0

    @property
    def settings(self) -> list[str]:
        return [self._custom.key]


class _Count(Measure):
    is_count = is_total = needs_no_labels = True

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        count = pane.predictions if self._metric == rules.PREDICTIONS else pane.labelled
        return count, count


class _Predictions(_Count):
    subject = "The number of predictions"


class _Rejected(Measure):
    subject, needs_no_labels = "The share of rejects", True
    components, kinds = (METRICS, FOR_RULES_ONLY), (PaneKind.FOR_RULES,)

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        outcomes = pane.distribution(RECORD_OUTCOME)
        count = int(outcomes.total_weight())
        return count, outcomes.weight_of(rules.REJECTED) / max(count, 1)


class _Coverage(Measure):
    subject, needs_no_labels = "The share of predictions with a label", True

    def __init__(self, config: RuleConfig, store: Store, baselines: Baselines) -> None:
        super().__init__(config, store, baselines)
        if self._timeline == "labels":
            self.components = METRICS, FOR_RULES_ONLY
            self.kinds = PaneKind.FOR_RULES, PaneKind.FINAL
            self.needs_whole_span = True  # it starts at 0, and climbs as labels come

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        labelled: float = pane.labelled
        if self._timeline == "labels":
            first = self._store.windows.number_of(span.start)
            labelled = pane.distribution(PREDICTION_WINDOW).weights_between([first - 0.5])[1]
        return pane.predictions, min(labelled / max(pane.predictions, 1), 1)


class _Output(Measure):
    @property
    def subject(self) -> str:
        is_rate = self._metric == rules.POSITIVE_RATE
        return "The share predicted positive" if is_rate else "The mean prediction"

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        outputs, value = pane.outputs, pane.outputs.figures()[self._metric]
        count = outputs.decided if self._metric == rules.POSITIVE_RATE else outputs.numbers
        return count, math.nan if value is None else value


class _Missing(Measure):
    components = METRICS, DISTRIBUTIONS

    @property
    def subject(self) -> str:
        return f"The share of missing values in {self._field}"

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        if not (sketch := self._store.schema.sketch(pane, self._field)):
            return 0, math.nan
        return int(total := sketch.total_weight()), sketch.weight_of(MISSING) / total


class _Psi(Measure):
    components = METRICS, DISTRIBUTIONS
    _pinned = ""
    _meter: DistanceMeter | None = None

    @property
    def subject(self) -> str:
        return f"The PSI of {self._field}"

    def lacks(self, span: Window) -> str | None:
        pin = self._baselines.pin_of(field_owner(self._field))
        if pin and pin.id != self._pinned:
            baseline = self._baselines.load(pin, Selection(components=self.components))
            sketch = baseline.overall.sketches().get(self._field)
            self._pinned, self._meter = pin.id, DistanceMeter(sketch) if sketch else None
        is_ready = pin and self._meter and span.start >= pin.span.end
        return None if is_ready else f"It learns the baseline of {self._field}."

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        if not (self._meter and (sketch := self._store.schema.sketch(pane, self._field))):
            return 0, math.nan
        return int(sketch.total_weight()), self._meter.psi(sketch)


class _Estimate(Measure):
    """Its calibration takes the labels that are there at the time, of the days before."""

    components = METRICS, ScoreDistribution.TYPE
    _day: int | None = None
    _estimator: Estimator | None = None

    @property
    def subject(self) -> str:
        return f"The estimated {self._metric.removeprefix(rules.ESTIMATE)}"

    def lacks(self, span: Window) -> str | None:
        last = self._store.windows.shifted(span.end, -1)
        if (day := self._store.windows.start_of(last - last % DAY)) != self._day:
            self._day, self._estimator = day, Estimator.of(self._store, day)
        return None if self._estimator else "It waits for labels to calibrate the scores with."

    def read(self, pane: Pane, span: Window) -> tuple[int, float]:
        if not (self._estimator and (scores := pane.get(ScoreDistribution)) and scores.histogram):
            return 0, math.nan
        value = self._estimator.figures(scores)["estimates"][
            self._metric.removeprefix(rules.ESTIMATE)
        ]
        return int(scores.weights.events), math.nan if value is None else value


_MEASURES: dict[str | None, type[Measure]] = {
    "count": _Count,
    rules.PREDICTIONS: _Predictions,
    rules.REJECTED: _Rejected,
    rules.COVERAGE: _Coverage,
    rules.POSITIVE_RATE: _Output,
    rules.MEAN_PREDICTION: _Output,
    rules.MISSING_SHARE: _Missing,
    rules.PSI: _Psi,
}


def measure_for(config: RuleConfig, store: Store, baselines: Baselines) -> Measure:
    kind = _Estimate if config.is_estimate else _MEASURES.get(config.metric, Measure)
    kind = _Custom if store.config.custom_metric(config.metric) else kind
    return kind(config, store, baselines)
