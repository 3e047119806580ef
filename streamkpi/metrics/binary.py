"""The metrics of a binary classifier."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np

from streamkpi.accumulators.binary import BinaryAccumulator
from streamkpi.accumulators.labels import KnownLabels
from streamkpi.errors import InvalidEvent
from streamkpi.metrics import base, task, values
from streamkpi.metrics.binned import curves
from streamkpi.metrics.binned.curves import Curve
from streamkpi.metrics.binned.distribution import midpoints
from streamkpi.metrics.binned.heavy_bins import refined
from streamkpi.metrics.binned.score_ranking import ScoreRanking
from streamkpi.metrics.classification import classifier
from streamkpi.metrics.classification.confusion import (
    FORMULAS,
    Formula,
    checked_beta,
    fbeta_formula,
)
from streamkpi.metrics.estimate import ROUGH_SHARE, Estimate, warn_rough
from streamkpi.metrics.inputs.arguments import checked_number, checked_share
from streamkpi.metrics.inputs.class_reader import ClassReader
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL, Floats, Mask, RowErrors, read_labels
from streamkpi.metrics.ratios import ratio, ratio_of
from streamkpi.metrics.task import NON_NEGATIVE, SHARE, Columns, Loss, Metric, Task, ValueType

_LEAST_PROBABILITY = 2.0**-52


def _from_confusion(formula: Formula) -> Callable[[Any], float]:
    return lambda metrics: formula(*metrics.confusion_cells())


def _ece(metrics: "BinaryMetrics") -> float:
    miscalibration = sum(abs(positives - scores) for _, positives, scores in metrics.deciles())
    return ratio(miscalibration, metrics.totals()["probable_weight"])


class BinaryMetrics(BinaryAccumulator, base.Metrics):
    """Confusion metrics, losses and ranking metrics of a binary classifier, in constant memory.

    A score of `threshold` or more predicts the positive class. `positive` names that class; without
    it, labels are 1, true or yes against 0, -1, false or no. ROC AUC, average precision and KS are
    exact up to `bins` distinct scores, and come with `bounds` beyond.

    >>> metrics = BinaryMetrics()
    >>> metrics.update(1, 0.9)
    >>> metrics.update_many([0, 1, 0], [0.2, 0.4, 0.6])
    >>> metrics.get("roc_auc")
    0.75
    """

    def __init__(
        self, threshold: float = 0.5, positive: object = None, bins: int = base.DEFAULT_BINS
    ) -> None:
        threshold, bins = checked_number("threshold", threshold), base.checked_bins(bins)
        self._labels = values.BinaryLabels(positive)
        self.settings = {"threshold": threshold, "positive": self._labels.positive, "bins": bins}
        BinaryAccumulator.__init__(self, threshold, bins, FORMULAS)

    def update_many(
        self, y_true: Any, y_score: Any = None, *, y_pred: Any = None, weight: Any = None
    ) -> None:
        """Counts columns of events: lists, or NumPy, pandas, Polars or Arrow arrays.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        self._update_many({"y_true": y_true}, y_score=y_score, y_pred=y_pred, weight=weight)

    def fbeta(self, beta: float) -> float:
        """The F-score in which recall counts `beta` times as much as precision."""
        return fbeta_formula(beta)(*self.confusion_cells())

    def confusion(self) -> dict[tuple[str, str], float]:
        """The weight of each (true, predicted) pair."""
        pairs = product(self._class_names(), self._class_names())
        return dict(zip(pairs, map(classifier.whole, self.confusion_cells()), strict=True))

    def by_class(self) -> dict[str, dict[str, Any]]:
        """The negative class and the positive, each against the other."""
        cells, ranking = self.confusion_cells(), self.score_ranking()
        sides = ((cells[::-1], ranking.inverted()), (cells, ranking))
        return {
            name: classifier.class_figures(
                cell, {"roc_auc": side.roc_auc(), "average_precision": side.average_precision()}
            )
            for name, (cell, side) in zip(self._class_names(), sides, strict=True)
        }

    def roc_curve(self) -> Curve:
        """`fpr` and `tpr` at each `threshold`, from the highest down."""
        return curves.roc(self.score_ranking())

    def pr_curve(self) -> Curve:
        """`precision` and `recall` at each `threshold`, from the highest down."""
        return curves.precision_recall(self.score_ranking())

    def calibration_curve(self) -> Curve:
        """The mean `score`, `positive_rate` and `weight` of each occupied tenth of [0, 1]."""
        deciles = np.zeros((0, 3)) if self.totals()["improbable"] else np.array(self.deciles())
        return curves.calibration(*deciles.T)

    def best_threshold(
        self,
        *,
        beta: float | None = None,
        recall: float | None = None,
        precision: float | None = None,
    ) -> float:
        """The threshold with the highest F-beta (F1 by default), the highest that reaches `recall`,
        or the one with the most recall that reaches `precision`. NaN if there is none.
        """
        if [beta, recall, precision].count(None) < 2:
            raise ValueError("give only one of beta, recall and precision")
        curve = self.pr_curve()
        precisions, recalls = curve["precision"], curve["recall"]
        # The slack keeps rounding from missing a goal that is met exactly.
        if recall is not None:
            fits = np.flatnonzero(recalls >= checked_share("recall", recall) - 1e-12)[:1]
        elif precision is not None:
            reached = precisions >= checked_share("precision", precision) - 1e-12
            fits = np.flatnonzero(reached & (recalls == recalls[reached].max(initial=0)))[:1]
        else:
            square = checked_beta(1 if beta is None else beta) ** 2
            with np.errstate(invalid="ignore"):
                scores = (1 + square) * precisions * recalls / (square * precisions + recalls)
            scores = np.nan_to_num(scores)
            fits = np.flatnonzero((scores > 0) & (scores >= scores.max(initial=0) - 1e-15))[:1]
        return float(curve["threshold"][fits[0]]) if len(fits) else math.nan

    def at_threshold(self, threshold: float) -> dict[str, float]:
        """The confusion metrics that another threshold would have given."""
        ranking, threshold = self.score_ranking(), checked_number("threshold", threshold)
        *cells, negatives, positives = ranking.confusions_at(np.array([threshold]))[0].tolist()
        shares = negatives / (ranking.all_negatives or 1), positives / (ranking.all_positives or 1)
        if max(shares) > ROUGH_SHARE:
            warn_rough(f"{max(shares):.0%} of a class may lie on either side of {threshold}")
        return {name: formula(*cells) for name, formula in FORMULAS.items()}

    def read_event(
        self, y_true: object, y_score: object = None, y_pred: object = None, weight: object = 1.0
    ) -> tuple[int, float, int, float]:
        truth = self._read_label("y_true", y_true, self._known_truths)
        score, prediction = math.nan, NO_LABEL
        if y_score is None and y_pred is None:
            raise InvalidEvent(base.NO_PREDICTION)
        if y_score is not None:
            score = values.required("y_score", y_score, values.read_number)
        if y_pred is not None:
            prediction = self._read_label("y_pred", y_pred, self._known_predictions)
        return truth, score, prediction, values.required("weight", weight, values.read_weight)

    _read_event = read_event  # the hook that the kernel calls

    def _read_label(self, field: str, value: object, known: KnownLabels) -> bool:
        label = values.required(field, value, self._labels.read)
        if isinstance(value, values.SAFE_TO_REMEMBER):
            known.remember(value, label)
        return label

    def _read_role(
        self, role: str, column: Any, reader: ClassReader, errors: RowErrors, optional: bool
    ) -> tuple[Any, Mask | None]:
        if self.task.roles[role] is not ValueType.CLASS:
            return super()._read_role(role, column, reader, errors, optional)
        labels = read_labels(role, column, self._labels, errors, optional=optional)
        return labels, labels != NO_LABEL if optional else None

    def predicts_positive(self, columns: Columns) -> Any:
        scores, labels = columns["y_score"], columns["y_pred"]
        if scores is None:
            return labels == 1
        is_high = scores >= self.settings["threshold"]
        return is_high if labels is None else np.where(labels == NO_LABEL, is_high, labels == 1)

    def _class_names(self) -> list[str]:
        positive = self._labels.positive or "1"
        return ["0" if positive == "1" else f"not {positive}", positive]

    def total_weight(self) -> float:
        return sum(self.confusion_cells())

    def details(self) -> dict[str, Any]:
        totals, ranking = self.totals(), self.score_ranking()
        supports = [ranking.all_negatives, ranking.all_positives]
        # Weka sums over both classes, whose errors are the same.
        absolute, squared = 2 * totals["absolute_error"], 2 * totals["squared_error"]
        cells = 2 * totals["probable_weight"]
        prior = classifier.prior_errors(supports, supports) if cells > 0 else (0, 0)
        return {
            "probability_errors": classifier.probability_errors(absolute, squared, cells, prior),
            "curves": {
                "roc": curves.thinned(curves.roc(ranking), "fpr", "tpr"),
                "pr": curves.thinned(curves.precision_recall(ranking), "precision", "recall"),
                "calibration": self.calibration_curve(),
            },
            "classes": self.by_class(),
            "confusion": classifier.confusion_table(self._class_names(), self.confusion()),
        }

    def score_ranking(self) -> ScoreRanking:
        totals, bins = self.totals(), self.histogram.bins()
        events = totals["events"] - totals["unscored"]
        return ScoreRanking(bins, refined(self.histogram, bins), events)

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        ranking = self.score_ranking()
        return {name: getattr(ranking, name) for name in self.task.binned}

    def _notes(self) -> list[str]:
        totals = self.totals()
        tn, fp, fn, tp = self.confusion_cells()
        by_class = [(tp, fn, fp, tn), (tn, fp, fn, tp)]
        notes = classifier.majority_warning(self._class_names(), by_class)
        if not tp + fn:
            positive = self._labels.positive
            label = "A positive label" if positive is None else f"The positive label {positive!r}"
            notes.append(
                f"{label} never occurred, so recall, fnr, mcc and ranking metrics are undefined."
            )
        if not tn + fp:
            notes.append("No label was negative, so tnr, fpr, mcc, roc_auc and ks are undefined.")
        if not tp + fp:
            notes.append("No event was predicted positive, so precision and mcc are undefined.")
        if not tn + fn:
            notes.append("No event was predicted negative, so mcc is undefined.")
        is_scored = bool(self.histogram)
        notes += classifier.score_notes(is_scored, totals["unscored"], totals["improbable"])
        notes += classifier.flipped_warning("roc_auc", self._estimate("roc_auc"))
        if is_scored and np.isin(self.histogram.bins()[:, :2], (0, 1)).all():
            notes.append(classifier.ALL_0_OR_1)
        return notes


