"""What is particular to the multiclass and multilabel metrics."""

import math
import re
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics as sk

from streamkpi import InvalidEvent, MulticlassMetrics, MultilabelMetrics, from_bytes, report
from streamkpi.metrics.inputs import class_reader
from support.compare import assert_close, assert_refused, assert_within

CLASSES = ["cat", "dog", "fox"]
TRUTH = ["dog", "fox", "cat", "dog"]
MATRIX = np.array([[0.25, 0.75, 0], [0.5, 0.25, 0.25], [0.5, 0, 0.5], [0, 0.125, 0.875]])
COLUMNS = dict(zip(CLASSES, MATRIX.T, strict=True))


def softmax_model(count, classes):
    generator = np.random.default_rng(0)
    truth = generator.integers(0, classes, count)
    odds = np.exp(generator.normal(size=(count, classes)) + 2 * (truth[:, None] == range(classes)))
    return truth, odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("scores", "classes"),
    [
        (MATRIX, CLASSES),
        (MATRIX.astype(np.float32), np.array(CLASSES)),
        (MATRIX.tolist(), CLASSES),
        (sparse.csr_array(MATRIX), CLASSES),
        (COLUMNS, None),
        (pd.DataFrame(COLUMNS), None),
        (pd.DataFrame(COLUMNS), CLASSES[::-1]),
        (pd.DataFrame(MATRIX), CLASSES),
        (pl.DataFrame(COLUMNS), None),
        (pa.table(COLUMNS), None),
        (pa.table(COLUMNS).to_pylist(), None),
        (pa.array(pa.table(COLUMNS).to_pylist()), None),
    ],
)
def test_every_form_of_probabilities_gives_the_same_state(scores, classes):
    singly, at_once = MulticlassMetrics(), MulticlassMetrics()
    for truth, row in zip(TRUTH, MATRIX.astype(np.float32), strict=True):
        singly.update(truth, y_score=dict(zip(CLASSES, row, strict=True)))
    at_once.update_many(TRUTH, y_score=scores, classes=classes)
    assert at_once.to_bytes() == singly.to_bytes()


def test_classes_equal_scikit_learns():
    truth, scores = softmax_model(2000, 5)
    weight, predicted = np.random.default_rng(1).random(2000), scores.argmax(axis=1)
    metrics = MulticlassMetrics()
    metrics.update_many(truth, y_score=scores, classes=range(5), weight=weight)
    options = {"sample_weight": weight}
    expected = sk.classification_report(truth, predicted, output_dict=True, **options)
    for name, figures in metrics.by_class().items():
        assert_close([figures[key] for key in ("precision", "recall", "f1", "support")],
                     list(expected[name].values()))  # fmt: skip
        own, score = truth == int(name), scores[:, int(name)]
        assert_close(figures["roc_auc"], sk.roc_auc_score(own, score, **options))
        assert_close(figures["mcc"], sk.matthews_corrcoef(own, predicted == int(name), **options))
    matrix = sk.confusion_matrix(truth, predicted, **options)
    assert_close(list(metrics.confusion().values()), matrix.ravel().tolist())
    assert_close(metrics.get("log_loss"), sk.log_loss(truth, scores, **options))
    for average in ("macro", "micro", "weighted"):
        exact = sk.fbeta_score(truth, predicted, beta=2, average=average, **options)
        assert_close(metrics.fbeta(2, average=average), exact)


def test_many_classes_get_fewer_bins_whatever_the_order_and_the_bounds_hold():
    truth, scores = softmax_model(3000, 200)
    whole, merged = MulticlassMetrics(bins=1024), MulticlassMetrics(bins=1024)
    whole.update_many(truth, y_score=scores, classes=range(200))
    assert max(len(each.least) for each in whole.score_rankings().values()) <= 64
    exact = sk.roc_auc_score(truth, scores, multi_class="ovr")
    assert_within(whole.bounds("roc_auc_macro"), exact)
    assert whole.get("roc_auc_macro") == pytest.approx(exact, abs=1e-3)

    few, all_at_once = MulticlassMetrics(bins=1024), MulticlassMetrics(bins=1024)
    for metrics in (few, whole):
        metrics.update_many(truth, y_score=scores[:, :3], classes=range(3))
    all_at_once.update_many(truth, y_score=scores, classes=range(200))
    assert merged.merge(few).merge(all_at_once).dump()[1] == whole.dump()[1]


def test_20000_classes_do_not_cost_their_square():
    generator = np.random.default_rng(0)
    truth = np.arange(100_000) % 20_000
    predicted = np.where(generator.random(100_000) < 0.7, truth, generator.permutation(truth))
    metrics = MulticlassMetrics()
    top = [{guess: 0.6, (guess + 1) % 20_000: 0.3} for guess in predicted.tolist()]
    metrics.update_many(truth, y_score=top)
    assert sys.getsizeof(metrics) < 30e6
    assert len(metrics.to_bytes()) < 10e6
    restored = from_bytes(metrics.to_bytes())
    assert_close(restored.get("f1_macro"), sk.f1_score(truth, predicted, average="macro"))


