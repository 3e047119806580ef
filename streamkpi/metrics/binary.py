"""The metrics of a binary classifier."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamkpi.accumulators.binary import BinaryAccumulator
from streamkpi.accumulators.labels import KnownLabels
from streamkpi.errors import InvalidEvent
from streamkpi.metrics.base import (
    DEFAULT_BINS,
    Events,
    Metrics,
    checked_bins,
    checked_number,
    counted,
)
from streamkpi.metrics.columns import (
    NO_LABEL,
    Column,
    Faults,
    read_labels,
    read_numbers,
    read_weights,
)
from streamkpi.metrics.confusion import FORMULAS, ratio
from streamkpi.metrics.estimate import ROUGH_SHARE, Estimate, warn_rough
from streamkpi.metrics.ranking import Ranking
from streamkpi.metrics.values import BinaryLabels, read_number, read_weight, required

_NO_PREDICTION = "y_score and y_pred are both missing"
_SAFE_TO_REMEMBER = (str, int, float, np.number, np.bool_)


class BinaryMetrics(BinaryAccumulator, Metrics):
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

    _TASK = "binary"
    _BINNED = ("roc_auc", "average_precision", "ks")
    _NAMES = ("count", *FORMULAS, "log_loss", "brier", "ece", *_BINNED)
    _PREDICTIONS = ("y_score", "y_pred")
    _LABELS = ("y_true", "y_pred")

    def __init__(
        self, threshold: float = 0.5, positive: object = None, bins: int = DEFAULT_BINS
    ) -> None:
        self._configure(threshold=threshold, positive=positive, bins=bins)

    def update_many(
        self, y_true: Any, y_score: Any = None, *, y_pred: Any = None, weight: Any = None
    ) -> None:
        """Counts columns of events: lists, or NumPy, pandas, Polars or Arrow arrays.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        if y_score is None and y_pred is None:
            raise InvalidEvent(_NO_PREDICTION)
        optional = {"y_score": y_score, "y_pred": y_pred, "weight": weight}
        given = {field: values for field, values in optional.items() if values is not None}
        self._update_many({"y_true": y_true, **given})

    def get(self, name: str) -> float:
        """One metric. NaN where it is undefined."""
        formula = FORMULAS.get(name)  # cheap enough to read after every event
        return formula(*self._confusion()) if formula else super().get(name)

    def at_threshold(self, threshold: float) -> dict[str, float]:
        """The confusion metrics that another threshold would have given."""
        ranking, threshold = self._ranking(), checked_number("threshold", threshold)
        if (doubt := ranking.doubt_at(threshold)) > ROUGH_SHARE:
            warn_rough(f"{doubt:.0%} of a class may lie on either side of {threshold}")
        cells = ranking.confusion_at(threshold)
        return {name: formula(*cells) for name, formula in FORMULAS.items()}

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={self.get(name):.4g}" for name in ("accuracy", "f1", "roc_auc"))
        return f"<{type(self).__name__}: {counted(self._totals()['events'], 'event')}, {shown}>"

    def _configure(self, **settings: Any) -> None:
        threshold = checked_number("threshold", settings["threshold"])
        bins = checked_bins(settings["bins"])
        self._labels = BinaryLabels(settings["positive"])
        self._settings = {"threshold": threshold, "positive": self._labels.positive, "bins": bins}
        BinaryAccumulator.__init__(self, threshold, bins)

    def _read_event(
        self, y_true: object, y_score: object, y_pred: object, weight: object
    ) -> tuple[int, float, int, float]:
        truth = self._read_label("y_true", y_true, self._known_truths)
        score, prediction = math.nan, NO_LABEL
        if y_score is None and y_pred is None:
            raise InvalidEvent(_NO_PREDICTION)
        if y_score is not None:
            score = required("y_score", y_score, read_number("y_score", y_score))
        if y_pred is not None:
            prediction = self._read_label("y_pred", y_pred, self._known_predictions)
        return truth, score, prediction, required("weight", weight, read_weight("weight", weight))

    def _read_label(self, field: str, value: object, known: KnownLabels) -> bool:
        label = required(field, value, self._labels.read(field, value))
        if isinstance(value, _SAFE_TO_REMEMBER):
            known.remember(value, label)
        return label

    def _read_columns(
        self, columns: Mapping[str, Column], faults: Faults, *, as_records: bool
    ) -> Events:
        truth = read_labels("y_true", columns["y_true"], self._labels, faults, optional=as_records)
        score = prediction = None
        if "y_score" in columns:
            score = read_numbers("y_score", columns["y_score"], faults, optional=as_records)
        if "y_pred" in columns:
            prediction = read_labels(
                "y_pred", columns["y_pred"], self._labels, faults, optional=as_records
            )
        checked = (truth, score, prediction, read_weights(columns.get("weight"), faults))
        if not as_records:
            return Events(checked)
        unpredicted = np.ones(len(truth), np.bool_) if score is None else np.isnan(score)
        if prediction is not None:
            unpredicted &= prediction == NO_LABEL
        for row in np.flatnonzero(unpredicted).tolist():
            faults.setdefault(row, _NO_PREDICTION)
        return Events(checked, truth != NO_LABEL)

    def _summed(self) -> dict[str, float]:
        totals, cells = self._totals(), self._confusion()
        positives, scores = totals["decile_positives"], totals["decile_scores"]
        weight = math.nan if totals["improbable"] else sum(totals["decile_negatives"] + positives)
        miscalibration = sum(abs(seen - said) for seen, said in zip(positives, scores, strict=True))
        return {
            "count": totals["events"],
            **{name: formula(*cells) for name, formula in FORMULAS.items()},
            "log_loss": ratio(totals["log_loss"], weight),
            "brier": ratio(totals["squared_error"], weight),
            "ece": ratio(miscalibration, weight),
        }

    def _ranking(self) -> Ranking:
        totals = self._totals()
        return Ranking(self._histogram.bins(), totals["events"] - totals["unscored"])

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        ranking = self._ranking()
        return {name: getattr(ranking, name) for name in self._BINNED}

    def _notes(self) -> list[str]:
        totals = self._totals()
        tn, fp, fn, tp = self._confusion()
        if not tn + fp + fn + tp:
            return ["Every event weighs 0, so no metric is defined."] if totals["events"] else []
        notes = []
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
        if not self._histogram:
            notes.append("No event had a y_score, so the losses and ranking metrics are undefined.")
        elif totals["unscored"]:
            notes.append(
                f"The losses and ranking metrics leave out {counted(totals['unscored'], 'event')} "
                "without a y_score."
            )
        if totals["improbable"]:
            notes.append(
                f"With {counted(totals['improbable'], 'score')} outside [0, 1], the scores are not "
                "probabilities, so log_loss, brier and ece are undefined."
            )
        return notes
