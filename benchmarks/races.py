"""The jobs that are timed, each beside a peer in its ordinary use."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from logs import binary_events
from river import metrics as river
from river import stats, utils
from sklearn import metrics as sklearn

import streamkpi


class Race(NamedTuple):
    """Both sides return a figure, which must agree: that shows that they did the same job."""

    work: str
    peer_name: str
    ours: Callable[[], float]
    peer: Callable[[], float]
    events: int
    target: float | None = None
    agreement: float = 1e-9


def all_races() -> Iterator[Race]:
    yield from _accumulator_races()
    yield from _class_races()
    yield from _recent_races()


def river_binary(events: Iterator[tuple[int, float]]) -> float:
    confusion, loss, auc = river.ConfusionMatrix(), river.LogLoss(), river.ROCAUC()
    f1 = river.F1(cm=confusion)
    for label, score in events:
        confusion.update(label, score >= 0.5)
        loss.update(label, score)
        auc.update(label, score)
    f1.get(), auc.get()
    return loss.get()


def _accumulator_races() -> Iterator[Race]:
    labels, scores = binary_events(4_000_000)
    events = list(zip(labels[:300_000].tolist(), scores[:300_000].tolist(), strict=True))

    def update() -> float:
        metrics = streamkpi.BinaryMetrics()
        for label, score in events:
            metrics.update(label, score)
        return metrics.result()["log_loss"]

    def update_and_read() -> float:
        metrics = streamkpi.BinaryMetrics()
        for label, score in events:
            metrics.update(label, score)
            value = metrics.get("f1")
        return value

    def river_f1() -> float:
        f1 = river.F1()
        for label, score in events:
            f1.update(label, score >= 0.5)
            value = f1.get()
        return value

    def update_many() -> float:
        metrics = streamkpi.BinaryMetrics()
        metrics.update_many(labels, scores)
        return metrics.result()["log_loss"]

    def scikit_learn() -> float:
        sklearn.confusion_matrix(labels, scores >= 0.5)
        sklearn.roc_auc_score(labels, scores)
        return sklearn.log_loss(labels, scores)

    generator = np.random.default_rng(0)
    pairs = (generator.normal(100, 10, (300_000, 1)) + generator.normal(size=(300_000, 2))).tolist()

    def update_regression() -> float:
        metrics = streamkpi.RegressionMetrics()
        for truth, prediction in pairs:
            metrics.update(truth, prediction)
        return metrics.result()["rmse"]

    def river_regression() -> float:
        mae, rmse, r2, mad = river.MAE(), river.RMSE(), river.R2(), stats.MAD()
        for truth, prediction in pairs:
            mae.update(truth, prediction)
            rmse.update(truth, prediction)
            r2.update(truth, prediction)
            mad.update(truth - prediction)
        return rmse.get()

    yield Race(
        "`BinaryMetrics.update`",
        "River: ConfusionMatrix, LogLoss, ROCAUC",
        update,
        lambda: river_binary(iter(events)),
        len(events),
        target=60,
    )
    yield Race(
        "`BinaryMetrics.update_many`, 4 million",
        "scikit-learn: confusion_matrix, log_loss, roc_auc_score",
        update_many,
        scikit_learn,
        len(labels),
        target=100,
    )
    yield Race(
        '`update`, then `get("f1")`',
        "River: F1, updated and read",
        update_and_read,
        river_f1,
        len(events),
        target=4,
    )
    yield Race(
        "`RegressionMetrics.update`",
        "River: MAE, RMSE, R2, stats.MAD",
        update_regression,
        river_regression,
        len(pairs),
        target=25,
    )


def _class_events(count: int) -> list[tuple[int, int]]:
    generator = np.random.default_rng(0)
    truth = generator.integers(0, 10, count)
    guess = np.where(generator.random(count) < 0.8, truth, generator.integers(0, 10, count))
    return list(zip(truth.tolist(), guess.tolist(), strict=True))


def _class_races() -> Iterator[Race]:
    events = _class_events(500_000)

    def fed(metrics: Any) -> Any:
        for truth, guess in events:
            metrics.update(truth, guess)
        return metrics

    yield Race(
        "`MulticlassMetrics.update`, labels only",
        "River: ConfusionMatrix",
        lambda: fed(streamkpi.MulticlassMetrics()).get("accuracy"),
        lambda: river.Accuracy(cm=fed(river.ConfusionMatrix())).get(),
        len(events),
        target=3,
    )


def _recent_races() -> Iterator[Race]:
    """The last 1,000 events, read after each one."""
    count, size = 30_000, 1000
    labels, scores = binary_events(count)
    scored = list(zip(labels.tolist(), scores.tolist(), strict=True))
    decided = [(label, score >= 0.5) for label, score in scored]
    amounts = np.random.default_rng(0).normal(size=(count, 2)).tolist()
    classes = _class_events(count)

    def ours(kind: type, name: str, events: list[Any]) -> float:
        recent = streamkpi.Recent(kind(), events=size)
        for truth, output in events:
            recent.update(truth, output)
            value = recent.get(name)
        return value

    def peer(kind: type, events: list[Any]) -> float:
        rolling = utils.Rolling(kind, window_size=size)
        for truth, output in events:
            rolling.update(truth, output)
            value = rolling.get()
        return value

    for kind, name, events, theirs, their_events in (
        (streamkpi.BinaryMetrics, "f1", scored, river.F1, decided),
        (streamkpi.BinaryMetrics, "log_loss", scored, river.LogLoss, scored),
        (streamkpi.BinaryMetrics, "roc_auc", scored, river.ROCAUC, scored),
        (streamkpi.RegressionMetrics, "mae", amounts, river.MAE, amounts),
        (streamkpi.RegressionMetrics, "r2", amounts, river.R2, amounts),
        (streamkpi.MulticlassMetrics, "accuracy", classes, river.Accuracy, classes),
        (streamkpi.MulticlassMetrics, "f1_macro", classes, river.MacroF1, classes),
    ):
        yield Race(
            f"`Recent`, {kind.__name__.removesuffix('Metrics').lower()} `{name}`",
            f"River: Rolling({theirs.__name__})",
            partial(ours, kind, name, events),
            partial(peer, theirs, their_events),
            count,
            target=1,
            agreement=0.02 if name == "roc_auc" else 1e-9,  # River's has ten thresholds
        )
