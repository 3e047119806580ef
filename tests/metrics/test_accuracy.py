"""How close the binned metrics come on a million events, and that long sums do not drift."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import BinaryMetrics, RegressionMetrics
from support import reference
from support.compare import assert_close, assert_within
from support.shapes import ERRORS, HARD_ERRORS, HARD_SCORES, SCORES, drawn


@pytest.mark.parametrize("shape", [*SCORES, *HARD_SCORES])
def test_ranking_on_a_million_events(shape):
    y, score = drawn(SCORES | HARD_SCORES, shape)
    metrics = BinaryMetrics()
    metrics.update_many(y, score)
    exact = reference.ranking(y, score)
    for name, value in exact.items():
        assert_within(metrics.bounds(name), value)
        assert metrics.get(name) == pytest.approx(value, abs=0.01)
    if shape in SCORES:
        low, high = metrics.bounds("roc_auc")
        assert high - low < 5e-4
        assert metrics.get("roc_auc") == pytest.approx(exact["roc_auc"], abs=1e-5)
        assert metrics.get("average_precision") == pytest.approx(
            exact["average_precision"], abs=1e-4
        )


@pytest.mark.parametrize("shape", [*ERRORS, *HARD_ERRORS])
def test_percentiles_on_a_million_events(shape):
    errors = drawn(ERRORS | HARD_ERRORS, shape)
    metrics = RegressionMetrics()
    metrics.update_many(errors, np.zeros(len(errors)))
    exact = {
        "mad": np.median(np.abs(errors - np.median(errors))),
        "median_absolute_error": np.median(np.abs(errors)),
        **{f"error_p{x}": np.percentile(np.abs(errors), x) for x in (90, 95, 99)},
    }
    for name, value in exact.items():
        assert_within(metrics.bounds(name), value)
        assert metrics.get(name) == pytest.approx(value, rel=5e-4 if shape in ERRORS else 0.05)


def test_scores_keep_their_order_and_value_over_all_floats():
    bits = np.random.default_rng(0).integers(0, 2**64, 200_000, np.uint64).view(np.float64)
    landmarks = np.array([0, 0.25, 0.5, 0.75, 1, 2, 1e290, *2.0 ** np.arange(-1074, 963)])
    landmarks = np.concatenate([landmarks, 1 - landmarks, -landmarks])
    neighbours = [np.nextafter(landmarks, side) for side in (-np.inf, np.inf)]
    scores = np.concatenate([bits[np.isfinite(bits)], landmarks, *neighbours])
    scores = scores[np.abs(scores) <= 1e290]
    metrics = BinaryMetrics(bins=2**20)
    metrics.update_many(np.ones(len(scores)), scores)
    # Bins are sorted by key, so this holds only if the key is strictly monotone.
    assert np.array_equal(metrics.histogram.bins()[:, 0], np.unique(scores))


def test_scores_near_one_are_as_fine_as_scores_near_zero():
    y, score = drawn(SCORES, "piled up near 0")
    near_zero, near_one = BinaryMetrics(), BinaryMetrics()
    near_zero.update_many(y, score)
    near_one.update_many(1 - y, 1 - score)
    assert_close(near_one.bounds("roc_auc"), near_zero.bounds("roc_auc"), 1e-7)


@pytest.mark.parametrize("weight", [1, 0.1])
def test_long_sums_do_not_drift(weight):
    count = 3_000_000
    weights = np.full(count, weight)
    binary, regression = BinaryMetrics(), RegressionMetrics()
    binary.update_many(np.ones(count), np.full(count, 0.7), weight=weights)
    regression.update_many(np.full(count, 0.1), np.zeros(count), weight=weights)
    assert binary.get("log_loss") == pytest.approx(-math.log(0.7), rel=1e-13, abs=0)
    assert binary.get("brier") == pytest.approx((1 - 0.7) ** 2, rel=1e-13, abs=0)
    assert regression.get("mae") == pytest.approx(0.1, rel=1e-15, abs=0)


@pytest.mark.parametrize("offset", [0, 1e9, 1e15])
@pytest.mark.parametrize("first", [None, -1e6], ids=["plain", "outlier first"])
def test_r2_is_exact_far_from_zero(offset, first):
    generator = np.random.default_rng(1)
    y = offset + generator.normal(size=3000) * 4
    y[0] = y[0] if first is None else offset + first
    p = y + generator.normal(size=3000)
    whole, merged = RegressionMetrics(), RegressionMetrics()
    whole.update_many(y, p)
    for rows in np.array_split(np.arange(3000), 7):
        part = RegressionMetrics()
        part.update_many(y[rows], p[rows])
        merged.merge(part)
    truths = list(map(Fraction, y))
    mean = sum(truths) / len(truths)
    residual = sum((truth - Fraction(guess)) ** 2 for truth, guess in zip(truths, p, strict=True))
    exact = float(1 - residual / sum((truth - mean) ** 2 for truth in truths))
    assert_close([whole.get("r2"), merged.get("r2")], [exact, exact], 1e-14)


@given(
    rows=st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 4)), min_size=1, max_size=30),
    share=st.floats(0, 1),
    absolute=st.booleans(),
)
def test_quantiles_and_cdf_equal_numpy_on_the_events_repeated(rows, share, absolute):
    errors, weights = map(np.array, zip(*rows, strict=True))
    metrics = RegressionMetrics()
    metrics.update_many(errors, np.zeros(len(rows)), weight=weights)
    repeated = np.repeat(np.abs(errors) if absolute else errors, weights)
    assert_close(metrics.error_quantile(share, absolute), np.quantile(repeated, share), 1e-11)
    assert_close(metrics.error_cdf(errors[0], absolute), np.mean(repeated <= errors[0]))


@given(
    rows=st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 4)), min_size=1, max_size=30),
    scale=st.sampled_from([0.1, 1 / 3, 1e-9, 1e30]),
)
def test_medians_do_not_depend_on_the_scale_of_the_weights(rows, scale):
    errors, weights = map(np.array, zip(*rows, strict=True))
    metrics = RegressionMetrics()
    metrics.update_many(errors, np.zeros(len(rows)), weight=weights * scale)
    expected = reference.regression(errors, np.zeros(len(rows)), weights)
    for name in ("median_absolute_error", "mad"):
        assert metrics.get(name) == expected[name]


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.35, 1.0])
def test_any_threshold_can_be_read_afterwards(threshold):
    generator = np.random.default_rng(2)
    score = generator.random(500).round(1)
    y = (generator.random(500) < score).astype(int)
    metrics = BinaryMetrics()
    metrics.update_many(y, score)
    later, expected = metrics.at_threshold(threshold), reference.binary(y, score, None, threshold)
    assert len(later) == 11
    assert_close(later, {name: expected[name] for name in later})


def test_a_repeated_value_among_close_neighbours_gets_a_warning():
    values = np.concatenate([np.random.default_rng(0).random(100_000), np.full(100_000, 0.3)])
    binary, regression = BinaryMetrics(), RegressionMetrics()
    binary.update_many(np.ones(len(values)), values)
    regression.update_many(values, np.zeros(len(values)))
    with pytest.warns(UserWarning, match="50% of a class may lie on either side of 0.3"):
        binary.at_threshold(0.3)
    with pytest.warns(UserWarning, match=r"between 0\.1\d+ and 0\.6\d+"):
        regression.error_cdf(0.3)
    assert binary.at_threshold(0.4)["recall"] == pytest.approx(np.mean(values >= 0.4), abs=1e-4)
    assert regression.error_cdf(0.4) == pytest.approx(np.mean(values <= 0.4), abs=1e-4)
