"""Metrics over many classes, from each class's one-vs-rest confusion matrix."""

import math
from collections.abc import Iterable
from typing import TypeAlias

from streamkpi.metrics.classification import confusion
from streamkpi.metrics.classification.confusion import Formula
from streamkpi.metrics.ratios import ratio

Cells: TypeAlias = list[tuple[float, float, float, float]]

AVERAGED = {name: confusion.FORMULAS[name] for name in ("precision", "recall", "f1", "jaccard")}


def mean(values: Iterable[float], weights: list[float]) -> float:
    """An undefined value counts as 0."""
    pairs = zip(values, weights, strict=True)
    return ratio(math.fsum([x * weight for x, weight in pairs if x == x]), math.fsum(weights))


def macro(formula: Formula, cells: Cells) -> float:
    if not (cells and any(cells[0])):  # every event weighs 0
        return math.nan
    return math.fsum([x for cell in cells if (x := formula(*cell)) == x]) / len(cells)


def micro(formula: Formula, cells: Cells) -> float:
    return formula(*map(math.fsum, zip(*cells, strict=True))) if cells else math.nan


def weighted(formula: Formula, cells: Cells) -> float:
    return mean([formula(*cell) for cell in cells], [fn + tp for _, _, fn, tp in cells])


AVERAGES = {"macro": macro, "micro": micro, "weighted": weighted}


def balanced_accuracy(cells: Cells) -> float:
    return macro(confusion.recall, [cell for cell in cells if cell[2] + cell[3]])


def mcc(cells: Cells) -> float:
    cells = _scaled(cells)
    truths = math.fsum((tp + fn) * (tn + fp) for tn, fp, fn, tp in cells)
    predictions = math.fsum((tp + fp) * (tn + fn) for tn, fp, fn, tp in cells)
    return ratio(_covariance(cells), math.sqrt(truths * predictions))


def kappa(cells: Cells) -> float:
    cells = _scaled(cells)
    return ratio(_covariance(cells), math.fsum((tp + fn) * (tn + fn) for tn, _, fn, tp in cells))


def hamming_loss(cells: Cells) -> float:
    return micro(lambda tn, fp, fn, tp: ratio(fp + fn, tn + fp + fn + tp), cells)


def _covariance(cells: Cells) -> float:
    return math.fsum(tp * tn - fp * fn for tn, fp, fn, tp in cells)


def _scaled(cells: Cells) -> Cells:
    """Scales by a power of two, which is exact and keeps products from overflowing."""
    scale = math.ldexp(1, min(-math.frexp(sum(cells[0]))[1], 1000)) if cells else 1
    return [(tn * scale, fp * scale, fn * scale, tp * scale) for tn, fp, fn, tp in cells]
