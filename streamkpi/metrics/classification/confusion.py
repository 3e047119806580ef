"""Metrics of a 2×2 confusion matrix. Each takes tn, fp, fn and tp, and is NaN if undefined."""

import math
from collections.abc import Callable
from typing import TypeAlias

from streamkpi.metrics.inputs.arguments import checked_number
from streamkpi.metrics.ratios import ratio

Formula: TypeAlias = Callable[[float, float, float, float], float]


def accuracy(tn: float, fp: float, fn: float, tp: float) -> float:
    return ratio(tp + tn, (tp + tn) + (fp + fn))


def balanced_accuracy(tn: float, fp: float, fn: float, tp: float) -> float:
    """The mean recall of the classes that occurred, as in scikit-learn."""
    recalls = [right / (right + wrong) for right, wrong in ((tp, fn), (tn, fp)) if right + wrong]
    return ratio(sum(recalls), len(recalls))


def precision(tn: float, fp: float, fn: float, tp: float) -> float:
    return ratio(tp, tp + fp)


def recall(tn: float, fp: float, fn: float, tp: float) -> float:
    return ratio(tp, tp + fn)


def f1(tn: float, fp: float, fn: float, tp: float) -> float:
    total = tp + tp + fp + fn  # without a call to `ratio`, since loops read it after each event
    return (tp + tp) / total if total else math.nan


def fbeta_formula(beta: object) -> Formula:
    square = checked_beta(beta) ** 2
    return lambda tn, fp, fn, tp: ratio((1 + square) * tp, (1 + square) * tp + square * fn + fp)


def checked_beta(beta: object) -> float:
    if not 0 <= (number := checked_number("beta", beta)) <= 1e6:
        raise ValueError(f"beta must be from 0 to 1e6, got {number}")
    return number


def tnr(tn: float, fp: float, fn: float, tp: float) -> float:
    return ratio(tn, tn + fp)


def fpr(tn: float, fp: float, fn: float, tp: float) -> float:
    return ratio(fp, fp + tn)


def fnr(tn: float, fp: float, fn: float, tp: float) -> float:
    return ratio(fn, fn + tp)


def jaccard(tn: float, fp: float, fn: float, tp: float) -> float:
    return ratio(tp, tp + fp + fn)


def mcc(tn: float, fp: float, fn: float, tp: float) -> float:
    # As products of rates, which neither overflow nor underflow whatever the weights.
    agree = ratio(tp, tp + fp) * ratio(tp, tp + fn) * ratio(tn, tn + fp) * ratio(tn, tn + fn)
    differ = ratio(fp, tp + fp) * ratio(fn, tp + fn) * ratio(fp, tn + fp) * ratio(fn, tn + fn)
    return math.sqrt(agree) - math.sqrt(differ)


def kappa(tn: float, fp: float, fn: float, tp: float) -> float:
    scale = -math.frexp(tn + fp + fn + tp)[1]  # a power of two: exact, and keeps products in range
    tn, fp, fn, tp = (math.ldexp(cell, scale) for cell in (tn, fp, fn, tp))
    return ratio(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))


_RATES = accuracy, balanced_accuracy, precision, recall, f1, tnr, fpr, fnr, jaccard
FORMULAS: dict[str, Formula] = {formula.__name__: formula for formula in (*_RATES, mcc, kappa)}
