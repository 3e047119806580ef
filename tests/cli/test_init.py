"""`init` for one model of several, and for a store that must not grow for ever."""

import re
import tomllib

import pandas as pd

from support.alerts import stream
from support.commands import streamkpi, streamkpi_json


def started(folder, *arguments):
    streamkpi("init", *arguments, "--output", "m.toml", cwd=folder)
    streamkpi("run", folder / "m.toml", "--until-end")
    toml = folder / "m.toml"
    return tomllib.loads(toml.read_text()), streamkpi_json("query", toml)


def test_where_looks_at_one_model_and_writes_its_filter(tmp_path):
    prices = stream(30).assign(y_true=lambda x: x.id * 1.5, y_pred=lambda x: x.id * 1.4)
    prices = prices.drop(columns="y_score").assign(**{"model name": "price"})
    log = pd.concat([prices, stream(2).assign(**{"model name": 'fraud "2"', "version": "7"})])
    log.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    filters = "--where", 'model name=fraud "2"', "--where", "version=7"
    keys, result = started(tmp_path, "log.jsonl", *filters)
    assert keys["predictions"]["where"] == {"model name": 'fraud "2"', "version": "7"}
    assert (keys["task"], keys["segments"], keys["retention"]) == ("binary", ["country"], "90d")
    assert (result["metrics"]["count"], result["events"]["filtered"]) == (200, 3000)


def test_a_filter_that_finds_nothing_is_named(tmp_path):
    stream(1).to_csv(path := tmp_path / "log.csv", index=False)
    assert "with country=FR" in streamkpi("init", path, "--where", "country=FR", status=1).stderr
    assert "FIELD=VALUE" in streamkpi("init", path, "--where", "country", status=2).stderr


def test_separate_labels_get_a_wait(tmp_path):
    log = stream(3).rename(columns={"y_true": "label", "id": "request_id"})
    log.drop(columns="label").to_csv(tmp_path / "log.csv", index=False)
    log[["request_id", "label"]].to_csv(tmp_path / "labels.csv", index=False)
    keys, result = started(tmp_path, "log.csv", "--labels", "labels.csv")
    assert keys["labels"] == {"source": "labels.csv", "wait": "14d"}
    assert result["events"]["matched"] == 300
    assert '# wait = "14d"' in streamkpi("init", tmp_path / "log.csv").stdout


def test_the_commented_tables_are_valid_once_uncommented(tmp_path, monkeypatch):
    stream(1).to_csv(tmp_path / "log.csv", index=False)
    stream(2).to_parquet(tmp_path / "validation.parquet")
    text = streamkpi("init", "log.csv", cwd=tmp_path).stdout
    text = re.sub(r"(?m)^# (?=\[|\w+ = [^\n]*$)(?!y_pred)", "", text)
    assert {"labels", "reference", "notify", "serve"} <= tomllib.loads(text).keys()
    (tmp_path / "m.toml").write_text(text)
    monkeypatch.setenv("SLACK_URL", "http://127.0.0.1/slack")
    assert "is valid" in streamkpi("validate", tmp_path / "m.toml").stdout
