"""The metrics of a classifier that gives each event any number of labels."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from streamkpi.accumulators.multilabel import TOTALS, MultilabelAccumulator
from streamkpi.metrics.averages import AVERAGED, hamming_loss
from streamkpi.metrics.base import ALL_WEIGHTLESS, Events, Formulas
from streamkpi.metrics.columns import Faults, read_weights
from streamkpi.metrics.confusion import ratio
from streamkpi.metrics.many_classes import ManyClassMetrics, averaged_formulas, of_cells
from streamkpi.metrics.matrices import paired_matrices
from streamkpi.metrics.values import read_weight, required

_MAY_BE_INDICATORS = (
    "Every event lists the labels 0 and 1. If those are rows of 0s and 1s, list the labels that "
    "apply instead, or pass `classes`."
)


def _mean_of(total: str) -> Callable[[Any], float]:
    return lambda metrics: ratio(metrics._total(TOTALS[total]), metrics._total(TOTALS["weight"]))


class MultilabelMetrics(MultilabelAccumulator, ManyClassMetrics):
    """Metrics over every label that occurs in the truth or the predictions.

    >>> metrics = MultilabelMetrics()
    >>> metrics.update({"music", "speech"}, {"music"})
    >>> metrics.update_many([["dog"], []], [["dog"], ["wind"]])
    >>> metrics.get("precision_micro"), metrics.by_class()["speech"]["recall"]
    (0.6666666666666666, 0.0)
    """

    _TASK = "multilabel"
    _FORMULAS: ClassVar[Formulas] = {
        "count": lambda metrics: int(metrics._total(TOTALS["events"])),
        "hamming_loss": of_cells(hamming_loss),
        "subset_accuracy": _mean_of("correct"),
        **{
            key: formula
            for name in AVERAGED
            for key, formula in (
                *averaged_formulas(name).items(),
                (f"{name}_samples", _mean_of(name)),
            )
        },
    }
    _OF_TOTALS = ("count", "subset_accuracy", *(f"{name}_samples" for name in AVERAGED))
    _HEADLINES = ("subset_accuracy", "f1_micro", "f1_macro", "hamming_loss")
    _PREDICTIONS = ("y_pred",)
    _COMPOUND = ("y_true", "y_pred")

    def __init__(self) -> None:
        self._configure()

    def update_many(
        self, y_true: Any, y_pred: Any, *, weight: Any = None, classes: Any = None
    ) -> None:
        """Counts columns of label collections, or matrices of 0 and 1 with a column for each label.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        self._update_many(paired_matrices(y_true, y_pred, classes), weight=weight)
        if classes is None and isinstance(y_true, list) and self._may_be_indicators():
            warnings.warn(_MAY_BE_INDICATORS, stacklevel=2)

    def _configure(self, **settings: Any) -> None:
        self._settings = {}

    def _read_event(self, y_true: object, y_pred: object, weight: object) -> tuple[object, ...]:
        reader = self._reader()
        truth, prediction = reader.label_set("y_true", y_true), reader.label_set("y_pred", y_pred)
        mass = required("weight", weight, read_weight("weight", weight))
        self._learn(reader)
        return truth, prediction, mass

    def _read_columns(
        self, columns: Mapping[str, Any], faults: Faults, *, as_records: bool
    ) -> Events:
        reader = self._reader(as_records=as_records)
        truth, labelled = reader.label_sets(
            "y_true", columns["y_true"], faults, optional=as_records
        )
        prediction, _ = reader.label_sets("y_pred", columns["y_pred"], faults, optional=False)
        return Events((truth, prediction, read_weights(columns.get("weight"), faults)), labelled)

    def _read_truths(self, column: Any, faults: Faults) -> Events:
        reader = self._reader(as_records=True)
        truth, labelled = reader.label_sets("y_true", column, faults, optional=True)
        return Events((truth,), labelled)

    def _weight(self) -> float:
        return self._total(TOTALS["weight"])

    def _details(self) -> dict[str, Any]:
        return {"classes": self.by_class()}

    def _notes(self) -> list[str]:
        if not self._total(TOTALS["weight"]):
            return [ALL_WEIGHTLESS] if self.get("count") else []
        cells = self._cells()
        if not cells:
            return ["No event had any label, so the averages over labels are undefined."]
        return self._class_notes() + [_MAY_BE_INDICATORS] * self._may_be_indicators()

    def _may_be_indicators(self) -> bool:
        """[0, 1] and [1, 0] are the same set, but as rows of a matrix they are opposites."""
        is_pair = len(self._names) == 2 and set(self._names) == {"0", "1"}
        return is_pair and self.get("count") > 1 and not any(any(x[:3]) for x in self._cells())
