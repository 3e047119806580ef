"""Figures stay close when most events share a bin: after a model collapses, or a unit error."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from streamkpi import (
    BinaryMetrics,
    Comparison,
    Monitor,
    MulticlassMetrics,
    RegressionMetrics,
    from_bytes,
    report,
)
from streamkpi.accumulators.histogram import Histogram
from support import reference
from support.compare import assert_within
from support.records import START
from support.shapes import HARD_ERRORS, HARD_SCORES, drawn

EVERY_FIFTH = slice(None, None, 5)


@pytest.fixture(scope="module")
def collapsed():
    return [column[EVERY_FIFTH] for column in drawn(HARD_SCORES, "collapsed")]


@pytest.fixture(scope="module")
def errors():
    return drawn(HARD_ERRORS, "unit error")[EVERY_FIFTH]


def mad(errors):
    return np.median(np.abs(errors - np.median(errors)))


def fed(metrics, *columns, **options):
    metrics.update_many(*columns, **options)
    return metrics


def test_curves_and_thresholds_look_inside_the_bin(collapsed):
    y, score = collapsed
    metrics = fed(BinaryMetrics(), y, score)
    roc = metrics.roc_curve()
    assert (np.diff(roc["threshold"]) < 0).all()
    for axis, scores in (("fpr", score[y == 0]), ("tpr", score[y == 1])):
        exact = 1 - np.searchsorted(np.sort(scores), roc["threshold"]) / len(scores)
        np.testing.assert_allclose(roc[axis], exact, atol=0.02)
    threshold = metrics.best_threshold(recall=0.5)
    assert np.mean(score[y == 1] >= threshold) == pytest.approx(0.5, abs=0.02)
    with pytest.warns(UserWarning, match="rough"):
        assert metrics.at_threshold(threshold)["recall"] == pytest.approx(0.5, abs=1e-3)
    negatives = metrics.by_class()["0"]
    assert negatives["roc_auc"] == pytest.approx(roc_auc_score(y, score), abs=0.01)


@pytest.mark.filterwarnings("ignore:the answer is rough")
def test_quantiles_look_inside_the_bin(errors):
    metrics = fed(RegressionMetrics(), errors, np.zeros(len(errors)))
    for share in (0.4, 0.5, 0.9):
        exact = np.quantile(errors, share)
        assert metrics.error_quantile(share, False) == pytest.approx(exact, abs=0.3)
        assert metrics.error_cdf(exact, False) == pytest.approx(share, abs=0.015)


def test_weights_count_inside_the_bin(collapsed, errors):
    y, score = collapsed
    weight = np.where(score > np.median(score), 0.25, 1.5) * (1 + y)
    exact = roc_auc_score(y, score, sample_weight=weight)
    assert abs(exact - roc_auc_score(y, score)) > 0.02
    metrics = fed(BinaryMetrics(), y, score, weight=weight)
    assert metrics.get("roc_auc") == pytest.approx(exact, abs=0.01)

    weight = np.where(errors > 86_400, 3, 1)
    metrics = fed(RegressionMetrics(), errors, np.zeros(len(errors)), weight=weight)
    assert metrics.get("mad") == pytest.approx(mad(np.repeat(errors, weight)), rel=0.05)


def test_any_order_and_split_give_the_same_state(collapsed):
    y, score = collapsed
    whole, merged = fed(BinaryMetrics(), y, score), BinaryMetrics()
    shuffled = np.random.default_rng(0).permutation(len(y))
    singly, *parts = np.split(shuffled, [30_000, 30_100, 40_000, 120_000])
    for row in singly.tolist():
        merged.update(int(y[row]), float(score[row]))
    for rows in parts:
        merged.merge(from_bytes(fed(BinaryMetrics(), y[rows], score[rows]).to_bytes()))
    assert merged.dump()[1] == whole.dump()[1]
    assert merged.get("roc_auc") == whole.get("roc_auc")


def test_each_of_many_classes_has_a_sample(collapsed):
    y, score = collapsed
    scores, halves = np.column_stack([1 - score, score]), [MulticlassMetrics() for _ in range(2)]
    for at, half in enumerate(halves):
        half.update_many(y[at::2], y_score=scores[at::2], classes=[0, 1])
    metrics = from_bytes(halves[0].merge(halves[1]).to_bytes())
    assert metrics.get("roc_auc_macro") == pytest.approx(roc_auc_score(y, score), abs=0.01)


def test_samples_shrink_with_the_bins_as_classes_come():
    generator = np.random.default_rng(0)
    events = [
        (int(generator.integers(2)), {0: generator.random(), 1 + at // 20: generator.random()})
        for at in range(2000)
    ]
    forward, backward, late = (MulticlassMetrics(bins=256) for _ in range(3))
    for metrics, some in ((forward, events), (backward, events[299::-1]), (late, events[300:])):
        for truth, scores in some:
            metrics.update(truth, y_score=scores)
    assert backward.merge(late).dump()[1] == forward.dump()[1]


def test_a_comparison_sees_both_models(collapsed):
    y, score = collapsed
    result = from_bytes(fed(Comparison(), y, 1 - score, score).to_bytes()).result()
    areas = [result[side]["metrics"]["roc_auc"] for side in ("baseline", "candidate")]
    exact = roc_auc_score(y, score)
    assert areas == pytest.approx([1 - exact, exact], abs=0.01)


def log_of(**columns):
    """Over ten hours, in two countries."""
    rows = np.arange(len(columns["y_true"]))
    times = START.timestamp() + 36_000 * rows / len(rows)
    return pa.table({**columns, "timestamp": times, "country": np.array(["DE", "FR"])[rows % 2]})


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_reports_and_stored_segments_are_as_close(task, collapsed, errors, tmp_path):
    y, score = collapsed
    if task == "binary":
        name, log = "roc_auc", log_of(y_true=y, y_score=score)
        exact = [pytest.approx(roc_auc_score(y[::n], score[::n]), abs=0.01) for n in (1, 2)]
    else:
        name, log = "mad", log_of(y_true=errors, y_pred=np.zeros(len(errors)))
        exact = [pytest.approx(mad(errors[::n]), rel=0.05) for n in (1, 2)]
    keys = {"task": task, "window": "1h", "segments": ["country"]}
    with Monitor(state=tmp_path / "store", **keys) as monitor:
        monitor.consume(log)
    with Monitor(state=tmp_path / "store", **keys) as monitor:
        stored = monitor.query()
    for result in (stored, report(log, **keys)):
        germany = result.to_frame("country").set_index("country").loc["DE", name]
        assert [result.to_dict()["metrics"][name], germany] == exact


def test_estimates_without_labels_look_inside_the_bin(collapsed):
    shuffled = np.random.default_rng(0).permutation(len(collapsed[0]))
    y, score = (column[shuffled] for column in collapsed)
    is_late = np.arange(len(y)) >= 0.9 * len(y)
    log = log_of(y_true=pa.array(y, mask=is_late), y_score=score)
    last = report(log, window="1h").to_dict()["windows"][-1]
    exact = roc_auc_score(y[is_late], score[is_late])
    assert last["estimates"]["roc_auc"] == pytest.approx(exact, abs=0.02)
    assert_within(last["estimate_intervals"]["roc_auc"], exact)


def test_a_much_repeated_value_does_not_distort_its_neighbours(collapsed):
    y, score = collapsed
    is_default = np.arange(len(y)) % 10 == 0
    for default in 0.4497 + np.arange(12) * 1e-7:  # the sample has some of these, and lacks others
        scores = np.where(is_default, default, score)
        metrics = fed(BinaryMetrics(), y, scores)
        assert metrics.get("roc_auc") == pytest.approx(roc_auc_score(y, scores), abs=0.03)


@pytest.mark.parametrize("share", [0.02, 0.5, 1])
def test_events_that_were_stored_without_a_sample_count_as_ties(collapsed, share):
    """As format 1 stored them."""
    y, score = collapsed
    is_old = np.random.default_rng(0).random(len(y)) < share
    old, bins = fed(BinaryMetrics(bins=2048), y[is_old], score[is_old]), Histogram(2048, True)
    bins.add(score[is_old], 1.0 - y[is_old], 1.0 * y[is_old])
    metrics = fed(BinaryMetrics(bins=2048), y[~is_old], score[~is_old])
    metrics.merge_dump(old.dump()[0], bins.dump())
    exact = reference.ranking(y, score)["roc_auc"]
    low, high = metrics.bounds("roc_auc")
    assert (low, high) == fed(BinaryMetrics(bins=2048), y, score).bounds("roc_auc")
    all_tied = (low + high) / 2
    assert metrics.get("roc_auc") == pytest.approx(exact + share * (all_tied - exact), abs=0.03)
