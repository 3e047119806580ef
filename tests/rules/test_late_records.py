"""Records that come after the rules have read their windows."""

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor, report
from support.alerts import FLOOR, QUALITY, hours, spans, states, stream, with_features
from support.commands import wait_until
from support.messy_stream import RULES, messy

BY_COUNTRY = FLOOR | {"name": "country", "by": "country", "below": 0.7, "min_count": 30}
HOUR = 3600


def notifying(receiver):
    return {"notify": [{"kind": "webhook", "url": receiver.url}], "segments": ["country"]}


def cut_off(log, first, last):
    """The log up to `last` but for Brazil from `first` on, then that, and then the rest."""
    hours = (log.timestamp - log.timestamp.min()) / HOUR
    is_cut = (log.country == "BR") & (hours >= first) & (hours < last)
    return log[(hours < last) & ~is_cut], log[is_cut], log[hours >= last]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("is_own_partition", [False, True])
def test_an_incident_in_late_records_pages_once_and_is_dated_when_it_happened(
    receiver, tmp_path, is_own_partition, restarts
):
    log = stream(100, [(81, 85)], per_hour=300, where="BR")
    rules = [BY_COUNTRY, QUALITY | {"by": "country"}]
    keys = {"alerts": rules, "state": tmp_path / "s.db", **notifying(receiver)}
    monitor = Monitor(instance="", **keys)
    for name, part in zip(("a.csv", "b.csv", "a.csv"), cut_off(log, 80, 92), strict=True):
        path = tmp_path / (name if is_own_partition else "a.csv")
        part.to_csv(path, index=False, mode="a", header=not path.exists())
        assert not (name == "b.csv" and spans(monitor.query()))
        if restarts:
            monitor.close()
            monitor = Monitor(instance="", **keys)
        monitor.consume(path)
    monitor.close()
    in_order = report(log, task="binary", alerts=rules, segments=["country"])
    assert monitor.query().to_dict()["alerts"] == in_order.to_dict()["alerts"]
    assert spans(in_order)[0] == ("country", "BR", 82, 86)
    each_once = [(rule["name"], status) for rule in rules for status in ("firing", "resolved")]
    assert sorted(receiver.heard()) == each_once


@pytest.mark.parametrize("late", ["predictions", "labels", "both"])
@pytest.mark.parametrize("table", [{}, {"default": 0}])
def test_with_labels_too(late, table):
    log = stream(40, [(21, 25)], per_hour=300, where="BR")
    keys = {"alerts": [BY_COUNTRY], "segments": ["country"], "labels": {"wait": "1d"} | table}
    keys["labels"]["wait"] = "14h" if table else "1d"
    with Monitor(instance="", **keys) as monitor:
        cut = cut_off(log, 20, 32)
        whole = [pd.concat(cut[:2]).sort_index(), log[:0], cut[2]]
        sides = (whole if late == each else cut for each in ("labels", "predictions"))
        for predictions, labels in zip(*sides, strict=True):
            labels = labels[["id", "timestamp", "y_true"]]
            monitor.consume(predictions.drop(columns="y_true"), labels=labels)
    shift = 14 if table else 0
    assert spans(monitor.query())[0][:3] == ("country", "BR", 22 + shift)


def test_an_alert_that_is_firing_keeps_its_id_when_late_records_date_it_earlier(receiver):
    log = stream(30, [(12, 30)], per_hour=300, where="BR")
    early, late, rest = cut_off(log, 10, 20)
    with Monitor(alerts=[BY_COUNTRY], **notifying(receiver)) as monitor:
        monitor.consume(pd.concat([early, rest]))
    with Monitor(alerts=[BY_COUNTRY], state=monitor.config.state, **notifying(receiver)) as again:
        assert spans(again.query()) == [("country", "BR", 21, None)]
        again.consume(late)
        assert spans(again.query()) == [("country", "BR", 13, None)]
        again.consume(stream(5, first=30, per_hour=300))
    assert receiver.heard() == [("country", "firing"), ("country", "resolved")]
    assert receiver.taken[0]["id"] == receiver.taken[1]["id"]


