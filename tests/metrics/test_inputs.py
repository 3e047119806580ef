"""What the accumulators accept, and how they refuse the rest."""

import enum
import math
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamkpi import BinaryMetrics, InvalidEvent, RegressionMetrics
from support.compare import assert_refused

NAN, INF = math.nan, math.inf
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "iterator": iter,
    "numpy": np.array,
    "strided": lambda values: np.repeat(values, 2)[::2],
    "objects": lambda values: np.array(values, object),
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([values[:1], values[1:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
}


class Verdict(enum.Enum):
    FRAUD = "fraud"
    FINE = "fine"


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "labels", [[1, 0, 1], [True, False, True], ["Yes", "no", "YES"], [1, -1, 1]]
)
def test_every_container_gives_the_same_state(container, labels):
    scores, weights = [0.9, 0.6, 0.2], [1, 2, 3]
    expected = BinaryMetrics()
    for label, score, weight in zip([1, 0, 1], scores, weights, strict=True):
        expected.update(label, score, weight=weight)
    wrap, metrics = CONTAINERS[container], BinaryMetrics()
    metrics.update_many(wrap(labels), wrap(scores), weight=wrap(weights))
    assert metrics.to_bytes() == expected.to_bytes()


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("field", ["y_true", "y_score"])
def test_a_null_is_refused_in_every_container(container, field):
    columns = {"y_true": [1, 0, 1], "y_score": [0.9, 0.6, 0.2]}
    columns[field][1] = None
    with pytest.raises(InvalidEvent, match=f"row 1: {field}"):
        BinaryMetrics().update_many(**{k: CONTAINERS[container](v) for k, v in columns.items()})


def test_a_masked_value_is_missing():
    with pytest.raises(InvalidEvent, match="row 1: y_pred is missing"):
        RegressionMetrics().update_many([1, 2], np.ma.array([1.0, 2.0], mask=[False, True]))


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"y_score": NAN}, "y_score must be a finite number, got nan"),
        ({"y_score": -INF}, "y_score must be a finite number, got -inf"),
        ({"y_score": 10**400}, "y_score must be a finite number"),
        ({"y_score": 1e300}, "y_score must be within ±1e+290"),
        ({"y_score": "high"}, "y_score must be a number, got 'high'"),
        ({"y_score": "1_0"}, "y_score must be a number"),
        ({"y_score": 1j}, "y_score must be a number"),
        ({"y_score": [0.2, 0.8]}, "y_score must be a number, got [0.2, 0.8]"),
        ({"y_score": True}, "a predicted label goes in y_pred"),
        ({"y_score": np.True_}, "a predicted label goes in y_pred"),
        ({"y_score": NAN, "y_pred": 1}, "y_score must be a finite number"),
        ({"y_score": None}, "missing"),
        ({"y_pred": {0: 0.2, 1: 0.8}}, "goes in y_score"),
        ({"y_pred": 0.8}, "a score goes in y_score"),
        ({"y_true": 2}, "got 2: set `positive`"),
        ({"y_true": "spam"}, "got 'spam': set `positive`"),
        ({"y_true": [1]}, "y_true must be a single value"),
        ({"y_true": None}, "y_true is missing"),
        ({"y_true": NAN}, "y_true is missing, got nan"),
        ({"y_true": pd.NA}, "y_true is missing"),
        ({"weight": -1}, "weight must not be negative, got -1"),
        ({"weight": NAN}, "weight must be a finite number"),
        ({"weight": None}, "weight is missing"),
    ],
)
def test_an_invalid_event_is_named_and_changes_nothing(event, message):
    good = {"y_true": 1, "y_score": 0.9, "y_pred": 1, "weight": 1}
    assert_refused(BinaryMetrics(), good, {"y_true": 1, "y_score": 0.9} | event, message)


