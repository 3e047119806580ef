"""The files in examples/deploy/, and the backup script of the operations guide."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from streamkpi import Monitor, MonitorReader, StoreError
from support.commands import streamkpi_json, wait_until
from support.data import ROOT
from support.records import as_csv, predictions

UNIT = ROOT / "examples" / "deploy" / "streamkpi.service"
GUIDE = (ROOT / "docs" / "guides" / "operations.md").read_text()
FOLDER = "/var/lib/streamkpi"


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return path


def settings(key):
    return re.findall(rf"(?m)^{key}=(.*)", UNIT.read_text())


def verify(unit):
    """The exit status, and what it says of this unit: a misspelt key is only a warning."""
    command = [program("systemd-analyze"), "verify", unit]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return done.returncode, [x for x in done.stderr.splitlines() if unit.name in x]


@pytest.mark.external
def test_systemd_accepts_the_unit(tmp_path):
    assert verify(UNIT) == (0, [])
    (misspelt := tmp_path / UNIT.name).write_text(UNIT.read_text().replace("KillMode", "KilMode"))
    assert "KilMode" in verify(misspelt)[1][0]


@pytest.mark.slow
def test_the_units_commands_start_reload_and_stop_a_fleet(tmp_path):
    def commands(key):
        return [shlex.split(line.replace(FOLDER, str(tmp_path))) for line in settings(key)]

    def add(name):
        (tmp_path / f"{name}.toml").write_text('extends = "_common.toml"')

    def has_counted(name):
        try:
            return (
                MonitorReader(tmp_path / f"{name}.toml").query().summary["metrics"]["count"] == 50
            )
        except StoreError:  # it has no store yet
            return False

    def reload():
        for command in commands("ExecReload"):
            if status := subprocess.run(command, env=environment).returncode:
                return status
        return 0

    (tmp_path / "p.csv").write_text(as_csv(predictions(50)))
    (tmp_path / "_common.toml").write_text('predictions.source = "p.csv"')
    add("fraud")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    with subprocess.Popen(commands("ExecStart")[0], env=environment) as service:
        try:
            environment["MAINPID"] = str(service.pid)
            wait_until(lambda: "run" in psutil.Process(service.pid).cmdline())  # past the trap
            service.send_signal(signal.SIGHUP)  # while Python starts
            wait_until(lambda: has_counted("fraud"))
            (tmp_path / "churn.toml").write_text('window = "soon"')
            assert reload() == 2
            add("churn")
            assert reload() == 0
            wait_until(lambda: has_counted("churn"))
            service.terminate()
            assert service.wait(30) == 0
        finally:
            service.kill()


def test_the_dockerfile_copies_files_that_exist_and_runs_what_the_unit_does():
    text = UNIT.with_name("Dockerfile").read_text()
    sources = [x for line in re.findall(r"(?m)^COPY (\w.*)", text) for x in line.split()[:-1]]
    assert "pyproject.toml" in sources
    assert [name for name in sources if not (ROOT / name).exists()] == []
    entry, arguments = map(json.loads, re.findall(r"(?m)^(?:ENTRYPOINT|CMD) (.*)", text))
    (start,) = settings("ExecStart")
    assert shlex.split(start)[-1].partition("exec ")[2].split() == [*entry, *arguments]


@pytest.mark.external
def test_the_guide_backs_up_stores_that_are_in_use_and_at_rest(tmp_path):
    program("sqlite3")
    (folder := tmp_path / "fleet").mkdir()
    (script,) = re.findall(r"(?s)```sh\n(.*?)```", GUIDE)
    script = script.replace(FOLDER, str(folder)).replace("/var/backups", str(tmp_path))
    with Monitor(state=folder / "churn.db") as stopped:
        stopped.consume(predictions(20))
    with Monitor(state=folder / "fraud.db") as monitor:
        monitor.consume(predictions(50))
        expected = monitor.query().to_dict()
        for name in ("churn", "fraud"):
            (folder / f"{name}.toml").write_text('task = "binary"')
        subprocess.run(["sh", "-c", script], check=True)
    (backup,) = (tmp_path / "streamkpi").iterdir()
    assert streamkpi_json("query", backup / "fraud.toml")["windows"] == expected["windows"]
    assert streamkpi_json("query", backup / "churn.toml")["metrics"]["count"] == 20
