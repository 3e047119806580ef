"""What reaches a webhook and Slack."""

import pickle
import threading
import time
from urllib.request import urlopen

import pytest

from streamkpi import ConfigError, Monitor
from streamkpi.connectors.notify import dispatcher
from support.alerts import FLOOR, hours, spans, stream, with_features
from support.commands import running, streamkpi, wait_until
from support.notifiers import NASTY, by_nasty_segment, monitor_for
from support.records import as_csv


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(dispatcher, "FIRST_BACKOFF", 0.02)


def test_an_alert_is_sent_once_when_it_fires_and_once_when_it_resolves(receiver, tmp_path):
    keys = {"state": tmp_path / "s.db", "target": {"headers": {"X-Token": "t"}}}
    for first in (0, 6, 12):
        with monitor_for(receiver.url.replace("//", "//me:p%40ss@"), **keys) as monitor:
            monitor.consume(stream(6, [(2, 14)], first=first))
    firing, resolved = receiver.taken
    (alert,) = monitor.query().to_dict()["alerts"]
    assert resolved == alert | {"monitor": "fraud", "status": "resolved", "key": resolved["key"]}
    assert firing == resolved | {"status": "firing", "resolved": None, "key": firing["key"]}
    assert firing["key"] != resolved["key"]
    headers = receiver.tries[0][0]
    assert (headers["X-Token"], headers["Authorization"]) == ("t", "Basic bWU6cEBzcw==")


def test_a_backlog_pages_only_for_what_still_fires(receiver):
    with monitor_for(receiver.url) as monitor:
        for record in stream(400, [(10, 200), (250, 260), (390, 400)]).to_dict("records"):
            monitor.update(record)
            if record["id"] % 5000 == 0:
                monitor.query()
        wait_until(lambda: receiver.taken)
    assert len(spans(monitor.query())) == 3
    assert [body["opened"] for body in receiver.taken] == ["2024-03-17T07:00:00Z"]


def test_a_brief_recent_alert_sends_both_messages(receiver):
    now = time.time()
    records = [{"timestamp": now - n, "y_true": n != 8, "y_score": 1.0} for n in range(10, 0, -1)]
    with monitor_for(receiver.url, window="1s") as monitor:
        monitor.consume(records)
    assert receiver.heard() == [("floor", "firing"), ("floor", "resolved")]


@pytest.mark.parametrize("status", [500, 429, 408, 302])
def test_a_refused_message_is_tried_again_under_its_key_after_a_restart_too(
    receiver, tmp_path, caplog, status
):
    receiver.answer = lambda body: status
    with monitor_for(receiver.url, state=tmp_path / "s.db") as monitor:
        monitor.consume(stream(6, [(2, 6)]))
    assert "has not yet accepted 1 message" in str(monitor.query())
    assert f"HTTP status {status}" in caplog.text
    receiver.answer = lambda body: 200
    with monitor_for(receiver.url + "/fixed", state=tmp_path / "s.db") as monitor:
        wait_until(lambda: receiver.taken)
    assert (len(receiver.tries) > 2, len(receiver.taken)) == (True, 1)
    assert len({headers["Idempotency-Key"] for headers, _ in receiver.tries}) == 1
    assert "not yet accepted" not in str(monitor.query())
    kept = (tmp_path / "s.db").read_bytes() + pickle.dumps(monitor.query()) + caplog.text.encode()
    assert b"SECRET" not in kept


def test_a_refused_message_does_not_hold_up_other_alerts(receiver):
    receiver.answer = lambda body: 400 if body["name"] == "floor" else 200
    with monitor_for(receiver.url, alerts=[FLOOR, FLOOR | {"name": "other"}]) as monitor:
        monitor.consume(stream(6, [(2, 6)]))
    assert receiver.heard() == [("other", "firing")]


def test_a_target_that_hangs_does_not_hold_up_the_reading(receiver):
    released = threading.Event()
    receiver.answer = lambda body: released.wait() and 200
    with monitor_for(receiver.url) as monitor:
        monitor.consume(stream(6, [(2, 6)]))
        wait_until(lambda: receiver.tries)
        monitor.consume(stream(6, first=6))
        assert (spans(monitor.query()), len(receiver.tries)) == ([("floor", 3, 7)], 1)
        released.set()
    assert receiver.heard() == [("floor", "firing"), ("floor", "resolved")]


