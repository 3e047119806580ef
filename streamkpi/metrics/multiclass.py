"""The metrics of a classifier that gives each event one of many classes."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from streamkpi.accumulators.multiclass import TOTALS, MulticlassAccumulator
from streamkpi.errors import InvalidEvent, counted, shown
from streamkpi.metrics import task
from streamkpi.metrics.base import DEFAULT_BINS, NO_PREDICTION, checked_bins
from streamkpi.metrics.binned.heavy_bins import refined
from streamkpi.metrics.binned.score_ranking import ScoreRanking
from streamkpi.metrics.classification import averages, classifier, many_classes
from streamkpi.metrics.classification.many_classes import ManyClassMetrics, of_cells
from streamkpi.metrics.envelope import pack_parts, unpack_parts
from streamkpi.metrics.estimate import UNDEFINED, Estimate
from streamkpi.metrics.inputs.class_rows import ClassRows, are_listed, predicted_classes, row_sums
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.inputs.matrices import as_matrix
from streamkpi.metrics.ratios import ratio
from streamkpi.metrics.task import NON_NEGATIVE, SHARE, Columns, Loss, Metric, Task, ValueType
from streamkpi.metrics.values import read_weight, required

_AREAS = ("roc_auc", "average_precision")
_PROBABILITY_ERRORS = {"probability_mae": SHARE, "probability_rmse": SHARE}
_PROBABILITY_ERRORS |= {"rae": NON_NEGATIVE, "rrse": NON_NEGATIVE}
_PAIR = np.dtype([("truth", "<u4"), ("prediction", "<u4"), ("weight", "<f8")])


class _ScoredClass(NamedTuple):
    name: str
    support: float
    without_prior: float
    is_listed: bool
    negatives_at_zero: float
    positives_at_zero: float


def _probability_error(name: str) -> Callable[[Any], float]:
    return lambda metrics: metrics.probability_errors()[name]


class MulticlassMetrics(MulticlassAccumulator, ManyClassMetrics):
    """Metrics over every class that occurs in the truth or the predictions.

    Each class ranks its scores in `bins` bins, or in fewer where there are more than 16 classes.

    >>> metrics = MulticlassMetrics()
    >>> metrics.update("cat", y_score={"cat": 0.7, "dog": 0.2, "fox": 0.1})
    >>> metrics.update_many(["dog", "fox"], y_score=[[0.1, 0.6, 0.3], [0.2, 0.5, 0.3]],
    ...                     classes=["cat", "dog", "fox"])
    >>> metrics.confusion()
    {('cat', 'cat'): 1, ('dog', 'dog'): 1, ('fox', 'dog'): 1}
    """

    def __init__(self, *, bins: int = DEFAULT_BINS) -> None:
        self.settings = {"bins": checked_bins(bins)}
        MulticlassAccumulator.__init__(self, self.settings["bins"])

    def update_many(
        self,
        y_true: Any,
        y_pred: Any = None,
        *,
        y_score: Any = None,
        weight: Any = None,
        prior: Any = None,
        classes: Any = None,
    ) -> None:
        """Counts columns of events. Probabilities are a column of mappings, a table whose columns
        are named after the classes, or a matrix whose columns are the `classes`.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        read = {
            field: as_matrix(field, values, classes)
            for field, values in (("y_score", y_score), ("prior", prior))
            if values is not None
        }
        self._update_many({"y_true": y_true, **read}, y_pred=y_pred, weight=weight)

    def confusion(self) -> dict[tuple[str, str], float]:
        """The weight of each (true, predicted) pair that has occurred."""
        names = self._names
        truths, predictions, weights = (column.tolist() for column in self._pairs())
        pairs = zip(truths, predictions, weights, strict=True)
        cells = {(names[true], names[pred]): classifier.whole(w) for true, pred, w in pairs}
        order = cache(classifier.class_order)
        return dict(sorted(cells.items(), key=lambda cell: tuple(map(order, cell[0]))))

    def _read_event(
        self, y_true: object, y_pred: object, y_score: object, prior: object, weight: object
    ) -> tuple[object, ...]:
        reader = self._reader()
        event = (
            reader.label("y_true", y_true),
            None if y_pred is None else reader.label("y_pred", y_pred),
            None if y_score is None else reader.mapping("y_score", y_score),
            None if prior is None else reader.mapping("prior", prior),
            required("weight", weight, read_weight),
        )
        if not (event[1] or event[2]):
            raise InvalidEvent(NO_PREDICTION)
        self._register_classes(reader)
        return event

    def _absent_column(self, size: int) -> ClassRows:
        return ClassRows.empty(size)

    def _merge(self, other: Self) -> None:  # type: ignore[override]
        pairs, histograms = other._pairs(), other._class_histograms()
        super()._merge(other)
        self._add_pairs_of(other._names, *pairs)
        for name, histogram in histograms.items():
            self._histogram_for(name).merge(histogram)

    def _add_pairs_of(self, names: list[str], truths: Any, predictions: Any, weights: Any) -> None:
        ids = np.array([self._ids[name] for name in names], np.int64)
        self._add_pairs(ids[truths], ids[predictions], np.ascontiguousarray(weights, np.float64))

    def _dump_bins(self, names: list[str]) -> bytes:
        places = np.argsort(np.array([self._ids[name] for name in names], np.int64))
        truths, predictions, weights = self._pairs()
        pairs = np.empty(len(weights), _PAIR)
        pairs["truth"], pairs["prediction"] = places[truths], places[predictions]
        pairs["weight"] = weights
        pairs = pairs[np.lexsort((pairs["prediction"], pairs["truth"]))]
        histograms = self._class_histograms()
        bins = [histograms[name].dump() if name in histograms else b"" for name in names]
        return pack_parts([pairs.tobytes(), *bins])

    def _merge_bins(self, names: list[str], data: bytes) -> None:
        matrix, *bins = unpack_parts(data)
        pairs = np.frombuffer(matrix, _PAIR)
        if (np.maximum(pairs["truth"], pairs["prediction"]) >= len(names)).any():
            raise ValueError("the confusion matrix names an unknown class")
        self._add_pairs_of(names, pairs["truth"], pairs["prediction"], pairs["weight"])
        for name, dump in zip(names, bins, strict=True):
            if dump:
                self._histogram_for(name).merge_dump(dump)

    def probable_weight(self) -> float:
        """The weight of the scored events, or NaN if some score is not a probability."""
        return math.nan if self.total(TOTALS["improbable"]) else self.total(TOTALS["scored_weight"])

    def _classes(self) -> list[_ScoredClass]:
        return list(map(_ScoredClass._make, self._scored_classes()))

    def probability_errors(self) -> dict[str, float]:
        if not (weight := self.probable_weight()) > 0:
            return dict.fromkeys(_PROBABILITY_ERRORS, math.nan)
        classes = self._classes()
        absolute, squared, given_absolute, given_squared = (
            self.total(TOTALS[f"{source}{kind}_error"])
            for source in ("", "prior_")
            for kind in ("absolute", "squared")
        )
        own = classifier.prior_errors(
            [each.support for each in classes], [each.without_prior for each in classes]
        )
        prior = given_absolute + own[0], given_squared + own[1]
        return classifier.probability_errors(absolute, squared, weight * len(classes), prior)

    def score_rankings(self) -> dict[str, ScoreRanking]:
        """One for each class that has a scored event. The others' areas are undefined."""
        histograms = self._class_histograms()
        events = int(self.get("count") - self.total(TOTALS["unscored"]))
        rankings = {}
        for each in self._classes():
            if each.support:
                bins = finer = np.empty((0, 4))
                if each.is_listed:
                    bins = histograms[each.name].bins()
                    finer = refined(histograms[each.name], bins)
                coarse = _with_zeros(bins, each)
                finer = coarse if finer is bins else _with_zeros(finer, each)
                rankings[each.name] = ScoreRanking(coarse, finer, events)
        return rankings

    def _areas(self) -> Mapping[str, Mapping[str, Estimate]]:
        areas = {name: dict.fromkeys(_AREAS, UNDEFINED) for name in self._seen_names()}
        for name, ranking in self.score_rankings().items():
            areas[name] = {area: getattr(ranking, area)() for area in _AREAS}
        return areas

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        rankings, seen = list(self.score_rankings().values()), len(self._seen_names())
        areas_of = cache(lambda area: [getattr(ranking, area)() for ranking in rankings])

        def averaged(area: str, how: str) -> Estimate:
            areas = areas_of(area)
            if all(math.isnan(each.value) for each in areas):
                return UNDEFINED
            weights = [1.0 if how == "macro" else each.all_positives for each in rankings]
            share = len(rankings) / seen if how == "macro" else 1
            means = (averages.mean(values, weights) for values in zip(*areas, strict=True))
            return Estimate(*(share * mean for mean in means))

        return {name: partial(averaged, *name.rsplit("_", 1)) for name in self.task.binned}

    def total_weight(self) -> float:
        return self.total(TOTALS["weight"])

    def details(self) -> dict[str, Any]:
        classes = self.by_class()
        table = classifier.confusion_table(list(classes), self.confusion())
        return {"classes": classes, "confusion": table}

    def _notes(self) -> list[str]:
        totals = {name: self.total(at) for name, at in TOTALS.items()}
        notes = classifier.majority_warning(self._seen_names(), self.cells()) + self._class_notes()
        if math.isnan(self.get("mcc")):
            notes.append(
                "All the labels or all the predictions are one class, so mcc is undefined."
            )
        if unexpected := int(totals["unexpected"]):
            notes.append(
                f"In {counted(unexpected, 'event')}, the prior gives the true class a probability "
                "of 0, which lowers rae and rrse. Check how the prior spells the classes."
            )
        is_scored = bool(totals["scored_weight"])
        unscored, improbable = int(totals["unscored"]), int(totals["improbable"])
        notes += classifier.score_notes(is_scored, unscored, improbable)
        return notes + self._score_warnings() if is_scored else notes

    def _score_warnings(self) -> list[str]:
        classes = self._classes()
        notes = classifier.flipped_warning("roc_auc_weighted", self._estimate("roc_auc_weighted"))
        if all((each.bins()[:, :2] == 1).all() for each in self._class_histograms().values()):
            notes.append(classifier.ALL_0_OR_1)
        if unlisted := sorted(each.name for each in classes if each.support and not each.is_listed):
            notes.append(
                f"No y_score names {counted(len(unlisted), 'true class')}, such as "
                f"{shown(unlisted[0])}, so they have probability 0. Check how the names are spelt."
            )
        if any(each.without_prior for each in classes):
            notes.append(classifier.OWN_SHARES)
        return notes


