"""Real prediction logs against their exact metrics."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from streamkpi import report
from support import reference
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close, assert_within
from support.data import expected, log_path

BINNED = {
    "roc_auc": {"abs": 1e-4},
    "average_precision": {"abs": 1e-4},
    "median_absolute_error": {"rel": 1e-4},
    "mad": {"rel": 1e-4},
    **{f"error_p{x}": {"rel": 1e-4} for x in (90, 95, 99)},
}


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("electricity_drift.csv.gz", None),
        ("nfl_two_models.csv.gz", None),
        ("nfl_two_models.csv.gz", "second_model"),
        ("bike_regression.csv.gz", None),
        ("cifar10_multiclass.jsonl.gz", None),
        ("audioset_multilabel.jsonl.gz", None),
    ],
)
@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_report_gives_the_exact_values(name, model, split):
    log = expected(name)
    # A log without times is split by its ids, read as seconds.
    by = ["--window", "7d"] if "timestamp" in log["columns"] else ["--window=1h", "--timestamp=id"]
    windows = by if split else []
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


WEKA_NAMES = {"tp_rate": "recall", "fp_rate": "fpr", "f_measure": "f1", "roc_area": "roc_auc",
              "prc_area": "average_precision"}  # fmt: skip


@pytest.mark.parametrize("name", ["buys_computer_j48", "buys_computer_textbook_j48"])
def test_report_gives_every_figure_of_wekas(name):
    weka = json.loads(log_path(f"weka/{name}.json").read_text())
    command = ["report", log_path(f"weka/{name}.csv"), "--task", "multiclass", "--y-score", "p_*"]
    result, exact = streamkpi_json(*command, "--prior", "prior_*"), weka["full_precision"]
    metrics = result["metrics"]
    assert_close(
        [metrics[key] for key in ("kappa", "probability_mae", "probability_rmse", "rae", "rrse")],
        [*(exact[key] for key in ("kappa", "mae", "rmse")),
         exact["rae_percent"] / 100, exact["rrse_percent"] / 100],
    )  # fmt: skip
    assert result["confusion"] == {"labels": weka["labels"], "counts": exact["confusion"]}
    for label, figures in exact["per_class"].items():
        ours = result["classes"][label]
        assert_close({key: ours[WEKA_NAMES.get(key, key)] for key in figures}, figures)

    text, printed = streamkpi(*command, "--prior", "prior_*").stdout, weka["printed"]
    for title, figure in {
        "Correctly classified": rf"{printed['correct']} +{printed['accuracy_percent']:.4f}%",
        "Kappa": f"{printed['kappa']:.4f}",
        "Mean absolute error": f"{printed['mae']:.4f}",
        "Root mean squared error": f"{printed['rmse']:.4f}",
        "Relative absolute error": f"{printed['rae_percent']:.4f}%",
        "Root relative squared error": f"{printed['rrse_percent']:.4f}%",
    }.items():
        assert re.search(rf"^{title} +{figure}", text, re.M)
    for label, row in (printed["per_class"] | {"weighted avg": printed["weighted_avg"]}).items():
        assert re.search(
            rf"^{label} +\d+ +" + " +".join(f"{x:.3f}" for x in row.values()), text, re.M
        )
    assert "own smoothed" not in text

    without = streamkpi_json(*command)
    shares = weka["relative_errors_with_other_priors"]["evaluated_labels_laplace"]
    assert_close([100 * without["metrics"][key] for key in ("rae", "rrse")], list(shares.values()))
    assert "the stream's own smoothed class shares" in without["notes"][-1]
