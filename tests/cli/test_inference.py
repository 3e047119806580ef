"""Schema inference: `report` without a configuration, and `init`."""

import gzip
import os
import re
import threading
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.metrics.task import TASKS
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.files import written
from support.records import as_csv, as_jsonl, predictions

RECORDS = predictions(200)
FRAME = pd.DataFrame(RECORDS)
TRUTH, SCORE = FRAME.y_true, FRAME.y_score
DECIDED = (SCORE >= 0.5).astype(int)
PETS = (SCORE * 3).astype(int).map({0: "cat", 1: "dog", 2: "eel"})
SETS = PETS.map(lambda pet: [pet])
CHANCES = SCORE.map(lambda p: {"cat": p, "dog": 1 - p})
BY_CLASS = SCORE.map(lambda p: [{"label": 1, "prob": p}, {"label": 0, "prob": 1 - p}])

# The columns, and the keys that say the same.
CASES = {
    "label, score": ({"label": TRUTH, "score": SCORE}, "binary", {"y_score": "score"}),
    "capitals": ({"Target": TRUTH > 0, "yPredProba": SCORE}, "binary", {"y_score": "yPredProba"}),
    "hard labels": ({"label": TRUTH, "prediction": DECIDED}, "binary", {"y_pred": "prediction"}),
    "a score by another name": (
        {"label": TRUTH, "prediction": SCORE},
        "binary",
        {"y_score": "prediction"},
    ),
    "a score as y_pred": (
        {"label": TRUTH, "y_pred": SCORE},
        "binary",
        {"y_score": "y_pred", "y_pred": ""},
    ),
    "both": (
        {"label": TRUTH, "pred": (SCORE > 0.8).astype(int), "prob": SCORE},
        "binary",
        {"y_pred": "pred", "y_score": "prob"},
    ),
    "a confidence": (
        {"label": TRUTH, "pred": DECIDED, "score": 0.5 + abs(SCORE - 0.5)},
        "binary",
        {"y_pred": "pred"},
    ),
    "PyCaret": (
        {"target": TRUTH, "prediction_label": DECIDED, "prediction_score": 0.5 + abs(SCORE - 0.5)},
        "binary",
        {"y_pred": "prediction_label"},
    ),
    "classes": (
        {"label": PETS[::-1].values, "pred": PETS, "score": SCORE},
        "multiclass",
        {"y_pred": "pred"},
    ),
    "probabilities": ({"label": PETS, "probs": CHANCES}, "multiclass", {"y_score": "probs"}),
    "sets": (
        {"labels": SETS, "predicted": SETS[::-1].values},
        "multilabel",
        {"y_pred": "predicted"},
    ),
    "quantities": (
        {"actual": (SCORE * 50).round(), "forecast": SCORE * 49},
        "regression",
        {"y_pred": "forecast"},
    ),
}


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "pandas", "generator"])
@pytest.mark.parametrize("case", CASES)
def test_the_task_and_the_columns_are_found_and_named(tmp_path, caplog, form, case):
    columns, task, fields = CASES[case]
    frame, fields = pd.DataFrame(columns), fields | {"y_true": next(iter(columns))}
    source = {
        "csv": lambda: written(tmp_path, "Exported today\n" + frame.to_csv()),
        "jsonl": lambda: written(tmp_path, as_jsonl(frame.to_dict("records"))),
        "parquet": lambda: written(tmp_path, frame.to_parquet()),
        "pandas": lambda: frame,
        "generator": lambda: iter(frame.to_dict("records")),
    }[form]()
    expected = report(frame, task=task, fields=fields).to_dict()
    assert (expected["metrics"]["count"], caplog.text) == (200, "")
    assert_close(report(source).to_dict(), expected)
    logged = dict(re.findall(r"(\w+) = '(\w*)'", caplog.text))
    assert logged == fields | ({} if task == "binary" else {"task": task})


