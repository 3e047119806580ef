"""Pairs of values as causes, and example records."""

import json

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor, report
from support.alerts import Receiver
from support.analyses import COLUMNS, explained, log_of, pair_outcome, paired

PAIR, SEGMENTS = {"c0": "v2", "c2": "v5"}, COLUMNS[:4]
HOUR = 3600


def incident(seed=0, hours=72, broken_from=64, per_hour=600):
    """Brazil on app 3 goes from 10% to 86% errors."""
    random, size = np.random.default_rng(seed), hours * per_hour
    at = np.arange(size) / per_hour
    country, app = (
        random.choice(["BR", "DE", "IN", "US"], size),
        random.choice(["1", "2", "3"], size),
    )
    is_broken = (at >= broken_from) & (country == "BR") & (app == "3")
    is_wrong = random.random(size) < np.where(is_broken, 0.86, 0.1)
    ids = np.char.add("secret-", np.arange(size).astype(str))
    return log_of(is_wrong, at, random, id=ids, country=country, app=app)


def segments(causes):
    return [each["segment"] for each in causes]


@pytest.mark.parametrize("seed", range(4))
def test_a_pair_is_named_only_where_it_has_broken(seed):
    assert pair_outcome(seed, PAIR) == (PAIR, True)
    assert pair_outcome(seed, {"c0": "v2"}) == ({"c0": "v2"}, True)
    assert pair_outcome(seed, {}) == (None, False)


def test_a_pair_takes_the_place_of_its_two_values_and_is_weighted_back():
    log = paired(0, PAIR)
    (cause,) = explained(log, "24h", segments=SEGMENTS)["causes"]
    assert (cause["field"], cause["value"], cause["estimated"]) == (None, None, True)
    assert cause["summary"].startswith("c0 = v2 and c2 = v5: the error rate went from")
    assert cause["after"] == pytest.approx(0.8, abs=0.1)
    assert cause["before"] == pytest.approx(0.1, abs=0.06)
    assert cause["share_after"] == pytest.approx(1 / 64, rel=0.2)
    for example in cause["examples"]:
        row = log.set_index("id").loc[example["id"]]
        assert all(example[name] == row[name] for name in ["y_true", "y_score", *SEGMENTS])
        assert pd.Timestamp(example["timestamp"]).timestamp() == pytest.approx(row.timestamp, abs=1)
        assert example["loss"] == 1


def test_a_cross_gives_exact_figures_without_a_sample():
    log = paired(1, PAIR)
    (cause,) = explained(log, "24h", segments=[["c0", "c2"]], examples=0)["causes"]
    rows = log[20_000:].query("c0 == 'v2' and c2 == 'v5'")
    assert (cause["segment"], cause["estimated"], cause["examples"]) == (PAIR, False, [])
    assert cause["after"] == pytest.approx((rows.y_true != (rows.y_score >= 0.5)).mean())
    assert cause["share_after"] == pytest.approx(len(rows) / 20_000)
    alone = explained(paired(1, {"c0": "v2"}), "24h", segments=[["c0", "c2"]], examples=0)
    assert segments(alone["causes"]) == [{"c0": "v2"}]


def test_a_pair_that_was_always_bad_and_two_separate_faults_are_no_pair():
    log = paired(2, {})
    flipped = 1 - (log.y_score >= 0.5)
    always = log.assign(y_true=log.y_true.mask((log.c0 == "v2") & (log.c2 == "v5"), flipped))
    assert explained(always, "24h", segments=SEGMENTS)["causes"] == []
    is_hit = (log.index >= 20_000) & ((log.c0 == "v2") | (log.c2 == "v5")) & (log.index % 3 == 0)
    both = explained(log.assign(y_true=log.y_true.mask(is_hit, flipped)), "24h", segments=SEGMENTS)
    assert sorted(each["field"] for each in both["causes"]) == ["c0", "c2"]


def test_a_pair_can_have_a_range_in_a_regression():
    log, random = paired(3, {}), np.random.default_rng(3)
    log["amount"] = random.uniform(0, 100, len(log))
    is_broken = (log.index >= 20_000) & (log.c1 == "v4") & (log.amount > 80)
    log = log.drop(columns="y_score").assign(
        y_true=0.0, y_pred=random.normal(size=len(log)) + 8 * is_broken
    )
    found = explained(log, "24h", task="regression", segments=SEGMENTS, features=["amount"])
    cause = found["causes"][0]
    assert list(cause["segment"]) == ["c1", "amount"]
    assert cause["ranges"]["amount"] == [pytest.approx(80, abs=3), None]
    assert log.set_index("id").loc[[x["id"] for x in cause["examples"]]].y_pred.min() > 8


def test_a_new_version_that_is_broken_in_one_country_is_a_new_pair():
    log = incident()
    log = log[(log.app != "3") | (log.index >= 64 * 600)]
    cause = explained(log, "8h", segments=["country", "app"])["causes"][0]
    assert (cause["segment"], cause["kind"]) == ({"country": "BR", "app": "3"}, "new")


