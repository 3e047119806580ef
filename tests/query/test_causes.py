"""Alerts that say where, and `explain`."""

import numpy as np
import pytest

from streamkpi import ConfigError, Monitor, report
from support.alerts import FLOOR, QUALITY, stream
from support.analyses import COLUMNS, explained, first_cause, log_of, sliced
from support.commands import streamkpi, streamkpi_json

SIZE = 12_000
IS_LATE = np.arange(SIZE) >= SIZE // 2


def named(causes):
    return [(each["field"], each["value"], each["kind"]) for each in causes]


def two_hours(rates, random, **fields):
    return log_of(random.random(SIZE) < rates, IS_LATE, random, **fields)


@pytest.mark.parametrize("always_worse", [None, "c0"])
def test_the_value_that_tripled_comes_first(always_worse):
    found = [first_cause(seed, always_worse=always_worse) for seed in range(20)]
    assert found.count(("c2", "v3")) >= 19


def test_its_rates_are_those_of_the_log():
    log = sliced(0).assign(weight=np.random.default_rng(0).choice([0.5, 2], 4000))
    result = explained(log, segments=COLUMNS, fields={"weight": "weight"})
    log["lost"] = log.weight * ((log.y_score >= 0.5) != log.y_true)
    own, whole = (
        x.groupby("timestamp")[["lost", "weight"]].sum() for x in (log[log.c2 == "v3"], log)
    )
    cause = result["causes"][0]
    assert [cause["before"], cause["after"]] == pytest.approx(list(own.lost / own.weight))
    assert [cause["share_before"], cause["share_after"]] == pytest.approx(
        list(own.weight / whole.weight)
    )
    assert [result[x]["mean"] for x in ("baseline", "recent")] == pytest.approx(
        list(whole.lost / whole.weight)
    )


@pytest.mark.parametrize(("everywhere", "verdict"), [(1, "unchanged"), (2, "decline")])
def test_a_slice_that_was_always_hard_is_no_cause(everywhere, verdict):
    log = sliced(0, events=50_000, triples=False, always_worse="c0", everywhere=everywhere)
    result = explained(log, segments=COLUMNS)
    assert (result["verdict"], result["causes"]) == (verdict, [])


@pytest.mark.parametrize("also_worse", [False, True])
def test_a_shift_in_the_mix_is_told_from_a_decline(also_worse):
    random = np.random.default_rng(0)
    is_hard = random.random(SIZE) < np.where(IS_LATE, 0.5, 0.1)
    country = np.where(is_hard, "BR", random.choice(["DE", "FR", "NA"], SIZE))
    device = np.where(random.random(SIZE) < np.where(is_hard, 0.9, 0.4), "phone", "desk")
    rates = np.where(is_hard, 0.3, 0.1) + 0.5 * (IS_LATE & (country == "FR") & also_worse)
    result = explained(
        two_hours(rates, random, country=country, device=device), segments=["country", "device"]
    )
    assert result["at_baseline_rates"] == pytest.approx(0.2, abs=0.02)
    assert ("country", "BR", "mix") in named(result["causes"])
    assert named(result["shifts"])[0] == ("country", "BR", "shift")
    if also_worse:
        assert (result["verdict"], named(result["causes"])[0]) == (
            "decline",
            ("country", "FR", "decline"),
        )
    else:
        assert (result["verdict"], {each["kind"] for each in result["causes"]}) == ("mix", {"mix"})


@pytest.mark.parametrize("share", [0.2, 1])
def test_a_new_value_is_a_cause_even_if_it_is_all_there_is(share):
    random = np.random.default_rng(0)
    is_new = IS_LATE & (random.random(SIZE) < share)
    log = two_hours(np.where(is_new, 0.3, 0.1), random, version=np.where(is_new, "2", "1"))
    (cause,) = explained(log, segments=["version"])["causes"]
    assert (named([cause]), cause["before"]) == ([("version", "2", "new")], None)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
