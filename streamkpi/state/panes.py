"""A pane is the state of one window and one slice."""

from collections.abc import Container, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias, TypeVar

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.analysis.sketch import DISTRIBUTION_BINS, has_values, with_missing
from streamkpi.config.custom_metrics import CustomMetric
from streamkpi.config.features import Features
from streamkpi.config.schema import Config
from streamkpi.ingest.events import Events
from streamkpi.metrics.base import DEFAULT_BINS, Figures, Metrics, finite
from streamkpi.metrics.task import TASKS
from streamkpi.state.components import (
    COMPONENTS,
    ChallengerComparison,
    Component,
    EventWeights,
    FeatureLosses,
    FieldDistributions,
    OutputSums,
    ScoreDistribution,
    TaskMetrics,
)
from streamkpi.state.custom.component import NO_SUMS, CustomSums, FeatureValues, ValueSums
from streamkpi.state.custom.evaluation import CustomEvaluator
from streamkpi.state.samples.sampler import Sampler
from streamkpi.state.windows import OVERALL, Segment, Slice, Windowing, segments_of

SEGMENT_BINS = 4096
METRICS, DISTRIBUTIONS, CUSTOM = TaskMetrics.TYPE, FieldDistributions.TYPE, CustomSums.TYPE
# Two distributions in the panes that only the rules read.
RECORD_OUTCOME = "@outcome"  # "usable" or "rejected"
PREDICTION_WINDOW = "@window"  # for each first label, the number of its prediction's window
FOR_RULES_ONLY = FieldDistributions.named("for rules")  # the component that has those two
# Also in those panes: for each loss, the labels and their total loss at each delay in windows.
LABEL_DELAYS = FieldDistributions.named("label delays")
# Two more in its overall pane, on the model's output for those labels: 0 or 1 in a binary task.
OUTPUT_SUMS = "@output"  # the sum of the outputs above 0, and the size of that of those below
OUTPUT_SQUARES = "@output squared"  # the number of outputs, and the sum of their squares

C = TypeVar("C", bound=Component)


class PaneKind(IntEnum):
    """A window's panes of each kind are kept apart. Its figures merge the first two."""

    FINAL = 0
    PROVISIONAL = 1  # the metrics of a window that still takes labels. A correction discards them
    FOR_RULES = 3  # what only the rules read: labels by their own time, and the share of rejects


COUNTED = (PaneKind.FINAL, PaneKind.PROVISIONAL)


class PaneKey(NamedTuple):
    kind: PaneKind
    start: int
    slice: Slice


class Pane:
    """Components by name. Every pane has the task's metrics."""

    __slots__ = ("_custom", "_main", "_template", "components")

    def __init__(self, template: Metrics, custom: Sequence[CustomMetric] = ()) -> None:
        self._custom = custom
        self._template, self._main = template, TaskMetrics(template, "")
        self.components: dict[str, Any] = {METRICS: self._main}

    @property
    def metrics(self) -> Metrics:
        return self._main.metrics

    @property
    def predictions(self) -> int:
        """The number of predictions, with a label or without."""
        return self._main.predictions

    @property
    def outputs(self) -> OutputSums:
        return self._main.outputs.covering(self.predictions)

    @property
    def labelled(self) -> int:
        return int(self._main.metrics.get("count"))

    def custom_sums(self, key: str) -> ValueSums:
        found = self.get(CustomSums)
        return found.sums.get(key, NO_SUMS) if found else NO_SUMS

    def uncovered(self, metric: CustomMetric) -> int:
        """The events that the metric would count, but that were read before it was defined."""
        sums, events = self.custom_sums(metric.key), self.events_for(metric)
        return events - sums.events - sums.left_out

    def events_for(self, metric: CustomMetric) -> int:
        return self.labelled if metric.reads_labels else self.predictions

    def get(self, kind: type[C], subject: str = "") -> C | None:
        return self.components.get(kind.named(subject))

    def component(self, name: str) -> Any:
        """Added empty if the pane lacks it."""
        if (found := self.components.get(name)) is None:
            kind, _, subject = name.partition(" ")
            found = self.components[name] = COMPONENTS[kind](self._template, subject)
        return found

    def distribution(self, field: str) -> FieldSketch:
        """Added empty if the pane lacks it."""
        name = FOR_RULES_ONLY if field in (RECORD_OUTCOME, PREDICTION_WINDOW) else DISTRIBUTIONS
        found: FieldDistributions = self.component(name)
        return found.table.sketch(field)

    def sketches(self, component: str = DISTRIBUTIONS) -> Mapping[str, FieldSketch]:
        """The component's sketches, by field."""
        found = self.components.get(component)
        return found.table.sketches if found else {}

    def merge(self, other: "Pane") -> None:
        for name, component in other.components.items():
            self.component(name).merge(component)

    def merge_metrics(self, other: "Pane") -> None:
        self._main.merge(other.components[METRICS])

    def metric_figures(self) -> Figures:
        """The task's metrics and their bounds, and the custom ones with the events behind each."""
        figures = self.metrics.figures()
        for metric in self._custom:
            sums = self.custom_sums(metric.key)
            figures["metrics"][metric.name] = finite(sums.value_of(metric))
            figures.setdefault("custom", {})[metric.name] = {
                "count": sums.events,
                "weight": finite(sums.weight),
                "left_out": sums.left_out,
                "uncovered": self.uncovered(metric),
            }
        return figures

    def figures(self, later: "Pane | None" = None) -> Figures:
        """The traffic also takes in the `later` pane."""
        coverage = self.labelled / self.predictions if self.predictions else None
        predictions, outputs = self.predictions, self.outputs
        if later:
            predictions, outputs = predictions + later.predictions, outputs.plus(later.outputs)
        traffic = {"predictions": predictions} | outputs.covering(predictions).figures()
        return self.metric_figures() | {"coverage": coverage, "traffic": traffic}