def _with_zeros(bins: Floats, scored: _ScoredClass) -> Floats:
    if not (scored.negatives_at_zero or scored.positives_at_zero):
        return bins
    zeros = [0, 0, scored.negatives_at_zero, scored.positives_at_zero]
    return np.insert(bins, np.searchsorted(bins[:, 0], 0), zeros, axis=0)


def _errors(_: MulticlassMetrics, columns: Columns) -> Any:
    predicted = predicted_classes(columns["y_pred"], columns["y_score"])
    return row_sums(predicted, are_listed(predicted, columns["y_true"])) == 0


def _distances(metrics: MulticlassMetrics, columns: Columns) -> Any:
    """1 less the true class's probability."""
    scores = columns["y_score"]
    values = scores.values[scores.entries()]
    of_truth = row_sums(scores, values * are_listed(scores, columns["y_true"]))
    distances = np.where(scores.is_filled, 1 - of_truth, _errors(metrics, columns))
    return np.where(row_sums(scores, (values < 0) | (values > 1)) > 0, np.nan, distances)


def _brier_scores(metrics: MulticlassMetrics, columns: Columns) -> Any:
    scores = columns["y_score"]
    squares = np.where(scores.is_filled, row_sums(scores, scores.values[scores.entries()] ** 2), 1)
    return squares + 2 * _distances(metrics, columns) - 1


