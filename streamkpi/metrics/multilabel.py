"""The metrics of a classifier that gives each event any number of labels."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from streamkpi.accumulators.multilabel import TOTALS, MultilabelAccumulator
from streamkpi.metrics.classification import many_classes
from streamkpi.metrics.classification.averages import AVERAGED, hamming_loss
from streamkpi.metrics.classification.classifier import UNDEFINED_WITHOUT, error_loss
from streamkpi.metrics.classification.many_classes import ManyClassMetrics, of_cells
from streamkpi.metrics.inputs.class_rows import ClassRows, are_listed, row_sums
from streamkpi.metrics.inputs.matrices import paired_matrices
from streamkpi.metrics.ratios import ratio
from streamkpi.metrics.task import SHARE, Columns, Loss, Metric, Task, ValueType, register
from streamkpi.metrics.values import read_weight, required

_NO_LABELS = "(none)"
_MAY_BE_INDICATORS = (
    "Every event lists the labels 0 and 1. If those are rows of 0s and 1s, list the labels that "
    "apply instead, or pass `classes`."
)


def _mean_of(total: str) -> Callable[[Any], float]:
    return lambda metrics: ratio(metrics.total(TOTALS[total]), metrics.total(TOTALS["weight"]))


class MultilabelMetrics(MultilabelAccumulator, ManyClassMetrics):
    """Metrics over every label that occurs in the truth or the predictions.

    >>> metrics = MultilabelMetrics()
    >>> metrics.update({"music", "speech"}, {"music"})
    >>> metrics.update_many([["dog"], []], [["dog"], ["wind"]])
    >>> metrics.get("precision_micro"), metrics.by_class()["speech"]["recall"]
    (0.6666666666666666, 0.0)
    """

    def __init__(self) -> None:
        self.settings = {}

    def update_many(
        self, y_true: Any, y_pred: Any, *, weight: Any = None, classes: Any = None
    ) -> None:
        """Counts columns of label collections, or matrices of 0 and 1 with a column for each label.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        self._update_many(paired_matrices(y_true, y_pred, classes), weight=weight)
        if classes is None and isinstance(y_true, list) and self._may_be_indicators():
            warnings.warn(_MAY_BE_INDICATORS, stacklevel=2)

    def _read_event(self, y_true: object, y_pred: object, weight: object) -> tuple[object, ...]:
        reader = self._reader()
        truth, prediction = reader.label_set("y_true", y_true), reader.label_set("y_pred", y_pred)
        weight = required("weight", weight, read_weight)
        self._register_classes(reader)
        return truth, prediction, weight

    def total_weight(self) -> float:
        return self.total(TOTALS["weight"])

    def details(self) -> dict[str, Any]:
        return {"classes": self.by_class()}

    def _notes(self) -> list[str]:
        if not self.cells():
            return ["No event had any label, so the averages over labels are undefined."]
        return self._class_notes() + [_MAY_BE_INDICATORS] * self._may_be_indicators()

    def _may_be_indicators(self) -> bool:
        """[0, 1] and [1, 0] are the same set, but as rows of a matrix they are opposites."""
        is_pair = len(self._names) == 2 and set(self._names) == {"0", "1"}
        return is_pair and self.get("count") > 1 and not any(any(x[:3]) for x in self.cells())


def _prediction(columns: Columns) -> tuple[None, ClassRows]:
    """The predicted labels. A row without any gets a category that says so."""
    labels = columns["y_pred"]
    codes, lengths = labels.entry_codes(), labels.stops - labels.starts
    starts = np.where(lengths, np.cumsum(lengths) - lengths, len(codes))
    names = labels.names if _NO_LABELS in labels.names else [*labels.names, _NO_LABELS]
    codes = np.append(codes, names.index(_NO_LABELS)).astype(np.int32)
    return None, ClassRows(names, starts, starts + np.maximum(lengths, 1), codes)


def _wrong_labels(_: MultilabelMetrics, columns: Columns) -> Any:
    truth, labels = columns["y_true"], columns["y_pred"]
    listed = truth.stops - truth.starts + labels.stops - labels.starts
    return listed - 2 * row_sums(labels, are_listed(labels, truth))


def _averages_of(name: str) -> list[Metric]:
    samples = Metric(f"{name}_samples", _mean_of(name), "higher", SHARE, needs_classes=False)
    return [*many_classes.averaged_metrics(name), samples]


_ERROR = error_loss(lambda metrics, columns: _wrong_labels(metrics, columns) > 0, "subset_accuracy")
_WRONG_LABELS = Loss("wrong_labels", "mean number of wrong labels", _wrong_labels)

register(
    Task(
        name="multilabel",
        accumulator=MultilabelMetrics,
        roles={
            "y_true": ValueType.CLASS_SET,
            "y_pred": ValueType.CLASS_SET,
            "weight": ValueType.NUMBER,
        },
        prediction=_prediction,
        losses=(_ERROR,),
        comparison_losses=(_WRONG_LABELS,),
        error_size=_WRONG_LABELS,
        headlines=("subset_accuracy", "f1_micro", "f1_macro", "hamming_loss"),
        leads=("f1_micro",),
        trends=("f1_micro", "f1_macro"),
        groups={
            "by event": ["subset_accuracy", "hamming_loss", "jaccard_samples", "f1_samples"],
            "micro": ["precision_micro", "recall_micro", "f1_micro", "jaccard_micro"],
            "macro": ["precision_macro", "recall_macro", "f1_macro", "jaccard_macro"],
        },
        undefined_without=UNDEFINED_WITHOUT,
    ),
    [
        many_classes.count_metric(TOTALS["events"]),
        Metric("hamming_loss", of_cells(hamming_loss), "lower", SHARE),
        Metric("subset_accuracy", _mean_of("correct"), "higher", SHARE, needs_classes=False),
        *(metric for name in AVERAGED for metric in _averages_of(name)),
    ],
)
