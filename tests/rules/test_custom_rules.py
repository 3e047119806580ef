"""Threshold rules on custom metrics, and their causes."""

import numpy as np
import pandas as pd
import pytest

from streamkpi import ConfigError, Monitor, report
from support.records import START

HOUR = pd.Timedelta("1h")
BROKEN = 30  # the hour from which something is wrong


def orders(seed=0, hours=36, per_hour=200):
    random, size = np.random.default_rng(seed), hours * per_hour
    return pd.DataFrame(
        {
            "id": np.arange(size),
            "timestamp": START.timestamp() + np.arange(size) * 3600 / per_hour,
            "hour": np.arange(size) // per_hour,
            "y_true": random.integers(0, 2, size),
            "y_score": random.random(size),
            "margin": random.normal(5, 10, size),
            "shop": random.choice(list("abcd"), size),
            "age": random.integers(0, 100, size),
        }
    )


def watched(frame, metric, rule, **keys):
    alerts = [{"name": "rule", "metric": "m", **rule}]
    return report(frame, window="1h", metrics=[{"name": "m", **metric}], alerts=alerts, **keys)


def opened(alert):
    return (pd.Timestamp(alert["opened"]) - pd.Timestamp(START)) / HOUR


@pytest.mark.parametrize(("sign", "limit"), [(-1, {"below": 0}), (1, {"above": 10})])
@pytest.mark.parametrize("field", ["shop", "age"])
def test_the_cause_of_a_signed_mean_has_the_metrics_own_figures(field, sign, limit):
    frame = orders()
    is_hit = frame.shop == "c" if field == "shop" else frame.age >= 75
    frame.loc[is_hit & (frame.hour >= BROKEN), "margin"] += 40 * sign
    result = watched(frame, {"mean": "margin"}, limit, segments=["shop"], features=["age"])
    (alert,) = result.to_dict()["alerts"]
    assert opened(alert) == BROKEN + 1
    assert alert["value"] == pytest.approx(frame.margin[frame.hour == BROKEN].mean())
    explained = result.explain(pd.Timestamp(START) + BROKEN * HOUR, metric="m").to_dict()
    assert explained["recent"]["mean"] == pytest.approx(frame.margin[frame.hour >= BROKEN].mean())
    for cause, last in ((alert["causes"][0], BROKEN), (explained["causes"][0], 99)):
        assert cause["field"] == field
        if field == "age":
            assert 70 <= cause["range"][0] <= 80
            is_hit = frame.age >= cause["range"][0]
        periods = frame.hour < BROKEN, frame.hour.between(BROKEN, last)
        means = [frame.margin[is_hit & period].mean() for period in periods]
        assert [cause["before"], cause["after"]] == pytest.approx(means, abs=1e-4)
    for example in explained["causes"][0]["examples"]:
        assert example["loss"] == frame.margin[int(example["id"])]
        assert sign * example["loss"] > 30


MONEY = [
    {"name": "lost", "sum": "amount * y_true * (1 - y_pred)", "better": "lower"},
    {"name": "saved", "sum": "amount * y_true * y_pred", "better": "higher"},
    {"name": "profit", "sum": "0.02 * amount - amount * y_true", "better": "higher"},
    {"name": "basket", "mean": "amount", "better": "lower"},
]


def causes_of_money(seed, fraud_in_c):
    """By metric. Fraud is rare, and a few amounts are huge."""
    frame, random = orders(seed, hours=12, per_hour=500), np.random.default_rng(seed + 100)
    rates = np.where((frame.shop == "c") & (frame.hour >= 9), fraud_in_c, 0.05)
    frame["y_true"] = (random.random(len(frame)) < rates).astype(int)
    frame["amount"] = random.lognormal(3, 1.3, len(frame))
    result = report(frame, window="1h", segments=["shop"], features=["amount"], metrics=MONEY)
    since = pd.Timestamp(START) + 9 * HOUR
    return {x["name"]: result.explain(since, metric=x["name"]).to_dict()["causes"] for x in MONEY}


def test_chance_alone_seldom_gives_money_a_cause():
    found = [bool(x) for seed in range(6) for x in causes_of_money(seed, 0.05).values()]
    assert sum(found) <= 1


