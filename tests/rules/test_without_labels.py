"""Threshold rules and gauges that need no labels, and how far the rules have come."""

import numpy as np
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.rules.window_rule import WindowRule
from support.alerts import FLOOR, alerts_of, hours, judged, spans, states, stream, with_features
from support.serving import filled, scraped, served

CHARGEBACKS = {"wait": "30d", "default": 0, "value": 1}


def test_a_fall_in_traffic_is_heard_long_before_the_chargebacks():
    log = stream(20).drop(columns="y_true")
    log = log[(hours(log) < 10) | (log.index % 25 == 0)]
    rules = [{"name": "traffic", "metric": "predictions", "below": 50}]
    with Monitor(labels=CHARGEBACKS, alerts=rules) as monitor:
        monitor.consume(log)
        assert spans(monitor.query()) == [("traffic", 11, None)]
    assert monitor.query().to_dict()["traffic"]["predictions"] == len(log)


@pytest.mark.parametrize("metric", ["positive_rate", "mean_prediction"])
def test_the_outputs_equal_pandas(metric):
    log = stream(10).assign(y_true=None)
    log.loc[hours(log) >= 6, "y_score"] **= 4
    result = judged(log, {"name": "low", "metric": metric, "below": 0.3})
    values = log.y_score >= 0.5 if metric == "positive_rate" else log.y_score
    by_hour = values.groupby(hours(log)).mean().tolist()
    assert spans(result) == [("low", 7, None)]
    assert alerts_of(result)[0]["value"] == pytest.approx(by_hour[6])
    windows = result.to_dict()["windows"]
    assert [window["traffic"][metric] for window in windows] == pytest.approx(by_hour)


def test_a_logged_decision_wins_over_the_score_and_a_missing_score_is_in_no_mean():
    rows = [(0.9, 0), (0.8, None), (None, 1), (0.1, None), (0.2, 1)]
    records = [{"y_true": None, "y_score": score, "y_pred": label} for score, label in rows]
    traffic = report(records, task="binary").to_dict()["traffic"]
    assert traffic == {
        "predictions": 5,
        "positive_rate": 0.6,
        "mean_prediction": pytest.approx(0.5),
    }


def test_fixed_limits_on_missing_and_psi():
    log = with_features(stream(12, per_hour=400), 2)
    log.loc[(hours(log) >= 4) & (log.index % 10 == 0), "f0"] = np.nan
    log.loc[hours(log) >= 8, "f1"] += 1
    rules = [
        {"name": "nulls", "metric": "missing", "field": "f0", "above": 0.05},
        {"name": "moved", "metric": "psi", "field": "f1", "above": 0.3},
    ]
    result = judged(log, *rules, features=["f*"], reference=with_features(stream(50), 2, seed=1))
    assert spans(result) == [("nulls", 5, None), ("moved", 9, None)]
    nulls, moved = alerts_of(result)
    assert (nulls["value"], nulls["fields"], nulls["kind"]) == (0.1, ["f0"], "threshold")
    assert moved["value"] == pytest.approx(result.to_dict()["windows"][8]["drift"]["f1"]["psi"])
    assert states(judged(log, rules[1], features=["f*"])) == {"moved": "learning"}
    learnt = judged(log, rules[1], {"name": "d", "drift": "f0", "baseline": "6h"}, features=["f*"])
    assert ("moved", 9, None) in spans(learnt)


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_rule_on_an_estimate(has_reference):
    log, random = stream(40, per_hour=400), np.random.default_rng(1)
    log.loc[hours(log) >= 35, "y_score"] = 0.4 + log.y_score / 5
    log["y_true"] = np.where(hours(log) < 20, random.random(len(log)) < log.y_score, np.nan)
    reference = log[hours(log) < 20] if has_reference else None
    rule = {"name": "auc", "metric": "estimated_roc_auc", "below": 0.7}
    result = judged(log, rule, reference=reference)
    assert spans(result) == [("auc", 36, None)]
    estimate = result.to_dict()["windows"][35]["estimates"]["roc_auc"]
    assert alerts_of(result)[0]["value"] == pytest.approx(estimate)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"metric": "missing", "above": 0.1}, "field: name the feature"),
        ({"metric": "missing", "field": "f1", "above": 5}, "not a percentage"),
        ({"metric": "psi", "field": "f*", "above": 1}, "field: name one feature"),
        ({"metric": "psi", "field": "amount", "above": 1}, "must be in features"),
        ({"metric": "predictions", "below": 1, "mature": True}, "mature: does not apply"),
        ({"drift": ["loss", "f1"]}, "a rule of its own"),
        ({"quality": "*", "tolerance": 1}, "tolerance: does not apply"),
    ],
)
def test_a_wrong_rule_is_refused(rule, message):
    with pytest.raises(ConfigError, match=message):
        Monitor(features=["f*"], alerts=[{"name": "a"} | rule])


def test_the_gauges(tmp_path):
    log = with_features(stream(30), 2)
    log.to_csv(tmp_path / "v.csv")
    log.loc[log.index % 4 == 0, "f1"] = None
    keys = 'features = ["f*"]\nreference.source = "v.csv"\nalerts = [{name = "q", quality = "*"}]'
    records = log.astype(object).where(log.notna(), None).to_dict("records")
    with served(filled(tmp_path, "binary", records, keys)) as url:
        gauges = scraped(url)
    day = log.tail(int(gauges["traffic_predictions",]))
    assert len(day) in (2400, 2500)
    assert gauges["traffic_positive_rate",] == pytest.approx((day.y_score >= 0.5).mean())
    brazil = day.y_score[day.country == "BR"].mean()
    assert gauges["traffic_mean_prediction", "country", "BR"] == pytest.approx(brazil)
    assert (gauges["missing", "f0"], gauges["missing", "f1"]) == (0, 0.25)
    assert gauges["psi", "f0"] < 0.02 < 1 < gauges["psi", "f1"]
    assert gauges["rule_lag_seconds", "q"] == 0


def test_a_rule_that_is_behind_says_so(tmp_path, monkeypatch):
    keys = {"state": tmp_path / "s.db", "alerts": [FLOOR]}
    with Monitor(**keys) as monitor:
        monitor.consume(stream(10))
    as_of = monitor.query().to_dict()["rules"][0]["as_of"]
    with monkeypatch.context() as patch:
        patch.setattr(WindowRule, "step", lambda self, until: False)
        with Monitor(**keys) as monitor:
            monitor.consume(stream(48, first=10))
            assert monitor.progress().rules_lag == 48 * 3600 * 10**6
    figures = monitor.query().to_dict()
    assert figures["rules"][0]["as_of"] == as_of
    assert "The rule 'floor' is 2d behind" in str(figures["notes"])
    with Monitor(**keys) as monitor:
        assert "behind" not in str(monitor.query().to_dict()["notes"])


def test_a_rule_whose_pattern_finds_nothing_says_so():
    result = judged(with_features(stream(2), 1), {"name": "q", "quality": "g*"}, features=["f*"])
    assert "The rule 'q' has found no feature that matches 'g*'." in result.to_dict()["notes"]
