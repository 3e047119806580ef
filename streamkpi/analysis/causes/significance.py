"""Z-scores of differences between loss rates. A table's row is (events, sum of losses)."""

import math
from typing import Any

import numpy as np

from streamkpi.analysis import information
from streamkpi.metrics.inputs.columns import Floats, Mask

Dispersion = float | None  # the losses' variance over their squared mean, or None for a 0-1 loss
_Dispersions = tuple[Dispersion, Dispersion]  # in the baseline, and recently

# A prior on the gap between a slice and the rest, in standard deviations of one event's loss.
_PRIOR_GAPS = np.array([0, 0.1, 0.2, 0.4, 0.8, 1.6])
_PRIOR_WEIGHTS = np.array([0.7, 0.08, 0.08, 0.08, 0.04, 0.02])


def rate(table: Floats) -> Any:
    """NaN without events."""
    return table[..., 1] / np.where(table[..., 0] > 0, table[..., 0], np.nan)


def rate_z(first: Floats, second: Floats, dispersion: Dispersion) -> Floats:
    """By how many standard errors the first rate is above the second: the root of the G statistic.

    Losses other than 0 and 1 are assumed to have a deviation in proportion to their mean.
    """
    tables = np.stack((first, second), axis=1)
    events, losses = tables[..., 0], tables[..., 1]
    if dispersion is None:
        counts = np.stack((np.maximum(events - losses, 0), losses), axis=2)
        statistic = 2 * math.log(2) * events.sum(axis=1) * information.gain(counts)
    else:
        mean = np.nan_to_num(rate(tables.sum(axis=1)))[:, None] + 1e-300
        ratios = (losses / mean + 0.5) / (events + 0.5)  # no slice's mean is taken for 0
        statistic = 2 * (events * (ratios - 1 - np.log(ratios))).sum(axis=1) / max(dispersion, 1e-6)
    sign = np.sign(np.nan_to_num(rate(first) - rate(second)))
    z: Floats = sign * np.sqrt(np.maximum(statistic, 0))
    return z


def gap_z(
    old: Floats, old_rest: Floats, new: Floats, new_rest: Floats, dispersions: _Dispersions
) -> Floats:
    """By how many standard errors each slice's gap to the rest exceeds its gap in the baseline.

    Most slices are like the rest, so the baseline's gap is shrunk towards 0.
    """
    old_var, new_var = _gap_variance(old, old_rest), _gap_variance(new, new_rest)
    was = rate_z(old, old_rest, dispersions[0]) * np.sqrt(old_var)
    now = rate_z(new, new_rest, dispersions[1]) * np.sqrt(new_var)
    variances = _PRIOR_GAPS**2 + old_var[:, None]
    log_posterior = np.log(_PRIOR_WEIGHTS) - (np.log(variances) + was[:, None] ** 2 / variances) / 2
    posterior = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
    posterior /= posterior.sum(axis=1, keepdims=True)
    shrinkage = _PRIOR_GAPS**2 / variances
    means = shrinkage * was[:, None]
    expected = (posterior * means).sum(axis=1)
    posterior_var = shrinkage * old_var[:, None] + (means - expected[:, None]) ** 2
    z: Floats = (now - expected) / np.sqrt(new_var + (posterior * posterior_var).sum(axis=1))
    return z


def rate_ratio_z(
    old: Floats, old_rest: Floats, new: Floats, new_rest: Floats, dispersions: _Dispersions
) -> Floats:
    """By how many standard errors each slice has risen more than the rest, in proportion."""
    tables = np.stack((new, old, new_rest, old_rest))
    events = tables[..., 0] + 1
    rates = (tables[..., 1] + np.nan_to_num(rate(tables.sum(axis=0)))) / events + 1e-300
    scale = 1 / rates - 1 if dispersions[0] is None else max(each or 0 for each in dispersions)
    std_error = np.sqrt(np.maximum((scale / events).sum(axis=0), 1e-12))
    z: Floats = np.array([1, -1, -1, 1]) @ np.log(rates) / std_error
    return z


def permutation_z(scores: Floats, copies: Floats, is_chosen: Mask) -> float:
    """How unlikely it is that rows chosen at random have so high a sum. The scores sum to 0.

    It is from Chernoff's bound, so it holds for a few rows with uneven weights and heavy tails.
    """
    share, total = copies[is_chosen].sum() / copies.sum(), scores[is_chosen] @ copies[is_chosen]
    total -= (scale := np.abs(scores).max()) / 2  # a correction for continuity
    if not (0 < share < 1 and total > 0):
        return 0
    scores, total, odds = scores / scale, total / scale, math.log(share / (1 - share))

    def exponent(tilt: float) -> float:
        return float(
            tilt * total - copies @ (np.logaddexp(0, odds + tilt * scores) + math.log1p(-share))
        )

    best, tilt = 0.0, total / (copies @ scores**2) / 4
    while tilt < 1e6 and (found := exponent(tilt)) > best + 1e-9:  # it is concave
        best, tilt = found, tilt * 1.2
    return math.sqrt(2 * best)


def mix_effect(old: Floats, new: Floats, dispersion: Dispersion) -> tuple[float, float]:
    """What the change in the cells' shares adds to the old rate, and its standard error."""
    old_rate, sizes = float(rate(old.sum(axis=0))), (old[:, 0].sum(), new[:, 0].sum())
    known = old[:, 0] > 0
    excess = rate(old[known]) - old_rate
    before, after = old[known, 0] / sizes[0], new[known, 0] / sizes[1]
    scale = old_rate * (1 - old_rate) if dispersion is None else dispersion * old_rate**2
    variance = scale * ((after - before) ** 2 / old[known, 0]).sum()
    variance += before @ excess**2 / sizes[0] + after @ excess**2 / sizes[1]
    return float(after @ excess), math.sqrt(max(variance, 0))


def _gap_variance(first: Floats, second: Floats) -> Floats:
    return 1 / np.maximum(first[:, 0], 1e-6) + 1 / np.maximum(second[:, 0], 1e-6)
