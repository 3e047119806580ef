"""Made-up error rates by five-minute window, and a loss rule's verdicts on them."""

import math

import numpy as np
from scipy.signal import lfilter

from streamkpi.alerts.baseline_series import BaselineSeries
from streamkpi.alerts.drift_state import TOLERANCE, default_budget, recovery_time
from streamkpi.alerts.losses import Losses

WINDOW = 300 * 10**6
DAY = 288
BASELINE, MONTH = 7 * DAY, 30 * DAY
TIMES = np.arange(BASELINE + MONTH)
AFTER = TIMES >= BASELINE


def _wander(memory):
    def factors(random):
        noise = random.normal(size=len(TIMES) + 1000)
        return np.exp(0.1 * lfilter([math.sqrt(1 - memory**2)], [1, -memory], noise)[1000:])

    return factors


def _bursts(random, chance, length, factor):
    begun = np.convolve(random.random(len(TIMES)) < chance, np.ones(length))[: len(TIMES)]
    return np.where(begun > 0, factor, 1)


# Each gives the factors by which an error rate of 0.10 varies.
BACKGROUNDS = {
    "Independent": lambda random: np.ones(len(TIMES)),
    "A step of 3%": lambda random: 1 + 0.03 * AFTER,
    "Daily cycle of ±20%": lambda random: 1 + 0.2 * np.sin(2 * np.pi * TIMES / DAY),
    "Daily cycle of ±30%": lambda random: 1 + 0.3 * np.sin(2 * np.pi * TIMES / DAY),
    "Weekends 25% worse": lambda random: 1 + 0.25 * (TIMES // DAY % 7 >= 5),
    "Spikes to ×5, 1 window in 500": lambda random: _bursts(random, 1 / 500, 1, 5),
    "Errors in bursts of ten": lambda random: np.ones(len(TIMES)),
    "Half-hour bursts to ×2, 3 a day": lambda random: _bursts(random, 3 / DAY, 6, 2),
    "AR(0.9) wander of 10%": _wander(0.9),
    "AR(0.99) wander of 10%": _wander(0.99),
}
# How many events in a row share an outcome, where they are not independent.
STREAKS = {"Errors in bursts of ten": 10}
INCIDENT = np.where((TIMES >= 900) & (TIMES < 972), 5, 1)  # six hours of the baseline
RAMP = 1 + 0.5 * np.maximum(TIMES - BASELINE, 0) / MONTH


def step(factor, windows=MONTH):
    return np.where(AFTER & (BASELINE + windows > TIMES), factor, 1)


def rates(background, change, seed):
    random = np.random.default_rng(seed)
    return np.minimum(0.1 * BACKGROUNDS[background](random) * change, 1), random


def episodes(background, change=1, *, events=1000, seed=0, first_only=False):
    """For each alert, the windows after the baseline at which it opened and was seen to end."""
    chances, random = rates(background, change, seed)
    draws = events // STREAKS.get(background, 1)
    means = (random.binomial(draws, chances) / draws).tolist()
    samples = (Losses(events, mean, None, None, None) for mean in means)
    series = BaselineSeries()
    for start in (TIMES[:BASELINE] * WINDOW).tolist():
        series.add(start, next(samples))
    drift = series.fit(TOLERANCE, 1)
    limit = math.log(default_budget(WINDOW) / WINDOW)
    recovery, found = recovery_time(WINDOW, BASELINE * WINDOW), []
    for count, sample in enumerate(samples, 1):
        drift.update(sample, limit)
        has_opened, resolved = drift.evaluate(count * WINDOW, recovery)
        if resolved is not None:
            found[-1][1] = count
        if has_opened:
            found.append([count, None])
            if first_only:
                break
    return found


def delay(background, change, **options):
    found = episodes(background, change, first_only=True, **options)
    return found[0][0] if found else math.inf
