"""Chunks go through vector loops, and long arrays through two threads. `update` uses neither."""

import math

import numpy as np
import pytest
from sklearn import metrics as sklearn

from streamkpi import BinaryMetrics, InvalidEvent, RegressionMetrics
from support.compare import assert_close

LONG = 2**20 + 777
EDGE_SCORES = [0, 1, 0.5, 0.1, 0.3, 0.7, 5e-324, 2.0**-52, 1 - 2.0**-53, -0.0]
EDGE_NUMBERS = [0, -1, -1 + 2.0**-53, 1e-300, 1e100, -3, 2.5, 1e-9]


def weights(kind, generator, size):
    drawn = {"none": None, "whole": generator.integers(0, 3, size).astype(float)}
    return drawn.get(kind, generator.random(size) * generator.integers(0, 2, size))


def assert_as_one_by_one(kind, **columns):
    columns = {name: column for name, column in columns.items() if column is not None}
    together, singly = kind(), kind()
    together.update_many(**columns)
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        singly.update(**dict(zip(columns, row, strict=True)))
    assert_close(together.result(), singly.result())
    assert_close(together.totals(), singly.totals())
    if kind is BinaryMetrics:
        assert_close(together.deciles(), singly.deciles())
        assert_close(together.confusion_cells(), singly.confusion_cells())


@pytest.mark.parametrize("weight", ["none", "whole", "fractional"])
@pytest.mark.parametrize("case", ["even", "edges", "all wrong", "a logit", "predicted"])
def test_binary_chunks_agree_with_single_events(case, weight):
    generator, size = np.random.default_rng(0), 1000
    truth, scores = generator.integers(0, 2, size), generator.random(size)
    if case == "edges":
        scores = generator.choice(EDGE_SCORES, size)
    elif case == "all wrong":
        scores = 1.0 - truth
    elif case == "a logit":
        scores[300] = -2
    assert_as_one_by_one(
        BinaryMetrics,
        y_true=truth,
        y_score=scores,
        y_pred=generator.integers(0, 2, size) if case == "predicted" else None,
        weight=weights(weight, generator, size),
    )


@pytest.mark.parametrize("weight", ["none", "whole", "fractional"])
@pytest.mark.parametrize("case", ["far from 0", "edges", "positive edges", "constant", "wide"])
def test_regression_chunks_agree_with_single_events(case, weight):
    generator, shape = np.random.default_rng(0), (2, 1000)
    truth, prediction = {
        "far from 0": 1e9 + generator.normal(size=shape),
        "edges": generator.choice(EDGE_NUMBERS, shape),
        "positive edges": np.abs(generator.choice(EDGE_NUMBERS, shape)),
        "constant": np.full(shape, 0.1) * [[1], [3]],
        "wide": 10 ** generator.uniform(-30, 30, shape),
    }[case]
    drawn = weights(weight, generator, shape[1])
    assert_as_one_by_one(RegressionMetrics, y_true=truth, y_pred=prediction, weight=drawn)


def test_the_vector_logarithm_is_as_good_as_the_library_s():
    for target in 10 ** np.random.default_rng(0).uniform(-20, 280, 500):
        metrics = RegressionMetrics()
        metrics.update_many(np.full(256, target), np.zeros(256))
        logarithm = math.sqrt(metrics.totals()["squared_log_error"] / 256)
        assert logarithm == pytest.approx(math.log1p(target), rel=1e-15, abs=0)


@pytest.fixture(scope="module")
def long_log():
    generator = np.random.default_rng(0)
    scores = generator.random(LONG)
    return (generator.random(LONG) < scores).astype(int), scores


def test_a_long_array_counts_as_its_pieces_do(long_log):
    truth, scores = long_log
    whole, pieces = BinaryMetrics(), BinaryMetrics()
    for metrics, parts in ((whole, 1), (pieces, 7)):
        metrics.update(1, 0.25)
        for rows in np.array_split(np.arange(LONG), parts):
            metrics.update_many(truth[rows], scores[rows])
    assert whole.histogram.dump() == pieces.histogram.dump()
    assert_close(whole.result(), pieces.result())
    assert_close(whole.get("log_loss"), sklearn.log_loss([1, *truth], [0.25, *scores]))


@pytest.mark.parametrize("rows", [[5], [LONG - 1], [70_000, LONG - 9]])
def test_an_invalid_row_in_a_long_array_is_named_and_nothing_counts(long_log, rows):
    truth, scores = long_log[0], long_log[1].copy()
    scores[rows] = np.inf
    metrics = BinaryMetrics()
    with pytest.raises(InvalidEvent, match=f"row {rows[0]}: y_score") as raised:
        metrics.update_many(truth, scores)
    assert ("2 rows are invalid" in str(raised.value)) == (len(rows) == 2)
    assert metrics.to_bytes() == BinaryMetrics().to_bytes()
