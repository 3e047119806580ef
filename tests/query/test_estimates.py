"""Performance before labels, against the labels that were held back."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from streamkpi import Monitor, report
from support.analyses import SCORES, shifting, without_later_labels


def estimated(log, **keys):
    return report(log, task="binary", window="1h", **keys)


def truths_of(hour, threshold=0.5):
    weight = {"sample_weight": hour.get("weight")}
    return {
        name: getattr(metrics, f"{name}_score")(hour.y_true, hour.y_score >= threshold, **weight)
        for name in ("accuracy", "precision", "recall", "f1")
    } | {"roc_auc": metrics.roc_auc_score(hour.y_true, hour.y_score, **weight)}


@pytest.mark.parametrize("scores", SCORES)
def test_it_follows_the_mix_whatever_the_calibration(scores):
    log = shifting(0, scores)
    windows = estimated(without_later_labels(log)).to_dict()["windows"][1:]
    for window, (_, hour) in zip(windows, list(log.groupby("timestamp"))[1:], strict=True):
        assert window["metrics"]["count"] == 0
        truths = truths_of(hour)
        for name in ("accuracy", "roc_auc"):
            assert window["estimates"][name] == pytest.approx(truths[name], abs=0.01)
            assert np.ptp(window["estimate_intervals"][name]) < 0.025
    assert np.ptp([window["estimates"]["roc_auc"] for window in windows]) > 0.1


def test_nineteen_intervals_in_twenty_hold():
    held = []
    for seed in range(25):  # the windows of one share its baseline's luck
        log = shifting(seed, "overconfident", events=1000, baseline=3000)
        windows = estimated(without_later_labels(log)).to_dict()["windows"]
        for window, (_, hour) in list(zip(windows, log.groupby("timestamp"), strict=True))[1:4]:
            ends = window["estimate_intervals"]
            held += [ends[name][0] <= x <= ends[name][1] for name, x in truths_of(hour).items()]
    assert 0.92 <= np.mean(held) <= 0.99


def test_weights_and_the_threshold_count():
    log = shifting(0, "overconfident")
    log["weight"] = np.where(abs(log.chance - 0.5) < 0.2, 3, 1)
    result = estimated(without_later_labels(log), threshold=0.9, fields={"weight": "weight"})
    truths = truths_of(log[log.timestamp == log.timestamp.max()], 0.9)
    assert result.to_dict()["windows"][-1]["estimates"] == pytest.approx(truths, abs=0.015)


def test_it_is_marked_everywhere_and_is_blind_to_a_change_of_meaning():
    log = shifting(0, "calibrated", events=2000, baseline=5000)
    result = estimated(without_later_labels(log))
    text = " ".join(str(result).split())
    assert "≈0." in text
    assert "cannot see a change in what the scores mean" in text
    assert result.to_frame().estimated_accuracy.notna().all()
    assert "≈" not in str(estimated(log))
    log.loc[7000:, "y_true"] = 1 - log.y_true
    rule = {"name": "quality", "drift": "loss", "baseline": "2h"}
    last = estimated(log, alerts=[rule]).to_dict()["windows"][-1]
    assert last["metrics"]["roc_auc"] < 0.3 < 0.7 < last["estimates"]["roc_auc"]


def test_there_is_none_without_enough_of_each_class():
    log = shifting(0, "calibrated", events=100, baseline=30)
    assert "estimates" not in estimated(without_later_labels(log)).to_dict()


def test_doubts_are_noted_and_a_label_that_defies_the_score_is_not_estimated():
    log = without_later_labels(shifting(0, "logits", events=2000, baseline=5000))
    log.loc[log.y_true.isna(), "y_score"] += 8
    log.loc[:2000, "y_true"] = np.nan
    log["y_pred"] = np.random.default_rng(0).integers(2, size=len(log))
    summary = estimated(log).to_dict()
    assert "lie beyond any in the baseline" in " ".join(summary["notes"])
    assert "60% of the baseline's predictions" in " ".join(summary["notes"])
    assert [name for name, value in summary["estimates"].items() if value] == ["roc_auc"]


def test_the_baseline_takes_late_labels_outlives_retention_and_can_be_renewed(tmp_path):
    log = shifting(0, "overconfident", events=2000, baseline=5000).reset_index(names="id")
    log.loc[5000:, "timestamp"] += 3600
    expected = estimated(without_later_labels(log)).to_dict()["windows"][-1]["estimates"]
    keys = {"state": tmp_path / "s.db", "retention": "3h", "labels": {"wait": "2h"}}
    predictions, labels = log.drop(columns="y_true"), log[["id", "y_true"]]
    with Monitor(**keys) as monitor:
        monitor.consume(predictions[:7000])
        assert "estimates" not in monitor.query().to_dict()
        monitor.consume(labels=labels[:5000])
        monitor.consume(predictions[7000:])
    with Monitor(**keys) as monitor:
        summary = monitor.query().to_dict()
        assert summary["windows"][0]["start"] > summary["estimate_baseline"]["end"]
        assert summary["windows"][-1]["estimates"] == pytest.approx(expected)
        monitor.rebaseline()
        monitor.consume(labels=labels[-2000:].assign(y_true=1 - labels.y_true))
        summary = monitor.query().to_dict()
    assert summary["estimate_baseline"]["count"] == 2000
    assert summary["windows"][-1]["estimates"]["roc_auc"] < 0.3


@pytest.mark.parametrize("is_weighted", [False, True])
def test_intervals_hold_for_a_rare_class_and_for_uneven_weights(is_weighted):
    held = []
    for seed in range(60):
        random = np.random.default_rng(seed)
        log = shifting(seed, "calibrated", events=10_000, baseline=5000)[:15_000]
        log["y_score"] = expit(random.normal(-1 if is_weighted else -5.5, 2, len(log)))
        log["y_true"] = (random.random(len(log)) < log.y_score) * 1.0
        log["weight"] = random.lognormal(0, 1.2 * is_weighted, len(log))
        result = estimated(without_later_labels(log), fields={"weight": "weight"})
        ends, truths = result.to_dict()["windows"][1]["estimate_intervals"], truths_of(log[5000:])
        held += [low <= truths[name] <= high for name, (low, high) in ends.items()]
    assert len(held) > 270
    assert np.mean(held) > 0.88


def test_events_without_a_score_are_left_out_and_noted():
    log = without_later_labels(shifting(0, "calibrated", events=2000, baseline=5000))
    log["y_pred"] = log.y_score >= 0.5
    log.loc[15_100:, "y_score"] = np.nan
    summary = estimated(log).to_dict()
    assert "estimates leave out 1,900 events" in " ".join(summary["notes"])
    assert np.ptp(summary["windows"][-1]["estimate_intervals"]["accuracy"]) > 0.15