Panes: TypeAlias = dict[Slice, Pane]


class PaneSchema:
    """The windows that a configuration has, and the components of its panes."""

    def __init__(self, config: Config) -> None:
        self.windows, self.config, self.task = Windowing.of(config), config, TASKS[config.task]
        self.features = features = Features(config)
        self.sketched = {segment: features.sketched(segment) for segment in segments_of(config)}
        self._overall, self._of_slices = map(config.new_metrics, (DEFAULT_BINS, SEGMENT_BINS))
        self.sampler = Sampler(config, features) if config.keeps_samples else None
        self.custom = CustomEvaluator(config) if config.metrics else None
        self.has_estimates = config.has_baselines and self.task.has_positive_class

    def new_pane(self, which: Slice = OVERALL) -> Pane:
        return Pane(self._of_slices if which.fields else self._overall, self.config.metrics)

    def pane_in(self, panes: dict[Any, Pane], key: Slice | PaneKey) -> Pane:
        """Added empty if `panes` lacks it."""
        if (pane := panes.get(key)) is None:
            pane = panes[key] = self.new_pane(key if isinstance(key, Slice) else key.slice)
        return pane

    def feature_losses(self) -> list[str]:
        """The components that keep, for causes, each loss by the values of each feature."""
        config = self.config
        losses = [self.task.loss().name, *(x.explained_loss(config.task) for x in config.alerts)]
        names = map(FeatureLosses.named, dict.fromkeys(filter(None, losses)))
        return list(names) if config.features else []

    def feature_values(self, keys: Container[str] | None = None) -> list[str]:
        """As `feature_losses`, for every custom metric or for those with these keys."""
        chosen = (x.key for x in self.config.metrics if keys is None or x.key in keys)
        return [name for key in chosen for name in FeatureValues.names_for(key)]

    def values_sketched(self, events: Events) -> int:
        """How many values each of these events adds to sketches, over all of its panes."""
        chosen, names = self.features.chosen, events.features
        fields = sum(len(chosen(each, names)) for each in self.sketched.values())
        return fields + (len(self.feature_losses()) + len(self.feature_values())) * len(names)

    def sketch(self, pane: Pane, field: str) -> FieldSketch | None:
        """A field's distribution, if the pane keeps it. The result must not be changed."""
        found = pane.sketches().get(field)
        if self.features.is_matched(field):
            return with_missing(found, DISTRIBUTION_BINS, (pane.predictions, 0))
        return found if found and found.total_weight() else None

    def matched_in(self, pane: Pane) -> list[str]:
        """The features that a pattern matches, and that have a value in the pane."""
        sketches = pane.sketches()
        return [name for name in self.features.matched(sketches) if has_values(sketches[name])]

    def fields_in(self, pane: Pane) -> set[str]:
        """The fields with a distribution in the pane. A pattern's match must have a value."""
        sketches = pane.sketches()
        named = (name for name in sketches if not self.features.is_matched(name))
        return {*named, *self.matched_in(pane)}

    def components(self, segment: Segment, events: Events) -> list[str]:
        """The components that take these events, of which all have a label or none has."""
        names, fields = [METRICS], self.config.fields
        if events.are_new:
            names += [DISTRIBUTIONS] if self.sketched.get(segment) else []
            names += [ScoreDistribution.TYPE] if self.has_estimates and not segment else []
        if events.custom:
            names.append(CUSTOM)
            if self.config.features and events.features and not segment:
                names += self.feature_values(events.custom)
        if events.labelled is None and fields.weight:
            names.append(EventWeights.TYPE)
        if events.labelled is None and not segment:
            names += self.feature_losses() if events.features else []
            if fields.challenger and events.challenger:
                names.append(ChallengerComparison.named(fields.challenger))
        return names