def test_equivalent_forms_of_a_class():
    metrics = MulticlassMetrics()
    truths, guesses = [1, 1.0, "1.0", True, "07", True], ["1", np.int8(1), 1, 1, 7, "true"]
    for _ in range(2):
        for truth, guess in zip(truths, guesses, strict=True):
            metrics.update(truth, guess)
    metrics.update_many(truths, guesses)
    assert metrics.confusion() == {("1", "1"): 15, ("07", "7"): 3}


def test_a_prior_on_some_events_leaves_the_others_to_the_streams_shares():
    metrics = MulticlassMetrics()
    metrics.update("a", y_score={"a": 0.5, "b": 0.5}, prior={"a": 0.25, "b": 0.75})
    metrics.update("a", y_score={"a": 1, "b": 0})
    assert metrics.get("rae") == 1 / (1.5 + 0.5)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"y_true": None}, "y_true is missing"),
        ({"y_true": ["new"]}, "y_true must be a single value"),
        ({"y_pred": math.nan}, "y_pred is missing"),
        ({"y_pred": math.inf}, "y_pred must be a label"),
        ({"y_pred": {"a": 1.0}}, "goes in y_score"),
        ({"y_score": True}, "goes in y_pred"),
        ({"y_score": [0.2, 0.8]}, "y_score must map each class to its probability"),
        ({"y_score": {}}, "y_score and y_pred are both missing"),
        ({"y_score": {"new": math.nan}}, "y_score must be a finite number"),
        ({"y_score": {"new": None}}, "y_score is missing"),
        ({"y_score": {None: 0.5}}, "a class in y_score is missing"),
        ({"y_score": {1: 0.5, "1": 0.5}}, "names a class twice"),
        ({"prior": {"new": 1.5}}, "prior must be from 0 to 1"),
        ({"weight": -1}, "weight must not be negative"),
    ],
)
def test_an_invalid_multiclass_event_is_named_and_leaves_no_class_behind(event, message):
    good = {"y_true": 1, "y_pred": "1", "y_score": {1: 0.9}, "prior": {1: 1}, "weight": 1}
    assert_refused(MulticlassMetrics(), good, {"y_true": "new", "y_score": {1: 1}} | event, message)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"y_pred": "cat"}, "y_pred must be a list of labels"),
        ({"y_pred": "['a' 'b' ... 'z']"}, "y_pred must be a list of labels"),
        ({"y_pred": {"a": False}}, "y_pred must be a list of labels"),
        ({"y_pred": None}, "y_pred is missing"),
        ({"y_pred": ["a", None]}, "a label in y_pred is missing"),
        ({"y_pred": [0, 1, 0]}, "looks like a row of 0s and 1s"),
        ({"weight": math.nan}, "weight must be a finite number"),
    ],
)
def test_an_invalid_multilabel_event_is_named_and_leaves_no_label_behind(event, message):
    good = {"y_true": [0, 1], "y_pred": ["a"], "weight": 1}
    assert_refused(MultilabelMetrics(), good, {"y_true": ["new"], "y_pred": []} | event, message)


def test_labels_as_numpy_prints_them_are_not_joined_into_one():
    printed, listed = MultilabelMetrics(), MultilabelMetrics()
    printed.update(["a"], "['a' 'b']")
    listed.update(["a"], ["a", "b"])
    assert printed.to_bytes() == listed.to_bytes()


@pytest.mark.parametrize(
    ("scores", "classes", "message"),
    [
        (MATRIX, None, "name its columns with `classes`"),
        (MATRIX, CLASSES[:2], "3 columns for 2 classes"),
        (MATRIX, [1, "1", 2], "names a class twice"),
        (MATRIX, 3, "classes must name the columns"),
        (pd.DataFrame(COLUMNS), ["dog", "cat", "owl"], "do not match `classes`"),
        (MATRIX[:3], CLASSES, "y_true has 4, y_score has 3"),
        (np.where(MATRIX == 0.125, np.nan, MATRIX), CLASSES, "row 3: y_score['dog'] must be a"),
    ],
)
def test_a_wrong_matrix_is_refused(scores, classes, message):
    with pytest.raises(InvalidEvent, match=re.escape(message)):
        MulticlassMetrics().update_many(TRUTH, y_score=scores, classes=classes)


def test_classes_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(class_reader, "MOST_CLASSES", 3)
    metrics = MulticlassMetrics()
    metrics.update("a", "b")
    with pytest.raises(InvalidEvent, match="y_pred is 'd', past the limit"):
        metrics.update("c", "d")
    with pytest.raises(InvalidEvent, match=r"row 1: .* past the limit"):
        metrics.update_many(["c", "d"], ["a", "a"])
    metrics.update("d", "a")
    assert list(metrics.by_class()) == ["a", "b", "d"]