def _accuracy(metrics: MulticlassMetrics) -> float:
    return ratio(metrics.total(TOTALS["correct"]), metrics.total_weight())


def _log_loss(metrics: MulticlassMetrics) -> float:
    return ratio(metrics.total(TOTALS["log_loss"]), metrics.probable_weight())


_ERROR = classifier.error_loss(_errors, "accuracy")

task.register(
    Task(
        name="multiclass",
        accumulator=MulticlassMetrics,
        roles={
            "y_true": ValueType.CLASS,
            "y_pred": ValueType.CLASS,
            "y_score": ValueType.CLASS_SCORES,
            "prior": ValueType.CLASS_SCORES,
            "weight": ValueType.NUMBER,
        },
        outputs=("y_score", "y_pred"),
        prediction=lambda columns: (None, predicted_classes(columns["y_pred"], columns["y_score"])),
        losses=(_ERROR,),
        comparison_losses=(Loss("brier", "Brier score", _brier_scores), _ERROR),
        error_size=Loss("distance", "mean distance", _distances, definition=classifier.DISTANCE),
        headlines=("accuracy", "f1_macro", "kappa", "roc_auc_macro", "log_loss"),
        trends=("accuracy", "f1_macro"),
        groups={
            "overall": ["accuracy", "balanced_accuracy", "mcc", "log_loss"],
            "macro": ["precision_macro", "recall_macro", "f1_macro", "jaccard_macro"],
            "other": ["roc_auc_macro", "average_precision_macro", "f1_micro", "f1_weighted"],
        },
        undefined_without=classifier.UNDEFINED_WITHOUT,
    ),
    [
        many_classes.count_metric(TOTALS["events"]),
        Metric("accuracy", _accuracy, "higher", SHARE, needs_classes=False),
        Metric("balanced_accuracy", of_cells(averages.balanced_accuracy), "higher", SHARE),
        Metric("mcc", of_cells(averages.mcc), "higher", (-1, 1)),
        Metric("kappa", of_cells(averages.kappa), "higher", (-1, 1)),
        Metric(
            "log_loss", _log_loss, "lower", NON_NEGATIVE, needs_scores=True, needs_classes=False
        ),
        *(
            Metric(name, _probability_error(name), "lower", limits, needs_scores=True)
            for name, limits in _PROBABILITY_ERRORS.items()
        ),
        *(metric for name in averages.AVERAGED for metric in many_classes.averaged_metrics(name)),
        *(
            Metric(f"{area}_{how}", None, "higher", SHARE, needs_scores=True)
            for area in _AREAS
            for how in ("macro", "weighted")
        ),
    ],
)
