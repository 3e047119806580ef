"""Paths into a message, and batches of rows in one."""

import base64
import json

import pandas as pd
import pyarrow as pa
import pytest

from streamkpi import ConfigError, Monitor, report
from support.compare import assert_close
from support.files import written
from support.messages import CLEAN, KEYS, LOTS, RECORDS, run_example
from support.records import as_jsonl
from support.stores import rejects

FORMS = ["records", "monitor", "jsonl", "parquet", "pandas"]


def result_of(records, form, folder, **keys):
    if form == "monitor":
        with Monitor(**keys) as monitor:
            monitor.consume(iter(records))
        return monitor.query().to_dict()
    sources = {
        "records": lambda: records,
        "jsonl": lambda: written(folder, as_jsonl(records)),
        "parquet": lambda: written(folder, pd.DataFrame(records).to_parquet()),
        "pandas": lambda: pd.DataFrame(records),
        "csv": lambda: written(folder, pd.DataFrame(records).to_csv()),
    }
    return report(sources[form](), **keys).to_dict()


def in_base64(text):
    return {"data": base64.b64encode(text.encode()).decode(), "encoding": "BASE64"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("path", "wrap"),
    [
        ("out[1]", lambda p: [1 - p, p]),
        ("out.1", lambda p: [1 - p, p]),
        ("out[-1].p", lambda p: [{"p": 0.0}, {"p": p}]),
        ("out.a[0][1]", lambda p: {"a": [[0.0, p]]}),
        ('out["a.b[|]"].p', lambda p: {"a.b[|]": {"p": p}}),
        ("out.a.b", lambda p: {"a.b": p}),
        ("out.new | out.old", lambda p: {"new" if p < 0.5 else "old": p}),
        ("out.p[0]", lambda p: json.dumps({"p": [p]})),
        ("out[2]", lambda p: f'1,"a,b", {p}\n'),
        ("out.data.p", lambda p: in_base64(json.dumps({"p": p}))),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_path_reaches_the_value(tmp_path, form, path, wrap):
    records = [record | {"y_score": 0.5, "out": wrap(record["y_score"])} for record in RECORDS]
    assert_close(result_of(records, form, tmp_path, fields={"y_score": path}, **KEYS), CLEAN)


def test_a_path_reaches_into_a_cell_but_a_column_of_that_name_wins(tmp_path):
    records = [record | {"out": json.dumps([0, record["y_score"]])} for record in RECORDS]
    keys = KEYS | {"fields": {"y_score": "out[1]"}}
    assert_close(result_of(records, "csv", tmp_path, **keys), CLEAN)
    records = [record | {"out": "[0, 0]", "out[1]": record["y_score"]} for record in RECORDS]
    assert_close(result_of(records, "csv", tmp_path, **keys), CLEAN)


def test_a_wrong_nested_name_in_a_table_is_refused():
    table = pa.Table.from_pylist([{"y_true": 1, "out": {"score": 0.5}}])
    with pytest.raises(ConfigError, match=r"did you mean 'out\.score'"):
        report(table, fields={"y_score": "out.scor"})


def test_a_key_that_no_message_has_gets_a_warning(tmp_path, caplog):
    result_of([{"y_true": 1, "out": {"p1": 0.5}}], "jsonl", tmp_path, fields={"y_score": "out.p"})
    assert "'out.p' for y_score (did you mean 'out.p1'?). They have 'y_true', 'out'" in caplog.text


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", ["rows", "columns", "batches of batches"])
def test_one_message_holds_a_batch(tmp_path, form, shape):
    def message(rows):
        inner = {
            "rows": rows,
            "columns": pd.DataFrame(rows).to_dict("list"),
            "batches of batches": [rows[:2], rows[2:]],
        }
        return {"timestamp": rows[0]["timestamp"], "in": inner[shape]}

    path = {"rows": "in[*].{}", "columns": "in.{}[*]", "batches of batches": "in[*][*].{}"}[shape]
    fields = {role: path.format(role) for role in ("y_true", "y_score")}
    keys = {"window": "1h", "fields": fields, "segments": [path.format("country")]}
    result = result_of(list(map(message, LOTS)), form, tmp_path, **keys)
    assert_close(result | {"segments": 0}, CLEAN | {"segments": 0})
    assert_close(*([s["metrics"] for s in each["segments"]] for each in (result, CLEAN)))


def test_a_bad_row_or_batch_costs_only_itself(tmp_path):
    messages = [
        {"t": [1, 0, 1], "p": [0.9, "high", 0.8]},
        {"t": [1, 0], "p": [0.9]},
        {"t": [], "p": []},
        {"t": [1], "p": 0.9},
        {"t": [0], "p": "0.1\n"},
    ]
    fields = {"y_true": "t[*]", "y_score": "p[*]"}
    with Monitor(state=tmp_path / "s.db", fields=fields) as monitor:
        monitor.consume(path := written(tmp_path, as_jsonl(messages)))
    assert monitor.query().to_dict()["metrics"]["count"] == 3
    assert [each[:2] for each in rejects(monitor.config)] == [
        (f"{path}, line 1, item 2", "y_score must be a number, got 'high'"),
        (
            f"{path}, line 2",
            "the lists of a batch must be equally long, but t[*] has 2, p[*] has 1",
        ),
        (f"{path}, line 4, item 1", "y_score and y_pred are both missing"),
    ]


def test_one_cell_is_never_taken_from_several_lines():
    result = report([{"y_true": 1, "out": "0.9\n0.1"}], fields={"y_score": "out[0]"}).to_dict()
    assert result["events"]["rejected"] == 1


def test_the_sagemaker_example(tmp_path):
    captures, truths = [], []
    for at, record in enumerate(RECORDS):
        as_json = json.dumps({"score": record["y_score"]})
        output = [
            {"data": f"{record['y_score']}\n", "encoding": "CSV"},
            {"data": as_json, "encoding": "JSON"},
            in_base64(as_json),
            in_base64(str(record["y_score"])),
        ][at % 4]
        metadata = {"eventId": f"e{at}", "inferenceTime": record["timestamp"][:19] + "Z"}
        metadata |= {"inferenceId": f"i{at}"} if at % 3 else {}
        data = {"endpointInput": {"mode": "INPUT", "data": "1,2"}, "endpointOutput": output}
        captures.append({"captureData": data, "eventMetadata": metadata, "eventVersion": "0"})
        truths.append(
            {
                "groundTruthData": {"data": str(record["y_true"]), "encoding": "CSV"},
                "eventMetadata": {"eventId": metadata.get("inferenceId", f"e{at}")},
                "eventVersion": "0",
            }
        )
    for kind, records in (("capture/fraud/AllTraffic", captures), ("ground-truth", truths)):
        for hour in (0, 1):
            (folder := tmp_path / kind / f"2024/03/01/0{hour}").mkdir(parents=True)
            written(folder, as_jsonl(records[60 * hour :][:60]), f"{hour}.jsonl")
    run_example("sagemaker", tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        lambda rows: ",".join(str(row["y_score"]) for row in rows),
        lambda rows: "".join(f"{row['y_score']}\n" for row in rows),
        lambda rows: "".join(f"{row['y_score'] > 0.5:d},{row['y_score']}\n" for row in rows),
        lambda rows: "\n".join(f"{row['y_score'] > 0.5:.1f},{row['y_score']}" for row in rows),
        lambda rows: json.dumps({"predictions": [{"score": row["y_score"]} for row in rows]}),
        lambda rows: json.dumps({"predictions": [row["y_score"] for row in rows]}),
        lambda rows: as_jsonl([{"score": row["y_score"]} for row in rows]),
        lambda rows: "".join(
            f'''1,0.99,"['1', '0']","{[row["y_score"], 1 - row["y_score"]]}"\n''' for row in rows
        ),
    ],
    ids=["commas", "lines", "autopilot", "float labels", "json", "bare", "jsonl", "all keys"],
)
@pytest.mark.parametrize("size", [1, 2])
def test_the_sagemaker_example_reads_every_row_of_a_batch(tmp_path, write, size):
    captures, truths = [], []
    for at in range(0, len(RECORDS), size):
        rows, metadata = RECORDS[at : at + size], {"eventId": f"e{at}"}
        output = {"endpointOutput": in_base64(write(rows))}
        time = {"inferenceTime": rows[0]["timestamp"]}
        captures.append({"captureData": output, "eventMetadata": metadata | time})
        labels = ",".join(str(row["y_true"]) for row in rows)
        truths.append({"groundTruthData": {"data": labels}, "eventMetadata": metadata})
    for kind, records in (("capture", captures), ("ground-truth", truths)):
        (tmp_path / kind).mkdir()
        written(tmp_path / kind, as_jsonl(records), "0.jsonl")
    run_example("sagemaker", tmp_path)


@pytest.mark.parametrize("count", [3, 100])
def test_a_flat_tensor_has_the_rows_of_its_shape(tmp_path, count):
    tensor = {"shape": [2, 3], "data": [0.7, 0.2, 0.1, 0.1, 0.5, 0.4]}
    records = written(tmp_path, as_jsonl([{"labels": [0, 2], "outputs": [tensor]}] * count))
    fields = {"y_true": "labels[*]", "y_score": "outputs[0].@rows[*]"}
    metrics = report(records, task="multiclass", fields=fields).to_dict()["metrics"]
    assert (metrics["count"], metrics["accuracy"]) == (2 * count, 0.5)


@pytest.mark.parametrize(
    ("output", "brier"), [("1.0,0.1", 0.005), ("0.0,0.9", 0.905), ("0.1,0.9\n0.8,0.2", 0.025)]
)
def test_two_rows_of_csv_stay_two(output, brier):
    fields = {"y_true": "labels[*]", "y_score": "out.@rows[*]"}
    result = report([{"labels": [1, 0], "out": output}], task="binary", fields=fields).to_dict()
    assert (result["metrics"]["count"], result["metrics"]["brier"]) == (2, pytest.approx(brier))
