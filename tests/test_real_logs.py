"""Real prediction logs against their exact metrics."""

import numpy as np
import pandas as pd
import pytest

from streamkpi import report
from support import reference
from support.commands import streamkpi_json
from support.compare import assert_close, assert_within
from support.data import expected, log_path

BINNED = {
    "roc_auc": {"abs": 1e-4},
    "average_precision": {"abs": 1e-4},
    "median_absolute_error": {"rel": 1e-4},
    "mad": {"rel": 1e-4},
}


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("electricity_drift.csv.gz", None),
        ("nfl_two_models.csv.gz", None),
        ("nfl_two_models.csv.gz", "second_model"),
        ("bike_regression.csv.gz", None),
    ],
)
@pytest.mark.parametrize("windows", [[], ["--window", "7d"]], ids=["whole", "by week"])
def test_report_gives_the_exact_values(name, model, windows):
    log = expected(name)
    truth = log[model] if model else log
    flags = [f"--{role.replace('_', '-')}={field}" for role, field in truth["columns"].items()]
    result = streamkpi_json("report", log_path(name), "--task", log["task"], *flags, *windows)
    for metric, value in truth["expect"].items():
        assert result["metrics"][metric] == pytest.approx(
            value, **BINNED.get(metric, {"abs": 1e-9})
        )
        if metric in BINNED:
            assert_within(result["bounds"][metric], value)


def test_each_window_and_segment_equals_a_pandas_grouping():
    frame = pd.read_csv(log_path("bike_regression.csv.gz"))
    result = report(
        log_path("bike_regression.csv.gz"), task="regression", window="30d", segments=["weather"]
    ).to_dict()
    starts = pd.to_datetime(frame.timestamp).dt.floor("30D").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    assert_close(
        {window["start"]: window["metrics"] for window in result["windows"]},
        {at: reference.regression(rows.y_true, rows.y_pred) for at, rows in frame.groupby(starts)},
        1e-10,
    )
    segments = {row["segment"]["weather"]: row for row in result["segments"]}
    assert segments.keys() == set(frame.weather)
    for weather, rows in frame.groupby("weather"):
        for metric, value in reference.regression(rows.y_true, rows.y_pred).items():
            if metric in BINNED:
                assert_within(segments[weather]["bounds"][metric], value)
            else:
                assert np.isclose(segments[weather]["metrics"][metric], value, rtol=1e-10)
