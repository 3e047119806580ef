"""An open alert, or a baseline that is not there yet, must not hide an incident."""

import json

import numpy as np
import pytest

from streamkpi import report
from support.alerts import (
    QUALITY,
    alerts_of,
    hours,
    judged,
    spans,
    states,
    stream,
    with_error_rates,
)
from support.data import log_path

BY_VERSION = QUALITY | {"by": "version"}


def phases(*parts, **options):
    """Each part is so many hours at an error rate."""
    return with_error_rates([rate for count, rate in parts for _ in range(count)], **options)


def test_a_surge_pages_again_and_ends_by_itself():
    result = judged(phases((70, 0.03), (60, 0.06), (20, 0.33), (40, 0.06)), QUALITY)
    (_, _, still_open), (_, opened, resolved) = spans(result)
    assert [alert["kind"] for alert in alerts_of(result)] == ["drift", "surge"]
    assert still_open is None
    assert 133 <= opened <= 136 < 150 < resolved <= 163


@pytest.mark.parametrize("rate", [0.06, 0.33, 0.9])
def test_one_step_is_one_page(rate):
    log = phases((70, 0.03), (1, (0.03 + rate) / 2), (150, rate))
    assert len(spans(judged(log, QUALITY))) == 1


def test_one_surge_does_not_hide_the_next():
    log = phases((70, 0.03), (40, 0.1), *[(20, 0.5), (48, 0.1)] * 3)
    assert [x["kind"] for x in alerts_of(judged(log, QUALITY))] == ["drift", *["surge"] * 3]


@pytest.mark.parametrize("length", [12, 100])
def test_a_ramp_to_twelve_times_the_error_pages_again(length):
    log = with_error_rates([0.05] * 70 + [*np.linspace(0.05, 0.6, length)] + [0.6] * 30)
    assert [x["kind"] for x in alerts_of(judged(log, QUALITY))] == ["drift", "surge"]


def test_a_few_errors_are_no_surge():
    result = judged(phases((200, 0.01), (900, 0.08), per_hour=3), QUALITY | {"baseline": "200h"})
    assert {alert["kind"] for alert in alerts_of(result)} == {"drift"}


def test_a_surge_ends_with_the_alert_under_it():
    result = judged(phases((70, 0.03), (40, 0.08), (15, 0.4), (40, 0.02)), QUALITY)
    assert [bool(resolved) for *_, resolved in spans(result)] == [True, True]


def test_a_wandering_loss_is_slow_to_resolve_and_still_hears_a_real_incident():
    days = [(24, rate) for rate in [0.1, 0.085, 0.115, 0.09, 0.11, 0.085, 0.115]]
    rule, slight = QUALITY | {"baseline": "7d"}, [(40, 0.16), (60, 0.09)]
    assert len(spans(judged(phases(*days, *slight * 3, per_hour=1000), rule))) == 1
    first, second = spans(judged(phases(*days, *slight, (10, 0.25), per_hour=1000), rule))
    assert first[2] < second[1] <= 273


def canary(log, share=5):
    """From hour 70 on, a part of the traffic is on a new version."""
    is_new = (hours(log) >= 70) & (log.index % share == 0)
    return log.assign(version=np.where(is_new, "new", log.country)), is_new


def test_a_broken_canary_pages_at_once_and_never_learns_that_as_normal():
    log, is_new = canary(stream(150, per_hour=300))
    log.loc[is_new, "y_score"] = 1 - log.y_score
    result = judged(log, BY_VERSION, segments=["version"])
    assert spans(result) == [("quality", "new", 73, None)]
    assert "(other values 0.09" in alerts_of(result)[0]["summary"]
    assert alerts_of(result)[0]["causes"][0]["kind"] == "new"


def test_a_canary_from_before_the_first_baseline_is_judged_once_there_is_one():
    log, is_new = canary(stream(250, per_hour=100))
    log.loc[is_new, "y_score"] = 1 - log.y_score
    result = judged(log, BY_VERSION | {"baseline": "200h"}, segments=["version"])
    assert spans(result) == [("quality", "new", 203, None)]


