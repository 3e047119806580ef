"""The losses of a window's events, as far as its metrics tell them."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamkpi.analysis.event_losses import LARGEST_LOSS, LEAST_PROBABILITY
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.columns import Floats

# By task, the default first.
LOSSES = {
    "binary": ["error", "log_loss"],
    "multiclass": ["error"],
    "multilabel": ["error"],
    "regression": ["absolute_error"],
}


class Losses(NamedTuple):
    events: float
    mean: float
    variance: float | None  # None where each loss is 0 or 1
    values: Floats
    weights: Floats


def losses_of(metrics: Metrics, loss: str) -> Losses | None:
    """None where the loss is undefined."""
    events = metrics.get("count")
    if loss == "error":
        mean = 1 - metrics.get("subset_accuracy" if metrics._TASK == "multilabel" else "accuracy")
    else:
        mean = metrics.get("mae" if loss == "absolute_error" else loss)
    if not events or math.isnan(mean):
        return None
    if loss == "error":
        return Losses(events, mean, None, np.array([0.0, 1.0]), np.array([1 - mean, mean]))
    values, weights = _from_bins(metrics, loss)
    variance = float(np.average((values - min(mean, LARGEST_LOSS)) ** 2, weights=weights))
    return Losses(events, min(mean, LARGEST_LOSS), variance, values, weights)


def _from_bins(metrics: Any, loss: str) -> tuple[Floats, Floats]:
    least, greatest, first, second = metrics._histogram.bins().T
    middles = least / 2 + greatest / 2
    if loss == "absolute_error":
        return np.minimum(np.abs(middles), LARGEST_LOSS), first
    of_truth = np.concatenate((1 - middles, middles)).clip(LEAST_PROBABILITY, 1)
    return -np.log(of_truth), np.concatenate((first, second))