def test_default_names_win_over_aliases_and_are_not_logged(caplog):
    result = report(FRAME.assign(label=0, target=1, prediction=1, score=0.5, time=0), window="1h")
    assert_close(result.to_dict(), report(RECORDS, window="1h").to_dict())
    assert not caplog.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": TRUTH, "target": TRUTH, "score": SCORE}, "'label' and 'target'.*--y-true"),
        ({"label": TRUTH, "prob": SCORE, "score": SCORE}, "'prob' and 'score'.*--y-score"),
        ({"label": TRUTH, "pred": SCORE, "score": SCORE}, "'pred' and 'score'.*--y-score"),
        ({"label": TRUTH * 5, "pred": DECIDED * 3}, "multiclass and regression.*--task"),
        ({"label": TRUTH - DECIDED, "pred": DECIDED}, "multiclass and regression"),
        ({"label": TRUTH, "pred": SCORE * 9 - 4}, "binary and regression"),
        (
            {"label": SCORE.map("EUR {:.2f}".format), "pred": "EUR 0.50"},
            "multiclass and regression",
        ),
        ({"y_true": [list("abca")], "y_pred": [list("bcac")]}, r"--y-true 'y_true\[\*\]'"),
        ({"churn": TRUTH, "output": BY_CLASS}, r"'output\[\*\]' .* the classes of one"),
        ({"label": TRUTH, "output": SCORE}, "no column 'y_score'.* It has 'label', 'output'"),
    ],
)
def test_an_ambiguous_schema_is_refused_with_the_flag_to_give(columns, message):
    frame = pd.DataFrame(columns)
    with pytest.raises(ConfigError, match=message):
        report(frame.to_dict("records") if "[" in message else frame)


@pytest.mark.parametrize(
    ("columns", "count", "message"),
    [
        ({"label": TRUTH, "score": 0.5 + abs(SCORE - 0.5)}, 200, "'score' is never below 0.5"),
        ({"label": TRUTH, "probs": SCORE.map(lambda p: [0, 0, 1])}, 0, "as in probability[1]"),
        ({"label": ["{a,b}"] * 2, "pred": "[1 0 1]"}, 0, "must be a list of labels"),
    ],
)
def test_a_doubtful_column_gets_a_warning(caplog, columns, count, message):
    assert report(pd.DataFrame(columns)).to_dict()["metrics"]["count"] == count
    assert message in caplog.text


def test_a_batch_of_predictions_is_found():
    rows = [{"label": r["y_true"], "score": r["y_score"]} for r in RECORDS]
    result = report([{"rows": rows[at : at + 2]} for at in range(0, 200, 2)])
    assert_close(result.to_dict(), report(RECORDS).to_dict())


@pytest.mark.parametrize("like", ["regression", "binary"])
def test_the_fields_are_found_for_a_named_task_that_is_not_built_in(tmp_path, monkeypatch, like):
    monkeypatch.setitem(TASKS, "custom", replace(TASKS[like], name="custom"))
    path = written(tmp_path, pd.DataFrame({"label": TRUTH, "prediction": SCORE}).to_csv())
    custom, built_in = (
        tomllib.loads(streamkpi("init", path, "--task", task).stdout) for task in ("custom", like)
    )
    assert custom == built_in | {"task": "custom"}
    role = "y_score" if like == "binary" else "y_pred"
    assert custom["fields"] == {"y_true": "label", role: "prediction"}


def test_init_does_not_guess_the_positive_label(tmp_path):
    path = written(tmp_path, "label,score\nspam,0.9\nham,0.2\n")
    with pytest.raises(ConfigError, match="positive"):
        monitored(written(tmp_path, streamkpi("init", path).stdout, "m.toml"))


def test_nested_fields_times_and_labels_that_come_apart(tmp_path):
    made = [
        {"request_id": at, "meta": {"time": r["timestamp"]}, "out": {"score": r["y_score"]}}
        for at, r in enumerate(RECORDS)
    ]
    labels = [{"request_id": at, "label": r["y_true"]} for at, r in enumerate(RECORDS)]
    paths = written(tmp_path, as_jsonl(made)), written(tmp_path, as_csv(labels), "labels")
    result = streamkpi_json("report", paths[0], "--labels", paths[1], "--window", "1h")
    clean = report(RECORDS, window="1h").to_dict()
    assert_close(*([w["metrics"] for w in each["windows"]] for each in (result, clean)))


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "parquet"])
def test_sampling_loses_no_record_of_a_pipe(tmp_path, kind):
    frame = pd.DataFrame(predictions(30_000)).rename(columns={"y_true": "label"})
    data = frame.to_parquet() if kind == "parquet" else frame.to_csv().encode()
    path = written(tmp_path, gzip.compress(data) if kind == "csv.gz" else data)
    expected = report(frame).to_dict()
    with path.open("rb") as file:
        assert_close(streamkpi_json("report", "-", stdin=file), expected)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    assert_close(report(pipe).to_dict(), expected)


def test_sampling_loses_no_record_of_an_iterator():
    def reusing():
        record = {"out": {}}
        for each in records:
            record["label"], record["out"]["score"] = each["y_true"], each["y_score"]
            yield record

    records = predictions(9000)
    table, expected = pa.Table.from_pylist(records), report(records).to_dict()
    assert_close(report(reusing()).to_dict(), expected)
    assert_close(report(table.to_reader(max_chunksize=700)).to_dict(), expected)


