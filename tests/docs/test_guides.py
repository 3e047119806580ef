"""The README's first screen and the guides, each followed from its first line to its last."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from broker import free_ports
from streamkpi import MonitorReader, StoreError
from support.commands import running, streamkpi, streamkpi_json, wait_until
from support.data import ROOT
from support.manual import page_named, run_example
from support.records import predictions

# The tests run in the environment that these build, and have a broker of their own.
SET_UP = {"make demo", "make kafka", ". .venv/bin/activate"}


class Newcomer(ExitStack):
    """Runs a page's commands, saves its TOML, and looks for its text in what was printed."""

    def __init__(self, checkout, monkeypatch):
        super().__init__()
        self.checkout, self.monkeypatch = checkout, monkeypatch
        self.output, self.received = "", checkout / "received.txt"
        self.received.touch()

    def follow(self, page, *, exact=True):
        for language, block in re.findall(r"(?s)```(sh|toml|text)\n(.*?)```", page):
            if language == "toml":
                with Path("fraud.toml").open("a") as file:
                    file.write(block)
            elif language == "sh":
                for line in block.splitlines():
                    self.enter(shlex.split(line, comments=True))
            else:
                printed = self.output + self.received.read_text()
                for line in block.splitlines():
                    assert (line in printed) if exact else (shape(line) in shape(printed))

    def enter(self, words):
        match words:
            case _ if " ".join(words) in SET_UP:
                pass
            case ["mkdir", "-p", folder, "&&", "cd", same] if folder == same:
                Path(folder).mkdir(parents=True)
                self.monkeypatch.chdir(folder)
            case ["export", assignment]:
                self.monkeypatch.setenv(*assignment.split("="))
            case ["python3", "examples/receiver.py", _]:
                self.start_receiver(words[1:])
            case ["python", *arguments]:
                command = [sys.executable, *arguments]
                self.output = subprocess.check_output(command, text=True, timeout=120)
            case ["streamkpi", "run", toml]:
                self.start_monitor(Path(toml).resolve())
            case ["streamkpi", *arguments]:
                done = streamkpi(*arguments)
                self.output = done.stdout + done.stderr
            case _:
                pytest.fail(f"this test does not know the command {words}")

    def start_receiver(self, arguments):
        with self.received.open("w") as file:
            process = subprocess.Popen([sys.executable, *arguments], stdout=file, cwd=self.checkout)
        self.enter_context(process)
        self.callback(process.kill)
        wait_until(lambda: "Listening" in self.received.read_text())

    def start_monitor(self, toml):
        """Returns once it has read the records that the last command wrote."""
        written = sum(map(int, re.findall(r"Wrote (\d+)", self.output.replace(",", ""))))
        self.enter_context(running(toml))
        wait_until(lambda: has_caught_up(toml, written))


def has_caught_up(toml, written):
    """Whether it has read every record, and waits for labels only in the last few hours."""
    try:
        summary = MonitorReader(toml).query().summary
    except StoreError:  # it has no store yet
        return False
    return summary["events"]["read"] == written and all(
        window["mature"] for window in summary["windows"][:-5]
    )


def shape(text):
    """Without its numbers, for records that are dated by the clock."""
    return " ".join(re.sub(r"\d([\d.,]*\d)?", "0", text).split())


@pytest.fixture
def newcomer(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("*.db*", "*.csv")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=ignored)
    monkeypatch.chdir(tmp_path)
    with Newcomer(tmp_path, monkeypatch) as reader:
        yield reader


def test_the_readme_leads_to_an_alert(newcomer):
    first_screen = (ROOT / "README.md").read_text().partition("\n## ")[0]
    newcomer.follow(first_screen)
    assert "The alert 'errors' is firing" in newcomer.output
    assert first_screen.count("\n") < 30


def test_the_incident_guide(newcomer):
    guide = page_named("incident.md").read_text()
    newcomer.follow(guide)
    log = pd.read_csv("examples/incident.csv", dtype={"app": str}, index_col="payment_id")
    named = log.loc[re.findall(r"pay-\d+", guide)]
    assert (named.country + named.app).tolist() == ["BR5.2"] * 2
    assert (named.y_true != (named.y_score >= 0.5)).all()


def test_the_first_report(newcomer):
    newcomer.follow(page_named("first-report.md").read_text())
    log = pd.read_csv("incident.csv")
    auc = f"{roc_auc_score(log.y_true, log.y_score):.4f}"
    assert re.search(f"roc_auc +{auc}", newcomer.output)
    assert auc in Path("report.html").read_text()


def snippets(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page_named(page).read_text())


def test_the_ranking_guides_file(newcomer):
    Path("lists.jsonl").write_text(*snippets("ranking.md", "json"))
    assert streamkpi_json("report", "lists.jsonl", "--k", "10")["metrics"]["mrr"] == 1 / 2


