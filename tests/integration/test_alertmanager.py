"""What reaches a real Alertmanager."""

import pytest

from broker import free_ports
from streamkpi.connectors.notify import dispatcher, targets
from support.alerts import alertmanager, stream
from support.commands import wait_until
from support.notifiers import NASTY, by_nasty_segment


@pytest.mark.usefixtures("needs_alertmanager")
def test_alertmanager_gets_an_alert_again_after_a_restart_and_then_its_resolution(
    receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr(dispatcher, "FIRST_BACKOFF", 0.02)
    monkeypatch.setattr(targets.Alertmanager, "SECONDS_BETWEEN_REMINDERS", 0.2)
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
