"""Paths, batches of rows, keys and headers."""

import base64
import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest

from streamkpi import ConfigError, Monitor, report
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.data import ROOT
from support.files import written
from support.records import as_jsonl, predictions
from support.stores import rejects
from support.topics import produce, produce_whole

RECORDS = predictions(120)
KEYS = {"window": "1h", "segments": ["country"]}
CLEAN = report(RECORDS, **KEYS).to_dict()
LOTS = [RECORDS[at : at + 6] for at in range(0, 120, 6)]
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


def test_fields_from_keys_and_headers_on_a_shared_topic(broker, topic):
    def message(record):
        headers = [("model", b"fraud"), ("x.time", record["timestamp"].encode())]
        return (
            record | {"timestamp": 0, "unused": float("nan")},
            record["country"].encode(),
            headers,
        )

    others = [(b"\0\0\0\0\1avro", None, [("model", b"churn")])] * 30
    produce_whole(broker, topic, [*others, *map(message, RECORDS), (b"?", b"\xff", [])])
    result = report(
        broker.url(topic),
        window="1h",
        segments=["@key"],
        fields={"timestamp": "@headers.x.time"},
        predictions={"where": {"@headers.model": "fraud"}},
    ).to_dict()
    assert result["events"] == CLEAN["events"] | {"read": 151, "filtered": 31}
    assert_close(result["windows"], CLEAN["windows"])
    assert [s["segment"]["@key"] for s in result["segments"]] == [
        s["segment"]["country"] for s in CLEAN["segments"]
    ]


def test_binary_keys_stay_apart_as_ids(broker, topic, label_topic):
    for name, field in ((topic, "y_score"), (label_topic, "y_true")):
        messages = (({field: r[field]}, at.to_bytes(8), []) for at, r in enumerate(RECORDS))
        produce_whole(broker, name, messages)
    result = report(broker.url(topic), labels=broker.url(label_topic), fields={"id": "@key"})
    assert_close(result.to_dict()["metrics"], CLEAN["metrics"])


def run_example(name, folder, **addresses):
    toml = folder / f"{name}.toml"
    shutil.copy(ROOT / "examples" / toml.name, toml)
    for topic, url in addresses.items():
        toml.write_text(toml.read_text().replace(f"kafka://127.0.0.1:9092/{topic}", url))
    assert "WARNING" not in streamkpi("run", toml, "--until-end").stderr
    result = streamkpi_json("query", toml)
    assert_close(result["metrics"], CLEAN["metrics"])
    assert_close(*([w["metrics"] for w in each["windows"]] for each in (result, CLEAN)))
    return result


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


def test_the_kserve_example(broker, topic, label_topic, tmp_path):
    def event(kind, service, at, body):
        attributes = {
            "ce_id": f"r{at}",
            "ce_type": f"org.kubeflow.serving.inference.{kind}",
            "ce_time": LOTS[at][0]["timestamp"],
            "ce_inferenceservicename": service,
        }
        return body, None, [(name, text.encode()) for name, text in attributes.items()]

    events, labels = [], []
    for at, rows in enumerate(LOTS):
        events += [
            event("request", "fraud", at, {"instances": [[1, 2]] * 6}),
            event("response", "fraud", at, {"predictions": [row["y_score"] for row in rows]}),
            event("response", "churn", at, {"predictions": [0.5]}),
        ]
        labels += (
            {"request_id": f"r{at}", "row": n, "y_true": row["y_true"]}
            for n, row in enumerate(rows)
        )
    produce_whole(broker, topic, events)
    produce(broker, label_topic, labels)
    addresses = {"inference-log": broker.url(topic), "labels": broker.url(label_topic)}
    assert run_example("kserve", tmp_path, **addresses)["events"]["filtered"] == 40
