"""Curves, thresholds and densities, against scikit-learn and NumPy."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import calibration
from sklearn import metrics as sk

from streamkpi import BinaryMetrics, RegressionMetrics, report
from support.compare import assert_close
from support.kinds import AMOUNTS, KINDS
from support.shapes import ERRORS, SCORES, drawn

BINARY = KINDS["binary"]


def columns_of(rows):
    y, score, weight = map(np.array, zip(*rows, strict=True))
    assume(len(set(y[weight > 0])) == 2)
    return y[weight > 0], score[weight > 0], weight[weight > 0]


@given(rows=BINARY.wild_rows)
def test_curves_equal_scikit_learns(rows):
    (y, score, weight), metrics = columns_of(rows), BINARY.fed(rows)
    roc = sk.roc_curve(y, score, sample_weight=weight, drop_intermediate=False)
    np.testing.assert_allclose(list(metrics.roc_curve().values()), roc, atol=1e-12)
    precision, recall, thresholds = sk.precision_recall_curve(y, score, sample_weight=weight)
    expected = precision[-2::-1], recall[-2::-1], thresholds[::-1]
    np.testing.assert_allclose(list(metrics.pr_curve().values()), expected, atol=1e-12)
    negatives = metrics.by_class()["0"]
    exact = sk.average_precision_score(1 - y, -score, sample_weight=weight)
    assert_close(negatives["average_precision"], exact)
    assert_close(negatives["recall"], metrics.get("tnr"))


@given(
    rows=BINARY.rows, beta=st.sampled_from([0.5, 1, 2]), goal=st.sampled_from([0.1, 0.5, 0.8, 1])
)
def test_best_thresholds_equal_a_search(rows, beta, goal):
    (y, score, weight), metrics = columns_of(rows), BINARY.fed(rows)
    expected = sk.fbeta_score(y, score >= 0.5, beta=beta, sample_weight=weight, zero_division=0)
    assert_close(metrics.fbeta(beta), expected)

    tried = {cut: BINARY.feed(BinaryMetrics(cut), rows) for cut in np.unique(score)}
    best = tried[metrics.best_threshold(beta=beta)].fbeta(beta)
    assert_close(best, max(each.fbeta(beta) for each in tried.values()))
    enough = [cut for cut, each in tried.items() if each.get("recall") >= goal]
    assert metrics.best_threshold(recall=goal) == max(enough)
    precise = [cut for cut, each in tried.items() if each.get("precision") >= goal]
    most_recall = max(precise, key=lambda cut: (tried[cut].get("recall"), cut), default=math.nan)
    assert_close(metrics.best_threshold(precision=goal), most_recall, 0)


def test_a_threshold_from_coarse_bins_delivers_what_it_promises():
    y, score = drawn(SCORES, "piled up near 0")
    metrics = BinaryMetrics()
    metrics.update_many(y, score)
    threshold = metrics.best_threshold(recall=0.9)
    recall = np.mean(score[y == 1] >= threshold)
    assert 0.9 <= recall < 0.902
    assert_close(metrics.at_threshold(threshold)["recall"], recall)
    share, mean = calibration.calibration_curve(y, score, n_bins=10)
    curve = metrics.calibration_curve()
    np.testing.assert_allclose([curve["positive_rate"], curve["score"]], [share, mean], rtol=1e-10)


def test_a_reports_curves_are_thinned_and_keep_their_shape():
    y, score = drawn(SCORES, "piled up near 0")
    result = report(pa.table({"y_true": y, "y_score": score})).to_dict()
    roc = result["curves"]["roc"]
    assert 100 < len(roc["fpr"]) <= 300
    assert (roc["fpr"][0], roc["tpr"][0], roc["threshold"][0]) == (0, 0, None)
    assert (roc["fpr"][-1], roc["tpr"][-1]) == (1, 1)
    area = np.trapezoid(roc["tpr"], roc["fpr"])
    assert area == pytest.approx(result["metrics"]["roc_auc"], abs=1e-4)


def test_curves_without_events_or_probabilities():
    metrics = BinaryMetrics()
    assert len(metrics.pr_curve()["recall"]) == len(RegressionMetrics().error_pdf()["error"]) == 0
    assert math.isnan(metrics.best_threshold())
    metrics.update_many([0, 0], [0.5, 3.0])
    assert len(metrics.calibration_curve()["score"]) == 0
    assert np.isnan(metrics.roc_curve()["tpr"]).all()
    with pytest.raises(ValueError, match="only one"):
        metrics.best_threshold(recall=0.5, precision=0.5)


@pytest.mark.parametrize("shape", ERRORS)
@pytest.mark.parametrize("absolute", [False, True])
def test_the_density_and_quantiles_follow_numpy_on_a_million_errors(shape, absolute):
    errors = drawn(ERRORS, shape)
    metrics = RegressionMetrics()
    metrics.update_many(errors, np.zeros(len(errors)))
    pdf, errors = metrics.error_pdf(absolute=absolute), np.abs(errors) if absolute else errors
    edges = [errors.min(), *(pdf["error"] + pdf["width"] / 2)[:-1], errors.max()]
    shares = np.histogram(errors, edges)[0] / len(errors)
    np.testing.assert_allclose(pdf["density"] * pdf["width"], shares, atol=1e-4)
    assert shares[1:-1].sum() == pytest.approx(0.99, abs=1e-3)
    quantile = metrics.error_quantile(0.95, absolute)
    assert quantile == pytest.approx(np.quantile(errors, 0.95), rel=5e-4)
    assert metrics.error_cdf(quantile, absolute) == pytest.approx(0.95, abs=1e-5)


@given(errors=st.lists(AMOUNTS | st.floats(-1e290, 1e290), min_size=1, max_size=30))
def test_any_density_holds_all_the_weight(errors):
    assume(all(error == 0 or abs(error) > 1e-290 for error in errors))
    metrics = RegressionMetrics()
    metrics.update_many(errors, [0] * len(errors))
    pdf = metrics.error_pdf()
    assert (pdf["density"] >= 0).all()
    assert pdf["density"] @ pdf["width"] == pytest.approx(1)


@pytest.mark.parametrize("errors", [[0] * 996 + [1e-4] * 4, [0] * 5], ids=["nearly all", "all"])
def test_the_density_of_equal_errors_stays_where_they_are(errors):
    metrics = RegressionMetrics()
    metrics.update_many(errors, [0] * len(errors))
    pdf = metrics.error_pdf(absolute=True)
    assert (pdf["error"] - pdf["width"] / 2).min() == 0
    assert pdf["width"].sum() == pytest.approx(max(errors) or 0.5)
