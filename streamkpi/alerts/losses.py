"""The losses of a window's events, as far as they can be read from its accumulator."""

import math
from typing import NamedTuple

import numpy as np

from streamkpi.metrics.base import Metrics
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.task import LARGEST_LOSS, Loss


class Losses(NamedTuple):
    events: float
    mean: float
    variance: float | None  # None where each loss is 0 or 1
    values: Floats
    weights: Floats
    scale: float = 0  # how large the targets are, for a loss in their unit


def losses_of(metrics: Metrics, loss: Loss) -> Losses | None:
    """None where the loss is undefined."""
    assert loss.mean
    events, mean = metrics.get("count"), loss.mean(metrics)
    if not events or math.isnan(mean):
        return None
    if loss.is_zero_one:
        return Losses(events, mean, None, np.array([0.0, 1.0]), np.array([1 - mean, mean]))
    assert loss.distribution
    values, weights = loss.distribution(metrics)
    values, mean = np.minimum(values, LARGEST_LOSS), min(mean, LARGEST_LOSS)
    variance = float(np.average((values - mean) ** 2, weights=weights))
    scale = float(f"{min(loss.scale(metrics), LARGEST_LOSS):.10g}") if loss.scale else 0
    return Losses(events, mean, variance, values, weights, scale)