def _prediction(columns: Columns) -> tuple[Floats | None, ClassRows | None]:
    """The score, or the predicted class in the rows that have no score."""
    scores, labels = columns["y_score"], columns["y_pred"]
    if labels is None:
        return scores, None
    codes = labels if scores is None else np.where(np.isnan(scores), labels, NO_LABEL)
    return scores, ClassRows.single(["negative", "positive"], codes)


def _errors(metrics: BinaryMetrics, columns: Columns) -> Any:
    return metrics.predicts_positive(columns) != columns["y_true"]


def _distances(metrics: BinaryMetrics, columns: Columns) -> Any:
    """1 less the true class's probability. A label without a score counts as 0 or 1."""
    hard, scores = metrics.predicts_positive(columns), columns["y_score"]
    scores = hard.astype(float) if scores is None else np.where(np.isnan(scores), hard, scores)
    return np.where((scores >= 0) & (scores <= 1), np.abs(columns["y_true"] - scores), np.nan)


def _log_losses(_: BinaryMetrics, columns: Columns) -> Any:
    truth, scores = columns["y_true"], columns["y_score"]
    if scores is None:
        return np.full(len(truth), np.nan)
    of_truth = np.where(truth == 1, scores, 1 - scores).clip(_LEAST_PROBABILITY)
    return np.where(np.abs(scores - 0.5) <= 0.5, -np.log(of_truth), np.nan)


