"""Each event's loss, from the checked columns of labelled events."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamkpi.metrics.base import Metrics
from streamkpi.metrics.class_rows import ClassRows
from streamkpi.metrics.columns import NO_LABEL, Floats
from streamkpi.metrics.predicted import predicted_classes

Columns = tuple[Any, ...]

LARGEST_LOSS = 1e100  # so that squares stay finite
LEAST_PROBABILITY = 2.0**-52


def event_losses(metrics: Metrics, columns: Columns, loss: str) -> Floats:
    """NaN where an event has no such loss. `metrics` gives the task and the threshold."""
    with np.errstate(over="ignore", invalid="ignore"):
        losses = _FORMULAS[metrics._TASK, loss](metrics, *columns)
    return np.asarray(losses, np.float64).clip(max=LARGEST_LOSS)


def predicts_positive(metrics: Metrics, scores: Any, labels: Any) -> Any:
    if scores is None:
        return labels == 1
    is_high = scores >= metrics._settings["threshold"]
    return is_high if labels is None else np.where(labels == NO_LABEL, is_high, labels == 1)


def _binary_error(metrics: Metrics, truth: Any, scores: Any, labels: Any, _: Any) -> Any:
    return predicts_positive(metrics, scores, labels) != truth


def _binary_distance(metrics: Metrics, truth: Any, scores: Any, labels: Any, _: Any) -> Any:
    """A label alone is a probability of 0 or 1."""
    hard = predicts_positive(metrics, scores, labels)
    chances = (
        hard.astype(np.float64) if scores is None else np.where(np.isnan(scores), hard, scores)
    )
    return np.where((chances >= 0) & (chances <= 1), np.abs(truth - chances), np.nan)


def _binary_log_loss(metrics: Metrics, truth: Any, scores: Any, *_: Any) -> Any:
    if scores is None:
        return np.full(len(truth), np.nan)
    chances = np.where(truth == 1, scores, 1 - scores)
    return np.where(np.abs(scores - 0.5) <= 0.5, -np.log(chances.clip(LEAST_PROBABILITY)), np.nan)


def _class_error(
    _: Metrics, truth: ClassRows, labels: ClassRows, scores: ClassRows, *__: Any
) -> Any:
    return _sums(predicted := predicted_classes(labels, scores), _are_in(predicted, truth)) == 0


def _class_distance(metrics: Metrics, *columns: Any) -> Any:
    truth, _, scores, *_ = columns
    values = scores.values[scores.entries()]
    distances = np.where(
        scores.is_filled,
        1 - _sums(scores, values * _are_in(scores, truth)),
        _class_error(metrics, *columns),
    )
    return np.where(_sums(scores, (values < 0) | (values > 1)) > 0, np.nan, distances)


def _class_brier(metrics: Metrics, *columns: Any) -> Any:
    scores = columns[2]
    squares = np.where(scores.is_filled, _sums(scores, scores.values[scores.entries()] ** 2), 1)
    return squares + 2 * _class_distance(metrics, *columns) - 1


def _wrong_labels(_: Metrics, truth: ClassRows, labels: ClassRows, __: Any) -> Any:
    listed = truth.stops - truth.starts + labels.stops - labels.starts
    return listed - 2 * _sums(labels, _are_in(labels, truth))


def _absolute_error(_: Metrics, truth: Any, prediction: Any, __: Any) -> Any:
    return np.abs(truth - prediction)


def _rows_of(rows: ClassRows) -> Any:
    return np.repeat(np.arange(len(rows)), rows.stops - rows.starts)


def _sums(rows: ClassRows, by_entry: Any) -> Any:
    return np.bincount(_rows_of(rows), by_entry, len(rows))


def _are_in(rows: ClassRows, others: ClassRows) -> Any:
    """For each entry, whether the same row of the others lists its class."""
    places, width = {name: at for at, name in enumerate(others.names)}, len(others.names) + 1
    theirs = np.array([places.get(name, width - 1) for name in rows.names], np.int64)
    pairs = _rows_of(rows) * width + theirs[rows.entry_codes()]
    return np.isin(pairs, _rows_of(others) * width + others.entry_codes())


_FORMULAS: dict[tuple[str, str], Callable[..., Any]] = {
    ("binary", "error"): _binary_error,
    ("binary", "distance"): _binary_distance,  # of the true class's probability from 1
    ("binary", "brier"): lambda *event: _binary_distance(*event) ** 2,
    ("binary", "log_loss"): _binary_log_loss,
    ("multiclass", "error"): _class_error,
    ("multiclass", "distance"): _class_distance,
    ("multiclass", "brier"): _class_brier,
    ("multilabel", "error"): lambda *event: _wrong_labels(*event) > 0,
    ("multilabel", "wrong_labels"): _wrong_labels,
    ("regression", "absolute_error"): _absolute_error,
}
