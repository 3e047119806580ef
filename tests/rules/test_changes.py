"""New baselines, and rules that are added, changed, removed or wrong."""

import pytest

from streamkpi import ConfigError, Monitor
from support.alerts import FLOOR, QUALITY, hour_of, spans, states, stream
from support.commands import running, streamkpi, streamkpi_json, wait_until
from support.records import as_csv

BAD = [(80, 1000)]


@pytest.fixture
def run(tmp_path, receiver):
    def run(rules, log=(), **keys):
        notify = [{"kind": "webhook", "url": receiver.url}]
        with Monitor(state=tmp_path / "s.db", alerts=rules, notify=notify, **keys) as monitor:
            monitor.consume(log)
        return monitor.query()

    return run


def test_the_present_becomes_the_baseline(receiver):
    with Monitor(alerts=[QUALITY, FLOOR]) as monitor:
        monitor.consume(stream(100, BAD))
        monitor.rebaseline()
        assert states(monitor.query()) == {"quality": "no data", "floor": "firing"}
        monitor.consume(stream(100, BAD, first=100))
        result = monitor.query()
        with pytest.raises(ConfigError, match="did you mean 'floor'"):
            monitor.rebaseline("flor")
    assert spans(result) == [("floor", 81, None), ("quality", 83, pytest.approx(100, abs=0.1))]
    rule, summary = result.to_dict()["rules"][0], result.to_dict()
    assert rule["baseline"]["mean"] == pytest.approx(0.5, abs=0.02)
    assert summary["alerts"][1]["closed_by"] == "a new baseline"
    assert summary["drift"][0]["baseline"]["start"] == rule["baseline"]["start"]


@pytest.mark.parametrize("is_running", [True, False])
def test_the_command_learns_from_stored_windows(tmp_path, is_running):
    (tmp_path / "log.csv").write_text(as_csv(stream(160, BAD).to_dict("records")))
    (toml := tmp_path / "m.toml").write_text(
        '[predictions]\nsource = "log.csv"\n[[alerts]]\nname = "q"\n'
        'drift = "loss"\nbaseline = "60h"'
    )
    streamkpi("run", toml, "--until-end")
    with running(toml) as process:
        wait_until(lambda: "Monitoring" in toml.with_suffix(".log").read_text())
        if not is_running:
            process.kill()
        assert "Done" in streamkpi("rebaseline", toml, "--since", "70h").stdout
        wait_until(lambda: streamkpi_json("query", toml)["rules"][0]["state"] == "ok")
    result = streamkpi_json("query", toml)
    assert [alert["closed_by"] for alert in result["alerts"]] == ["a new baseline"]
    assert hour_of(result["rules"][0]["baseline"]["start"]) == 90


def test_naming_a_threshold_rule_closes_the_alert_of_a_segment_that_is_gone():
    with Monitor(segments=["country"], alerts=[FLOOR | {"by": "country"}]) as monitor:
        monitor.consume(stream(2, [(0, 2)]).assign(country="v1"))
        monitor.consume(stream(9, first=2).assign(country="v2"))
        assert states(monitor.query()) == {"floor v1": "firing", "floor v2": "ok"}
        monitor.rebaseline("floor")
        monitor.consume(stream(2, first=11).assign(country="v2"))
    assert states(monitor.query()) == {"floor v2": "ok"}
    assert spans(monitor.query())[0][-1] is not None


def test_a_new_rule_learns_from_the_past_and_pages_only_for_the_present(run, receiver):
    run([], stream(150, [(70, 80), (140, 150)]))
    result = run(
        [QUALITY, {"name": "scores", "drift": "prediction", "baseline": "60h"}],
        stream(1, first=150),
    )
    assert [opened for _, opened, _ in spans(result)] == [73, 142]
    assert states(result) == {"quality": "firing", "scores": "ok"}
    assert receiver.heard() == [("quality", "firing")]


def test_a_new_limit_keeps_the_alert(run, receiver):
    run([FLOOR], stream(90, BAD))
    result = run([FLOOR | {"below": 0.8, "over": "3h"}], stream(5, BAD, first=90))
    assert (spans(result), len(receiver.taken)) == ([("floor", 81, None)], 1)


def test_a_changed_rule_starts_afresh_and_a_removed_one_closes_its_alerts(run, receiver):
    run([QUALITY, FLOOR], stream(120, [(62, 66), (100, 120)]))
    receiver.taken.clear()
    result = run([QUALITY | {"tolerance": 0.2}], stream(1, BAD, first=120))
    ends = [(each["name"], each["closed_by"]) for each in result.to_dict()["alerts"]]
    assert sorted(ends, key=str) == [
        ("floor", "the removal of the rule"),
        ("floor", None),
        ("quality", "a change to the rule"),
        ("quality", None),
        ("quality", None),
    ]
    assert sorted(receiver.heard()[:2]) == [("floor", "resolved"), ("quality", "resolved")]
    assert receiver.heard()[2:] == [("quality", "firing")]


