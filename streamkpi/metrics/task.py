"""`Task`, `Metric` and `Loss`: one definition of each, and the registry of tasks.

Validation, rules, text, pages and Prometheus all read these definitions, so a task or a metric
needs no code outside the file that registers it. tests/metrics/toys/ has an example of each.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from streamkpi.errors import shown, suggestion
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import Floats

if TYPE_CHECKING:
    from streamkpi.metrics.base import Metrics

# Validated columns by role, each indexed by row. A role that the input lacks may hold None.
Columns: TypeAlias = Mapping[str, Any]

SHARE = (0.0, 1.0)  # a rule's limit must lie in this range, which catches percentages
NON_NEGATIVE = (0.0, math.inf)
LARGEST_LOSS = 1e100  # so that squares stay finite

TASKS: dict[str, "Task"] = {}


class ValueType(Enum):
    """What an input role holds in each record."""

    NUMBER = auto()
    CLASS = auto()
    CLASS_SET = auto()
    CLASS_SCORES = auto()
    QUANTILES = auto()  # a number at each level
    # Items are not classes: there may be millions, so nothing is kept for each.
    RANKED_ITEMS = auto()
    GRADED_ITEMS = auto()

    @property
    def is_compound(self) -> bool:
        return self not in (ValueType.NUMBER, ValueType.CLASS)

    @property
    def has_items(self) -> bool:
        return self in (ValueType.RANKED_ITEMS, ValueType.GRADED_ITEMS)


@dataclass(frozen=True)
class Metric:
    name: str
    # Takes the accumulator. None for a metric that is estimated from a histogram, with bounds.
    formula: Callable[[Any], float] | None
    better: Literal["higher", "lower", "zero"] | None = "higher"
    range: tuple[float, float] = (-math.inf, math.inf)
    group: str | None = "other"  # its column in the text summary, or None to leave it out
    needs_scores: bool = False
    needs_classes: bool = True  # False if it reads only totals, which `Recent` restores faster
    is_total: bool = False  # it grows with the events, so spans of two lengths do not compare
    loss: "Loss | None" = None  # explains its alerts, where the task's usual losses would not

    def badness(self, value: float) -> float:
        """Rises as the metric gets worse."""
        if self.better == "zero":
            return abs(value)
        return value if self.better == "lower" else -value


@dataclass(frozen=True)
class Loss:
    """A per-event loss, for drift rules and comparisons. Functions take the accumulator first."""

    name: str
    title: str  # of its mean, as in "The error rate is 0.1"
    per_event: Callable[[Any, Columns], Any]
    # A drift rule reads these two from a window's accumulator.
    mean: Callable[[Any], float] | None = None
    distribution: Callable[[Any], tuple[Floats, Floats]] | None = None  # values and their weights
    is_zero_one: bool = False  # then the mean implies the distribution
    # For a loss in the target's unit: how large the targets in a window's accumulator are.
    scale: Callable[[Any], float] | None = None
    definition: str | None = None  # shown with a comparison's errors, where it is not obvious
    # For a figure that is not itself a loss, which is then `offset + sign * figure`.
    sign: int = 1
    offset: float = 0

    def as_figure(self, loss: float) -> float:
        """Causes keep nine digits of a loss, so those that the offset takes are not shown."""
        figure = (loss - self.offset) * self.sign
        digits = 7 - math.floor(math.log10(self.offset)) if self.offset else None
        return (figure if digits is None else round(figure, digits)) + 0.0

    def of_events(self, metrics: "Metrics", columns: Columns) -> Floats:
        """NaN where an event has no such loss. `metrics` gives the settings."""
        with np.errstate(over="ignore", invalid="ignore"):
            losses = self.per_event(metrics, columns)
        return np.asarray(losses, np.float64).clip(max=LARGEST_LOSS)


def _plain_prediction(columns: Columns) -> tuple[Floats | None, ClassRows | None]:
    y_pred = columns["y_pred"]
    return (None, y_pred) if isinstance(y_pred, ClassRows) else (y_pred, None)


@dataclass(kw_only=True, eq=False)
class Task:
    name: str
    accumulator: "type[Metrics]"
    # In the order that the accumulator's kernel takes them, which the label join stores too.
    roles: Mapping[str, ValueType]
    outputs: tuple[str, ...] = ("y_pred",)  # the model's output roles, of which a record needs one
    # What drift rules watch of that output: for each row a number, or else some categories.
    prediction: Callable[[Columns], tuple[Floats | None, ClassRows | None]] = _plain_prediction
    settings: tuple[str, ...] = ()  # the configuration's keys that the accumulator takes

    losses: tuple[Loss, ...]  # those that a drift rule may watch, the default first
    score_loss: Loss | None = None  # explains a change in a metric that needs scores
    # Those that may decide a comparison, the best first, and the one whose distribution it plots.
    comparison_losses: tuple[Loss, ...] = ()  # by default, the default loss
    error_size: Loss | None = None  # likewise

    headlines: tuple[str, ...]  # the metrics in a page's tiles, and in each row of a table
    leads: tuple[str, ...] = ()  # a page plots the first of these that is defined, or a headline
    trends: tuple[str, ...] = ()  # those with a sparkline in the text. By default, the headlines
    also_compared: tuple[str, ...] = ()  # what a comparison shows after the headlines
    groups: dict[str, list[str]] = field(default_factory=dict)  # each display group, in order
    undefined_without: str = "a label"  # ends the note "its events lack ..."

    metrics: dict[str, Metric] = field(default_factory=dict, init=False)
    # Views of `metrics`, kept ready for the loops that read a metric after every event.
    formulas: dict[str, Callable[[Any], float]] = field(default_factory=dict, init=False)
    binned: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.comparison_losses = self.comparison_losses or self.losses[:1]
        self.leads = self.leads or self.headlines[:1]
        self.trends = self.trends or self.headlines

    @property
    def has_positive_class(self) -> bool:
        """Whether validated labels are 1 or 0, and a score is one number for the positive class."""
        return "positive" in self.settings

    @property
    def labels_add_up(self) -> bool:
        """Whether the labels under one id are parts of its truth, as clicks are."""
        return self.roles["y_true"] is ValueType.GRADED_ITEMS

    @cached_property
    def numeric_output(self) -> str | None:
        """The role of the model's output that is one number, such as a score, if it has any."""
        return next((x for x in self.outputs if self.roles[x] is ValueType.NUMBER), None)

    @cached_property
    def predicts_quantiles(self) -> bool:
        return ValueType.QUANTILES in self.roles.values()

    @property
    def predicts_number(self) -> bool:
        """Whether `predicted_numbers` has any."""
        return bool(self.numeric_output) or self.predicts_quantiles

    def predicted_numbers(self, columns: Columns) -> Floats | None:
        """For each row a score, a predicted number, or the middle of a forecast."""
        if self.predicts_quantiles:
            return self.prediction(columns)[0]
        return columns.get(self.numeric_output or "")

    def add_metrics(self, *metrics: Metric) -> None:
        for metric in metrics:
            self.metrics[metric.name] = metric
            if metric.formula:
                self.formulas[metric.name] = metric.formula
            else:
                self.binned.append(metric.name)
            if metric.group and metric.name not in self.groups.setdefault(metric.group, []):
                self.groups[metric.group].append(metric.name)

    def extended(self, metrics: Sequence[Metric]) -> "Task":
        """A copy, for what shows one model's figures. No accumulator has these metrics."""
        task, names = copy.copy(self), tuple(metric.name for metric in metrics)
        task.metrics = self.metrics | dict(zip(names, metrics, strict=True))
        task.headlines, task.trends = self.headlines + names, self.trends + names
        return task

    def metric(self, name: str) -> Metric:
        if name not in self.metrics:
            advice = suggestion(name, self.metrics)
            raise ValueError(f"{shown(name)} is not a {self.name} metric: {advice}")
        return self.metrics[name]

    @property
    def error_loss(self) -> Loss:
        """What tells a wrong prediction from a right one: a 0-1 loss, or else the default."""
        return next((loss for loss in self.losses if loss.is_zero_one), self.losses[0])

    def loss_behind(self, metric: str | None) -> Loss:
        """The loss that explains a change in a metric. Scores can worsen while errors do not."""
        if metric is None:
            return self.loss()
        own = self.metric(metric)
        return own.loss or (self.score_loss if own.needs_scores else None) or self.loss()

    def loss(self, name: str | None = None) -> Loss:
        """Without a name, the default."""
        known = (*self.losses, *self.comparison_losses)
        return next(loss for loss in known if name in (None, loss.name))


def register(task: Task, metrics: Iterable[Metric]) -> Task:
    """Adds a task. Its first metric must be `count`, the number of events.

    A task may lay out its `groups` itself, in another order than the metrics have in JSON.
    """
    if layout := {name: group for group, names in task.groups.items() for name in names}:
        metrics = [replace(metric, group=layout.get(metric.name)) for metric in metrics]
    task.add_metrics(*metrics)
    TASKS[task.name] = task.accumulator.task = task
    return task


def loss_named(name: str) -> Loss:
    """For results that name their loss but not their task. Tasks agree on what a name means."""
    return next(loss for task in TASKS.values() for loss in task.losses if loss.name == name)


def select_rows(columns: Columns, rows: Any) -> Columns:
    return {role: None if column is None else column[rows] for role, column in columns.items()}
