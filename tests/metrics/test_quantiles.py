"""QuantileMetrics, held to scikit-learn and to a real log's published scores."""

import json
import math
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mean_pinball_loss

from streamkpi import Comparison, InvalidEvent, QuantileMetrics, Recent, from_bytes, report
from streamkpi.analysis.intervals import intervals_of
from streamkpi.metrics.inputs.levels import levels_named
from support import reference
from support.compare import assert_close, assert_refused
from support.data import log_path
from support.forecasts import COLUMNS, LEVELS, deliveries, exact
from support.kinds import AMOUNTS, WEIGHTS

LOG = "covid_europe_quantiles.csv.gz"
LEVEL_SETS = st.lists(
    st.sampled_from([0.001, 0.05, 0.1, 0.25, 0.4, 0.5, 0.75, 0.9, 0.95]),
    min_size=1,
    max_size=7,
    unique=True,
)


@st.composite
def forecasts(draw):
    """Levels in any order, and rows that may cross or tie. Repeats reach the loops over chunks."""
    levels = draw(LEVEL_SETS)
    row = st.tuples(AMOUNTS, st.lists(AMOUNTS, min_size=len(levels), max_size=len(levels)), WEIGHTS)
    rows = [(*draw(row)[:2], 1), *draw(st.lists(row, max_size=20))]
    return levels, rows * draw(st.sampled_from([1, 1, 40, 300]))


def arrays_of(rows):
    return [np.array(column, float) for column in zip(*rows, strict=True)]


def fed(levels, rows):
    metrics = QuantileMetrics(levels)
    for truth, forecast, weight in rows:
        metrics.update(truth, forecast, weight=weight)
    return metrics


def everything(metrics):
    return [metrics.result(), metrics.details(), metrics.notes(), metrics.histogram.bins().tolist()]


@given(forecasts(), st.booleans(), st.sampled_from("CF"))
def test_arrays_and_single_events_equal_scikit_learn(drawn, is_weighted, order):
    levels, rows = drawn
    rows = rows if is_weighted else [(*row[:2], 1) for row in rows]
    truth, matrix, weight = arrays_of(rows)
    metrics = QuantileMetrics(levels)
    matrix = np.array(matrix, order=order)
    metrics.update_many(truth, matrix, weight=weight if is_weighted else None)
    assert_close(metrics.result(), reference.quantile(truth, matrix, levels, weight), 1e-11)
    for level, column in zip(levels, matrix.T, strict=True):
        expected = {
            "count": len(rows),
            "pinball_loss": mean_pinball_loss(truth, column, alpha=level, sample_weight=weight),
            "quantile_coverage": np.average(truth <= column, weights=weight),
        }
        assert_close(metrics.by_level()[level], expected, 1e-11)
    crossed = (np.diff(matrix[:, np.argsort(levels)]) < 0).any(axis=1).sum()
    assert metrics.totals()["crossed"] == crossed
    assert_close(everything(metrics), everything(fed(levels, rows)), 1e-11)


@given(forecasts(), st.integers(0, 30))
def test_any_split_merges_to_the_whole_through_bytes_and_pickles(drawn, cut):
    levels, rows = drawn
    first, second = fed(levels, rows[:cut]), fed(levels, rows[cut:])
    merged = from_bytes(second.to_bytes()).merge(pickle.loads(pickle.dumps(first)))
    assert_close(everything(merged), everything(fed(levels, rows)), 1e-11)


@given(forecasts(), st.integers(1, 9))
def test_recent_equals_the_latest_events(drawn, size):
    levels, rows = drawn
    recent = Recent(QuantileMetrics(levels), events=size)
    for end, (truth, forecast, weight) in enumerate(rows[:25], 1):
        recent.update(truth, forecast, weight=weight)
        expected = fed(levels, rows[max(end - size, 0) : end]).result()
        assert_close({name: recent.get(name) for name in expected}, expected, 1e-11)


def published(figures):
    """A report's figures, under the names that the log's expected values have."""
    metrics, intervals = figures["metrics"], figures["central_intervals"].items()
    return {
        "count": metrics["count"],
        "wis": metrics["wis"],
        **figures["wis_parts"],
        "ae_median": metrics["mae"],
        "mean_pinball": metrics["pinball_loss"],
        "pinball": {level: x["pinball_loss"] for level, x in figures["levels"].items()},
        "quantile_coverage": {x: y["quantile_coverage"] for x, y in figures["levels"].items()},
        **{
            name: {f"{100 * float(share):.0f}": each[name] for share, each in intervals}
            for name in ("interval_coverage", "interval_width", "interval_score")
        },
    }


def assert_published(figures, expected):
    found = published(figures)
    names = expected.keys() - {"crossed_rows", "actual_equals_a_quantile_rows"}
    assert_close({x: found[x] for x in names}, {x: expected[x] for x in names}, 1e-9)