def _log_loss_distribution(metrics: BinaryMetrics) -> tuple[Floats, Floats]:
    middles = midpoints(bins := metrics.histogram.bins())
    of_truth = np.concatenate((1 - middles, middles)).clip(_LEAST_PROBABILITY, 1)
    return -np.log(of_truth), np.concatenate((bins[:, 2], bins[:, 3]))


_ERROR = classifier.error_loss(_errors, "accuracy")
_mean_log_loss = ratio_of("log_loss", "probable_weight")
_LOG_LOSS = Loss("log_loss", "log loss", _log_losses, _mean_log_loss, _log_loss_distribution)
_BRIER = Loss("brier", "Brier score", lambda metrics, columns: _distances(metrics, columns) ** 2)

task.register(
    Task(
        name="binary",
        accumulator=BinaryMetrics,
        roles={
            "y_true": ValueType.CLASS,
            "y_score": ValueType.NUMBER,
            "y_pred": ValueType.CLASS,
            "weight": ValueType.NUMBER,
        },
        outputs=("y_score", "y_pred"),
        prediction=_prediction,
        settings=("threshold", "positive"),
        losses=(_ERROR, _LOG_LOSS),
        score_loss=_LOG_LOSS,
        comparison_losses=(_BRIER, _ERROR),
        error_size=Loss("distance", "mean distance", _distances, definition=classifier.DISTANCE),
        headlines=("accuracy", "precision", "recall", "f1", "roc_auc", "log_loss"),
        leads=("roc_auc", "f1", "accuracy"),
        trends=("accuracy", "f1", "roc_auc"),
        also_compared=("brier", "ece", "average_precision"),
        groups={
            "overall": ["accuracy", "balanced_accuracy", "precision", "recall", "f1", "jaccard"],
            "rates": ["tnr", "fpr", "fnr", "mcc", "kappa"],
            "scores": ["roc_auc", "average_precision", "ks", "log_loss", "brier", "ece"],
        },
        undefined_without=classifier.UNDEFINED_WITHOUT,
    ),
    [
        Metric("count", lambda metrics: metrics.totals()["events"], None, NON_NEGATIVE),
        *(
            Metric(
                name,
                _from_confusion(formula),
                "lower" if name in ("fpr", "fnr") else "higher",
                (-1, 1) if name in ("mcc", "kappa") else SHARE,
            )
            for name, formula in FORMULAS.items()
        ),
        Metric("log_loss", _mean_log_loss, "lower", NON_NEGATIVE, needs_scores=True),
        Metric(
            "brier", ratio_of("squared_error", "probable_weight"), "lower", SHARE, needs_scores=True
        ),
        Metric("ece", _ece, "lower", SHARE, needs_scores=True),
        *(
            Metric(name, None, "higher", SHARE, needs_scores=True)
            for name in ("roc_auc", "average_precision", "ks")
        ),
    ],
)
