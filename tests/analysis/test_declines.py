"""`worse_run` on series whose truth is known."""

import numpy as np
import pytest

from streamkpi.analysis.declines import worse_run

ALPHA = 0.001


def shares(random, size):
    counts = np.ceil(random.lognormal(4, 1.5, size))
    return random.binomial(counts.astype(int), 0.2) / counts, counts, np.sqrt(0.16 / counts)


def series(values, error=None):
    return values, np.full(len(values), 100.0), error and np.full(len(values), error)


STABLE = {
    "uneven windows": shares,
    "clustered events": lambda random, size: series(random.normal(size=size), 0.1),
    "no intervals": lambda random, size: series(random.normal(size=size)),
    "no intervals, and outliers": lambda random, size: series(random.lognormal(0, 1.5, size)),
    "a daily cycle": lambda random, size: series(
        np.sin(np.arange(size) * np.pi / 12 + random.uniform(0, 7)) + random.normal(0, 0.3, size),
        0.3,
    ),
    "constant": lambda random, size: series(np.full(size, 0.1)),
}


@pytest.mark.parametrize("kind", STABLE)
def test_a_stable_series_has_no_run(kind):
    random = np.random.default_rng(0)
    runs = [worse_run(*STABLE[kind](random, size), ALPHA) for size in [48, 72, 168] * 100]
    assert sum(run is not None for run in runs) <= 2


@pytest.mark.parametrize("error", [1, None])
@pytest.mark.parametrize(("first", "end"), [(30, 100), (20, 50), (90, 100)])
def test_it_finds_where_a_run_starts_and_ends_but_no_improvement(first, end, error):
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=100)
        values[first:end] += 5
        run = worse_run(*series(values * 1e200, error and 1e200), ALPHA)
        assert abs(run.first - first) <= 1
        assert abs(run.end - end) <= (end < 100)
        if end == 100:
            assert worse_run(*series(-values, error), ALPHA) is None


def test_one_window_is_enough_where_its_own_events_show_it():
    values = np.array([0.1, 0.11, 0.09, 0.1, 0.5])
    assert worse_run(*series(values, 0.03), ALPHA)[:2] == (4, 5)
    assert worse_run(*series(values), ALPHA) is None
