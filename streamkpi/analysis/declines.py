"""Finds when a series was worse than before, by more than its own noise explains."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamkpi.metrics.inputs.columns import Floats

_FEWEST_BEFORE = 2
_FEWEST_WITHOUT_ERRORS = 4  # on each side, where only the points' spread tells the noise
_GAIN_OF_AN_END = 12  # in variances: how much better a run must fit, to be said to have ended
_MOST_CORRELATION = 0.9
_MOST_WIDENING = 4  # or no break could show in a few windows


class Run(NamedTuple):
    """The points from `first` up to, but not including, `end`."""

    first: int
    end: int
    z: float  # so many standard errors are beyond chance, given all the runs that were tried


def worse_run(badness: Floats, counts: Floats, errors: Floats | None, alpha: float) -> Run | None:
    """The run that stands out most, if it is worse than all the points before it together.

    Each point is of `counts` events, and `errors` are their standard errors. The noise is the
    larger of those and the points' own spread, and more if neighbours are alike, as in a daily
    cycle. Independent points get a run with a chance of about `alpha` at most.
    """
    size, shortest = len(badness), _FEWEST_WITHOUT_ERRORS if errors is None else 1
    earliest = max(_FEWEST_BEFORE, shortest)
    if size < earliest + shortest or not (scale := np.abs(badness).max()):
        return None
    values = badness / scale  # so that squares stay finite
    values = values - np.average(values, weights=counts)
    weights, sums = (np.append(0, x.cumsum()) for x in (counts, counts * values))
    firsts, ends = np.triu_indices(size + 1, shortest)
    firsts, ends = firsts[firsts >= earliest], ends[firsts >= earliest]
    inside = weights[ends] - weights[firsts]
    gains = (sums[ends] - sums[firsts]).clip(min=0) ** 2 / (inside * (1 - inside / weights[-1]))

    best, lasting = gains.argmax(), np.where(ends == size, gains, -1).argmax()
    spread = _noise(values, counts, firsts[best], ends[best])
    sampling = 0 if errors is None else float(np.mean(counts * (errors / scale) ** 2))
    if gains[best] - gains[lasting] <= _GAIN_OF_AN_END * max(spread, sampling):
        best = lasting
    first, end = int(firsts[best]), int(ends[best])

    z = -NormalDist().inv_cdf(alpha / len(gains))
    # A spread from few points is itself uncertain: this is about the square of Student's t over z.
    freedom = max(size - 3, 1)
    widening = freedom * math.expm1(z * z / (freedom - 0.5)) / z**2
    if errors is None:  # one outlier must not carry its run
        noise = spread * widening
        own_noise = max(spread, _noise(values[first:end], counts[first:end])) * widening
    else:
        noise = own_noise = sampling + max(spread - sampling, 0) * min(widening, _MOST_WIDENING)
    rise = (sums[end] - sums[first]) / inside[best] - sums[first] / weights[first]
    error = math.sqrt(noise / weights[first] + own_noise / inside[best])
    return Run(first, end, z) if rise > max(z * error, 1e-9) else None


def _noise(values: Floats, counts: Floats, *cuts: int) -> float:
    """The long-run variance of one event, around the mean of each piece between the cuts."""
    pieces = [
        (own - np.average(own, weights=sizes)) * np.sqrt(sizes)
        for own, sizes in zip(np.split(values, cuts), np.split(counts, cuts), strict=True)
        if len(own)
    ]
    residuals = np.concatenate(pieces)
    if not (squares := float(np.square(residuals).sum())):
        return 0
    correlation = float((residuals[1:] * residuals[:-1]).sum()) / squares
    correlation = min(max(correlation, 0), _MOST_CORRELATION)
    return squares / (len(values) - len(pieces)) * (1 + correlation) / (1 - correlation)
