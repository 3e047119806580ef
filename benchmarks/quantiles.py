"""Quantile forecasts, beside scikit-learn's pinball loss called for each level."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
import pandas as pd
import speed
from races import Race
from sklearn.metrics import mean_pinball_loss

from streamkpi import QuantileMetrics

EVENTS = 1_000_000
DECILES = [at / 10 for at in range(1, 10)]
# Those that the COVID-19 forecast hubs ask for.
HUB_LEVELS = [0.01, 0.025, *(at / 20 for at in range(1, 20)), 0.975, 0.99]


def report() -> bool:
    return speed.run(race for x in ([0.1, 0.5, 0.9], DECILES, HUB_LEVELS) for race in _races(x))


def _delivery_times(levels: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Log-normal times, and a row of quantiles for each, as a model's `predict` gives them."""
    generator = np.random.default_rng(0)
    usual = generator.lognormal(3, 0.5, EVENTS)
    factors = np.exp([NormalDist(0, 0.28).inv_cdf(level) for level in levels])
    return usual * generator.lognormal(0, 0.3, EVENTS), np.outer(usual, factors)


def _races(levels: list[float]) -> Iterator[Race]:
    truth, matrix = _delivery_times(levels)
    columns = {f"q{level}": matrix[:, at].copy() for at, level in enumerate(levels)}
    for form, forecasts, by_level in (
        ("a matrix", matrix, matrix.T),
        ("a data frame", pd.DataFrame(columns), columns.values()),
    ):

        def ours(forecasts: object = forecasts) -> float:
            metrics = QuantileMetrics(levels)
            metrics.update_many(truth, forecasts)
            metrics.by_level()
            return metrics.result()["pinball_loss"]

        def peer(by_level: object = by_level) -> float:
            pairs = zip(levels, by_level, strict=True)
            return np.mean([mean_pinball_loss(truth, x, alpha=level) for level, x in pairs])

        work = f"Quantiles, `update_many`, {len(levels)} levels in {form}"
        yield Race(work, "scikit-learn's pinball loss for each level", ours, peer, EVENTS, 10)
