"""A joining monitor under kills, a full disk and a damaged store."""

import json
import resource
import subprocess
import sys

import pytest

from chaos import made_up_log
from streamkpi import Monitor, StoreError
from support.commands import running, streamkpi, streamkpi_json, wait_until
from support.compare import assert_close
from support.data import ROOT
from support.joins import assert_equals_join, joined, split
from support.records import label, predicted
from support.stores import sql, stored, stored_count


def write_logs(folder, events):
    parts = split(made_up_log(events, 0), "2D")
    for name, frame in parts._asdict().items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    (folder / "m.toml").write_text("""
        window = "2d"
        predictions.source = "predictions.csv"
        labels = { source = "labels.csv", wait = "2d" }
    """)
    return folder / "m.toml", joined(parts, "2D", "2D")


@pytest.mark.slow
def test_a_kill_before_any_statement_changes_nothing(tmp_path):
    write_logs(tmp_path, 600)
    keys = {
        "name": "fraud",
        "state": str(tmp_path / "s.db"),
        "window": "2d",
        "retention": "8d",
        "predictions": {"source": str(tmp_path / "predictions.csv")},
        "labels": {"source": str(tmp_path / "labels.csv"), "wait": "2d", "default": 0},
        "alerts": [
            {"name": "mature", "metric": "accuracy", "above": 0.7},
            {"name": "by label time", "metric": "coverage", "below": 0.9, "over": "4d"},
        ],
    }
    command = [sys.executable, ROOT / "tests" / "chaos" / "steps.py", json.dumps(keys)]
    undisturbed, outcomes = json.loads(subprocess.check_output(command, timeout=600))
    assert len({alert["name"] for alert in undisturbed["result"]["alerts"]}) == 2
    for _, outcome in outcomes:
        assert_close(outcome["result"], undisturbed["result"])
    assert len(outcomes) > 25
    assert all(outcome["killed"] for step, outcome in outcomes if step != "COMMIT")
    assert any(outcome["killed"] for step, outcome in outcomes if step == "COMMIT")
    assert any("in compaction" in step for step, _ in outcomes)


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    toml, expected = write_logs(tmp_path, 8000)
    whole = (tmp_path / "predictions.csv").read_text(), (tmp_path / "labels.csv").read_text()
    for name, text in zip(("predictions.csv", "labels.csv"), whole, strict=True):
        (tmp_path / name).write_text("".join(text.splitlines(keepends=True)[:101]))
    streamkpi("run", toml, "--until-end")
    for name, text in zip(("predictions.csv", "labels.csv"), whole, strict=True):
        (tmp_path / name).write_text(text)
    failed = streamkpi("run", toml, "--until-end", status=1, preexec_fn=fill_disk)
    assert "Check that the disk has room" in failed.stderr
    assert sql(tmp_path / "m.db", "PRAGMA integrity_check") == [("ok",)]
    assert 200 <= stored_count(toml) < expected[1]["read"]
    streamkpi("run", toml, "--until-end")
    assert_equals_join(streamkpi_json("query", toml), "binary", *expected, [])


@pytest.mark.parametrize(
    "damage",
    [
        *(
            f"UPDATE join_{table} SET value = CAST(substr(value, 2) AS BLOB)"
            for table in ("windows", "keys", "rows", "labels", "matches")
        ),
        *(f"DELETE FROM join_{table}" for table in ("keys", "rows", "labels", "matches")),
    ],
)
def test_a_damaged_join_is_refused(tmp_path, damage):
    keys = {"state": tmp_path / "s.db", "labels": {}}
    with Monitor(**keys) as monitor:
        monitor.consume([predicted("a", 0), predicted("b", 0)])
        monitor.consume(labels=[label("a", 0)])
    sql(keys["state"], damage)
    with pytest.raises(StoreError, match="is damaged"), Monitor(**keys) as monitor:  # noqa: PT012
        monitor.add_label(label("b", 0))
        monitor.query()


def test_a_store_cut_short_is_refused_by_every_command(tmp_path):
    toml, _ = write_logs(tmp_path, 2000)
    streamkpi("run", toml, "--until-end")
    state = tmp_path / "m.db"
    state.write_bytes(cut := state.read_bytes()[:40_000])
    for command in ("run", "query", "rejects"):
        assert "Restore a backup" in streamkpi(command, toml, status=1).stderr
    assert state.read_bytes() == cut


def test_a_backup_taken_beside_a_running_monitor_carries_on(tmp_path):
    toml, expected = write_logs(tmp_path, 2000)
    labels = (tmp_path / "labels.csv").rename(tmp_path / "held back")
    with running(toml):
        wait_until(lambda: stored_count(toml))
        sql(tmp_path / "m.db", f"VACUUM INTO '{tmp_path / 'backup'}'")
    for file in tmp_path.glob("m.db*"):
        file.unlink()
    (tmp_path / "backup").rename(tmp_path / "m.db")
    labels.rename(tmp_path / "labels.csv")
    streamkpi("run", toml, "--until-end")
    assert_equals_join(stored(toml), "binary", *expected, [])
