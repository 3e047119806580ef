"""Entropy, Gini and information gain, in bits. Classes are on the last axis, after the branches."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamkpi.errors import shown

_BASES = {"2": 2.0, "e": math.e, "10": 10.0}


class SplitScores(NamedTuple):
    gain: Any
    gain_ratio: Any  # NaN where everything takes one branch
    gini: Any  # the impurity that remains after the split


def entropy(counts: Any) -> Any:
    shares = _shares(counts)
    return 0.0 - (shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=-1)


def gini(counts: Any) -> Any:
    shares = _shares(counts)
    return (shares * (1 - shares)).sum(axis=-1)


def gain(branches: Any) -> Any:
    left = (_shares(branches.sum(axis=-1)) * entropy(branches)).sum(axis=-1)
    return np.maximum(entropy(branches.sum(axis=-2)) - left, 0)


def scores(branches: Any) -> SplitScores:
    sizes = branches.sum(axis=-1)
    gains, split_info = gain(branches), entropy(sizes)
    ratio = gains / np.where(split_info > 0, split_info, np.nan)
    return SplitScores(gains, ratio, (_shares(sizes) * gini(branches)).sum(axis=-1))


def units_per_bit(base: object) -> float:
    number = _BASES.get(base) if isinstance(base, str) else base
    for known in _BASES.values():
        if number == known:
            return 1 / math.log2(known)
    raise ValueError(f"base must be 2, 'e' or 10, got {shown(base)}")


def _shares(counts: Any) -> Any:
    totals = counts.sum(axis=-1, keepdims=True)
    return counts / np.where(totals > 0, totals, 1)
