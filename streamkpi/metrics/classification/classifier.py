"""What every classifier's report has: per-class figures, a confusion matrix and warnings."""

import math
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from streamkpi.errors import counted, shown
from streamkpi.metrics.classification.averages import Cells
from streamkpi.metrics.classification.confusion import FORMULAS
from streamkpi.metrics.estimate import Estimate
from streamkpi.metrics.ratios import ratio
from streamkpi.metrics.task import Columns, Loss

_MOST_DENSE_CLASSES = 1000
_PER_CLASS = ("precision", "recall", "fpr", "f1", "mcc")

ALL_0_OR_1 = (
    "Every score is 0 or 1, which looks like predicted labels: the losses and the ranking metrics "
    "need the model's probabilities."
)
OWN_SHARES = "No `prior` is set, so rae and rrse use the stream's own smoothed class shares."
DISTANCE = "1 less the true class's probability"
UNDEFINED_WITHOUT = "a label, a class or a score"


def error_loss(is_wrong: Callable[[Any, Columns], Any], accuracy: str) -> Loss:
    """The 0-1 loss, whose mean is 1 less the metric that `accuracy` names."""
    return Loss("error", "error rate", is_wrong, lambda x: 1 - x.get(accuracy), is_zero_one=True)


def class_order(name: str) -> tuple[float, str]:
    """Numbers by value, then the rest by name."""
    is_whole = name.removeprefix("-").isdecimal()
    return float(name) if is_whole else math.inf, name


def class_figures(
    cell: tuple[float, float, float, float], areas: Mapping[str, Estimate]
) -> dict[str, Any]:
    figures: dict[str, Any] = {"support": whole(cell[2] + cell[3])}
    figures |= {name: FORMULAS[name](*cell) for name in _PER_CLASS}
    figures |= {name: area.value for name, area in areas.items()}
    bounds = {name: (area.low, area.high) for name, area in areas.items()}
    return figures | {"bounds": bounds} if areas else figures


def confusion_table(labels: list[str], pairs: Mapping[tuple[str, str], float]) -> dict[str, Any]:
    if len(labels) > _MOST_DENSE_CLASSES:
        return {"labels": labels, "cells": [[*pair, count] for pair, count in pairs.items()]}
    counts = [[pairs.get((truth, predicted), 0) for predicted in labels] for truth in labels]
    return {"labels": labels, "counts": counts}


def prior_errors(supports: list[float], without_prior: list[float]) -> tuple[float, float]:
    """The absolute and squared errors of always answering the smoothed class shares."""
    total = math.fsum(supports) + len(supports)
    shares = [(support + 1) / total for support in supports]
    squares = math.fsum(share * share for share in shares)
    pairs = list(zip(without_prior, shares, strict=True))
    return (
        math.fsum(weight * 2 * (1 - share) for weight, share in pairs),
        math.fsum(weight * max(1 - 2 * share + squares, 0) for weight, share in pairs),
    )


def probability_errors(
    absolute: float, squared: float, cells: float, prior: tuple[float, float]
) -> dict[str, float]:
    """Weka's MAE, RMSE, RAE and RRSE. `cells` is the total weight times the number of classes."""
    return {
        "probability_mae": ratio(absolute, cells),
        "probability_rmse": math.sqrt(ratio(squared, cells)),
        "rae": ratio(absolute, prior[0]),
        "rrse": math.sqrt(ratio(squared, prior[1])),
    }


def majority_warning(names: list[str], cells: Cells) -> list[str]:
    supports = [fn + tp for _, _, fn, tp in cells]
    correct, total, most = math.fsum(cell[3] for cell in cells), math.fsum(supports), max(supports)
    if most == total or correct > most * (1 + 1e-12):
        return []
    majority = min((n for n, s in zip(names, supports, strict=True) if s == most), key=class_order)
    return [
        f"Accuracy, {correct / total:.4f}, is no better than always answering the majority class "
        f"{shown(majority)}, which gives {most / total:.4f}."
    ]


def lookalike_warning(names: list[str], noun: str = "classes") -> list[str]:
    first_by_key: dict[str, str] = {}
    for name in sorted(names):
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
        key = key.removesuffix(".0").rstrip(".")
        if (first := first_by_key.setdefault(key, name)) != name:
            pair = " and ".join(ascii(each[:60]) for each in (first, name))
            return [f"Some {noun} look alike, such as {pair}. They are counted separately."]
    return []


def flipped_warning(name: str, area: Estimate) -> list[str]:
    if not area.high < 0.5:
        return []
    return [f"{name} is below 0.5, worse than chance, which suggests that the labels are flipped."]


def score_notes(is_scored: bool, unscored: int, improbable: int) -> list[str]:
    notes = []
    if not is_scored:
        notes.append("No event had a y_score, so the losses and ranking metrics are undefined.")
    elif unscored:
        left_out = counted(unscored, "event")
        notes.append(f"The losses and ranking metrics leave out {left_out} without a y_score.")
    if improbable:
        notes.append(
            f"With a score outside [0, 1] in {counted(improbable, 'event')}, the scores are not "
            "probabilities, so the losses and calibration are undefined."
        )
    return notes


def whole(weight: float) -> float:
    """An int where the weights are counts."""
    return int(weight) if weight.is_integer() and weight < 2**53 else weight