def test_a_kill_during_a_delivery_loses_nothing(receiver, tmp_path, monkeypatch):
    released = threading.Event()
    receiver.answer = lambda body: released.wait() and 200
    (tmp_path / "log.csv").write_text(as_csv(stream(6, [(2, 6)]).to_dict("records")))
    (toml := tmp_path / "m.toml").write_text(
        '[predictions]\nsource = "log.csv"\n[[notify]]\nkind = "webhook"\nurl = "${HOOK}"\n'
        '[[alerts]]\nname = "floor"\nmetric = "accuracy"\nbelow = 0.75\n'
    )
    assert "HOOK is not set" in streamkpi("run", toml, status=2).stderr
    with monkeypatch.context() as patch:
        patch.setenv("HOOK", receiver.url)
        with running(toml):
            wait_until(lambda: receiver.tries)
        released.set()
        streamkpi("run", toml, "--until-end")
    assert receiver.tries[0][1] == receiver.tries[1][1]
    assert "1 alert firing" in streamkpi("query", toml).stdout
    streamkpi("report", tmp_path / "log.csv", "--config", toml)
    assert len(receiver.tries) == 2


def test_slack_and_the_terminal_get_text(receiver):
    with by_nasty_segment(receiver.url, "slack") as monitor:
        monitor.consume(stream(6, [(2, 6)]).assign(country=NASTY))
    (body,) = receiver.taken
    assert body["text"].startswith('FIRING: floor (fraud, country = &lt;!channel&gt; &amp; "x"\\n')
    assert body["mrkdwn"] is False
    assert "\x1b" not in body["text"] + str(monitor.query())


@pytest.mark.parametrize(
    "target",
    [
        {"url": "file:///SECRET"},
        {"url": "SECRET"},
        {"url": "http://127.0.0.1/SECRET\r\nHost: x"},
        {"headers": {"X-Token": "SECRET\r\nHost: x"}},
    ],
)
def test_a_wrong_target_is_refused_at_the_start_without_its_secret(target, receiver):
    with pytest.raises(ConfigError, match=r"notify\[0\]") as error:
        monitor_for(receiver.url, target=target)
    assert "SECRET" not in str(error.value)


def test_slack_and_the_page_tell_one_rules_alerts_apart(receiver):
    log = with_features(stream(80), 2)
    log.loc[hours(log) >= 35, "f0"] = log.loc[hours(log).between(45, 55), "f1"] = float("nan")
    keys = {"features": ["f*"], "notify": [{"kind": "slack", "url": receiver.url}]}
    with Monitor(alerts=[{"name": "q", "quality": "*", "baseline": "30h"}], **keys) as monitor:
        monitor.consume(log[hours(log) < 55])
        wait_until(lambda: len(receiver.taken) == 2)
        assert ">Now:<" not in monitor.query().to_html()
        monitor.consume(log[hours(log) >= 55])
        assert ">Now:<" in monitor.query().to_html()
    assert receiver.taken[2]["text"].startswith("RESOLVED: q (model)\nIt was about f1.")


@pytest.mark.parametrize("status", [410, 404, 400])
def test_a_final_refusal_is_shown_and_holds_up_nothing(receiver, tmp_path, status):
    receiver.answer = lambda body: status if body["status"] == "firing" else 200
    with monitor_for(receiver.url, state=tmp_path / "s.db", serve={"port": 0}) as monitor:
        monitor.consume(stream(6, [(2, 6)]))
        note = f"The target 'webhook' has refused 1 message: HTTP status {status}."
        wait_until(lambda: note in monitor.query().to_dict()["notes"])
        with urlopen(f"{monitor.url}/metrics") as scrape:
            labels = f'model="fraud",refusal="HTTP status {status}",target="webhook"'
            assert f"streamkpi_undelivered_messages{{{labels}}} 1" in scrape.read().decode()
        monitor.consume(stream(6, first=6))
    assert (receiver.heard(), len(receiver.tries)) == ([("floor", "resolved")], 2)
    assert "The target" not in str(monitor.query())


def test_a_refused_message_arrives_once_its_target_is_mended(receiver, monkeypatch):
    monkeypatch.setattr(dispatcher, "SECONDS_AFTER_REFUSAL", 0.05)
    receiver.answer = lambda body: 404 if len(receiver.tries) < 3 else 200
    with monitor_for(receiver.url) as monitor:
        monitor.consume(stream(6, [(2, 6)]))
        wait_until(lambda: receiver.taken)
    assert receiver.heard() == [("floor", "firing")]
