"""streamkpi inside River, and River as a source."""

import copy
import math
import pickle
from itertools import product

import pytest
from river import (
    active,
    anomaly,
    bandit,
    datasets,
    dummy,
    evaluate,
    linear_model,
    metrics,
    model_selection,
    multioutput,
    naive_bayes,
    optim,
    preprocessing,
    utils,
)
from sklearn.metrics import roc_auc_score

from streamkpi import ConfigError, Monitor, report
from streamkpi.connectors.river import RiverSource, as_river_metric


def logistic(rate=0.1):
    return preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(rate))


def linear(rate=0.005):
    return preprocessing.StandardScaler() | linear_model.LinearRegression(optim.SGD(rate))


def two_labels():
    return [(x, {"phishing": y, "https": x["https"] > 0.5}) for x, y in datasets.Phishing()]


STREAMS = {
    "binary": (datasets.Phishing, logistic),
    "multiclass": (lambda: list(datasets.ImageSegments().take(400)), naive_bayes.GaussianNB),
    "multilabel": (two_labels, lambda: multioutput.PerOutputClassifier(logistic())),
    "regression": (datasets.TrumpApproval, linear),
}


@pytest.mark.parametrize(
    ("task", "name", "theirs"),
    [
        ("binary", "f1", metrics.F1),
        ("binary", "log_loss", metrics.LogLoss),
        ("binary", "mcc", metrics.MCC),
        ("multiclass", "f1_macro", metrics.MacroF1),
        ("multiclass", "kappa", metrics.CohenKappa),
        ("multilabel", "subset_accuracy", metrics.multioutput.ExactMatch),
        ("regression", "rmse", metrics.RMSE),
        ("regression", "r2", metrics.R2),
    ],
)
def test_progressive_validation_and_the_source_agree_with_river(task, name, theirs):
    dataset, model = STREAMS[task]
    ours = evaluate.progressive_val_score(dataset(), model(), as_river_metric(name, task=task))
    expected = evaluate.progressive_val_score(dataset(), model(), theirs()).get()
    assert ours.get() == pytest.approx(expected, rel=1e-9)
    assert ours.bigger_is_better == theirs().bigger_is_better
    assert repr(ours) == f"{name}: {expected:.4f}"
    reported = report(RiverSource(dataset(), model()), task=task).to_dict()
    assert reported["metrics"][name] == pytest.approx(expected, rel=1e-9)


def test_roc_auc_equals_scikit_learns_beside_rivers_own_metrics():
    together = as_river_metric("roc_auc") + as_river_metric("accuracy") + metrics.Accuracy()
    steps = list(
        evaluate.iter_progressive_val_score(
            datasets.Phishing(), logistic(), together, yield_predictions=True
        )
    )
    scores = [step["Prediction"][True] for step in steps]
    exact = roc_auc_score([y for _, y in datasets.Phishing()], scores)
    assert steps[-1]["roc_auc"].get() == pytest.approx(exact, abs=1e-12)
    assert steps[-1]["accuracy"].get() == steps[-1]["Accuracy"].get()


def test_an_anomaly_detectors_scores():
    def detector():
        return preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(n_trees=3, height=4, seed=0)

    rows = list(datasets.Shuttle().take(1500))
    auc = evaluate.progressive_val_score(rows, detector(), as_river_metric("roc_auc")).get()
    assert auc > 0.6
    assert report(RiverSource(rows, detector())).to_dict()["metrics"]["roc_auc"] == pytest.approx(
        auc
    )


@pytest.mark.parametrize(
    ("how", "name"),
    # River's bandits maximise every metric, its own losses included.
    [("halving", "log_loss"), *product(["halving", "bandit"], ["roc_auc", "precision"])],
)
def test_classifier_selection_finds_the_model_that_learns(name, how):
    # The first never predicts the positive class, so its precision is undefined.
    never = linear_model.LogisticRegression(optim.SGD(0), intercept_init=-1, intercept_lr=0)
    models, metric = [never, logistic(0.05)], as_river_metric(name)
    if how == "halving":
        chooser = model_selection.SuccessiveHalvingClassifier(models, metric, budget=400)
    else:
        policy = bandit.EpsilonGreedy(epsilon=0.1, burn_in=150, seed=0)
        chooser = model_selection.BanditClassifier(models, metric, policy)
    for x, y in datasets.Phishing().take(600):
        chooser.learn_one(x, y)
    assert chooser.best_model is models[1]


def test_regressor_selection():
    models = [linear(10), linear()]
    chooser = model_selection.GreedyRegressor(models, as_river_metric("mad", "regression"))
    for x, y in datasets.TrumpApproval().take(100):
        chooser.learn_one(x, y)
    assert chooser.best_model is models[1]