def test_the_real_log_whole_by_group_and_merged():
    expected = json.loads(log_path("quantiles/expected.json").read_text())[LOG]
    frame, whole = pd.read_csv(log_path(f"quantiles/{LOG}")), QuantileMetrics()
    groups = frame.groupby(expected["group_by"])
    assert {"|".join(key) for key, _ in groups} == expected["groups"].keys()
    for key, rows in groups:
        metrics = QuantileMetrics()
        metrics.update_many(rows.y_true, rows.filter(regex="^q"))
        assert_published(metrics.figures() | metrics.details(), expected["groups"]["|".join(key)])
        whole.merge(from_bytes(metrics.to_bytes()))
    assert_published(whole.figures() | whole.details(), expected["metrics"])
    for name in ("interval_coverage", "interval_width"):
        assert_close(whole.get(name), expected["metrics"][name]["98"], 1e-9)
    assert whole.notes() == []


@pytest.mark.parametrize("window", [None, "1w"])
def test_a_report_of_the_real_log(window):
    expected = json.loads(log_path("quantiles/expected.json").read_text())[LOG]
    segments = [expected["group_by"]]
    result = report(log_path(f"quantiles/{LOG}"), window=window, segments=segments).to_dict()
    assert_published(result, expected["metrics"])
    scores = {"|".join(x["segment"].values()): x["metrics"]["wis"] for x in result["segments"]}
    assert_close(scores, {key: each["wis"] for key, each in expected["groups"].items()}, 1e-9)


FORMS = {
    "lists": lambda table: table.to_numpy().tolist(),
    "arrays": lambda table: list(table.to_numpy()),
    "unnamed frame": lambda table: pd.DataFrame(table.to_numpy()),
    "frame out of order": lambda table: table[COLUMNS[::-1]].assign(mean=0, p99=0),
    "polars": lambda table: pl.DataFrame(table.to_dict("list")),
    "arrow": pa.Table.from_pandas,
    "columns by level": lambda table: dict(zip(LEVELS, table.T.to_numpy().tolist(), strict=True)),
    "mappings": lambda table: table.to_dict("records"),
    "mappings by level": lambda table: table.set_axis(LEVELS, axis=1).to_dict("records"),
    "pandas rows": lambda table: [row for _, row in table[COLUMNS[::-1]].iterrows()],
    "json": lambda table: list(map(json.dumps, table.to_dict("records"))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_forecasts(form):
    frame, metrics = deliveries(3), QuantileMetrics(np.array(LEVELS, np.float32))
    given = FORMS[form](frame[COLUMNS])
    metrics.update_many(frame.y_true, given)
    assert_close(metrics.result(), exact(frame))
    if isinstance(given, list):
        rows = zip(frame.y_true, given, [1] * len(frame), strict=True)
        assert_close(fed(LEVELS, rows).result(), exact(frame))


@pytest.mark.parametrize(
    ("names", "levels"),
    [
        (["q0.05", "q0.5", "quarter", "price_2"], [0.05, 0.5]),
        (["P10", "p90", "p97.5"], [0.1, 0.9, 0.975]),
        (["p0.5", "p50", "p99.5"], [0.005, 0.5, 0.995]),
        (["q0.05", "p90"], [0.05, 0.9]),
        (["q05", "q50"], [0.05, 0.5]),
        (["eta_q0_05", "quantile_0.5", "upper_0.95", "99%"], [0.05, 0.5, 0.95, 0.99]),
        ([0.1 + 0.2, "1e-05"], [1e-5, 0.3]),
    ],
)
def test_the_levels_that_names_have(names, levels):
    assert list(levels_named(names)) == levels


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"y_pred": [1, 2]}, "y_pred has 2 values for 3 levels"),
        ({"y_pred": 2}, "y_pred has 1 value for 3 levels"),
        ({"y_pred": None}, "y_pred is missing"),
        ({"y_pred": [1, None, 3]}, "y_pred at the level 0.5 is missing"),
        ({"y_pred": [1, 2, math.inf]}, "y_pred at the level 0.9 must be a finite number"),
        ({"y_pred": [True, 2, 3]}, "y_pred at the level 0.1 must be a number"),
        ({"y_pred": {0.1: 1, 0.5: 2, 0.95: 3}}, "y_pred lacks the level 0.9"),
        ({"y_pred": {"low": 1}}, "y_pred must name levels"),
        ({"y_pred": {"q1": 1, "q2": 2, "q3": 3}}, "could be quartiles or percentiles"),
        ({"y_pred": {"q025": 1}}, "'q025' is no level between 0 and 1"),
        ({"y_pred": {"p10": 1, "q0.1": 1}}, "'p10' and 'q0.1' are one level"),
        ({"y_true": "soon"}, "y_true must be a number"),
        ({"weight": -1}, "weight must not be negative"),
    ],
)
def test_an_invalid_event_is_refused_and_changes_nothing(event, message):
    good = {"y_true": 2, "y_pred": [1, 2, 3], "weight": 1}
    assert_refused(QuantileMetrics(LEVELS), good, good | event, message)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1.1e290])
