"""The components that a pane is made of. Each is a named, versioned state that merges.

A component is stored apart from the others. So a new one leaves stored panes as they are, and a
reader loads only those that it needs.
"""

import math
import struct
from abc import ABC, abstractmethod
from operator import add
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from streamkpi.accumulators.histogram import Histogram
from streamkpi.accumulators.outputs import sum_outputs
from streamkpi.accumulators.sketch import SketchTable
from streamkpi.accumulators.sketch_codec import dump_table, load_table
from streamkpi.accumulators.sparse import with_zeros, without_zeros
from streamkpi.analysis.comparison import Comparison
from streamkpi.analysis.sketch import DISTRIBUTION_BINS, LOSS_BINS
from streamkpi.config.rules import MEAN_PREDICTION, POSITIVE_RATE, PREDICTION
from streamkpi.ingest.events import Events, FieldRows
from streamkpi.metrics.base import Metrics, finite
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.task import select_rows

COMPONENTS: dict[str, type["Component"]] = {}  # by type

encode = msgspec.msgpack.Encoder(order="deterministic").encode


class Component(ABC):
    """Its name is its type and then its subject, such as `losses log_loss`."""

    TYPE: ClassVar[str]
    VERSION: ClassVar[int] = 1  # of what `dump` gives

    def __init_subclass__(cls) -> None:
        if "TYPE" in vars(cls):
            COMPONENTS[cls.TYPE] = cls

    @classmethod
    def named(cls, subject: str = "") -> str:
        return f"{cls.TYPE} {subject}" if subject else cls.TYPE

    @abstractmethod
    def __init__(self, template: Metrics, subject: str) -> None:
        """`template` is an empty accumulator, which gives the task and its settings."""

    @abstractmethod
    def merge(self, other: Self) -> None: ...

    @abstractmethod
    def dump(self) -> bytes: ...

    @abstractmethod
    def load(self, data: bytes, version: int) -> None:
        """Adds what `dump` gave, in this version or an earlier one."""


class Aggregate(Component):
    """A component that takes in every event of its pane."""

    @abstractmethod
    def update(self, events: Events) -> None:
        """Either all of the events have a label, or none has."""


class OutputSums(NamedTuple):
    """What the model has predicted, in events and not in weights. It needs no labels."""

    events: int = 0  # a pane of format 1 has predictions that are not in these sums
    decided: int = 0  # the predictions that are positive or negative
    positives: int = 0
    numbers: int = 0  # those that have a score, or a predicted number
    total: float = 0

    @classmethod
    def of(cls, template: Metrics, events: Events) -> "OutputSums":
        columns, size = events.columns, len(events)
        numbers = template.task.predicted_numbers(columns)
        if not template.task.has_positive_class:
            return cls(size, 0, *sum_outputs(numbers, None, math.nan))
        return cls(
            size, size, *sum_outputs(numbers, columns["y_pred"], template.settings["threshold"])
        )

    def plus(self, other: tuple[Any, ...]) -> "OutputSums":
        return tuple.__new__(OutputSums, map(add, self, other))

    def covering(self, predictions: int) -> "OutputSums":
        """These sums if they include all the predictions, and otherwise empty ones."""
        return self if self.events == predictions else OutputSums()

    @property
    def positive_rate(self) -> float | None:
        return self.positives / self.decided if self.decided else None

    def figures(self) -> dict[str, float | None]:
        return {
            POSITIVE_RATE: self.positive_rate,
            MEAN_PREDICTION: finite(self.total / self.numbers) if self.numbers else None,
        }


_NO_OUTPUTS = OutputSums()


class TaskMetrics(Aggregate):
    """The predictions' number and sums, and the task's accumulator for those with a label."""

    TYPE, VERSION = "metrics", 2
    HEADER = struct.Struct("<QI")  # the predictions, and the length of the accumulator's sums
    _OUTPUTS = struct.Struct("<QQQQd")  # before the header, since version 2

    def __init__(self, template: Metrics, subject: str) -> None:
        self.predictions, self.outputs, self.metrics = 0, _NO_OUTPUTS, template.empty()

    def update(self, events: Events) -> None:
        if events.are_new:
            self.predictions += len(events)
            self.outputs = self.outputs.plus(OutputSums.of(self.metrics, events))
        if events.labelled is None:
            self.metrics.add_columns(events.columns)

    def merge(self, other: Self) -> None:
        self.predictions += other.predictions
        self.outputs = self.outputs.plus(other.outputs)
        self.metrics.merge(other.metrics)

    def dump(self) -> bytes:
        sums, histogram = self.metrics.dump() if self.metrics.get("count") else (b"", b"")
        header = self._OUTPUTS.pack(*self.outputs) + self.HEADER.pack(self.predictions, len(sums))
        return without_zeros(header + sums) + histogram

    def load(self, data: bytes, version: int) -> None:
        start = 0
        if version > 1:
            data, start = b"".join(with_zeros(data)), self._OUTPUTS.size
            self.outputs = self.outputs.plus(self._OUTPUTS.unpack_from(data))
        (predictions, length), start = (
            self.HEADER.unpack_from(data, start),
            start + self.HEADER.size,
        )
        if length:
            self.metrics.merge_dump(data[start : start + length], data[start + length :])
        self.predictions += predictions


