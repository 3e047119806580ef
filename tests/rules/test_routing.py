"""Which target hears of which alert, and when a mute lets it."""

from urllib.parse import parse_qs, urlsplit
from urllib.request import Request, urlopen

import pytest

from streamkpi import ConfigError, Monitor
from streamkpi.api import muting
from streamkpi.config.loading import monitor_config
from streamkpi.state import alerts
from streamkpi.times import HOUR, now
from support.alerts import FLOOR, Receiver, stream
from support.commands import streamkpi, streamkpi_json, wait_until
from support.notifiers import monitor_for
from support.on_call import fed, toml_for

GOOD, BAD, MENDED = stream(3), stream(5, [(3, 8)], first=3), stream(8, first=8)
RISK = 'team = "risk"'


def test_each_team_gets_only_its_own_alerts(receiver, tmp_path, caplog):
    with Receiver() as growth, Receiver() as nobody:
        toml = toml_for(
            tmp_path,
            ("webhook", receiver.url, 'team = ["risk", "fraud"], severity = "page"'),
            ("webhook", growth.url, 'rule = "by-country"'),
            ("webhook", nobody.url, 'team = "growth", severity = "page"'),
        )
        fed(toml, GOOD, BAD)
        fed(toml, MENDED)
    assert receiver.heard() == [("floor", "firing"), ("floor", "resolved")]
    assert (
        sorted(growth.heard()) == [("by-country", "firing")] * 3 + [("by-country", "resolved")] * 3
    )
    assert (nobody.heard(), receiver.taken[0]["labels"]) == ([], {"team": "risk"})
    assert "pages nobody" not in caplog.text


def test_a_new_match_pages_for_what_fires_and_the_old_target_hears_its_end(
    receiver, tmp_path, caplog
):
    fed(toml_for(tmp_path, ("webhook", receiver.url, RISK)), GOOD, BAD)
    assert "matches the rule 'by-country', so it pages nobody" in caplog.text
    fed(toml := toml_for(tmp_path, ("webhook", receiver.url, 'team = "growth"')))
    assert receiver.heard() == [("floor", "firing"), *[("by-country", "firing")] * 3]
    fed(toml, MENDED)
    assert receiver.heard().count(("floor", "resolved")) == 1


def test_a_message_leads_to_the_runbook_and_to_the_slice_on_the_dashboard(receiver, tmp_path):
    serve = '[serve]\nport = 0\npublic_url = "https://kpi.example/fraud"'
    targets = ("slack", receiver.url, RISK), ("webhook", receiver.url, 'team = "growth"')
    with Monitor.from_toml(toml_for(tmp_path, *targets, more=serve)) as monitor:
        monitor.consume(stream(8, [(3, 8)]))
        wait_until(lambda: len(receiver.taken) == 4)
        link = urlsplit(
            next(x["url"] for x in receiver.taken if x.get("segment") == {"country": "BR"})
        )
        with urlopen(
            Request(f"{monitor.url}/?{link.query}", headers={"Host": link.netloc})
        ) as page:
            assert 'href="https://wiki.example/fraud?a=1&amp;b=2"' in page.read().decode()
    assert link.geturl().startswith("https://kpi.example/fraud/?since=2024-02-29T0")
    assert parse_qs(link.query)["where"] == ["country=BR"]
    (text,) = (body["text"] for body in receiver.taken if "text" in body)
    assert text.splitlines()[-3:] == [
        "Severity: page",
        "Runbook: https://wiki.example/fraud?a=1&amp;b=2",
        "Dashboard: https://kpi.example/fraud/?since=2024-02-29T04:00:00Z",
    ]


def test_a_mute_holds_over_restarts_and_then_what_still_fires_pages(
    receiver, tmp_path, monkeypatch
):
    fed(toml := toml_for(tmp_path, ("webhook", receiver.url, "")), GOOD)
    said = streamkpi("mute", toml, "--rule", "floor", "--for", "4h", "--reason", "known").stdout
    assert said.startswith("The rule 'floor' is muted until 20")
    muting.mute(monitor_config(toml), None, "country=BR", "9h", None)
    fed(toml, BAD)
    result = fed(toml)
    assert sorted(x["segment"]["country"] for x in receiver.taken) == ["DE", "NA"]
    assert [x["segment"] for x in result["alerts"] if x["muted_until"]] == [{}, {"country": "BR"}]
    assert said.strip() in result["notes"]
    monkeypatch.setattr(alerts, "now", lambda: now() + 5 * HOUR)
    fed(toml)
    fed(toml)
    assert receiver.heard()[2:] == [("floor", "firing")]
    fed(toml, MENDED)
    assert len(receiver.taken) == 6
    assert {"country": "BR"} not in [body["segment"] for body in receiver.taken]


def test_a_mute_shows_a_name_as_it_is_written_but_no_control_character():
    mute = alerts.Mute(None, {"team": "山田\u3000太郎", "app": "a\x1b"}, 0)
    assert "muted for team '山田\u3000太郎' and app 'a\\x1b' until" in mute.in_words("UTC")