HOT = np.array([[1, 1, 0], [0, 0, 0], [0, 1, 1]])
SETS = [["cat", "dog"], [], ["dog", "fox"]]


@pytest.mark.parametrize(
    ("truth", "classes"),
    [
        ([set(labels) for labels in SETS], None),
        ([labels * 2 for labels in SETS], None),
        ([str(labels) for labels in SETS], None),
        (pa.array(SETS), None),
        (pl.Series(SETS), None),
        (pd.Series(SETS), None),
        (pd.DataFrame(HOT.astype(bool), columns=CLASSES), None),
        (HOT, CLASSES),
        (HOT.tolist(), CLASSES),
        (sparse.csr_array(HOT), CLASSES),
    ],
)
def test_every_form_of_label_sets_gives_the_same_state(truth, classes):
    singly, at_once = MultilabelMetrics(), MultilabelMetrics()
    for labels, guess in zip(SETS, SETS[::-1], strict=True):
        singly.update(np.array(labels * 2), frozenset(guess))
    guesses = HOT[::-1] if classes else SETS[::-1]
    at_once.update_many(truth, guesses, classes=classes)
    assert at_once.to_bytes() == singly.to_bytes()


def test_a_matrix_of_scores_is_not_taken_for_labels():
    with pytest.raises(InvalidEvent, match="row 0: y_pred must hold only 0 and 1"):
        MultilabelMetrics().update_many(HOT, HOT * 0.9)


def test_sharing_is_refused_not_corrupted():
    truth, scores = softmax_model(50_000, 10)
    shared, refusals, counted = MulticlassMetrics(), set(), [0, 0]
    shared.update(0, y_score={0: 1.0})
    histogram = shared._class_histograms()["0"]

    def feed():
        while len(refusals) < 3 and counted[0] < 500 * len(truth):
            shared.update_many(truth, y_score=scores, classes=range(10))
            counted[0] += len(truth)

    def add_a_class():
        shared.update(f"new {counted[1] % 500}", y_score={f"newer {counted[1] % 500}": 1.0})
        counted[1] += 1

    thread = threading.Thread(target=feed)
    thread.start()
    while thread.is_alive():
        for use in (add_a_class, histogram.bins, shared.to_bytes):
            try:
                use()
            except RuntimeError:
                refusals.add(use)
    assert len(refusals) == 3
    assert shared.get("count") == sum(shared.confusion().values()) == sum(counted) + 1


@pytest.mark.parametrize(
    ("scores", "classes"),
    [(pd.DataFrame({1.0: [0.9], 0.0: [0.1]}), [0, 1]), (pd.DataFrame([[0.9, 0.1]]), [1, 0])],
)
def test_classes_never_give_one_classs_column_to_another(scores, classes):
    metrics = MulticlassMetrics()
    metrics.update_many([1], y_score=scores, classes=classes)
    assert metrics.get("accuracy") == 1


def test_a_bare_matrix_has_the_other_sides_columns():
    metrics = MultilabelMetrics()
    metrics.update_many(pd.DataFrame(HOT, columns=CLASSES), HOT)
    assert (metrics.get("f1_micro"), list(metrics.by_class())) == (1, CLASSES)
    for truth, guesses, message in (
        (SETS, HOT, "name its columns"),
        (HOT, HOT[:, :2], "2 columns for 3 classes"),
        (pd.DataFrame([[1, None]], dtype="Int64"), HOT[:1, :2], "only 0 and 1"),
    ):
        with pytest.raises(InvalidEvent, match=message):
            metrics.update_many(truth, guesses)
    with pytest.warns(UserWarning, match="rows of 0s and 1s"):
        MultilabelMetrics().update_many([[0, 1], [1, 0]], [[1, 0], [0, 1]])


def test_labels_that_look_like_numbers_keep_their_spelling_in_a_cell():
    metrics = MultilabelMetrics()
    truths = [["007", "250.10"], [-9123456789012345678], []]
    metrics.update_many(truths, ["{007,250.10}", "[-9123456789012345678]", "{}"])
    assert (metrics.get("count"), metrics.get("subset_accuracy")) == (3, 1)


@pytest.mark.parametrize("field", ["y_true", "y_pred"])
@pytest.mark.parametrize(
    "keys", [{}, {"task": "binary", "positive": "a"}], ids=["classes", "binary"]
)
def test_a_spreadsheets_error_is_no_class(tmp_path, caplog, field, keys):
    rows = [{"y_true": name, "y_pred": name} for name in "abc" * 40]
    rows[0][field] = "#DIV/0!"
    pd.DataFrame(rows).to_csv(path := tmp_path / "log.csv", index=False)
    result = report(path, **keys).to_dict()
    assert (result["metrics"]["count"], result["metrics"]["accuracy"]) == (119, 1)
    assert "spreadsheet's error" in caplog.text
