"""`Task`, `Metric` and `Loss`: one definition of each, and the registry of tasks.

Validation, rules, text, pages and Prometheus all read these definitions, so a task or a metric
needs no code outside the file that registers it.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from streamkpi.errors import shown, suggestion
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import Floats

if TYPE_CHECKING:
    from streamkpi.metrics.base import Metrics

# Validated columns by role, each indexed by row. A role that the input lacks may hold None.
Columns: TypeAlias = Mapping[str, Any]

SHARE = (0.0, 1.0)
LARGEST_LOSS = 1e100  # so that squares stay finite

TASKS: dict[str, "Task"] = {}


class ValueType(Enum):
    """What an input role holds in each record."""

    NUMBER = auto()
    CLASS = auto()
    CLASS_SET = auto()
    CLASS_SCORES = auto()

    @property
    def is_compound(self) -> bool:
        return self in (ValueType.CLASS_SET, ValueType.CLASS_SCORES)


@dataclass(frozen=True)
class Metric:
    name: str
    # Takes the accumulator. None for a metric that it estimates from its histogram, with bounds.
    formula: Callable[[Any], float] | None
    better: Literal["higher", "lower", "zero"] | None = "higher"
    range: tuple[float, float] = (-math.inf, math.inf)
    needs_scores: bool = False
    needs_classes: bool = True  # False if it reads only totals, which `Recent` restores faster

    def badness(self, value: float) -> float:
        """Rises as the metric gets worse."""
        return abs(value) if self.better in ("lower", "zero") else -value


@dataclass(frozen=True)
class Loss:
    """A loss of each event. Every function takes the task's accumulator first."""

    name: str
    title: str  # of its mean, as in "The error rate is 0.1"
    per_event: Callable[[Any, Columns], Any]
    # A drift rule reads these two from a window's accumulator.
    mean: Callable[[Any], float] | None = None
    distribution: Callable[[Any], tuple[Floats, Floats]] | None = None  # values and their weights
    is_zero_one: bool = False  # then the mean implies the distribution

    def of_events(self, metrics: "Metrics", columns: Columns) -> Floats:
        """NaN where an event has no such loss. `metrics` gives the settings."""
        with np.errstate(over="ignore", invalid="ignore"):
            losses = self.per_event(metrics, columns)
        return np.asarray(losses, np.float64).clip(max=LARGEST_LOSS)


@dataclass(kw_only=True, eq=False)
class Task:
    name: str
    accumulator: "type[Metrics]"
    # In the order that the accumulator's kernel takes them, which the label join stores too.
    roles: Mapping[str, ValueType]
    outputs: tuple[str, ...]  # the roles of the model's output, of which a record needs one
    # What drift rules watch of that output: for each row a number, or else some categories.
    prediction: Callable[[Columns], tuple[Floats | None, ClassRows | None]]
    settings: tuple[str, ...] = ()  # the configuration's keys that the accumulator takes
    headlines: tuple[str, ...]
    losses: tuple[Loss, ...]  # those that a drift rule may watch, the default first
    score_loss: Loss | None = None  # explains a change in a metric that needs scores
    comparison_losses: tuple[Loss, ...]  # those that may decide a comparison, the best first
    error_size: Loss  # what a comparison plots the distribution of
    metrics: dict[str, Metric] = field(default_factory=dict, init=False)
    # Views of `metrics`, kept ready for the loops that read a metric after every event.
    formulas: dict[str, Callable[[Any], float]] = field(default_factory=dict, init=False)
    binned: list[str] = field(default_factory=list, init=False)

    def add_metrics(self, *metrics: Metric) -> None:
        for metric in metrics:
            self.metrics[metric.name] = metric
            if metric.formula:
                self.formulas[metric.name] = metric.formula
            else:
                self.binned.append(metric.name)

    def metric(self, name: str) -> Metric:
        if name not in self.metrics:
            advice = suggestion(name, self.metrics)
            raise ValueError(f"{shown(name)} is not a {self.name} metric: {advice}")
        return self.metrics[name]

    def loss(self, name: str | None = None) -> Loss:
        """Without a name, the default."""
        known = (*self.losses, *self.comparison_losses)
        return next(loss for loss in known if name in (None, loss.name))


def register(task: Task, metrics: Iterable[Metric]) -> Task:
    task.add_metrics(*metrics)
    TASKS[task.name] = task.accumulator.task = task
    return task


def loss_named(name: str) -> Loss:
    """For results that name their loss but not their task. Tasks agree on what a name means."""
    return next(loss for task in TASKS.values() for loss in task.losses if loss.name == name)


def select_rows(columns: Columns, rows: Any) -> Columns:
    return {role: None if column is None else column[rows] for role, column in columns.items()}