class SketchComponent(Aggregate):
    """A sketch for each field. They are one component, as each alone would be mostly overhead."""

    BINS: ClassVar[int]

    def __init__(self, template: Metrics, subject: str) -> None:
        self.table, self._template, self._subject = SketchTable(self.BINS), template, subject

    def merge(self, other: Self) -> None:
        self.table.merge(other.table)

    def dump(self) -> bytes:
        return dump_table(self.table)

    def load(self, data: bytes, version: int) -> None:
        load_table(self.table, data)


class FieldDistributions(SketchComponent):
    """How often each value of each feature, and of the prediction, came."""

    TYPE, BINS = "distributions", DISTRIBUTION_BINS

    def update(self, events: Events) -> None:
        features = FieldRows.of(events.features, len(events))
        self.table.add(features.columns(), features.rows)


class FeatureLosses(SketchComponent):
    """The weight and the total loss of each value of each feature. The subject is the loss."""

    TYPE, BINS = "losses", LOSS_BINS

    def update(self, events: Events) -> None:
        features, losses = FieldRows.of(events.features, len(events)), self._losses(events)
        weights = np.where(np.isnan(losses), 0.0, _weights(events))
        totals = np.minimum(weights, 1e200) * np.nan_to_num(losses)
        self.table.add(features.columns(without=PREDICTION), features.rows, weights, totals)

    def _losses(self, events: Events) -> Floats:
        return self._template.task.loss(self._subject).of_events(self._template, events.columns)


class WeightSums(NamedTuple):
    events: float = 0
    total: float = 0
    squares: float = 0

    @classmethod
    def of(cls, weights: Floats) -> "WeightSums":
        with np.errstate(over="ignore"):  # and not `weights @ weights`, which wakes BLAS's threads
            return cls(len(weights), float(weights.sum()), float(np.square(weights).sum()))

    def plus(self, other: "WeightSums") -> "WeightSums":
        return WeightSums(*(own + theirs for own, theirs in zip(self, other, strict=True)))

    @property
    def effective_share(self) -> float:
        """Kish's effective sample size, as a share of the number of events."""
        events, total, squares = self
        return min(total / squares * total / events, 1) if 0 < squares < np.inf else 1


class EventWeights(Aggregate):
    """The weights of the events with a label, which tell how much evidence those events are."""

    TYPE = "weights"

    def __init__(self, template: Metrics, subject: str) -> None:
        self.sums = WeightSums()

    def update(self, events: Events) -> None:
        self.sums = self.sums.plus(WeightSums.of(_weights(events)))

    def merge(self, other: Self) -> None:
        self.sums = self.sums.plus(other.sums)

    def dump(self) -> bytes:
        return encode(self.sums)

    def load(self, data: bytes, version: int) -> None:
        self.sums = self.sums.plus(msgspec.msgpack.decode(data, type=WeightSums))


class ScoreDistribution(Aggregate):
    """For estimates without labels: the weight predicted negative and positive at each score."""

    TYPE = "scores"

    def __init__(self, template: Metrics, subject: str) -> None:
        assert isinstance(template, BinaryMetrics)
        self.histogram, self.weights = Histogram(LOSS_BINS, True, True), WeightSums()
        self._template = template

    def update(self, events: Events) -> None:
        if (scores := events.columns["y_score"]) is None:
            return
        weights, is_scored = events.columns["weight"], ~np.isnan(scores)
        is_positive = self._template.predicts_positive(events.columns)
        self.histogram.add_by_column(scores, is_positive.view(np.int8), weights)
        count = int(np.count_nonzero(is_scored))
        more = (
            WeightSums(count, float(count), float(count))
            if weights is None
            else WeightSums.of(weights[is_scored])
        )
        self.weights = self.weights.plus(more)

    def merge(self, other: Self) -> None:
        self.histogram.merge(other.histogram)
        self.weights = self.weights.plus(other.weights)

    def dump(self) -> bytes:
        return encode((self.histogram.dump(), self.weights))

    def load(self, data: bytes, version: int) -> None:
        histogram, weights = msgspec.msgpack.decode(data, type=tuple[bytes, WeightSums])
        self.histogram.merge_dump(histogram)
        self.weights = self.weights.plus(weights)


class ChallengerComparison(Aggregate):
    """The model against a challenger. The subject is the challenger's field."""

    TYPE = "comparison"

    def __init__(self, template: Metrics, subject: str) -> None:
        self.comparison = Comparison(template.task.name, **template.settings)

    def update(self, events: Events) -> None:
        assert events.challenger
        outputs, has_output = events.challenger
        champion = select_rows(events.columns, has_output)
        challenger = {**select_rows(outputs, has_output), "y_true": champion["y_true"]}
        self.comparison.add_validated(champion, challenger)

    def merge(self, other: Self) -> None:
        self.comparison.merge(other.comparison)

    def dump(self) -> bytes:
        return encode(self.comparison.dump())

    def load(self, data: bytes, version: int) -> None:
        self.comparison.load(*msgspec.msgpack.decode(data, type=tuple[bytes, bytes]))


def _weights(events: Events) -> Floats:
    weights: Floats | None = events.columns["weight"]
    return np.ones(len(events)) if weights is None else weights
