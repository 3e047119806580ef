"""Quality rules, and rules over many fields."""

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor
from support.alerts import alerts_of, hours, judged, spans, states, stream, with_features

INPUTS = {"name": "inputs", "quality": "*", "baseline": "30h"}
DRIFT = {"name": "inputs", "drift": "*", "baseline": "30h"}


def names(numbers):
    return [f"f{at}" for at in numbers]


@pytest.mark.parametrize("rule", [INPUTS, DRIFT], ids=["quality", "drift"])
def test_fields_that_break_together_page_once_and_a_later_one_is_heard(rule):
    log = with_features(stream(70), 80)
    log.loc[hours(log).between(40, 55), names(range(10, 35))] = np.nan
    log.loc[hours(log) >= 50, "f39"] = -200
    first, second = alerts_of(judged(log, rule, features=["f*"]))
    assert (first["fields"], second["fields"]) == (names(range(10, 35)), ["f39"])
    assert first["summary"].startswith("25 fields")
    assert (bool(first["resolved"]), second["resolved"]) == (True, None)
    assert {cause["field"] for cause in second["causes"]} == {"f39"}
    assert first["kind"] == ("quality" if rule is INPUTS else "drift")


def test_a_field_that_is_slower_to_show_the_break_joins_its_alert():
    log = with_features(stream(70, per_hour=300), 3)
    log.loc[hours(log) >= 40, ["f0", "f1"]] += [3, 0.22]
    (alert,) = alerts_of(judged(log, DRIFT, features=["f*"]))
    assert alert["fields"] == ["f0", "f1"]


