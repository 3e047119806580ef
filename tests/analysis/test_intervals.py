"""Sampling intervals cover what scikit-learn finds in the whole population."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

from streamkpi import (
    BinaryMetrics,
    Monitor,
    MulticlassMetrics,
    MultilabelMetrics,
    RegressionMetrics,
)
from streamkpi.analysis.intervals import chance_margin, intervals_of
from support.alerts import stream

POPULATION, SAMPLE, TRIALS = 40_000, 300, 1500


def binary(random, weight):
    truth = random.random(POPULATION) < 0.2
    score = 1 / (1 + np.exp(1.5 - 2 * truth - random.normal(size=POPULATION) * (1 + truth)))
    w, guess = {"sample_weight": weight}, score >= 0.5
    exact = {
        x: getattr(sk, f"{x}_score")(truth, guess, **w)
        for x in ("accuracy", "precision", "recall", "f1")
    }
    exact["roc_auc"] = sk.roc_auc_score(truth, score, **w)
    exact["log_loss"] = sk.log_loss(truth, score, **w)
    return BinaryMetrics, truth, {"y_score": score}, exact


def multiclass(random, weight):
    truth, other = random.choice(4, (2, POPULATION), p=[0.6, 0.2, 0.15, 0.05])
    w, guess = {"sample_weight": weight}, np.where(random.random(POPULATION) < 0.7, truth, other)
    exact = {
        "accuracy": sk.accuracy_score(truth, guess, **w),
        "f1_macro": sk.f1_score(truth, guess, average="macro", **w),
        "kappa": sk.cohen_kappa_score(truth, guess, **w),
    }
    return MulticlassMetrics, truth, {"y_pred": guess}, exact


def multilabel(random, weight):
    truth = random.random((POPULATION, 3)) < [0.5, 0.3, 0.2]
    w, guess = {"sample_weight": weight}, truth ^ (random.random((POPULATION, 1)) < 0.2)
    exact = {f"f1_{x}": sk.f1_score(truth, guess, average=x, **w) for x in ("micro", "macro")}
    exact["subset_accuracy"] = sk.accuracy_score(truth, guess, **w)
    exact["hamming_loss"] = sk.hamming_loss(truth, guess, **w)
    return MultilabelMetrics, truth.astype(int), {"y_pred": guess.astype(int)}, exact


def regression(random, weight):
    truth = random.normal(size=POPULATION)
    w, error = {"sample_weight": weight}, random.gamma(4, size=POPULATION) - 3

    def median(values):
        return np.quantile(values, 0.5, weights=weight, method="inverted_cdf")

    exact = {
        "mae": sk.mean_absolute_error(truth, truth - error, **w),
        "rmse": sk.root_mean_squared_error(truth, truth - error, **w),
        "mean_error": np.average(error, weights=weight),
        "mad": median(np.abs(error - median(error))),
    }
    return RegressionMetrics, truth, {"y_pred": truth - error}, exact


def figures_of(metrics, share=1):
    figures = metrics.figures()
    return figures | {"intervals": intervals_of(metrics, figures, share)}


@pytest.mark.parametrize("spread", [0, 0.8])
@pytest.mark.parametrize("population", [binary, multiclass, multilabel, regression])
def test_coverage_and_false_changes(population, spread):
    random = np.random.default_rng(0)
    weights = random.lognormal(0, spread, POPULATION)
    kind, truth, outputs, exact = population(random, weights)
    samples = []
    for rows in random.integers(POPULATION, size=(TRIALS, SAMPLE)):
        metrics, weight = kind(), weights[rows]
        metrics.update_many(truth[rows], **{x: y[rows] for x, y in outputs.items()}, weight=weight)
        samples.append(figures_of(metrics, weight.mean() ** 2 / (weight**2).mean()))
    for name, value in exact.items():
        low, high = np.array([each["intervals"][name] for each in samples]).T
        found = np.array([each["metrics"][name] for each in samples])
        assert np.mean((low <= value) & (value <= high)) >= 0.92, name
        # With weights, a rare class's effective size is only a lower bound.
        assert np.mean(high - low) < (2.5 if spread else 1.5) * 3.92 * found.std(), name
        margins = list(map(chance_margin, [name] * TRIALS, samples, samples[1:]))
        assert np.mean(np.abs(np.diff(found)) > margins) <= 0.03, name


@pytest.mark.parametrize("weight", [0, 1e-300, 1, 1e150])
@pytest.mark.parametrize(("truth", "score"), [([1], [1]), ([0, 0], [0, 0]), ([0, 1], [0, 1])])
@pytest.mark.parametrize("kind", [BinaryMetrics, RegressionMetrics])
def test_degenerate_samples_have_an_interval_with_the_value_or_none(kind, truth, score, weight):
    metrics = kind()
    metrics.update_many(truth * 40, score * 40, weight=[weight] * (40 * len(truth)))
    figures = figures_of(metrics)
    assert tuple(figures["intervals"]) == metrics.task.headlines
    for name, interval in figures["intervals"].items():
        assert interval is None or interval[0] <= figures["metrics"][name] <= interval[1]


@pytest.mark.parametrize("labels", [None, {"wait": "2h"}])
def test_a_query_counts_weighted_events_by_their_effective_size(labels):
    log = stream(4).assign(w=lambda x: np.where(x.id % 4, 1.0, 0.0))
    with Monitor(segments=["country"], fields={"weight": "w"}, labels=labels) as monitor:
        if labels:
            monitor.consume(log.drop(columns="y_true"), labels=log[["id", "y_true", "timestamp"]])
        else:
            monitor.consume(log)
        result = monitor.query().to_dict()
    for figures, rows in [
        (result, log),
        (result["windows"][3], log[300:]),
        (result["segments"][0], log[log.country == "BR"]),
    ]:
        right = ((rows.y_score >= 0.5) == rows.y_true)[rows.w > 0]
        exact = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
        assert figures["intervals"]["accuracy"] == pytest.approx(list(exact))
