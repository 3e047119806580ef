"""A custom metric as a loss, so that its causes are found as those of any other.

A loss is never negative, and more of it is worse. So the values are turned over where a fall is to
be explained, and shifted until none is below 0. Causes are about the value for each event, also
where the metric is a sum.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.losses import losses_of
from streamkpi.analysis.fields import OTHER
from streamkpi.analysis.sketch import LOSS_BINS
from streamkpi.config.custom_metrics import CustomMetric, field_operands
from streamkpi.metrics.task import LARGEST_LOSS, Loss
from streamkpi.state.components import FeatureLosses
from streamkpi.state.custom.component import NO_SUMS, FeatureValues, ValueSums
from streamkpi.state.panes import Pane


@dataclass(frozen=True)
class CustomLoss(Loss):
    """Its name is its metric's key."""

    is_share: bool = False  # every value is 0 or 1
    factors: tuple[str, ...] = ()  # the fields whose numbers the expression reads


class LossTotals(NamedTuple):
    events: float
    weight: float
    mean: float
    variance: float | None  # None where each loss is 0 or 1
    largest: float


def custom_loss(metric: CustomMetric, panes: Iterable[Pane], *, is_fall: bool) -> CustomLoss:
    """Fit for the events of these panes."""
    sums = reduce(ValueSums.plus, (pane.custom_sums(metric.key) for pane in panes), NO_SUMS)
    return CustomLoss(
        metric.key,
        title_of(metric.name, is_sum=metric.is_sum),
        lambda _, values: values[metric.key],
        sign=-1 if is_fall else 1,
        offset=max(sums.greatest if is_fall else -sums.least, 0),
        is_share=sums.is_share,
        factors=tuple(x.name for x in field_operands([metric]) if x.text is None),
    )


def title_of(name: str, *, is_sum: bool) -> str:
    return f"{name} per event" if is_sum else name


def loss_totals(pane: Pane, loss: Loss) -> LossTotals | None:
    """Of any loss. None where it is undefined."""
    if isinstance(loss, CustomLoss):
        return _custom_totals(pane.custom_sums(loss.name), loss)
    if not (found := losses_of(pane.metrics, loss)):
        return None
    largest = 0 if found.variance is None else float(found.values[found.weights > 0].max())
    return LossTotals(
        found.events, pane.metrics.total_weight(), found.mean, found.variance, largest
    )


def loss_sketches(pane: Pane, loss: Loss) -> Mapping[str, FieldSketch]:
    """Of any loss: its weight and its total for each value of each feature."""
    if not isinstance(loss, CustomLoss):
        return pane.sketches(FeatureLosses.named(loss.name))
    positive, negative, _ = map(pane.sketches, FeatureValues.names_for(loss.name))
    nothing = FieldSketch(LOSS_BINS)
    return {x: _as_losses(own, negative.get(x, nothing), loss) for x, own in positive.items()}


def _custom_totals(sums: ValueSums, loss: CustomLoss) -> LossTotals | None:
    if not (math.isfinite(sums.mean) and max(-sums.least, sums.greatest) <= LARGEST_LOSS):
        return None
    mean = max(loss.offset + loss.sign * sums.mean, 0)
    if loss.is_share:
        return LossTotals(sums.events, sums.weight, mean, None, 0)
    worst = loss.offset + (sums.greatest if loss.sign > 0 else -sums.least)
    # A slice is tested without the largest loss, and the shift is no part of what makes it large.
    largest = max(worst - mean, 0) if loss.offset else worst
    return LossTotals(sums.events, sums.weight, mean, sums.variance, largest)


def _as_losses(positive: FieldSketch, negative: FieldSketch, loss: CustomLoss) -> FieldSketch:
    if loss.sign > 0 and not loss.offset:
        return positive
    found = FieldSketch(LOSS_BINS)
    least, greatest, weights, totals = positive.numbers.bins().T.copy()
    below = negative.numbers.bins()  # it has fewer events, so each bin lies in one of the others
    np.subtract.at(totals, greatest.searchsorted(below[:, 1]), below[:, 3])
    losses = np.maximum(loss.offset * weights + loss.sign * totals, 0)
    for ends in (least, greatest):
        found.numbers.add(ends, weights / 2, losses / 2)
    categories = {name: list(pair) for name, pair in positive.categories.items()}
    for name, (_, total) in negative.categories.items():
        categories.get(name, categories.get(OTHER, [0, 0]))[1] -= total
    found.add_categories(
        (name, (weight, max(loss.offset * weight + loss.sign * total, 0)))
        for name, (weight, total) in categories.items()
    )
    return found
