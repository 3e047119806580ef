"""`Recent` equals an accumulator that saw only the latest events."""

import copy
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamkpi import (
    BinaryMetrics,
    Comparison,
    Monitor,
    MulticlassMetrics,
    QuantileMetrics,
    Recent,
    RegressionMetrics,
)
from streamkpi.metrics import recent
from support.compare import assert_close
from support.kinds import every_kind


@every_kind
@settings(max_examples=40)
@given(
    data=st.data(),
    size=st.integers(1, 12),
    read_every=st.integers(1, 15),
    saved_bytes=st.sampled_from([1000, 2**24]),
)
def test_every_metric_covers_exactly_the_latest_events(kind, data, size, read_every, saved_bytes):
    rows = data.draw(kind.wild_rows)
    window = Recent(kind.make(), events=size)
    with mock.patch.object(recent, "_MOST_SAVED_BYTES", saved_bytes):
        for taken, row in enumerate(rows, start=1):
            kind.feed(window, [row])
            if taken % read_every == 0 or taken == len(rows):
                expected = kind.fed(rows[:taken][-size:]).result()
                assert_close({name: window.get(name) for name in expected}, expected, 1e-11)
    assert_close(window.result(), expected)
    assert_close({name: window.bounds(name)[0] for name in expected}, expected, 1e-11)


def test_events_without_a_score_take_a_place_too():
    window = Recent(BinaryMetrics(positive="spam"), events=3)
    for label, score in (("spam", 0.1), ("spam", 0.9), ("ham", 0.2)):
        window.update(label, score)
    assert window.get("roc_auc") == 0.5
    window.update("ham", y_pred="ham")
    assert (window.get("roc_auc"), window.get("count")) == (1, 3)


def test_the_caller_may_reuse_a_mapping():
    window, scores = Recent(MulticlassMetrics(), events=2), {}
    for label in "abcab":
        scores.update({"a": 0, "b": 0, "c": 0} | {label: 1})
        window.update(label, y_score=scores)
    assert window.get("accuracy") == window.result()["accuracy"] == 1


@pytest.mark.parametrize("clone", [copy.copy, lambda window: pickle.loads(pickle.dumps(window))])
def test_a_clone_carries_on_alone(clone):
    window = Recent(RegressionMetrics(), events=2)
    for truth in (1, 2, 3):
        window.update(truth, 0)
    cloned = clone(window)
    cloned.update(9, 0)
    assert (window.get("mae"), cloned.get("mae")) == (2.5, 6)
    assert repr(window).startswith("<Recent, at most 2: RegressionMetrics: 2 events, mae=2.5")


def test_wrong_arguments():
    used = RegressionMetrics()
    used.update(1, 1)
    for metrics, events in ((used, 5), (RegressionMetrics, 5), (RegressionMetrics(), 0)):
        with pytest.raises(ValueError, match="must be"):
            Recent(metrics, events)
    with pytest.raises(ValueError, match="did you mean 'mae'"):
        Recent(RegressionMetrics(), 5).get("MAE")


def test_the_caller_may_reuse_an_array():
    window, buffer = Recent(RegressionMetrics(), events=2), np.array(0.0)
    for value in (3, 4):
        buffer[()] = value
        window.update(buffer, 0)
    assert window.result()["mae"] == 3.5


@pytest.mark.parametrize("levels", [[0.1, 0.9], None])
def test_a_kept_row_of_a_data_frame_still_names_its_levels(levels):
    row = pd.Series({"q0.9": 9.0, "q0.1": 1.0})
    latest, comparison = Recent(QuantileMetrics(levels), 3), Comparison("quantile", levels=levels)
    latest.update(5, row)
    comparison.update(5, row, row)
    row["q0.9"] = 100
    assert latest.result()["interval_width"] == comparison.baseline.get("interval_width") == 8


def test_a_kept_row_of_a_data_frame_still_names_its_classes():
    row, latest = pd.Series({1: 0.8, 0: 0.2}), Recent(MulticlassMetrics(), 3)
    latest.update(1, y_score=row)
    with Monitor(task="multiclass") as monitor:
        monitor.update({"y_true": 1, "y_score": row})
        assert monitor.query().to_dict()["metrics"]["accuracy"] == latest.result()["accuracy"] == 1