def test_rules_are_checked_against_the_inferred_task():
    records = [{"y_true": at + 0.5, "y_pred": at + 0.25} for at in range(50)]
    rule = {"name": "error", "metric": "mae", "above": 0.1}
    result = report(records, alerts=[rule]).to_dict()
    assert (result["metrics"]["mae"], result["rules"][0]["state"]) == (0.25, "firing")
    with pytest.raises(ConfigError, match="did you mean 'mae'"):
        report(records, alerts=[rule | {"metric": "maee"}])


def test_a_default_label_is_checked_against_the_inferred_task():
    records = [{"id": at, "y_pred": "abc"[at % 3]} for at in range(30)]
    labels = [{"id": 1, "y_true": "b"}, {"id": 2, "y_true": "c"}, {"id": 3, "y_true": "a"}]
    result = report(records, labels={"source": labels, "default": "a"}).to_dict()
    assert (result["task"], result["metrics"]["accuracy"]) == ("multiclass", 12 / 30)


def test_a_configuration_file_is_taken_as_it_is(tmp_path):
    path = written(tmp_path, FRAME.rename(columns={"y_true": "label"}).to_csv())
    done = streamkpi("report", path, "--config", written(tmp_path, "", "m.toml"), status=2)
    assert "has no column 'y_true'" in done.stderr


def monitored(toml):
    with Monitor.from_toml(toml) as monitor:
        monitor.run(until_end=True)
    return monitor.query().to_dict()


def test_init_writes_what_runs_and_keeps_names_as_text(tmp_path):
    odd = 'a "b" \\ ${HOME}\x1b\n[x]'
    frame = FRAME.rename(columns={"y_true": "Label", "y_score": "Score", "country": odd})
    frame["timestamp"] = pd.date_range("2024-03-10", periods=200, freq="h")
    written(tmp_path, frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %R"), "log.csv")
    (tmp_path / "etc").mkdir()
    streamkpi("init", "log.csv", "--output", "etc/m.toml", cwd=tmp_path)
    toml = tmp_path / "etc" / "m.toml"
    keys = tomllib.loads(text := toml.read_text())
    assert (keys["decimal"], keys["date_order"], "\x1b" in text) == (",", "DMY", False)
    assert [rule["name"] for rule in keys["alerts"]] == ["loss", "inputs", "silence"]
    result = monitored(toml)
    assert [rule["state"] for rule in result.pop("rules")] == ["learning", "learning", "ok"]
    assert_close(result, report(frame, window="1h", segments=[odd]).to_dict())
    assert "exists already" in streamkpi("init", "x", "--output", toml, status=2).stderr


def test_init_watches_the_inputs_and_not_what_a_deployment_changes(tmp_path):
    rows = np.arange(len(FRAME))
    frame = FRAME.assign(amount=np.sin(rows), model_version="v1", user_id=rows * 7 % 101, row=rows)
    frame["timestamp"] = pd.date_range("2024-03-10", periods=len(frame), freq="90min")
    keys = tomllib.loads(streamkpi("init", written(tmp_path, frame.to_csv(index=False))).stdout)
    assert (keys["segments"], keys["features"]) == (["country"], ["amount"])
    assert (keys["alerts"][1]["quality"], keys["alerts"][2]["silence"]) == (
        ["prediction", "*"],
        "6h",
    )


def test_init_leaves_open_what_it_cannot_tell(tmp_path):
    path = written(tmp_path, "date,label,prediction\n01/03/2024,3,4\n02/03/2024,5,5\n")
    done = streamkpi("init", path)
    keys = tomllib.loads(done.stdout)
    assert (keys["task"], keys["date_order"]) == ("?", "?")
    assert "fit the tasks multiclass and regression" in done.stderr
    toml = written(tmp_path, done.stdout, "m.toml")
    with pytest.raises(ConfigError, match="task"):
        monitored(toml)
    toml.write_text(done.stdout.replace('"?"', '"regression"', 1).replace('"?"', '"DMY"'))
    assert monitored(toml)["metrics"]["mae"] == 0.5


def test_no_record_is_read_until_init_is_told_the_label(tmp_path):
    draft = streamkpi("init", written(tmp_path, "is_fraud,score\n1,0.9\n0,0.2\n")).stdout
    toml = written(tmp_path, draft, "m.toml")
    with pytest.raises(ConfigError, match=r"fields\.y_true: name the label's field"):
        monitored(toml)
    toml.write_text(draft.replace('"?"', '"is_fraud"'))
    assert monitored(toml)["metrics"]["count"] == 2