def test_baselines_outlive_retention_and_resolved_alerts_do_not(run):
    for first in range(0, 200, 20):
        result = run([QUALITY], stream(20, [(70, 80), (190, 200)], first=first), retention="12h")
    assert spans(result) == [("quality", 193, None)]
    summary = result.to_dict()
    assert (len(summary["windows"]), summary["rules"][0]["baseline"]["window_count"]) == (13, 60)
    assert hour_of(summary["drift"][0]["baseline"]["start"]) == 0


def test_a_query_has_the_alerts_of_its_range():
    with Monitor(alerts=[FLOOR]) as monitor:
        monitor.consume(stream(30, [(2, 4), (10, 12), (20, 30)]))
    assert [opened for _, opened, _ in spans(monitor.query(since="19h"))] == [11, 21]
    assert [opened for _, opened, _ in spans(monitor.query(until="15h"))] == [3, 11]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (FLOOR | {"belw": 1}, r"unknown key 'alerts\[0\].belw': did you mean 'below'"),
        (FLOOR | {"metric": "auc_roc"}, r"alerts\[0\].metric: unknown value"),
        (FLOOR | {"below": 85}, "from 0 to 1"),
        (FLOOR | {"below": "x"}, r"alerts\[0\].below: expected a number, got text"),
        (FLOOR | {"below": None}, "give below, above or both"),
        (FLOOR | {"above": 0.5}, "every value is"),
        (FLOOR | {"over": "5m"}, "less than one window"),
        (FLOOR | {"for": "soon"}, r"alerts\[0\].for: 'soon' is not a duration"),
        (FLOOR | {"by": "county"}, "did you mean 'country'"),
        (FLOOR | {"drift": "loss"}, "exactly one of"),
        (FLOOR | {"baseline": "1d"}, "baseline: does not apply with metric"),
        (FLOOR | {"mature": True}, "set labels.wait"),
        (QUALITY | {"drift": "los"}, "did you mean 'loss'"),
        (QUALITY | {"drift": "amount"}, "must be in features"),
        (QUALITY | {"for": "1h"}, r"\.for: does not apply with drift"),
        (QUALITY | {"detector": "adwin"}, "did you mean 'ADWIN'"),
        (QUALITY | {"detector": "DDM", "drift": "prediction"}, "only a classifier's errors"),
        (QUALITY | {"detector": "ADWIN", "options": {"delt": 1}}, "ADWIN refuses them"),
        (QUALITY | {"detector": "DDM", "options": {"warm_start": "x"}}, "DDM refuses them"),
        ({"silence": "1h"}, "name"),
    ],
)
def test_a_wrong_rule_is_refused_at_the_start(rule, message):
    with pytest.raises(ConfigError, match=message):
        Monitor(segments=["country"], labels={}, alerts=[rule])


def test_a_new_tolerance_keeps_a_baseline_whose_windows_have_expired(run, caplog):
    run([QUALITY], stream(200, BAD), retention="70h")
    result = run([QUALITY | {"tolerance": 0.2}], stream(5, BAD, first=200), retention="70h")
    assert spans(result) == [("quality", 83, None)]
    lines = result.to_dict()["rules"][0]["baseline"]
    assert lines["clear"] == pytest.approx(1.2 * lines["mean"] + 0.0039, abs=0.0002)
    assert "have expired" not in caplog.text
    run([QUALITY | {"min_count": 5}], retention="70h")
    assert "its baseline's windows have expired" in caplog.text


def test_a_span_that_retention_has_cut_is_not_judged(run):
    rule = {"name": "traffic", "metric": "count", "below": 90}
    run([rule], stream(50), retention="10h")
    longer = rule | {"over": "30h", "below": 2900}
    result = run([longer], stream(5, first=50), retention="10h")
    assert (spans(result), states(result)) == ([], {"traffic": "no data"})
    result = run([longer], stream(30, first=55), retention="10h")
    assert (spans(result), result.to_dict()["rules"][0]["value"]) == ([], 3000)


def test_a_rule_that_comes_back_pages_under_a_new_key(run, receiver):
    run([FLOOR], stream(90, BAD))
    run([])
    run([FLOOR], stream(1, BAD, first=90))
    assert [status for _, status in receiver.heard()] == ["firing", "resolved", "firing"]
    assert len({body["key"] for body in receiver.taken}) == 3


def test_short_runs_see_that_the_stream_has_stopped(tmp_path):
    (tmp_path / "log.csv").write_text("timestamp,y_true,y_score\n" + "1709251200,0,0.9\n" * 2)
    rules = [FLOOR, {"name": "quiet", "silence": "2s"}]

    def firing():
        with Monitor(state=tmp_path / "s.db", window="1s", alerts=rules) as monitor:
            monitor.consume(tmp_path / "log.csv")
        return set(states(monitor.query()).values()) == {"firing"}

    assert not firing()
    wait_until(firing)