def test_a_reference_without_the_segment_hears_a_broken_value_and_not_a_hard_one():
    log, is_new = canary(stream(30, first=55, per_hour=300))
    log.loc[is_new, "y_score"] = 1 - log.y_score
    log.loc[(log.version == "BR") & (log.index % 6 == 1), "y_true"] = 1 - log.y_true
    result = judged(log, BY_VERSION, segments=["version"], reference=stream(30, seed=1))
    assert spans(result) == [("quality", "new", 73, None)]


def test_versions_that_each_last_less_than_a_baseline_are_judged_by_the_earlier_ones():
    log = stream(140, [(120, 140)])
    log["version"] = (hours(log) // 30).map("v{:.0f}".format)
    log.loc[hours(log) >= 120, "version"] = "broken"
    rule = BY_VERSION | {"baseline": "70h"}
    assert spans(judged(log, rule, segments=["version"])) == [("quality", "broken", 123, None)]


def test_a_canary_within_the_spread_of_the_others_is_quiet_and_gets_its_own_baseline():
    log, is_new = canary(stream(140, per_hour=600))
    is_hard = (is_new | (log.version == "BR")) & (log.index % 7 == 1)
    log.loc[is_hard, "y_true"] = 1 - log.y_true
    early = judged(log[hours(log) < 100], BY_VERSION, segments=["version"])
    assert (spans(early), states(early)["quality new"]) == ([], "ok")
    late = judged(log, BY_VERSION, segments=["version"]).to_dict()
    assert (late["alerts"], late["rules"][-1]["baseline"]["window_count"]) == ([], 60)


@pytest.mark.parametrize(("noise", "count"), [(1, 0), (5, 1)])
def test_a_regression_canary_is_allowed_its_scale(noise, count):
    log, is_new = canary(stream(90, per_hour=300).drop(columns="y_score"))
    size = log.version.map({"DE": 10, "BR": 30, "NA": 100, "new": 5000})
    errors = np.random.default_rng(0).normal(0, 0.1, len(log)) * np.where(is_new, noise, 1)
    log = log.assign(y_true=size * 1.0, y_pred=size * (1 + errors))
    assert len(spans(judged(log, BY_VERSION, task="regression", segments=["version"]))) == count


def test_other_rules_wait_for_a_new_values_own_baseline():
    log, _ = canary(stream(80))
    result = judged(log, BY_VERSION | {"drift": "prediction"}, segments=["version"])
    assert states(result)["quality new"] == "learning"


def test_a_rules_sentence_agrees_with_its_state():
    firing = judged(phases((70, 0.1), (10, 0.4), (1, 0.05)), QUALITY).to_dict()["rules"][0]
    assert firing["detail"].startswith(
        "Firing since 2024-03-04 01:00 UTC. The error rate averaged 0.3"
    )
    assert "in the last 11 windows" in firing["detail"]
    assert firing["as_of"] == "2024-03-04T09:00:00Z"
    ok = judged(phases((70, 0.1), (1, 0.2), per_hour=20), QUALITY).to_dict()["rules"][0]
    assert (ok["state"], ok["value"] < 0.15) == ("ok", True)


@pytest.mark.slow
def test_the_taxi_logs_events_page_although_its_loss_alert_stays_open():
    path = log_path("incidents/nyc_taxi.csv.gz")
    facts = json.loads(path.with_name("expected.json").read_text())[path.name]
    rules = [{"name": "loss", "drift": "loss"}, {"name": "inputs", "quality": "*"}]
    result = report(path, task="regression", window="1h", features=facts["features"], alerts=rules)
    found = [
        next(
            (x["what"] for x in facts["incidents"] if x["start"] <= alert["opened"] < x["end"]),
            None,
        )
        for alert in alerts_of(result)
    ]
    assert found == [None, "marathon", "Thanksgiving", "Christmas", "New Year", None, "snow storm"]