def test_an_alert_that_late_records_disprove_is_resolved_and_noted(receiver, tmp_path):
    early, late, _ = cut_off(stream(20), 10, 20)
    rule = {"name": "traffic", "metric": "count", "below": 90}
    for part in (early, late):
        with Monitor(alerts=[rule], state=tmp_path / "s.db", **notifying(receiver)) as monitor:
            monitor.consume(part)
    assert [(x["status"], x["closed_by"]) for x in receiver.taken] == [
        ("firing", None),
        ("resolved", "late records"),
    ]
    assert (spans(monitor.query()), states(monitor.query())) == ([], {"traffic": "ok"})
    assert "Late records disproved 1 alert that had been sent" in str(monitor.query())


def test_a_backfill_of_old_incidents_pages_nobody(receiver):
    log = stream(24 * 12, [(5, 10)], per_hour=50)
    with Monitor(alerts=[FLOOR | {"below": 0.7}], **notifying(receiver)) as monitor:
        monitor.consume(log[1000:])
        monitor.consume(log[:1000])
    assert (spans(monitor.query()), receiver.heard()) == ([("floor", 6, 11)], [])


def test_a_new_limit_does_not_rewrite_the_past(tmp_path):
    log = stream(30)
    for below, part in ((0.75, log[1:2000]), (0.99, log[2000:]), (0.99, log[:1])):
        with Monitor(alerts=[FLOOR | {"below": below}], state=tmp_path / "s.db") as monitor:
            monitor.consume(part)
    assert spans(monitor.query()) == [("floor", 19, None)]


def test_late_records_are_judged_beside_retention():
    log = stream(200, [(171, 175)], per_hour=300, where="BR")
    early, late, rest = cut_off(log, 170, 180)
    with Monitor(alerts=[BY_COUNTRY], segments=["country"], retention="2d") as monitor:
        for part in (*np.array_split(early.index, 30), rest.index, late.index):
            monitor.consume(log.loc[part])
    assert spans(monitor.query()) == [("country", "BR", 172, 176)]


def test_however_disordered_the_records_the_alerts_are_a_reports():
    rules = [rule for rule in RULES if rule.get("metric") != "rejected"]
    records, keys = messy(), {"task": "binary", "segments": ["country"], "alerts": rules}
    with Monitor(instance="", **keys) as monitor:
        for first in range(0, len(records), 700):
            monitor.consume(records[first : first + 700])

    def before_the_end(result):
        return [x for x in result.to_dict()["alerts"] if (x["resolved"] or "z") < "2024-03-05"]

    assert before_the_end(monitor.query()) == before_the_end(report(records, **keys)) != []


@pytest.mark.parametrize("until", [45, 99], ids=["over", "going on"])
def test_a_late_fault_in_another_field_pages_and_leaves_the_announced_one_alone(receiver, until):
    log = with_features(stream(70), 2)
    is_late = hours(log).between(40, until) & (log.index % 2 == 0) & (hours(log) < 66)
    log.loc[is_late | (hours(log).between(66, until) & (log.index % 2 == 0)), "f0"] = np.nan
    log.loc[hours(log) >= 50, "f1"] = np.nan
    keys = {"features": ["f*"], "notify": [{"kind": "webhook", "url": receiver.url}]}
    with Monitor(alerts=[{"name": "q", "quality": "*", "baseline": "30h"}], **keys) as monitor:
        for part in (log[~is_late & (hours(log) < 66)], log[is_late | (hours(log) >= 66)]):
            monitor.consume(part)
            wait_until(lambda: monitor.query() and receiver.taken)
    heard = [(x["fields"], x["status"], x.get("slot")) for x in receiver.taken]
    ended = [(["f0"], "resolved", 1)] * (until == 45)
    assert heard == [(["f1"], "firing", None), (["f0"], "firing", 1), *ended]


def test_a_late_record_does_not_judge_the_past_by_other_features(tmp_path):
    log = with_features(stream(70), 2).rename(columns={"f1": "g1"})
    log.loc[hours(log).between(35, 42), "f0"] = np.nan
    rule = {"name": "q", "quality": "*", "baseline": "30h"}
    keys = {"state": tmp_path / "s.db", "alerts": [rule], "reference": log.head(3000)}
    with Monitor(features=["f*"], **keys) as monitor:
        monitor.consume(log[hours(log) < 60])
    before = spans(monitor.query())
    with Monitor(features=["g*"], **keys) as monitor:
        monitor.consume(log[hours(log) >= 60])
        monitor.consume(log.iloc[[3300]])
    assert spans(monitor.query()) == before != []
