"""Estimates each window's metrics from its scores, calibrated on the first span with labels.

That baseline is read on each query, so that late labels count. Only its expired windows are pinned.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import astuple, replace

from streamkpi.analysis.estimates import ESTIMATED, FEWEST_OF_A_CLASS, Calibration
from streamkpi.config.rules import LOSS, baseline_length
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.query.baseline import Baseline
from streamkpi.query.ranges import counted_before
from streamkpi.query.reader import PaneReader
from streamkpi.state.baselines import CALIBRATION_OWNER, PINS, pin
from streamkpi.state.checkpoint import Delta, MapState, ValueState
from streamkpi.state.components import ScoreDistribution
from streamkpi.state.panes import METRICS, Pane
from streamkpi.state.windows import ONE_WINDOW, OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME

CAVEAT = (
    "They take each score to mean what it did in the baseline, so they cannot see a change in "
    "what the scores mean. Only labels can."
)

_MOST_OUTSIDE = 0.05
_LEAST_COVERAGE = 0.9


class _Progress(msgspec.Struct, frozen=True):
    since: int = NO_TIME  # the baseline takes no earlier window
    ends: int = NO_TIME  # or later, if it has too few of a class by then
    events: int = 0
    effective_events: float = 0  # the effective sample size of those with a score


_PROGRESS = ValueState(MapState[_Progress]("calibration", _Progress), "baseline", _Progress())


@dataclass
class _CalibrationSample:
    baseline: Baseline
    progress: _Progress
    has_grown: bool = False  # beyond what is pinned

    @classmethod
    def read(cls, store: Store, until: int) -> "_CalibrationSample":
        rules = sorted((x for x in store.config.alerts if x.drift), key=lambda x: x.drift != LOSS)
        length = baseline_length(rules[0].baseline if rules else None, store.windows.length)
        empty = Baseline(store, Window(END_OF_TIME, NO_TIME), {})
        pinned = Baseline.of(store, CALIBRATION_OWNER, Selection())
        sample = cls(pinned or empty, store.state.get(_PROGRESS))
        reader = PaneReader(store, Selection(components=[METRICS, ScoreDistribution.TYPE]))
        at = sample.progress.since
        while True:
            end = min(until, sample.progress.ends) if sample.is_enough else until
            if (first := reader.find(Window(at, end), _has_scored_labels)) is None:
                return sample
            sample.start_at(store.windows.span(first, first), length)
            within = Window(first, min(until, sample.progress.ends))
            last = reader.find(within, _has_scored_labels, last=True)
            span = store.windows.span(first, first if last is None else last)
            # Uneven weights are judged window by window, so that expiry changes nothing.
            groups = None if store.config.fields.weight else ONE_WINDOW
            sample.add(span, (panes[OVERALL] for _, panes in reader.scan(span, groups)))
            at = span.end

    @property
    def is_enough(self) -> bool:
        histogram = self.baseline.overall.metrics.histogram
        classes = histogram.bins()[:, 2:].sum(axis=0)
        rarest = classes.min() / classes.sum() * self.progress.effective_events if histogram else 0
        return bool(rarest >= FEWEST_OF_A_CLASS - 1e-6)

    def start_at(self, window: Window, length: int) -> None:
        """A stray record from long before the stream does not start the baseline."""
        if window.end - self.baseline.span.end > length:
            self.progress = replace(self.progress, ends=window.start + length)

    def add(self, span: Window, panes: Iterable[Pane]) -> None:
        (since, ends, events, effective), before = astuple(self.progress), self.baseline.span
        for pane in panes:
            assert isinstance(pane.metrics, BinaryMetrics)
            scores = pane.get(ScoreDistribution)
            scored = pane.labelled - pane.metrics.totals()["unscored"]
            effective += scored * (scores.weights.effective_share if scores else 1)
            events += pane.labelled
            self.baseline.overall.merge_metrics(pane)
        self.progress = _Progress(since, ends, events, effective)
        self.baseline.span = Window(min(before.start, span.start), max(before.end, span.end))
        self.has_grown = True


def _has_scored_labels(pane: Pane) -> bool:
    return bool(pane.metrics.histogram)


def pin_expiring(store: Store, before: int) -> Delta:
    """Keeps what the baseline has of the windows that start before this."""
    delta = Delta()
    if store.schema.has_estimates and (sample := _CalibrationSample.read(store, before)).has_grown:
        delta.set(_PROGRESS, sample.progress)
        delta.put(PINS, CALIBRATION_OWNER, pin(delta, sample.baseline.span, sample.baseline.panes))
    return delta


def restart_calibration(since: int, delta: Delta) -> None:
    delta.set(_PROGRESS, _Progress(since))
    delta.put(PINS, CALIBRATION_OWNER, None)


def estimate_sections(
    store: Store, counted: Window, predictions: int, unlabelled: int
) -> list["EstimateSection"]:
    """One, if the task has estimates and the baseline has labels enough."""
    if not store.schema.has_estimates:
        return []
    sample = _CalibrationSample.read(store, counted_before(store))
    if not sample.is_enough:
        return []
    pane = PaneReader(store, Selection(components=EstimateSection.components)).overall(counted)
    total = pane.component(ScoreDistribution.TYPE)
    return [EstimateSection(sample, total, predictions if total.histogram else 0, unlabelled)]


class EstimateSection:
    components = (ScoreDistribution.TYPE,)

    def __init__(
        self,
        sample: _CalibrationSample,
        total: ScoreDistribution,
        predictions: int,
        unlabelled: int,
    ) -> None:
        self._baseline, self._labelled = sample.baseline, sample.progress.events
        metrics, events = sample.baseline.overall.metrics, sample.progress.effective_events
        threshold = metrics.settings["threshold"]
        self._calibration = Calibration(metrics.histogram, events, threshold)
        self._total, self._predictions, self._unlabelled = total, predictions, unlabelled

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        scores = pane.get(ScoreDistribution)
        return self._estimate(scores) if scores and scores.histogram else {}

    def figures(self, events: int) -> Figures:
        if not self._predictions:
            return {}
        baseline = {**self._baseline.span.to_json(), "count": self._labelled, "caveat": CAVEAT}
        return self._estimate(self._total) | {"estimate_baseline": baseline}

    def notes(self) -> Iterator[str]:
        """Only if some event has nothing better than an estimate."""
        if not (self._predictions and self._unlabelled):
            return
        if unscored := self._predictions - int(self._total.weights.events):
            yield f"The estimates leave out {counted(unscored, 'event')} without a score."
        if (share := self._calibration.share_outside(self._total.histogram.bins())) > _MOST_OUTSIDE:
            yield (
                f"{share:.0%} of the scores lie beyond any in the baseline, so the estimates "
                "may be further off than their intervals say."
            )
        if (share := self._labelled / max(self._baseline.overall.predictions, 1)) < _LEAST_COVERAGE:
            yield (
                f"The estimates rest on the {share:.0%} of the baseline's predictions that have a "
                "label. If those are not a fair sample, the estimates are biased."
            )

    def _estimate(self, scores: ScoreDistribution) -> Figures:
        events = scores.weights.events * scores.weights.effective_share
        found = self._calibration.estimate(scores.histogram, events)
        return {
            "estimates": {x: found[x].value if x in found else None for x in ESTIMATED},
            "estimate_intervals": {name: [each.low, each.high] for name, each in found.items()},
        }