@pytest.mark.parametrize("bad", [NAN, INF, None, "ten", True])
@pytest.mark.parametrize("field", ["y_true", "y_pred", "weight"])
def test_an_invalid_regression_event_is_named(field, bad):
    metrics = RegressionMetrics()
    event = {"y_true": 1.0, "y_pred": 2.0, "weight": 1.0}
    with pytest.raises(InvalidEvent, match=field):
        metrics.update(**event | {field: bad})
    with pytest.raises(InvalidEvent, match=f"row 1: {field}"):
        metrics.update_many(**{k: [v, bad if k == field else v] for k, v in event.items()})
    assert metrics.get("count") == 0


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([1, 0], [0.5]), "y_true has 2, y_score has 1"),
        (([1, 0], np.ones((2, 2))), r"shape \(2, 2\): pass the positive class's column"),
        ((1, 0.5), "y_true must be a sequence"),
        (("10", [0.5, 0.5]), "y_true must be a sequence"),
        (([1, 0], np.array([True, False])), "row 0: .* goes in y_pred"),
        (([1], np.array([5], "m8[ns]")), "y_score must be numbers or labels"),
        (([1], [np.timedelta64(5, "ns")]), "y_score must be a number"),
        (([1, 0],), "both missing"),
    ],
)
def test_wrong_columns_are_refused(columns, message):
    with pytest.raises(InvalidEvent, match=message):
        BinaryMetrics().update_many(*columns)


@pytest.mark.parametrize(
    ("positive", "positives", "negatives"),
    [
        (None, [1, 1.0, True, "1", "1.0", "TRUE", " yes", np.int8(1)], [0, -1, "-1.0", "No"]),
        ("fraud", ["fraud", "Fraud", Verdict.FRAUD], ["frauds", "fine", 1, Verdict.FINE, "none"]),
        (7, [7, 7.0, "7", "7.0", Decimal(7)], ["07", 1, 0]),
        (0, [0, False, "0", -0.0], [1, True]),
        ("NA", ["NA"], ["EU"]),
    ],
)
def test_equivalent_forms_of_a_label(positive, positives, negatives):
    metrics = BinaryMetrics(positive=positive)
    for _ in range(2):  # the second pass takes the compiled path
        for label in positives:
            metrics.update(label, 1.0)
        for label in negatives:
            metrics.update(label, 0.0)
    metrics.update_many(positives + negatives, [1] * len(positives) + [0] * len(negatives))
    assert metrics.get("accuracy") == 1


def test_a_given_prediction_wins_and_needs_no_score():
    metrics = BinaryMetrics()
    metrics.update(1, 0.25, y_pred=1)
    metrics.update(0, y_pred=0)
    assert (metrics.get("accuracy"), metrics.get("brier")) == (1, 0.75**2)


def test_an_event_of_zero_weight_is_only_counted():
    metrics = RegressionMetrics()
    metrics.update(3, 1)
    expected = metrics.result() | {"count": 2}
    metrics.update(-1e9, 0, weight=0)
    assert metrics.result() == pytest.approx(expected, nan_ok=True)


def test_empty_columns_and_the_callers_arrays_are_left_alone():
    metrics, scores = BinaryMetrics(), np.array([0.5, INF])
    metrics.update_many([], [])
    metrics.update_many(np.array([]), np.array([]))
    with pytest.raises(InvalidEvent):
        metrics.update_many([1, 0], scores)
    assert (metrics.get("count"), scores[1]) == (0, INF)


@pytest.mark.parametrize("settings", [{"bins": 1}, {"bins": 2.5}, {"threshold": NAN}])
def test_wrong_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BinaryMetrics(**settings)


def test_an_unknown_metric_gets_the_nearest_name():
    with pytest.raises(ValueError, match="did you mean 'roc_auc'"):
        BinaryMetrics().get("rocauc")


def test_arrays_run_without_the_gil_and_sharing_is_refused_not_corrupted():
    generator = np.random.default_rng(0)
    y, score = generator.integers(0, 2, 500_000), generator.random(500_000)
    shared, refused, counted = BinaryMetrics(), threading.Event(), [0, 0]

    def feed():
        while not refused.is_set() and counted[0] < 500 * len(y):
            shared.update_many(y, score)
            counted[0] += len(y)

    thread = threading.Thread(target=feed)
    thread.start()
    while thread.is_alive():
        try:
            shared.update(1, 0.5)
            counted[1] += 1
        except RuntimeError:  # only possible while the other thread is in the loop without the GIL
            refused.set()
    assert refused.is_set()
    assert shared.get("count") == shared.histogram.bins()[:, 2:].sum() == sum(counted)