@pytest.mark.parametrize("seed", range(2))
def test_a_shop_with_more_fraud_is_the_cause_of_money_lost(seed):
    causes = causes_of_money(seed, 0.4)
    assert [causes[name][0]["segment"].get("shop") for name in ("lost", "profit")] == ["c", "c"]


def test_a_rule_by_segment_on_a_share():
    frame = orders()
    frame.loc[(frame.shop == "b") & (frame.hour >= BROKEN), "margin"] = -1
    rule = {"below": 0.2, "by": "shop"}
    (alert,) = watched(frame, {"mean": "margin > 0"}, rule, segments=["shop"]).to_dict()["alerts"]
    before = (frame.margin > 0)[(frame.shop == "b") & (frame.hour < BROKEN)].mean()
    (cause,) = alert["causes"]
    assert (cause["segment"], cause["after"]) == ({"shop": "b"}, 0)
    assert cause["before"] == pytest.approx(before, abs=1e-6)


def test_a_sum_that_rises_with_the_traffic_has_that_as_its_cause():
    frame = orders().assign(margin=1)
    surge = frame[(frame.shop == "d") & (frame.hour >= BROKEN)]
    frame = pd.concat([frame, *[surge] * 4]).drop(columns="id").sort_values("timestamp")
    result = watched(frame, {"sum": "margin"}, {"above": 300}, segments=["shop"], fields={"id": ""})
    (alert,) = result.to_dict()["alerts"]
    assert [(x["kind"], x["segment"]) for x in alert["causes"]] == [("shift", {"shop": "d"})]


def test_a_sum_is_0_without_events_and_is_not_too_low_in_a_span_that_is_cut_short():
    frame = orders().assign(margin=1)[190:-190]
    frame = frame[~frame.hour.between(20, 23)]
    (alert,) = watched(frame, {"sum": "margin"}, {"below": 50, "over": "3h"}).to_dict()["alerts"]
    assert (opened(alert), alert["value"]) == (23, 0)
    assert alert["resolved"]


def test_a_metric_that_reads_no_label_waits_for_none():
    frame = orders().drop(columns="y_true")
    frame.loc[frame.hour >= BROKEN, "margin"] += 50
    labels = {"source": [{"id": 0, "y_true": 1}], "wait": "7d", "default": 0}
    result = watched(frame, {"sum": "margin * y_pred"}, {"above": 2000}, labels=labels)
    assert list(map(opened, result.to_dict()["alerts"])) == [BROKEN + 1]


def test_a_rule_on_label_time_sums_the_labels_of_its_span():
    frame = orders(hours=6)
    labels = frame[["id", "y_true"]].assign(timestamp=frame.timestamp + 86400)
    metric = {"sum": "abs(margin) * y_true"}
    result = watched(frame.drop(columns="y_true"), metric, {"above": 100}, labels=labels)
    alert = result.to_dict()["alerts"][0]
    assert opened(alert) == 25
    assert alert["value"] == pytest.approx((frame.margin.abs() * frame.y_true)[:200].sum())


def test_a_new_definition_closes_the_alert_and_is_not_judged_on_a_part_of_its_span(tmp_path):
    frame = orders(hours=20).assign(margin=1)
    rule = {"name": "rule", "metric": "m", "below": 1000, "over": "4h"}
    for part, expression in ((frame[:2000], "margin"), (frame[2000:], "2 * margin")):
        metrics = [{"name": "m", "sum": expression}]
        with Monitor(state=tmp_path / "m.db", metrics=metrics, alerts=[rule]) as monitor:
            monitor.consume(part)
            result = monitor.query().to_dict()
    (alert,) = result["alerts"]
    assert (alert["value"], bool(alert["resolved"])) == (800, True)
    assert [(x["state"], x["value"]) for x in result["rules"]] == [("ok", 1600)]


def test_explain_takes_any_metric_but_no_other_name():
    result = watched(orders(hours=4), {"sum": "margin"}, {"above": 1e9})
    assert result.explain("2h", metric="roc_auc").to_dict()["loss"] == "log_loss"
    with pytest.raises(ConfigError, match="metric: unknown value 'mm': did you mean 'm'"):
        result.explain(metric="mm")