@pytest.mark.parametrize("column", range(5))
@pytest.mark.parametrize("row", [3, 290])
def test_the_kernel_finds_a_bad_number_in_any_array(bad, column, row):
    table, metrics = np.ones((300, 5)), QuantileMetrics(LEVELS)
    table[row, 4] = 0  # even in a row that weighs nothing
    table[row, column] = bad
    for weight in [table[:, 4], *[None] * (column < 4)]:
        with pytest.raises(InvalidEvent, match=f"row {row}: "):
            metrics.update_many(table[:, 0], table[:, 1:4], weight=weight)
    assert metrics.to_bytes() == QuantileMetrics(LEVELS).to_bytes()


def test_a_long_array_with_losses_of_every_size():
    generator, metrics = np.random.default_rng(0), QuantileMetrics(LEVELS)
    truth = generator.lognormal(0, 20, 400_001)
    matrix = np.outer(truth, [0.5, 1, 2]) * generator.lognormal(0, 0.5, (len(truth), 3))
    metrics.update_many(truth, matrix)
    assert_close(metrics.result(), reference.quantile(truth, matrix, LEVELS))
    assert metrics.histogram.bins()[:, 2].sum() == len(truth)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ([10, 90], "above 0 and below 1, got 10"),
        ([0.5, math.nan], "above 0 and below 1, got nan"),
        ([0.5, 0.5], "must differ"),
        ([], "1 to 1,000 items"),
        (0.5, "must be a list"),
    ],
)
def test_wrong_levels(levels, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        QuantileMetrics(levels)


def test_crossed_quantiles_are_scored_as_given():
    metrics = fed(LEVELS, [(5, [7, 5, 3], 1), (5, [5, 5, 5], 1)])
    assert (metrics.get("interval_coverage"), metrics.get("interval_width")) == (0.5, -2)
    assert metrics.get("pinball_loss") == pytest.approx(2 * 0.9 * 2 / 3 / 2)
    assert metrics.notes()[0].startswith("The quantiles cross in 1 event")


def test_forecasts_with_levels_of_their_own():
    rows = [(4, {0.1: 1, 0.5: 2, 0.9: 3}, 1), (4, {0.05: 0, 0.95: 10}, 3)] * 2
    metrics, at_once = fed(None, rows), QuantileMetrics()
    at_once.update_many([4] * 4, [row[1] for row in rows], weight=[1, 3] * 2)
    assert_close(everything(at_once), everything(metrics))
    expected = {"count": 4, "mae": 2, "interval_coverage": 0.75, "interval_width": 8}
    loss = ((0.3 + 1 + 0.9) / 3 + 3 * (0.2 + 0.3) / 2) / 4
    assert_close(metrics.result(), expected | {"pinball_loss": loss, "wis": 2 * loss})
    assert {x: y["interval_coverage"] for x, y in metrics.by_interval().items()} == {0.9: 1, 0.8: 0}
    assert metrics.notes()[0].startswith("Some events lack the levels [0.05, 0.1")
    with pytest.raises(InvalidEvent, match="set `levels`"):
        metrics.update(4, [1, 2])
    with pytest.raises(ValueError, match="cannot merge: levels"):
        metrics.merge(QuantileMetrics(LEVELS))


@pytest.mark.parametrize("levels", [LEVELS, None])
def test_a_comparison_prefers_the_calibrated_model(levels):
    frame, comparison = deliveries(), Comparison("quantile", levels=levels)
    narrow = frame[COLUMNS].assign(p10=frame.p50, p90=frame.p50)
    comparison.update_many(frame.y_true[1:], narrow[1:], frame[COLUMNS][1:])
    comparison.update(frame.y_true[0], narrow.iloc[0].to_dict(), frame[COLUMNS].iloc[0].to_dict())
    with pytest.raises(InvalidEvent, match="level"):
        comparison.update(1, {0.1: 0, 0.5: 1, 0.9: 2}, {0.5: 1})
    result = from_bytes(comparison.to_bytes()).result()
    assert result["verdict"] == "candidate"
    assert_close(result["candidate"]["metrics"], exact(frame))
    before = reference.quantile(frame.y_true, narrow.to_numpy(), LEVELS)["pinball_loss"]
    assert_close(result["difference"], exact(frame)["pinball_loss"] - before, 1e-9)


def test_sampling_intervals_hold_the_true_values_about_95_times_in_100():
    generator = np.random.default_rng(0)
    scales = generator.lognormal(0, 0.5, (400, 300))
    truths, matrices = generator.normal(0, scales), scales[..., None] * [-1.28, 0, 1.28]
    true = reference.quantile(truths.ravel(), matrices.reshape(-1, 3), LEVELS)
    held = []
    for truth, matrix in zip(truths, matrices, strict=True):
        metrics = QuantileMetrics(LEVELS)
        metrics.update_many(truth, matrix)
        intervals = intervals_of(metrics, metrics.figures(), 1)
        held.append([low <= true[name] <= high for name, (low, high) in intervals.items()])
    assert np.mean(held, axis=0) == pytest.approx([0.95] * 4, abs=0.035)