def test_clones_are_fresh_and_copies_are_whole():
    metric = as_river_metric("recall", positive="spam", threshold=0.2, events=2)
    for score in (0.1, 0.3, 0.1):
        metric.update("spam", {"spam": score, "ham": 1 - score})
    assert copy.deepcopy(metric).get() == pickle.loads(pickle.dumps(metric)).get() == 0.5
    clone = metric.clone()
    assert math.isnan(clone.get())
    assert metric.is_better_than(clone)
    assert not clone.is_better_than(metric)
    clone.update("spam", {"spam": 0.3, "ham": 0.7})
    assert clone.get() == 1


def test_a_rolling_metric_equals_rivers():
    ours, theirs = as_river_metric("accuracy", events=50), utils.Rolling(metrics.Accuracy, 50)
    model = dummy.NoChangeClassifier()
    for x, y in datasets.Phishing():
        if (guess := model.predict_one(x)) is not None:
            ours.update(y, guess)
            theirs.update(y, guess)
            assert ours.get() == pytest.approx(theirs.get())
        model.learn_one(x, y)


def test_misuse_is_named():
    with pytest.raises(ValueError, match="did you mean 'roc_auc'"):
        as_river_metric("ROCAUC")
    with pytest.raises(ValueError, match="not compatible"):
        evaluate.progressive_val_score(
            datasets.Phishing(), logistic(), as_river_metric("mae", "regression")
        )
    with pytest.raises(NotImplementedError, match="pass `events`"):
        as_river_metric("f1").revert(1, 1)
    with pytest.raises(ConfigError, match="does not fit the model"):
        report(RiverSource(datasets.TrumpApproval(), linear()))


def test_features_serve_as_segments_and_a_frozen_model_does_not_learn():
    with Monitor(segments=["https"]) as monitor:
        monitor.consume(RiverSource(datasets.Phishing(), logistic(), learn=False))
    result = monitor.query().to_dict()
    assert [row["segment"]["https"] for row in result["segments"]] == ["0", "0.5", "1"]
    assert (result["metrics"]["count"], result["metrics"]["roc_auc"]) == (1250, 0.5)


def test_a_bandit_that_adds_a_bonus_copes_with_an_undefined_metric():
    models = [logistic(0), logistic()]
    chooser = model_selection.BanditClassifier(models, as_river_metric("roc_auc"), bandit.UCB(1))
    for x, y in datasets.Phishing().take(600):
        chooser.learn_one(x, y)
    assert chooser.best_model is models[1]


def test_anomaly_models_fit_the_metrics_that_they_can_feed():
    trees = anomaly.HalfSpaceTrees(n_trees=3, height=4, seed=0)
    assert not as_river_metric("f1").works_with(trees)
    for name in ("f1", "roc_auc"):
        flagging = anomaly.QuantileFilter(trees.clone(), q=0.9)
        metric = evaluate.progressive_val_score(
            datasets.Phishing(), flagging, as_river_metric(name)
        )
        assert 0 < metric.get() < 1


@pytest.mark.parametrize("task", STREAMS)
def test_the_source_does_not_teach_a_model_missing_labels(task):
    dataset, model = STREAMS[task]
    rows = list(dataset())[:60]
    clean = report(RiverSource(rows, model()), task=task).to_dict()
    rows.insert(30, (rows[30][0], None))
    gappy = report(RiverSource(rows, model()), task=task).to_dict()
    assert (gappy["metrics"], gappy["events"]["unlabelled"]) == (clean["metrics"], 1)


def test_labels_that_need_positive_are_rejected_with_that_advice(caplog):
    rows = [(x, "bad" if y else "good") for x, y in datasets.Phishing().take(20)]
    assert report(RiverSource(rows, naive_bayes.GaussianNB())).to_dict()["events"]["rejected"] == 20
    assert "set `positive`" in caplog.text


def test_a_data_sets_weights_train_the_model_as_in_river():
    rows = [(x, y, {"w": 3.0 if y else 0.2}) for x, y in datasets.Phishing().take(400)]
    theirs = evaluate.progressive_val_score(copy.deepcopy(rows), logistic(), metrics.Accuracy())
    plain = report(RiverSource([row[:2] for row in rows], logistic())).to_dict()
    ours = report(RiverSource(rows, logistic())).to_dict()
    assert ours["metrics"]["accuracy"] == pytest.approx(theirs.get())
    assert ours["metrics"]["accuracy"] != plain["metrics"]["accuracy"]
    weighted = report(RiverSource(rows, logistic()), fields={"weight": "w"}).to_dict()
    assert sum(map(sum, weighted["confusion"]["counts"])) == pytest.approx(
        sum(row[2]["w"] for row in rows)
    )


def test_an_active_learner_learns_only_what_it_asks_for():
    def learner():
        return active.EntropySampler(logistic(), seed=1)

    theirs = evaluate.progressive_val_score(datasets.Phishing(), learner(), metrics.LogLoss())
    ours = report(RiverSource(datasets.Phishing(), learner())).to_dict()
    assert ours["metrics"]["log_loss"] == pytest.approx(theirs.get())
