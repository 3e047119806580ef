"""The component that holds the sums of every custom metric."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec
import numpy as np

from streamkpi.config.custom_metrics import CustomMetric
from streamkpi.ingest.events import Events
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.task import LARGEST_LOSS
from streamkpi.state.components import Aggregate, FeatureLosses, encode


class ValueSums(NamedTuple):
    """Of one expression's values, each times its event's weight."""

    events: int = 0
    left_out: int = 0  # further events, which lacked a field or gave no finite value
    weight: float = 0
    total: float = 0
    # Causes need the rest.
    squares: float = 0
    least: float = math.inf
    greatest: float = -math.inf

    @classmethod
    def of(cls, values: Floats, weights: Floats | None) -> "ValueSums":
        left_out = 0
        if not (has_value := np.isfinite(values)).all():
            left_out, values = int(np.count_nonzero(np.isinf(values))), values[has_value]
            weights = None if weights is None else weights[has_value]
        if not (count := len(values)):
            return cls(0, left_out)
        with np.errstate(over="ignore", invalid="ignore"):
            weight, terms = (
                (count, values) if weights is None else (weights.sum(), values * weights)
            )
            sums = weight, terms.sum(), (terms * values).sum(), values.min(), values.max()
        return cls(count, left_out, *map(float, sums))

    def plus(self, other: "ValueSums") -> "ValueSums":
        return ValueSums(
            self.events + other.events,
            self.left_out + other.left_out,
            self.weight + other.weight,
            self.total + other.total,
            self.squares + other.squares,
            min(self.least, other.least),
            max(self.greatest, other.greatest),
        )

    @property
    def mean(self) -> float:
        return self.total / self.weight if self.weight else math.nan

    @property
    def variance(self) -> float:
        # A product overflows to infinity, where a power raises an error.
        return (
            max(self.squares / self.weight - self.mean * self.mean, 0) if self.weight else math.nan
        )

    @property
    def is_share(self) -> bool:
        """Whether every value is 0 or 1, and some are 1."""
        return self.least >= 0 and self.greatest == 1 and self.squares == self.total

    def value_of(self, metric: CustomMetric) -> float:
        """NaN where it is undefined."""
        return self.total if metric.is_sum and self.events else self.mean


NO_SUMS = ValueSums()
_decode = msgspec.msgpack.Decoder(dict[str, ValueSums]).decode


class CustomSums(Aggregate):
    """By each definition's key. It needs no definition to merge, so it outlives any of them."""

    TYPE = "custom"

    def __init__(self, template: Metrics, subject: str) -> None:
        self.sums: dict[str, ValueSums] = {}

    def update(self, events: Events) -> None:
        weights = events.columns["weight"]
        self._add((key, ValueSums.of(values, weights)) for key, values in events.custom.items())

    def merge(self, other: Self) -> None:
        self._add(other.sums.items())

    def dump(self) -> bytes:
        return encode(self.sums)

    def load(self, data: bytes, version: int) -> None:
        self._add(_decode(data).items())

    def _add(self, more: Iterable[tuple[str, ValueSums]]) -> None:
        for key, sums in more:
            self.sums[key] = self.sums[key].plus(sums) if key in self.sums else sums


class FeatureValues(FeatureLosses):
    """A custom metric's values by those of each feature. The subject is its key, and a part.

    A sketch takes no negative total. So "+" has every event's weight and the positive values, and
    "-" has only the events with a negative value, and the sizes of those. "squares" has every
    event.
    """

    TYPE = "values"

    @classmethod
    def names_for(cls, key: str) -> list[str]:
        return [cls.named(f"{key} {part}") for part in ("+", "-", "squares")]

    def _losses(self, events: Events) -> Floats:
        key, part = self._subject.split()
        values = bounded(events.custom[key])
        if part == "squares":
            return np.square(values)
        return values.clip(min=0) if part == "+" else np.where(values < 0, -values, np.nan)


def bounded(values: Floats) -> Floats:
    """As losses are: NaN where an event has none, and with squares that stay finite."""
    return np.where(np.isfinite(values), values.clip(-LARGEST_LOSS, LARGEST_LOSS), np.nan)
