"""Estimates each window's metrics from its scores, calibrated on the first span with labels.

That baseline is read on each query, so that late labels count. Only its expired windows are pinned.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from streamkpi.analysis.estimates import ESTIMATED, FEWEST_OF_A_CLASS, Calibration
from streamkpi.config.rules import LOSS, baseline_length
from streamkpi.errors import counted
from streamkpi.metrics.base import Figures
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.query.baseline import Baseline
from streamkpi.query.ranges import counted_before
from streamkpi.query.reader import PaneReader
from streamkpi.state.baselines import CALIBRATION_OWNER, PINS, REFERENCE_OWNER, pin
from streamkpi.state.checkpoint import Delta, MapState, ValueState
from streamkpi.state.components import ScoreDistribution
from streamkpi.state.panes import METRICS, Pane
from streamkpi.state.windows import ONE_WINDOW, OVERALL, Window
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME

_CAVEAT = (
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
    declined: str = ""  # the version of the reference data that a rebaseline has set aside


_PROGRESS = ValueState(MapState[_Progress]("calibration", _Progress), "baseline", _Progress())


@dataclass
class _CalibrationSample:
    baseline: Baseline
    progress: _Progress
    has_grown: bool = False  # beyond what is pinned

    @classmethod
    def read(cls, store: Store, until: int) -> "_CalibrationSample":
        if reference := cls._of_reference(store):
            return reference
        rules = sorted((x for x in store.config.alerts if x.drift), key=lambda x: x.drift != LOSS)
        length = baseline_length(rules[0].baseline if rules else None, store.windows.length)
        empty = Baseline(store, Window(END_OF_TIME, NO_TIME), {})
        pinned = Baseline.of(store, CALIBRATION_OWNER, Selection())
        sample = cls(pinned or empty, store.state.get(_PROGRESS))
        reader = PaneReader(store, Selection(components=[METRICS, ScoreDistribution.TYPE]))
        at = sample.progress.since
        while not store.windows.is_global:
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
        return sample

    @classmethod
    def _of_reference(cls, store: Store) -> "_CalibrationSample | None":
        selection = Selection(components=[METRICS, ScoreDistribution.TYPE])
        baseline = Baseline.of(store, REFERENCE_OWNER, selection)
        if not baseline or baseline.version == store.state.get(_PROGRESS).declined:
            return None
        pane = baseline.overall
        sample = cls(baseline, _Progress(events=pane.labelled, effective_events=_effective(pane)))
        return sample if sample.is_enough else None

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
        before, events, effective = (
            self.baseline.span,
            self.progress.events,
            self.progress.effective_events,
        )
        for pane in panes:
            events, effective = events + pane.labelled, effective + _effective(pane)
            self.baseline.overall.merge_metrics(pane)
        self.progress = replace(self.progress, events=events, effective_events=effective)
        self.baseline.span = Window(min(before.start, span.start), max(before.end, span.end))
        self.has_grown = True


def _effective(pane: Pane) -> float:
    assert isinstance(pane.metrics, BinaryMetrics)
    scores, scored = pane.get(ScoreDistribution), pane.labelled - pane.metrics.totals()["unscored"]
    return float(scored * (scores.weights.effective_share if scores else 1))


def _has_scored_labels(pane: Pane) -> bool:
    return bool(pane.metrics.histogram)


def pin_expiring(store: Store, before: int) -> Delta:
    """Keeps what the baseline has of the windows that start before this."""
    delta = Delta()
    if store.schema.has_estimates and (sample := _CalibrationSample.read(store, before)).has_grown:
        delta.set(_PROGRESS, sample.progress)
        delta.put(PINS, CALIBRATION_OWNER, pin(delta, sample.baseline.span, sample.baseline.panes))
    return delta


def restart_calibration(since: int, declined: str, delta: Delta) -> None:
    delta.set(_PROGRESS, _Progress(since, declined=declined))
    delta.put(PINS, CALIBRATION_OWNER, None)


class Estimator:
    def __init__(self, sample: _CalibrationSample) -> None:
        self.baseline, self.labelled = sample.baseline, sample.progress.events
        metrics, events = sample.baseline.overall.metrics, sample.progress.effective_events
        self.calibration = Calibration(metrics.histogram, events, metrics.settings["threshold"])

    @classmethod
    def of(cls, store: Store, until: int = END_OF_TIME) -> "Estimator | None":
        """None unless the task has estimates, and the baseline labels enough before `until`."""
        if not store.schema.has_estimates:
            return None
        sample = _CalibrationSample.read(store, min(until, counted_before(store)))
        return cls(sample) if sample.is_enough else None

    def figures(self, scores: ScoreDistribution) -> Figures:
        events = scores.weights.events * scores.weights.effective_share
        found = self.calibration.estimate(scores.histogram, events)
        return {
            "estimates": {x: found[x].value if x in found else None for x in ESTIMATED},
            "estimate_intervals": {name: [each.low, each.high] for name, each in found.items()},
        }


def estimate_sections(
    store: Store, counted: Window, predictions: int, unlabelled: int
) -> list["EstimateSection"]:
    """One, if there are estimates."""
    if not (estimator := Estimator.of(store)):
        return []
    pane = PaneReader(store, Selection(components=EstimateSection.components)).overall(counted)
    total = pane.component(ScoreDistribution.TYPE)
    return [EstimateSection(estimator, total, predictions if total.histogram else 0, unlabelled)]


class EstimateSection:
    components = (ScoreDistribution.TYPE,)

    def __init__(
        self, estimator: Estimator, total: ScoreDistribution, predictions: int, unlabelled: int
    ) -> None:
        self._baseline, self._labelled = estimator.baseline, estimator.labelled
        self._calibration, self._estimate = estimator.calibration, estimator.figures
        self._total, self._predictions, self._unlabelled = total, predictions, unlabelled

    def of_window(self, start: int, pane: Pane, *, is_counted: bool) -> Figures:
        scores = pane.get(ScoreDistribution)
        return self._estimate(scores) if scores and scores.histogram else {}

    def figures(self, events: int) -> Figures:
        if not self._predictions:
            return {}
        baseline = {**self._baseline.origin(), "count": self._labelled, "caveat": _CAVEAT}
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