def test_the_quantile_guides_file_and_monitor(newcomer):
    Path("forecasts.csv").write_text(*snippets("quantiles.md", "csv"))
    Path("eta.toml").write_text(*snippets("quantiles.md", "toml"))
    streamkpi("run", "eta.toml", "--until-end")
    for command in ("report", "forecasts.csv"), ("query", "eta.toml"):
        metrics = streamkpi_json(*command)["metrics"]
        assert (metrics["mae"], metrics["interval_coverage"]) == (6.5, 0.5)


def labelled_log():
    log = pd.DataFrame(predictions(200)).rename(columns={"y_true": "label", "y_score": "score"})
    return log.assign(request_id=log.index, model=["fraud", "churn"] * 100)


def test_the_fleet_guides_files(newcomer):
    (log := labelled_log()).to_csv("log.csv")
    (common,), (_, own) = snippets("fleet.md", "toml"), snippets("fleet.md", "text")
    Path("models").mkdir()
    common = re.sub(r"kafka://[^\"]*", "../log.csv", common).partition("[serve]")[0]
    Path("models/_common.toml").write_text(common)
    for name in ("fraud", "churn"):
        Path(f"models/{name}.toml").write_text(own.replace("fraud", name))
    streamkpi("validate", "models")
    streamkpi("run", "models", "--until-end")
    for name, rows in log.groupby("model"):
        metrics = streamkpi_json("query", f"models/{name}.toml")["metrics"]
        assert metrics["f1"] == pytest.approx(f1_score(rows.label, rows.score >= 0.8))


def test_the_database_guides_monitor(newcomer):
    log = labelled_log()
    log.drop(columns=["label", "id"], errors="ignore").to_csv("log.csv")
    outcomes = {"id": log.request_id, "churned": log.label, "updated_at": log.timestamp}
    pd.DataFrame(outcomes).to_sql("outcomes", "sqlite:///crm.db")
    toml = re.sub(r"kafka://[^\"]*", "log.csv", *snippets("databases.md", "toml"))
    Path("churn.toml").write_text(re.sub(r"postgresql://[^\"]*", "sqlite:///crm.db", toml))
    streamkpi("run", "churn.toml", "--until-end")
    metrics = streamkpi_json("query", "churn.toml")["metrics"]
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(log.label, log.score))


def test_the_lifecycle_guides_commands(newcomer):
    log = labelled_log()
    Path("logs").mkdir()
    log.drop(columns="label").to_parquet("logs/2024-03.parquet")
    for name in ("labels.csv", "chargebacks.csv"):
        log[["request_id", "label"]].to_csv(name, index=False)
    for block in snippets("lifecycle.md", "text"):
        command = re.sub(r"kafka://\S*", "logs/2024-03.parquet", block.splitlines()[0])
        newcomer.enter(shlex.split(command))
    assert "Loaded 100 predictions, and matched 100 labels." in newcomer.output
    rows, metrics = log[log.model == "fraud"], streamkpi_json("query", "fraud.toml")["metrics"]
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(rows.label, rows.score))


def follow_the_first_monitor(newcomer, guide):
    (port,) = free_ports(1)
    newcomer.follow(guide.replace("9464", str(port)), exact=False)

    run_example("payments.py")  # the same records, but for their times
    log = pd.read_csv("predictions.csv").merge(pd.read_csv("labels.csv"), on="request_id")
    result = streamkpi_json("query", "fraud.toml")
    assert result["metrics"]["count"] == len(log)
    assert result["metrics"]["roc_auc"] == pytest.approx(roc_auc_score(log.label, log.score))
    for path, expected in ("/", "roc_auc"), ("/metrics", 'segment_value="BR"'):
        with urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as answer:
            assert expected in answer.read().decode()


def test_the_first_monitor_on_kafka(newcomer, broker):
    guide = page_named("first-monitor.md").read_text()
    follow_the_first_monitor(newcomer, guide.replace("127.0.0.1:9092", broker.address))


@pytest.mark.slow
def test_the_first_monitor_without_a_broker(newcomer):
    guide = page_named("first-monitor.md").read_text().replace(" 127.0.0.1:9092\n", "\n")
    follow_the_first_monitor(newcomer, re.sub(r"kafka://[\d.:]+/(\w+)", r"\1.csv", guide))


@pytest.mark.slow
def test_the_first_alert(newcomer, receiver):
    (port,) = free_ports(1)
    guide = page_named("first-alert.md").read_text().replace("8080", str(port))
    newcomer.follow(guide.replace("http://127.0.0.1:9093", receiver.url), exact=False)

    received, rules = newcomer.received.read_text(), ["auc-floor", "loss"]
    assert sorted(re.findall(r'"name": "(.*)"', received)) == rules
    assert sorted(re.findall(r'"text": "FIRING: (\S+)', received)) == rules
    assert {x["labels"]["alertname"] for body in receiver.taken for x in body} == set(rules)
