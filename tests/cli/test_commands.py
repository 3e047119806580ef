"""The commands, run as a user runs them."""

import logging
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from streamkpi import report
from support.commands import COMMAND, running, streamkpi, streamkpi_json, wait_until
from support.compare import assert_close
from support.records import as_csv, as_jsonl, at, predictions
from support.stores import stored_count

RECORDS = predictions(300)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(as_csv(RECORDS))
    return tmp_path / "log.csv"


@pytest.fixture
def toml(log):
    path = log.with_name("fraud.toml")
    path.write_text('window = "1h"\nsegments = ["country"]\npredictions.source = "log.csv"\n')
    return path


def on_a_terminal(*arguments, until=None):
    """What the command draws. With `until`, it gets SIGINT once that has been drawn."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    command, drawn = [*COMMAND, *map(str, arguments)], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 2**16):
                drawn += piece
                if until and until.encode() in drawn:
                    process.send_signal(signal.SIGINT)
                    until = None
    os.close(ours)
    assert process.returncode == 0
    return drawn.decode()


def test_report_prints_what_the_library_gives(log, tmp_path):
    flags = [
        "--window",
        "1h",
        "--segment",
        "country",
        "--threshold",
        "0.3",
        "--where",
        "country=DE",
    ]
    expected = report(
        RECORDS,
        window="1h",
        segments=["country"],
        threshold=0.3,
        predictions={"where": {"country": "DE"}},
    )
    assert_close(streamkpi_json("report", log, *flags), expected.to_dict())
    done = streamkpi("report", log, *flags, "--output", tmp_path / "out.txt")
    assert (done.stdout, done.stderr) == ("", "")
    text = (tmp_path / "out.txt").read_text()
    assert text == f"{expected}\n"
    assert re.search(rf"roc_auc +{expected.to_dict()['metrics']['roc_auc']:.4f}", text)


def test_report_reads_several_files_and_standard_input(log):
    result = streamkpi_json("report", log, "-", log.with_name("*.csv"), input=as_jsonl(RECORDS[:7]))
    assert result["metrics"]["count"] == 307


def test_rejects_are_warnings_until_nothing_is_usable():
    some = streamkpi("report", "-", input="y_true,y_score\n1,0.9\n0,high\n")
    assert "standard input, line 3: y_score must be a number, got 'high'" in some.stderr
    assert "Of 2 read: 1 rejected" in some.stdout
    assert (
        "no usable record" in streamkpi("report", "-", input="y_true,y_score\n0,x", status=1).stderr
    )
    assert "no usable record" in streamkpi("report", "-", input="", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("report nothing.csv", 1, "nothing.csv: no such file"),
        ("report log.csv --segment contry", 2, "did you mean 'country'?"),
        ("report log.csv --window 1x", 2, "window: '1x' is not a duration"),
        ("report log.csv --where country", 2, "expected FIELD=VALUE"),
        ("report log.csv --format xml", 2, "xml"),
        ("report l*.csv --output log.csv", 2, "would overwrite"),
        ("report log.csv --output no/such/folder", 1, "cannot write"),
        ("run nothing.toml", 2, "cannot read nothing.toml"),
        ("query fraud.toml", 1, "no monitor has run"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status(toml, arguments, status, message):
    done = streamkpi(*arguments.split(), status=status, cwd=toml.parent)
    assert message in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("command", ["query", "tree"])
def test_the_output_does_not_overwrite_a_monitors_reference(toml, log, command):
    toml.write_text(f'reference.source = "{log.name}"')
    assert "would overwrite" in streamkpi(command, toml, "--output", log, status=2).stderr


def test_query_does_not_overwrite_a_file_that_the_sources_glob_matches(toml, log):
    toml.write_text('predictions.source = "*.csv"')
    streamkpi("run", toml, "--until-end")
    assert "would overwrite" in streamkpi("query", toml, "--output", log, status=2).stderr
    assert log.read_text() == as_csv(RECORDS)


def test_users_text_stays_text_on_a_terminal(tmp_path):
    hostile = "\x1b]0;pwned\x07[red]x[/b]"
    path = tmp_path / "[bold]\x1b[5m.jsonl"
    records = [at(0, timestamp=0, kind=hostile), at(0, timestamp=0, y_true=hostile)]
    path.write_text(as_jsonl(records))
    drawn = on_a_terminal("report", path, "--segment", "kind")
    assert r"\x1b]0;pwned\x07[red]x[/b]" in drawn
    assert "\x1b]0" not in drawn
    assert "\x1b[5m" not in drawn
    assert "2 records" in drawn  # the progress bar


def test_run_then_query_equals_report(toml, log):
    for _ in range(2):
        logged = streamkpi("run", toml, "--until-end").stderr
        assert_close(streamkpi_json("query", toml), streamkpi_json("report", log, "--config", toml))
    assert re.search(r"^\d{4}-.*Z INFO 0 read, 0 rejected.* count=60 accuracy=", logged, re.M)
    assert "\x1b" not in logged
    assert "120 events" in streamkpi("query", toml, "--since", "2h").stdout


def test_run_fails_only_while_its_state_has_no_usable_record(toml, log):
    toml.write_text(toml.read_text() + 'predictions.where = { country = "FR" }')
    assert "300 filtered" in streamkpi("run", toml, "--until-end", status=1).stderr
    for line in ("2024-03-01,1,0.5,FR\n", "junk\n"):
        log.write_text(log.read_text() + line)
        streamkpi("run", toml, "--until-end")


def test_run_draws_a_live_table_on_a_terminal(toml):
    drawn = on_a_terminal("run", toml, until="2024-03-01 04:00")
    assert "300 read, 0 rejected" in drawn
    assert "roc_auc" in drawn


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_checkpoints_and_exits_0_even_while_input_blocks(toml, stop):
    toml.write_text('predictions.source = "-"\n')
    with running(toml, stdin=subprocess.PIPE) as process:
        process.stdin.write(as_csv(RECORDS[:1]).encode())
        process.stdin.flush()
        wait_until(lambda: stored_count(toml) == 1)
        assert "another monitor" in streamkpi("run", toml, status=1).stderr
        # The warning comes when the batch is counted, which is before its checkpoint.
        process.stdin.write((as_csv(RECORDS[1:10], header=False) + "junk\n").encode())
        process.stdin.flush()
        wait_until(lambda: "Rejected" in toml.with_suffix(".log").read_text())
        process.send_signal(stop)
        assert process.wait(30) == 0
    assert stored_count(toml) == 11


def test_the_demo_breaks_a_sensor_and_says_so(tmp_path):
    printed = " ".join(streamkpi("demo", cwd=tmp_path, subprocess_only=True).stdout.split())
    assert "From row 30,000, at 10:00, the demo breaks a sensor" in printed
    assert "F1 was 0.97 before the sensor broke at 10:00, and 0.37 after." in printed
    assert f"is in {tmp_path / 'streamkpi-demo.html'} " in printed
    assert "2 alerts are firing" in (tmp_path / "streamkpi-demo.html").read_text()


def test_rejects_lists_the_latest_with_place_reason_and_text(tmp_path):
    toml = tmp_path / "m.toml"
    toml.write_text('predictions.source = "p.csv"\nlabels.source = "l.jsonl"\n')
    (tmp_path / "p.csv").write_text("id,y_score\n1,0.5\n")
    (tmp_path / "l.jsonl").write_text("")
    streamkpi("run", toml, "--until-end")
    assert streamkpi("rejects", toml).stdout == "No record has been rejected.\n"
    (tmp_path / "l.jsonl").write_text('{"id": 1}\n' * 30 + "{\x1b[2J\n")
    streamkpi("run", toml, "--until-end")
    text = streamkpi("rejects", toml).stdout
    assert "l.jsonl, line 31: not JSON" in text
    assert "    {\\x1b[2J\n\nThe latest 20 of 31 rejected records." in text
    listed = streamkpi_json("rejects", toml, "--limit", 2)
    assert (listed["rejected"], len(listed["rejects"])) == (31, 2)
    assert listed["rejects"][0] == {
        "position": f"{tmp_path / 'l.jsonl'}, line 30",
        "reason": "y_true is missing: name the field in labels.fields.y_true, or set labels.value",
        "text": '{"id": 1}',
    }


def test_report_joins_labels_by_the_named_fields(tmp_path):
    (tmp_path / "p.csv").write_text("shop,order,y_score\na,1,0.9\nb,1,0.8\nb,2,0.1\n")
    labels = '{"shop": "b", "order": 1, "bad": false}\n{"shop": "a", "order": "1", "bad": true}\n'
    flags = ["--labels", "-", "--id", "shop", "--id", "order", "--y-true", "bad"]
    result = streamkpi_json("report", tmp_path / "p.csv", *flags, input=labels)
    assert (result["metrics"]["precision"], result["coverage"]) == (0.5, 2 / 3)
    refused = streamkpi("report", tmp_path / "p.csv", *flags, input='{"id": 1}', status=1)
    assert "no usable label" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("report log.csv", 0),
        ("init log.csv", 0),
        ("rejects fraud.toml", 1),
        ("report log.csv --format xml", 2),
        ("query fraud.toml", 1),
    ],
)
def test_a_command_gives_the_same_in_process_as_in_its_own(toml, log, arguments, status):
    log.write_text(log.read_text() + "junk\n")
    here, apart = (
        streamkpi(*arguments.split(), status=status, cwd=toml.parent, subprocess_only=flag)
        for flag in (False, True)
    )
    assert apart.stdout or apart.stderr
    assert (here.stdout, here.stderr) == (apart.stdout, apart.stderr)


def test_a_command_run_in_process_leaves_the_process_as_it_was(toml):
    def state():
        logger = logging.getLogger("streamkpi")
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, logger.level, [*logger.handlers], Path.cwd(), sys.stdout, sys.stderr

    before, threads = state(), set(threading.enumerate())
    streamkpi("run", toml, "--until-end", cwd=toml.parent)
    assert state() == before
    wait_until(lambda: set(threading.enumerate()) <= threads)