@pytest.mark.parametrize("named", [["country", "app"], ["country", ["country", "app"]]])
def test_explain_within_a_slice(named):
    log = incident()
    with Monitor(segments=named) as monitor:
        monitor.consume(log)
        found = monitor.explain("8h", where={"country": "BR"}).to_dict()
        assert monitor.query("8h", where={"country": "BR"}).explain().to_dict() == found
        assert monitor.explain("8h", where={"country": "DE"}).to_dict()["causes"] == []
    rows = log[64 * 600 :].query("country == 'BR'")
    assert (found["where"], found["recent"]["count"]) == ({"country": "BR"}, len(rows))
    assert segments(found["causes"]) == [{"app": "3"}]
    assert {x["id"] for x in found["causes"][0]["examples"]} <= set(rows.query("app == '3'").id)
    assert {x["id"] for x in found["examples"]} <= set(rows.id)


@pytest.mark.parametrize("by", [{}, {"by": "country"}])
@pytest.mark.parametrize(
    "rule",
    [{"drift": "loss", "baseline": "60h"}, {"metric": "accuracy", "below": 0.85, "over": "4h"}],
)
@pytest.mark.parametrize("has_late_labels", [False, True])
def test_an_alert_names_the_pair(rule, by, has_late_labels):
    log = incident()
    keys = {"segments": ["country", "app"], "alerts": [{"name": "r", **rule, **by}], "window": "1h"}
    if has_late_labels:
        keys["labels"], log = log[["id", "timestamp", "y_true"]], log.drop(columns="y_true")
    alert = report(log, **keys).to_dict()["alerts"][0]
    assert alert["causes"][0]["segment"] == {"country": "BR", "app": "3"}
    assert alert["causes"][0]["share_after"] == pytest.approx(1 / 12, rel=0.3)


def test_examples_are_in_explain_alone():
    rule = {"name": "r", "drift": "loss", "baseline": "60h"}
    with Receiver() as hook:
        keys = {"alerts": [rule], "notify": [{"kind": "webhook", "url": hook.url}]}
        with Monitor(segments=["country", "app"], **keys) as monitor:
            monitor.consume(incident())
            result, explanation = monitor.query(), monitor.explain("8h")
    assert "secret-" in str(explanation)
    assert hook.taken[0]["causes"][0]["segment"] == {"country": "BR", "app": "3"}
    others = json.dumps([hook.taken, result.to_dict()]), result.to_html(), explanation._repr_html_()
    assert not any("secret-" in text or '"examples"' in text for text in others)


@pytest.mark.parametrize("named", [[], ["country"], ["country", "app"]])
def test_a_cross_that_has_pooled_values_hides_no_pair(named):
    log = incident().sort_values(["country", "app"], ascending=False, kind="stable")
    log = pd.concat([log.groupby(["country", "app"], sort=False).head(1)[:6], incident()])
    keys = {"segments": [*named, ["country", "app"]], "max_segment_values": 5}
    with Monitor(**keys) as monitor:
        monitor.consume(log)
        pair = {"country": "BR", "app": "3"}
        assert segments(monitor.explain("8h").to_dict()["causes"]) == [pair]
        assert "are pooled under (other)" in monitor.query(where=pair).to_dict()["notes"][-1]


def test_a_cross_or_a_segment_that_is_added_later_hides_no_pair(tmp_path):
    log, state, both = incident(), tmp_path / "m.db", ["country", "app"]
    for named, first, last in ((both[:1], 0, 50), (both, 50, 68), ([*both, both], 68, 72)):
        with Monitor(state=state, segments=named) as monitor:
            monitor.consume(log[first * 600 : last * 600])
    (cause,) = monitor.explain("8h").to_dict()["causes"]
    assert cause["share_before"] == pytest.approx(1 / 12, rel=0.2)
    assert segments(monitor.explain("8h", where={"country": "BR"}).to_dict()["causes"]) == [
        {"app": "3"}
    ]


@pytest.mark.parametrize(
    "rule",
    [{"drift": "loss", "baseline": "60h"}, {"metric": "accuracy", "below": 0.8, "over": "2h"}],
)
def test_a_new_slice_is_explained_against_the_whole_baseline(rule):
    log = incident()
    log = log[(log.app != "3") | (log.index >= 64 * 600)]
    result = report(
        log, segments=["country", "app"], alerts=[{"name": "r", "by": "app", **rule}], window="1h"
    )
    assert result.to_dict()["alerts"][0]["causes"][0]["segment"] == {"country": "BR", "app": "3"}
    found = result.explain("8h", where={"app": "3"}).to_dict()
    assert segments(found["causes"]) == [{"country": "BR"}]
    assert "all of the baseline" in found["notes"][0]


@pytest.mark.parametrize("by", [{}, {"by": "country"}])
def test_a_stream_that_is_broken_from_the_start_is_explained_against_the_reference(by):
    rule = {"name": "r", "metric": "accuracy", "below": 0.88, "min_count": 300, "over": "4h"} | by
    keys = {"segments": ["country", "app"], "window": "4h", "alerts": [rule]}
    result = report(incident(1, 16, broken_from=0), reference=incident(2, 24), **keys).to_dict()
    assert {"country": "BR", "app": "3"} in [
        x["causes"][0]["segment"] for x in result["alerts"] if x["causes"]
    ]


def test_a_sample_without_a_right_event_of_the_pair_does_not_claim_that_all_are_wrong():
    rates = [
        explained(incident(x, 26, 24, 3000), "2h", segments=["country", "app"])["causes"][0][
            "after"
        ]
        for x in range(6)
    ]
    assert 0.6 < min(rates) <= max(rates) < 0.99
