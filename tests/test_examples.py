"""The examples, and the Python and TOML in the manual, all run."""

import re
import subprocess
import sys

import pytest

from streamkpi.monitor.config import read_toml
from support.commands import streamkpi, streamkpi_json
from support.data import ROOT
from support.records import as_csv, predictions

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=120)


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


def test_accumulators():
    assert "1,000,000 events" in run_example("accumulators.py")


def test_web_service():
    output = run_example("web_service.py")
    assert "Binary model, 400 events" in output
    assert re.search(r"^phone +\d+", output, re.M)


def test_workers(broker, topic, tmp_path):
    run_example("workers.py", broker.address, topic)
    text = (ROOT / "examples" / "fraud.toml").read_text()
    toml = tmp_path / "fraud.toml"
    toml.write_text(text.replace("kafka://127.0.0.1:9092/predictions", broker.url(topic)))
    streamkpi("run", toml, "--until-end")
    result = streamkpi_json("query", toml)
    assert (result["metrics"]["count"], len(result["segments"])) == (6000, 3)


@pytest.mark.parametrize("code", blocks("python"))
def test_python_in_the_manual(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "predictions.csv").write_text(as_csv(predictions(100)))
    exec(code, {})


@pytest.mark.parametrize("text", blocks("toml"))
def test_toml_in_the_manual(text, tmp_path):
    (tmp_path / "m.toml").write_text(text)
    assert read_toml(tmp_path / "m.toml")["state"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_manual(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