@pytest.mark.parametrize("labels_apart", [False, True])
def test_a_range_of_a_feature(task, labels_apart):
    random = np.random.default_rng(0)
    amount, age = random.uniform(0, 1000, SIZE), random.uniform(18, 80, SIZE)
    rates = np.where(IS_LATE & (amount > 800), 0.4, 0.1) + 0.15 * (age < 30)
    log = two_hours(rates, random, amount=amount, age=age, id=range(SIZE))
    log["y_pred"] = (log.pop("y_score") >= 0.5) * 1
    if task == "regression":
        log["y_true"] = log.y_pred + random.normal(0, rates)
    elif task == "multilabel":
        log[["y_true", "y_pred"]] = log[["y_true", "y_pred"]].map(lambda x: ["a"] * x)
    keys = {"task": task, "features": ["age", "amount"]} | ({"labels": {}} if labels_apart else {})
    with Monitor(**keys) as monitor:
        if labels_apart:
            monitor.consume(log.drop(columns="y_true"), labels=log[["id", "y_true"]])
        else:
            monitor.consume(log)
    (cause,) = monitor.explain("1h").to_dict()["causes"]
    assert (cause["field"], cause["range"]) == ("amount", [pytest.approx(800, abs=15), None])
    inside = log[IS_LATE & (amount >= cause["range"][0])]
    losses = (
        (inside.y_true - inside.y_pred).abs()
        if task == "regression"
        else inside.y_true != inside.y_pred
    )
    assert cause["after"] == pytest.approx(losses.mean())


@pytest.mark.parametrize(("broken", "value"), [(np.nan, "(missing)"), (-1, "-1")])
def test_a_feature_that_has_stopped_coming(broken, value):
    random = np.random.default_rng(0)
    is_broken = IS_LATE & (random.random(SIZE) < 0.3)
    amount = np.where(is_broken, broken, random.lognormal(size=SIZE))
    log = two_hours(np.where(is_broken, 0.4, 0.1), random, amount=amount)
    assert named(explained(log, features=["amount"])["causes"]) == [("amount", value, "new")]


@pytest.mark.parametrize(
    "rule",
    [
        QUALITY,
        QUALITY | {"by": "country"},
        FLOOR | {"below": 0.8, "over": "3h"},
        FLOOR | {"by": "country", "below": 0.65},
        {"name": "auc", "metric": "roc_auc", "below": 0.8, "over": "3h"},
    ],
)
@pytest.mark.parametrize("labels_apart", [False, True])
def test_an_alert_carries_its_cause_to_the_target(rule, labels_apart, receiver, tmp_path):
    log = stream(90, [(80, 90)], where="BR", per_hour=300)
    keys = {"segments": ["country"], "alerts": [rule], "state": tmp_path / "s.db"}
    keys |= {"notify": [{"kind": "webhook", "url": receiver.url}], "retention": "20h"}
    keys |= {"labels": {"wait": "5h"}} if labels_apart else {}
    for part in (log[: 70 * 300], log[70 * 300 :]):
        with Monitor(**keys) as monitor:
            labels = part[["id", "y_true", "timestamp"]] if labels_apart else None
            monitor.consume(part.drop(columns=["y_true"] * labels_apart), labels=labels)
    (alert,) = monitor.query().to_dict()["alerts"]
    assert named(alert["causes"]) == [("country", "BR", "decline")]
    assert alert["causes"][0]["after"] > 1.5 * alert["causes"][0]["before"]
    assert receiver.taken[0]["causes"] == alert["causes"]
    assert rule.get("by") or alert["causes"][0]["summary"][:30] in str(monitor.query())


def test_drift_in_the_scores_names_the_segment_and_the_feature():
    log = stream(70, per_hour=300).drop(columns="y_true").assign(y_true=None)
    is_broken = (log.index >= 64 * 300) & (log.country == "BR")
    log["amount"] = np.where(is_broken, 0, np.random.default_rng(0).lognormal(size=len(log)))
    log.loc[is_broken, "y_score"] = 0.99
    rules = [{"name": "scores", "drift": "prediction", "baseline": "60h"}]
    keys = {"segments": ["country"], "features": ["amount"], "alerts": rules}
    (alert,) = report(log, task="binary", window="1h", **keys).to_dict()["alerts"]
    assert named(alert["causes"]) == [("country", "BR", "change"), ("amount", "0", "shift")]
    assert (alert["causes"][0]["before"], alert["causes"][0]["after"]) == pytest.approx(
        (0.2, 1), abs=0.02
    )
    result = explained(log, "5h", segments=["country"], features=["amount"])
    assert (result["verdict"], named(result["shifts"])) == ("unknown", [("amount", "0", "shift")])


def test_a_fall_in_traffic_names_who_has_gone():
    log = stream(20, per_hour=300)
    log = log[(log.index < 15 * 300) | (log.country != "NA")]
    rules = [{"name": "traffic", "metric": "count", "below": 250}]
    result = report(log, window="1h", segments=["country"], alerts=rules).to_dict()
    assert named(result["alerts"][0]["causes"]) == [("country", "NA", "shift")]


