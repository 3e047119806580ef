"""What reaches a real Alertmanager."""

import pytest

from broker import free_ports
from streamkpi import Monitor
from streamkpi.api import muting
from streamkpi.connectors.notify import alertmanager as client
from streamkpi.connectors.notify import dispatcher
from streamkpi.times import SECOND, now
from support.alerts import QUALITY, alertmanager, hours, stream, with_error_rates
from support.commands import wait_until
from support.notifiers import NASTY, by_nasty_segment
from support.on_call import fed, toml_for


@pytest.mark.usefixtures("needs_alertmanager")
def test_alertmanager_gets_an_alert_again_after_a_restart_and_then_its_resolution(
    receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr(dispatcher, "FIRST_BACKOFF", 0.02)
    monkeypatch.setattr(client.Alertmanager, "SECONDS_BETWEEN_REMINDERS", 0.2)
    (port,) = free_ports(1)
    with by_nasty_segment(f"http://127.0.0.1:{port}/", "alertmanager") as monitor:
        with alertmanager(tmp_path, port, receiver) as active:
            monitor.consume(stream(6, [(2, 6)]).assign(country=NASTY))
            (alert,) = wait_until(active)
        assert alert["labels"] == {"alertname": "floor", "model": "fraud", "severity": "page"} | {
            "segment": "country",
            "segment_value": NASTY,
        }
        assert alert["annotations"]["opened"] == "2024-03-01T03:00:00Z"
        receiver.taken.clear()
        with alertmanager(tmp_path, port, receiver) as active:
            wait_until(lambda: active() and receiver.taken)
            monitor.consume(stream(6, first=6).assign(country=NASTY))
            wait_until(lambda: receiver.taken[-1]["status"] == "resolved")
            assert active() == []


@pytest.mark.usefixtures("needs_alertmanager")
def test_the_end_of_a_surge_does_not_resolve_the_alert_under_it(receiver, tmp_path):
    (port,) = free_ports(1)
    log = with_error_rates([0.03] * 70 + [0.08] * 30 + [0.4] * 15 + [0.08] * 40)
    notify = [{"kind": "alertmanager", "url": f"http://127.0.0.1:{port}"}]
    with (
        alertmanager(tmp_path, port, receiver) as active,
        Monitor(name="fraud", alerts=[QUALITY], notify=notify) as monitor,
    ):
        monitor.consume(log[hours(log) < 115])
        wait_until(lambda: len(active()) == 2)
        assert {x["annotations"]["kind"]: x["labels"].get("slot") for x in active()} == {
            "drift": None,
            "surge": "1",
        }
        monitor.consume(log[hours(log) >= 115])
        wait_until(lambda: len(active()) == 1)
        assert active()[0]["labels"] == {"alertname": "quality", "model": "fraud"}


@pytest.mark.usefixtures("needs_alertmanager")
@pytest.mark.parametrize("seconds", [60, 2, -60])
def test_a_resolution_works_with_our_clock_off(receiver, tmp_path, monkeypatch, seconds):
    monkeypatch.setattr(client, "now", lambda: now() + seconds * SECOND)
    (port,) = free_ports(1)
    serve = '[serve]\nport = 0\npublic_url = "https://kpi.example"'
    toml = toml_for(
        tmp_path, ("alertmanager", f"http://127.0.0.1:{port}", 'team = "risk"'), more=serve
    )
    with alertmanager(tmp_path, port, receiver) as active:
        fed(toml, stream(6, [(2, 6)]))
        (alert,) = active()
        assert alert["labels"]["team"] == "risk"
        assert alert["generatorURL"] == "https://kpi.example/?since=2024-02-29T03:00:00Z"
        assert alert["annotations"]["runbook_url"].startswith("https://wiki.example/")
        wait_until(lambda: receiver.taken)
        fed(toml, stream(6, first=6))
        wait_until(lambda: receiver.taken[-1]["status"] == "resolved")
        assert active() == []


@pytest.mark.usefixtures("needs_alertmanager")
def test_a_mute_is_a_silence_and_never_a_resolution(receiver, tmp_path):
    (port,) = free_ports(1)
    toml = toml_for(tmp_path, ("alertmanager", f"http://127.0.0.1:{port}", ""))

    def silenced():
        alerts = active()
        assert len(alerts) == 4
        return [x["labels"].get("segment_value") for x in alerts if x["status"]["silencedBy"]]

    with alertmanager(tmp_path, port, receiver) as active:
        with Monitor.from_toml(toml) as monitor:
            monitor.consume(stream(8, [(2, 8)]))
            wait_until(lambda: len(active()) == 4)
            muting.mute(monitor.config, None, "country=BR", "1h", None)
            wait_until(lambda: silenced() == ["BR"])
        fed(toml)
        assert silenced() == ["BR"]
        muting.unmute(monitor.config, None, None)
        fed(toml)
        assert silenced() == []
    assert "resolved" not in [body["status"] for body in receiver.taken]
