"""How sure a difference between rates is. Each table has a row of events and their losses' sum."""

import math
from typing import Any

import numpy as np

from streamkpi.analysis import information
from streamkpi.metrics.inputs.columns import Floats

Spread = float | None  # the losses' variance over their squared mean, or None if each is 0 or 1

# How far a baseline's slices stand from the rest, in an event's standard deviations, and how often.
_DISTANCES = np.array([0, 0.1, 0.2, 0.4, 0.8, 1.6])
_ODDS = np.array([0.7, 0.08, 0.08, 0.08, 0.04, 0.02])


def rate(table: Floats) -> Any:
    """NaN without events."""
    return table[..., 1] / np.where(table[..., 0] > 0, table[..., 0], np.nan)


def contrast(first: Floats, second: Floats, spread: Spread) -> Floats:
    """By how many standard errors the first rate is above the second: the root of the G statistic.

    Losses other than 0 and 1 are taken to scatter in proportion to their mean.
    """
    tables = np.stack((first, second), axis=1)
    events, losses = tables[..., 0], tables[..., 1]
    if spread is None:
        counts = np.stack((np.maximum(events - losses, 0), losses), axis=2)
        statistic = 2 * math.log(2) * events.sum(axis=1) * information.gain(counts)
    else:
        mean = np.nan_to_num(rate(tables.sum(axis=1)))[:, None] + 1e-300
        ratios = (losses / mean + 0.5) / (events + 0.5)  # no slice's mean is taken for 0
        statistic = 2 * (events * (ratios - 1 - np.log(ratios))).sum(axis=1) / max(spread, 1e-6)
    sign = np.sign(np.nan_to_num(rate(first) - rate(second)))
    errors: Floats = sign * np.sqrt(np.maximum(statistic, 0))
    return errors


def surprise(
    old: Floats, old_rest: Floats, new: Floats, new_rest: Floats, spreads: tuple[Spread, Spread]
) -> Floats:
    """How much further above the rest each slice is than its baseline leads one to expect.

    Most slices are like the rest, so a slight difference in the baseline is mostly luck.
    """
    old_noise, new_noise = _noise(old, old_rest), _noise(new, new_rest)
    was = contrast(old, old_rest, spreads[0]) * np.sqrt(old_noise)
    now = contrast(new, new_rest, spreads[1]) * np.sqrt(new_noise)
    variances = _DISTANCES**2 + old_noise[:, None]
    fit = np.log(_ODDS) - (np.log(variances) + was[:, None] ** 2 / variances) / 2
    odds = np.exp(fit - fit.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    trust = _DISTANCES**2 / variances
    means = trust * was[:, None]
    expected = (odds * means).sum(axis=1)
    doubts = trust * old_noise[:, None] + (means - expected[:, None]) ** 2
    errors: Floats = (now - expected) / np.sqrt(new_noise + (odds * doubts).sum(axis=1))
    return errors


def unevenness(
    old: Floats, old_rest: Floats, new: Floats, new_rest: Floats, spreads: tuple[Spread, Spread]
) -> Floats:
    """By how many standard errors each slice has risen more than the rest, in proportion."""
    tables = np.stack((new, old, new_rest, old_rest))
    events = tables[..., 0] + 1
    rates = (tables[..., 1] + np.nan_to_num(rate(tables.sum(axis=0)))) / events + 1e-300
    scatter = 1 / rates - 1 if spreads[0] is None else max(each or 0 for each in spreads)
    doubt = np.sqrt(np.maximum((scatter / events).sum(axis=0), 1e-12))
    errors: Floats = np.array([1, -1, -1, 1]) @ np.log(rates) / doubt
    return errors


def mix_effect(old: Floats, new: Floats, spread: Spread) -> tuple[float, float]:
    """What the new shares of these cells add to the old rate, and its standard error."""
    usual, sizes = float(rate(old.sum(axis=0))), (old[:, 0].sum(), new[:, 0].sum())
    known = old[:, 0] > 0
    excess = rate(old[known]) - usual
    before, after = old[known, 0] / sizes[0], new[known, 0] / sizes[1]
    scatter = usual * (1 - usual) if spread is None else spread * usual**2
    variance = scatter * ((after - before) ** 2 / old[known, 0]).sum()
    variance += before @ excess**2 / sizes[0] + after @ excess**2 / sizes[1]
    return float(after @ excess), math.sqrt(max(variance, 0))


def _noise(first: Floats, second: Floats) -> Floats:
    return 1 / np.maximum(first[:, 0], 1e-6) + 1 / np.maximum(second[:, 0], 1e-6)