def test_the_command_uses_a_baseline_that_has_expired(tmp_path):
    stream(200, [(100, 200)], where="BR").to_csv(tmp_path / "log.csv")
    rule = '[[alerts]]\nname = "quality"\ndrift = "loss"\nbaseline = "60h"'
    toml = tmp_path / "m.toml"
    toml.write_text(
        f'segments = ["country"]\nretention = "50h"\npredictions.source = "log.csv"\n{rule}'
    )
    streamkpi("run", toml, "--until-end")
    result = streamkpi_json("explain", toml, "--since", "10h")
    assert (result["baseline"]["count"], result["recent"]["count"]) == (6000, 1000)
    assert named(result["causes"]) == [("country", "BR", "decline")]
    assert "country = BR" in streamkpi("explain", toml).stdout
    recent = streamkpi_json("explain", toml, "--since", "10h", "--against", "30h")
    assert (recent["baseline"]["count"], recent["verdict"]) == (2000, "unchanged")


def test_with_nothing_to_compare_it_says_so():
    with Monitor() as monitor:
        assert "no events are stored in the range" in str(monitor.explain())
        monitor.consume(stream(3))
        assert "choose a later `since`" in str(monitor.explain())
        assert "1h" not in str(monitor.explain("1h"))
        with pytest.raises(ConfigError, match="before since"):
            monitor.explain("2h", against="1h")


def mixed(share, random):
    return random.random(SIZE) < np.where(IS_LATE, share, 0.1)


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_a_large_shift_does_not_hide_a_decline_in_another_field(share):
    random = np.random.default_rng(0)
    is_hard, is_broken = mixed(0.7, random), random.random(SIZE) < share
    rates = np.where(is_hard, 0.4, 0.05) + 0.4 * (is_broken & IS_LATE)
    result = explained(two_hours(rates, random, x=is_hard, c=is_broken), segments=["x", "c"])
    assert result["verdict"] == "decline"
    assert {("c", "true", "decline"), ("x", "true", "mix")} <= set(named(result["causes"]))


def test_a_shift_over_many_values_is_no_decline_and_two_shifts_are_unclear():
    random = np.random.default_rng(0)
    is_hard, is_other = mixed(0.6, random), mixed(0.6, random)
    shop = 30 * is_hard + random.integers(30, size=SIZE)
    log = two_hours(0.05 + 0.3 * is_hard, random, shop=shop)
    assert explained(log, segments=["shop"])["verdict"] == "mix"
    log = two_hours(0.05 + 0.2 * is_hard + 0.2 * is_other, random, x=is_hard, y=is_other)
    assert explained(log, segments=["x", "y"])["verdict"] == "unclear"


@pytest.mark.parametrize("broken", [3, 4])
def test_values_that_broke_alike_are_all_named(broken):
    random = np.random.default_rng(0)
    values = random.integers(5, size=SIZE)
    log = two_hours(np.where(IS_LATE & (values < broken), 0.3, 0.1), random, c=values)
    found = explained(log, segments=["c"])["causes"]
    assert sorted(int(each["value"]) for each in found) == list(range(broken))


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_uneven_weights_and_heavy_tails_bring_few_causes_by_chance(task):
    found = 0
    for seed in range(20):
        log, random = sliced(seed, triples=False), np.random.default_rng(seed + 100)
        log["weight"] = random.lognormal(0, 1.5 * (task == "binary"), len(log))
        if task == "regression":
            log = log.assign(y_pred=0, y_true=random.standard_t(1.5, len(log)))
        result = explained(log, task=task, segments=COLUMNS, fields={"weight": "weight"})
        found += bool(result["causes"])
    assert found <= 5  # about one run in six has one, with weights as uneven as these


def test_an_improvement_is_called_one():
    assert explained(sliced(0, triples=False, everywhere=0.3))["verdict"] == "improved"


def test_a_field_that_the_baseline_lacks_is_noted(tmp_path):
    for segments, first in (([], 0), (["country"], 70)):
        with Monitor(state=tmp_path / "s.db", segments=segments, alerts=[QUALITY]) as monitor:
            monitor.consume(stream(70, first=first))
    assert "'country' is not in the baseline" in str(monitor.explain())
    assert monitor.explain(against="48h").to_dict()["notes"] == []