FAULTS = {
    "nulls": ("amount", None, "missing values"),
    "text": ("amount", "N/A!", "no numbers, such as 'N/A!'"),
    "sentinel": ("amount", -999, "far below the usual range, such as -999"),
    "negative": ("count", -1, "far below the usual range, such as -1"),
    "cents": ("amount", 5000.5, "far above the usual range, such as 5000.5"),
    "unseen": ("country", "Germany", "never saw, such as 'Germany'"),
    "codes": ("country", 49, "numbers in place of text, such as 49"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fifth_of_the_values_are_broken(fault):
    field, value, words = FAULTS[fault]
    random = np.random.default_rng(0)
    log = stream(44).assign(amount=random.gamma(9, 5, 4400), count=random.poisson(1, 4400))
    log = log.astype(object)
    log.loc[(hours(log) >= 40) & (log.index % 5 == 0), field] = value
    (alert,) = alerts_of(
        judged(log.to_dict("records"), INPUTS, features=["amount", "count", "country"])
    )
    assert alert["fields"] == [field]
    assert words in alert["summary"]


def sensors(count):
    """One row an hour, with a daily cycle, a season and a calendar."""
    log, at = with_features(stream(count, per_hour=1), 4), np.arange(count)
    log["f0"] = (1000 + 200 * log.f0 + 150 * np.sin(at * np.pi / 12)).round()
    log["f1"] = (5 + log.f1 + 25 * np.sin(at * np.pi / count) ** 2).round(1)
    log["f2"] = np.where(log.f2 > 1.3, np.exp(log.f3), 0).round(2)
    return log.assign(f3=at // 730 % 12 + 1, f4=at % 24, f5=at // 24 % 7 >= 5)


def test_seasons_are_quiet_and_a_sentinel_pages_within_six_rows():
    log = sensors(2200)
    log.loc[1500:1513, ["f0", "f1", "f2"]] = -200
    result = judged(log, {"name": "inputs", "quality": "*"}, features=["f*"])
    ((_, opened, resolved),) = spans(result)
    assert opened <= 1506 < 1514 < resolved <= 1530
    assert alerts_of(result)[0]["fields"] == ["f0", "f1", "f2"]
    assert "-200" in alerts_of(result)[0]["summary"]


def test_a_value_that_is_stuck_inside_its_range():
    log = with_features(stream(50), 2)
    log.loc[hours(log) >= 40, "f1"] = 0.25
    (alert,) = alerts_of(judged(log, INPUTS, features=["f*"]))
    assert "In f1, the share of values stuck at 0.25" in alert["summary"]


@pytest.mark.parametrize(("value", "words"), [(-200, "-200"), (np.nan, "averaged 100.0%")])
def test_another_fault_or_a_far_wider_one_in_a_firing_field_pages_too(value, words):
    log = with_features(stream(70), 1)
    log.loc[(hours(log) >= 35) & (log.index % 10 == 0), "f0"] = np.nan
    log.loc[hours(log) >= 55, "f0"] = value
    result = judged(log, INPUTS, features=["f*"])
    assert spans(result) == [("inputs", 38, None), ("inputs", 58, None)]
    assert words in result.to_dict()["rules"][0]["detail"]


def test_a_heavy_tail_and_ever_new_ids_are_no_fault():
    log = with_features(stream(100), 1)
    log = log.assign(f0=np.exp(3 * log.f0), f1=[f"user {at // 2}" for at in log.index])
    assert states(judged(log, INPUTS, features=["f*"])) == {"inputs": "ok"}


def test_categorical_makes_a_new_code_unseen():
    log = stream(46).assign(store=np.random.default_rng(0).integers(1, 200, 4600) * 2)
    log.loc[(hours(log) >= 40) & (log.index % 4 == 0), "store"] = 77
    assert spans(judged(log, INPUTS, features=["store"])) == []
    (alert,) = alerts_of(judged(log, INPUTS, features=["store"], categorical=["store"]))
    assert "never saw, such as '77'" in alert["summary"]


def test_a_key_that_vanishes_is_missing_and_a_feature_that_is_removed_is_let_go(tmp_path):
    rows = with_features(stream(60), 2).to_dict("records")
    records = [
        row | {"x": {"a": row["f0"]} | ({"b": 1} if row["id"] < 4000 else {})} for row in rows
    ]
    with Monitor(state=tmp_path / "s.db", features=["x.*"], alerts=[INPUTS]) as monitor:
        monitor.consume(records[:5000])
    assert [(x["fields"], x["resolved"]) for x in alerts_of(monitor.query())] == [(["x.b"], None)]
    with Monitor(state=tmp_path / "s.db", features=["x.a"], alerts=[INPUTS]) as monitor:
        monitor.consume(records[5000:])
    assert states(monitor.query()) == {"inputs": "ok"}
    assert alerts_of(monitor.query())[0]["closed_by"] == "the removal of its fields"


def blind_spot(kind, random, is_new):
    count = len(is_new)
    amounts, codes = random.lognormal(size=count), random.integers(40, size=count)
    return {
        "tail": np.where(is_new & (amounts > 8), amounts * 100, amounts),
        "mostly zero": np.where(codes < 3, amounts * np.where(is_new, 10, 1), 0),
        "new categories": pd.Series(
            np.where(is_new & (codes < 8), 1000, 0) + random.integers(300, size=count)
        ).map("shop {}".format),
        "codes": np.where(is_new & (codes == 11), 12, codes),
    }[kind]


@pytest.mark.parametrize("kind", ["tail", "mostly zero", "new categories", "codes"])
def test_drift_has_no_blind_spot(kind):
    log = stream(60, per_hour=600)
    log["f"] = blind_spot(kind, np.random.default_rng(0), hours(log).to_numpy() >= 45)
    result = judged(log, DRIFT, features=["f"])
    ((_, opened, _),) = spans(result)
    assert 45 < opened <= 56
    psi = [window["drift"]["f"]["psi"] for window in result.to_dict()["windows"][30:]]
    assert np.mean(psi[15:]) > 1.3 * np.mean(psi[:15])


def test_float32_rounding_is_no_drift():
    log = stream(50, per_hour=300)
    tiers = np.random.default_rng(0).choice([0.1, 0.7, 9.99], len(log))
    log["f"] = np.where(hours(log) < 35, tiers, tiers.astype(np.float32))
    figures = judged(log, DRIFT, features=["f"]).to_dict()
    assert figures["alerts"] == []
    assert max(figures["drift"][1][name] for name in ("psi", "ks", "js")) < 0.03


def test_the_logged_decision_is_watched_beside_the_score():
    log = stream(50, per_hour=600)
    log["y_pred"] = (log.y_score >= np.where(hours(log) < 40, 0.95, 0.995)).astype(int)
    (alert,) = alerts_of(judged(log, DRIFT | {"drift": "prediction"}))
    assert "positive decisions" in alert["summary"]
