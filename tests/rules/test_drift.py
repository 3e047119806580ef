"""Drift rules, from records to alerts."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import ks_2samp

from streamkpi import Monitor, report
from streamkpi.alerts.river_detectors import DETECTORS
from support.alerts import QUALITY, judged, spans, states, stream
from support.data import log_path

SCORES = {"name": "scores", "drift": "prediction", "baseline": "60h"}


@pytest.mark.parametrize(
    ("file", "window", "baseline", "drift", "expected"),
    [
        ("electricity_drift", "1d", "120d", "loss", [("1997-06-30", "1998-08-22")]),
        ("electricity_drift", "1d", "120d", "prediction", [("1997-03-03", "")]),
        ("bike_regression", "1d", "90d", "loss", [("2011-10-26", "")]),
        ("nfl_two_models", "7d", "730d", "loss", []),
        ("nfl_two_models", "7d", "730d", "prediction", []),
    ],
)
def test_real_logs(file, window, baseline, drift, expected):
    rule = {"name": "rule", "drift": drift, "baseline": baseline}
    alerts = report(log_path(f"{file}.csv.gz"), window=window, alerts=[rule]).to_dict()["alerts"]
    assert len(alerts) == len(expected)
    for alert, (opened, resolved) in zip(alerts, expected, strict=True):
        assert alert["opened"].startswith(opened)
        assert alert["resolved"].startswith(resolved) if resolved else not alert["resolved"]


def test_each_episode_is_one_alert_and_the_file_may_be_unsorted():
    log = stream(200, [(80, 100), (150, 200)])
    result = judged(log.sample(frac=1, random_state=0), QUALITY, SCORES)
    (_, opened, resolved), again = spans(result)
    assert (opened, again) == (83, ("quality", 153, None))
    assert 103 <= resolved <= 112
    assert states(result) == {"quality": "firing", "scores": "ok"}
    alert = result.to_dict()["alerts"][0]
    wrong = (log.y_score >= 0.5) != log.y_true
    assert alert["value"] == pytest.approx(wrong[8000:8300].mean())
    assert result.to_dict()["rules"][0]["baseline"]["mean"] == (wrong[:6000].sum() + 1) / 6002


def test_by_segment_names_the_one_that_broke_and_not_a_healthy_new_value():
    log = stream(120, [(90, 120)], per_hour=300, where="BR")
    log.loc[(log.index >= 300 * 80) & (log.country == "NA"), "country"] = "FR"
    result = judged(log, QUALITY | {"by": "country"}, segments=["country"])
    assert spans(result) == [("quality", "BR", 93, None)]
    assert states(result)["quality FR"] == "ok"


def test_many_small_segments_share_one_budget():
    log = stream(400, per_hour=400)
    log["shop"] = np.random.default_rng(0).integers(40, size=len(log))
    assert spans(judged(log, QUALITY | {"by": "shop"}, segments=["shop"])) == []


def test_log_loss_hears_what_errors_cannot():
    log = stream(80)
    log["y_score"] = np.where(log.y_score >= 0.5, 0.9, 0.1)
    log.loc[7000:, "y_score"] = np.where(log.y_score[7000:] >= 0.5, 0.9999, 0.0001)
    result = judged(log, QUALITY, QUALITY | {"name": "sure", "loss": "log_loss"})
    assert [name for name, *_ in spans(result)] == ["sure"]


def test_one_wild_value_neither_alerts_nor_deafens():
    log = stream(100).drop(columns="y_score").assign(y_pred=0.0)
    log["y_true"] = np.random.default_rng(0).normal(size=len(log)) * np.where(
        log.index < 9000, 1, 2
    )
    log.loc[[1000, 7000], "y_true"] = 1e9, 1e280
    assert spans(judged(log, QUALITY, task="regression")) == [("quality", 93, None)]


def test_a_stray_old_record_does_not_use_up_the_baseline():
    log = stream(100)
    log.loc[0, "timestamp"] = 86_400
    assert judged(log, QUALITY).to_dict()["rules"][0]["baseline"]["window_count"] == 61


PREDICTIONS = {
    "binary": lambda log, is_new: {"y_score": np.where(is_new, log.y_score**2, log.y_score)},
    "regression": lambda log, is_new: {"y_pred": 1000 + log.y_score + is_new / 2},
    "multiclass": lambda log, is_new: {
        "y_score": [{"a": p, "b": 1 - p} for p in np.where(is_new, log.y_score**3, log.y_score)]
    },
    "multilabel": lambda log, is_new: {
        "y_pred": [["a", "b"] if p > 0.3 else [] for p in log.y_score - is_new / 2]
    },
}


@pytest.mark.parametrize("task", PREDICTIONS)
def test_predictions_need_no_labels(task):
    log = stream(80)
    columns = PREDICTIONS[task](log, log.index >= 7000)
    records = log[["timestamp"]].assign(**columns).to_dict("records")
    with Monitor(task=task, alerts=[SCORES]) as monitor:
        monitor.consume(records)
    ((_, opened, resolved),) = spans(monitor.query())
    assert (73 <= opened <= 75, resolved) == (True, None)


def feature(random, count, kind, is_new):
    amounts = random.lognormal(size=count)
    shops = random.integers(15, size=count)
    return {
        "shifted": amounts * np.where(is_new, 3, 1),
        "missing": np.where(is_new & (shops < 3), np.nan, amounts),
        "mostly one": np.where(shops < np.where(is_new, 5, 1), 0, 1),
        "new value": np.where(is_new & (shops < 2), "v2", "v1"),
        "vanished": [f"shop {n}" for n in np.where(is_new, random.integers(1, 15, count), shops)],
    }[kind]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("shifted", "values above"),
        ("missing", "share of missing values averaged"),
        ("mostly one", "share of the value"),
        ("new value", "share of"),
        ("vanished", "share of 'shop 0' averaged"),
    ],
)
def test_features_from_a_table_and_from_its_csv(kind, words, tmp_path):
    log = stream(100, per_hour=500)
    log["f"] = feature(np.random.default_rng(0), len(log), kind, log.index >= 90 * 500)
    log.to_csv(tmp_path / "log.csv", index=False)
    rule = {"name": "f", "drift": "f", "baseline": "60h"}
    first, second = (judged(each, rule, features=["f"]) for each in (log, tmp_path / "log.csv"))
    assert spans(first) == spans(second)
    ((_, opened, _),) = spans(first)
    assert 93 <= opened <= 95
    assert words in first.to_dict()["alerts"][0]["summary"]


def test_no_value_of_a_feature_costs_a_record():
    odd = [None, [1], {"a": 1}, float("inf"), "inf", 10**400, True, b"\xff", "x" * 600, "\ud800", 2]
    records = stream(4, per_hour=len(odd)).to_dict("records")
    records = [record | {"f": value} for record, value in zip(records, odd * 4, strict=True)]
    result = judged(records, features=["f"]).to_dict()
    assert result["metrics"]["count"] == len(records)
    assert (result["drift"][1]["count"], result["drift"][1]["psi"]) == (3 * len(odd), 0)


def test_a_category_spelt_another_way_is_noted():
    log = stream(8).assign(plan="gold")
    assert "look alike" not in str(judged(log, features=["plan"]))
    log.loc[log.index > len(log) / 2, "plan"] = "Gold"
    assert "values of the feature 'plan' look alike" in str(judged(log, features=["plan"]))


def test_distances_equal_scipy():
    log = stream(100, per_hour=300)
    is_new = log.index >= 60 * 300
    log["amount"] = np.random.default_rng(0).lognormal(0.3 * is_new)
    log.loc[is_new & (log.index % 3 == 0), "country"] = "BR"
    result = judged(log, QUALITY, features=["amount", "country"]).to_dict()
    rows = {row["field"]: row for row in result["drift"]}
    cuts = np.quantile(log.amount[~is_new], [0.01, *np.arange(1, 10) / 10, 0.99])
    cuts = [*cuts, 2 * cuts[-1] - cuts[5]]
    for field, cells in (
        ("amount", np.searchsorted(cuts, log.amount)),
        ("country", log.country),
    ):
        old, new = pd.crosstab(is_new, cells, normalize="index").to_numpy()
        assert rows[field]["psi"] == pytest.approx((new - old) @ np.log(new / old), rel=0.02)
        assert rows[field]["js"] == pytest.approx(jensenshannon(old, new, base=2), rel=0.01)
    exact = ks_2samp(log.amount[~is_new], log.amount[is_new]).statistic
    assert rows["amount"]["ks"] == pytest.approx(exact, abs=0.001)
    assert rows["country"]["ks"] is None
    assert ["drift" in window for window in result["windows"]] == [False] * 60 + [True] * 40


@pytest.mark.parametrize("detector", [name for name in DETECTORS if name != "KSWIN"])
def test_rivers_detectors_open_an_alert_that_ends(detector):
    result = judged(stream(130, [(80, 90)], per_hour=500), QUALITY | {"detector": detector})
    assert any(opened <= 82 and 90 < resolved < 125 for _, opened, resolved in spans(result))


def test_rivers_detector_decides_with_its_options():
    rule, log = QUALITY | {"detector": "PageHinkley"}, stream(100, [(80, 100)])
    assert spans(judged(log, rule | {"options": {"threshold": 1e6}})) == []
    assert spans(judged(log, rule))[0][1] <= 82


@pytest.mark.parametrize("rate", [0, 0.001, 0.005])
def test_an_accurate_model_recovers_in_time_for_its_next_incident(rate):
    log = stream(600)
    hours = log.index // 100
    is_bad = hours.isin([*range(350, 356), *range(470, 476)])
    is_wrong = np.random.default_rng(1).random(len(log)) < np.where(is_bad, 0.5, rate)
    log["y_true"] = (log.y_score >= 0.5) ^ is_wrong
    first, second = spans(judged(log, QUALITY | {"baseline": "14d"}))
    assert 350 < first[1] <= 353
    assert 470 < second[1] <= 473
    assert max(first[2] - 356, second[2] - 476) < 72


@pytest.mark.parametrize("seed", range(3))
def test_many_categories_are_quiet_until_one_takes_over(seed):
    log = stream(700, per_hour=60)
    log["shop"] = [f"s{n}" for n in np.random.default_rng(seed).integers(300, size=len(log))]
    log.loc[(log.index >= 680 * 60) & (log.index % 3 == 0), "shop"] = "new"
    rule = {"name": "shops", "drift": "shop"}
    ((_, opened, _),) = spans(judged(log, rule, features=["shop"]))
    assert 680 < opened < 690
