"""A classifier's curves and threshold slider. With many classes, each is one-vs-rest."""

import math
from typing import Any

import numpy as np

from streamkpi.metrics.base import Figures, Metrics, finite
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.binned import curves
from streamkpi.metrics.binned.score_ranking import ScoreRanking
from streamkpi.metrics.classification.classifier import whole
from streamkpi.metrics.classification.confusion import FORMULAS
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.multiclass import MulticlassMetrics
from streamkpi.outputs.html.charts import UNIT, Chart, axis, chart, series
from streamkpi.outputs.text.classification import worst_classes
from streamkpi.outputs.text.formatting import amount, number

_RATES = ("precision", "recall", "fpr", "f1", "accuracy")

_MOST_CLASSES = 12
_HUNDREDTHS = np.arange(101) / 100
_TAIL = np.array([float(f"{digit}e-{power}") for power in range(3, 9) for digit in (1, 2, 5)])
_DIAGONAL = series("", [0, 1], [0, 1], tone="faint", dash="dot")


def score_figures(summary: Figures, metrics: Metrics) -> dict[str, Any] | None:
    """None if no event has a score."""
    own, rest = metrics.settings.get("threshold", 0.5), None
    if isinstance(metrics, BinaryMetrics):
        ranking = metrics.score_ranking()
        rankings = {summary["confusion"]["labels"][1]: ranking}
        otherwise = "as judged when read" if "threshold_changes" in summary else "as y_pred says"
        rest = _as_predicted(list(metrics.confusion_cells()), ranking, own, otherwise)
        calibrations = [metrics.calibration_curve()]
    elif isinstance(metrics, MulticlassMetrics):
        every = metrics.score_rankings()
        scored = {name: summary["classes"][name] for name in every}
        rankings = {name: every[name] for name in worst_classes(scored, _MOST_CLASSES)}
        calibrations = list(map(_calibration, rankings.values()))
    else:
        return None
    if not any(len(each.least) for each in rankings.values()):
        return None
    variants = {
        "ROC curve": map(_roc, rankings.values()),
        "Precision and recall": map(_precision_recall, rankings.values()),
        "Calibration": map(_calibration_chart, calibrations),
    }
    stops = [_slider_stops(each, own) for each in rankings.values()]
    return {
        "names": list(rankings),
        "is_whole": len(rankings) == len(summary["classes"]),
        "charts": {
            title: {"choice": "class", "variants": list(each)} for title, each in variants.items()
        },
        "slider": {"own": own, "rest": rest, "variants": stops},
        "rates": _RATES,
    }


def _roc(ranking: ScoreRanking) -> Chart:
    curve = curves.thinned(curves.roc(ranking), "fpr", "tpr")
    line = series("ROC", curve["fpr"], curve["tpr"], text=_labels(curve))
    x, y = axis("false positive rate", range=UNIT), axis("recall", range=UNIT)
    return chart(x, y, line, _DIAGONAL, point=["fpr", "recall"])


def _precision_recall(ranking: ScoreRanking) -> Chart:
    curve = curves.thinned(curves.precision_recall(ranking), "precision", "recall")
    line = series("precision", curve["recall"], curve["precision"], text=_labels(curve))
    x, y = axis("recall", range=UNIT), axis("precision", range=UNIT)
    return chart(x, y, line, point=["recall", "precision"])


def _labels(curve: curves.Curve) -> list[str]:
    return [f"threshold {at:.4g}" for at in curve["threshold"].tolist()]


def _calibration_chart(curve: curves.Curve) -> Chart:
    weights = [f"of {amount(whole(weight))}" for weight in curve["weight"].tolist()]
    line = series("calibration", curve["score"], curve["positive_rate"], text=weights)
    x, y = axis("mean score", range=UNIT), axis("share that is positive", range=UNIT)
    return chart(x, y, line, _DIAGONAL, empty="The scores are not probabilities.")


def _calibration(ranking: ScoreRanking) -> curves.Curve:
    """Computed from the bins, since only a binary model keeps sums by decile."""
    scores = ranking.least / 2 + ranking.greatest / 2
    if not _are_probabilities(ranking):
        return curves.calibration(*np.zeros((3, 0)))
    deciles = np.minimum(scores * 10, 9).astype(np.intp)
    sums = ranking.negatives, ranking.positives, scores * (ranking.negatives + ranking.positives)
    return curves.calibration(*(np.bincount(deciles, each, 10).astype(float) for each in sums))


def _are_probabilities(ranking: ScoreRanking) -> bool:
    return bool(ranking.least[-1] >= 0 and ranking.greatest[0] <= 1)


def _as_predicted(
    cells: list[float], ranking: ScoreRanking, threshold: float, otherwise: str
) -> dict[str, Any]:
    """The slider's initial stop. A y_pred, or an older threshold, may have decided otherwise."""
    *scored, negatives, positives = ranking.confusions_at(np.array([threshold]))[0]
    follows = np.allclose(cells, scored, 1e-9, negatives + positives)
    stop = _slider_stop(threshold, cells, [0, 0])
    return stop if follows else stop | {"label": f"none: {otherwise}"}


def _slider_stops(ranking: ScoreRanking, own: float) -> list[dict[str, Any]]:
    thresholds = np.union1d(_thresholds(ranking), [own])
    rows = zip(thresholds.tolist(), ranking.confusions_at(thresholds).tolist(), strict=True)
    return [_slider_stop(threshold, row[:4], row[4:]) for threshold, row in rows]


def _slider_stop(threshold: float, cells: list[float], uncertain: list[float]) -> dict[str, Any]:
    """`uncertain` are the negatives and the positives in a bin that the threshold cuts."""

    def text(cell: float, unsure: float) -> str:
        if not unsure:
            return amount(whole(cell))
        return "≈" + amount(round(cell) if unsure.is_integer() else cell)

    rates = {name: finite(FORMULAS[name](*cells)) for name in _RATES}
    rows = cells[:2], cells[2:]
    return {
        "at": threshold,
        "cells": [
            text(cell, unsure) for row, unsure in zip(rows, uncertain, strict=True) for cell in row
        ],
        "shares": [round(cell / (sum(row) or 1), 2) for row in rows for cell in row],
        "rates": ["≈" * any(uncertain) + number(rate) for rate in rates.values()],
        "point": {name: rates[name] for name in _RATES[:3]},
    }


def _thresholds(ranking: ScoreRanking) -> Floats:
    """Round numbers, and more of them where the scores are."""
    least, greatest = ranking.least[-1], ranking.greatest[0]
    if _are_probabilities(ranking):
        # Real scores pile up near 0 and 1, where hundredths are far too coarse.
        low, high = _TAIL[least < _TAIL], np.round(1 - _TAIL[greatest > 1 - _TAIL], 8)
        return np.concatenate((_HUNDREDTHS, low, high))
    cumulative = np.cumsum(ranking.negatives + ranking.positives)
    scores = ranking.least[np.searchsorted(cumulative[:-1], _HUNDREDTHS * cumulative[-1])]
    spread = float(scores[25] - scores[75] or greatest - least or 1)
    return np.array([round(at, 2 - math.floor(math.log10(spread))) for at in scores.tolist()])