def test_a_running_monitor_pages_again_when_it_is_unmuted(receiver, tmp_path):
    toml = toml_for(tmp_path, ("webhook", receiver.url, RISK), more="[serve]\nport = 0")
    with Monitor.from_toml(toml) as monitor:
        monitor.consume(BAD)
        wait_until(lambda: receiver.taken)
        muting.mute(monitor.config, "floor", None, "1h", None)
        monitor.query()
        with urlopen(f"{monitor.url}/metrics") as scrape:
            assert 'streamkpi_alert_muted{model="fraud",rule="floor"} 1' in scrape.read().decode()
        assert streamkpi("unmute", toml).stdout == "Ended 1 mute.\n"
        wait_until(lambda: len(receiver.taken) == 2)
    first, again = receiver.taken
    assert (again | {"key": first["key"]}, again["key"] == first["key"]) == (first, False)
    assert "mutes" not in streamkpi_json("query", toml)


def test_a_target_that_was_paged_hears_of_the_end_under_a_mute(receiver, tmp_path):
    fed(toml := toml_for(tmp_path, ("webhook", receiver.url, RISK)), BAD)
    muting.mute(monitor_config(toml), "floor", None, "1h", None)
    fed(toml, MENDED)
    assert receiver.heard() == [("floor", "firing"), ("floor", "resolved")]


@pytest.mark.parametrize(
    ("rule", "where", "span", "message"),
    [
        (None, None, "1h", "say what to mute"),
        ("flor", None, "1h", "did you mean 'floor'"),
        ("floor", "country=BR", "1h", "the rule 'floor' is not by 'country'"),
        ("floor", None, "soon", "--for: 'soon' is not a duration"),
    ],
)
def test_a_mute_that_could_quiet_nothing_is_refused(tmp_path, rule, where, span, message):
    with pytest.raises(ConfigError, match=message):
        muting.mute(monitor_config(toml_for(tmp_path)), rule, where, span, None)


@pytest.mark.parametrize("name", ["severity", "a b"])
def test_a_label_must_be_fit_for_alertmanager(name):
    with pytest.raises(ConfigError, match=r"alerts\[0\]\.labels: "):
        Monitor(alerts=[FLOOR | {"labels": {name: "x"}}])


def test_a_new_baseline_does_not_claim_that_the_fault_is_over(receiver):
    with monitor_for(receiver.url, "slack") as monitor:
        monitor.consume(BAD)
        wait_until(lambda: receiver.taken)
        monitor.rebaseline("floor")
    text = receiver.taken[1]["text"]
    assert text.startswith("CLOSED: floor")
    assert text.endswith("closed by a new baseline, which does not mean that the fault is over.")


def test_two_unnamed_monitors_differ_and_each_keeps_its_ids(receiver, tmp_path):
    for log in (BAD, MENDED):
        for state in "ab":
            with monitor_for(receiver.url, name="model", state=tmp_path / state) as monitor:
                monitor.consume(log)
    ids = [(body["id"], body["instance"]) for body in receiver.taken]
    assert ids[:2] == ids[2:]
    assert len({body["key"] for body in receiver.taken}) == 4
    assert monitor.config.unique_name == f"model-{ids[1][1]}"


def test_a_target_keeps_its_own_messages_when_another_is_removed(receiver, tmp_path):
    with Receiver() as risk:
        risk.answer = lambda body: 410
        growth = "webhook", receiver.url, 'team = "growth"'
        fed(toml_for(tmp_path, ("webhook", risk.url, RISK), growth), BAD)
    fed(toml_for(tmp_path, growth), MENDED)
    assert receiver.heard() == [("by-country", "firing")] * 3 + [("by-country", "resolved")] * 3


def test_a_page_that_waits_is_not_sent_under_a_mute(receiver, tmp_path):
    receiver.answer = lambda body: 403
    fed(toml := toml_for(tmp_path, ("webhook", receiver.url, RISK)), BAD)
    muting.mute(config := monitor_config(toml), "floor", None, "4h", None)
    receiver.answer = lambda body: 200
    fed(toml)
    assert not receiver.taken
    muting.unmute(config, None, None)
    fed(toml)
    assert receiver.heard() == [("floor", "firing")]


def test_a_mutes_end_does_not_page_for_what_a_backlog_resolves(receiver, tmp_path):
    fed(toml := toml_for(tmp_path, ("webhook", receiver.url, RISK)), GOOD)
    muting.mute(config := monitor_config(toml), "floor", None, "4h", None)
    fed(toml, BAD)
    muting.unmute(config, None, None)
    fed(toml, stream(1500, first=8))
    assert not receiver.taken


def test_alertmanager_gets_no_refused_resolution_after_a_later_alert(receiver, tmp_path):
    receiver.answer = lambda body: 403 if "resolved" in body[0]["annotations"] else 200
    toml = toml_for(tmp_path, ("alertmanager", receiver.url, RISK))
    fed(toml, BAD)
    assert "has refused 1 message" in str(fed(toml, MENDED)["notes"])
    assert "has refused" not in str(fed(toml, stream(5, [(16, 21)], first=16))["notes"])
