"""The class tasks through files and stores, and what every report adds."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.metrics.inputs import class_reader
from support import reference
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.records import as_jsonl, at, predictions

CLASSES = ["cat", "dog", "fox"]
KEYS = {"window": "1h", "segments": ["country"]}


def records_of(task):
    generator = np.random.default_rng(0)
    for record in predictions(200):
        if task == "multiclass":
            scores = dict(zip(CLASSES, generator.dirichlet([1, 1, 1]).tolist(), strict=True))
            yield record | {"y_true": str(generator.choice(CLASSES)), "y_score": scores}
        else:
            del record["y_score"]
            sets = [[name for name in CLASSES if generator.random() < 0.4] for _ in range(2)]
            yield record | {"y_true": sets[0], "y_pred": sets[1]}


def source_of(records, form, folder):
    path = folder / "log"
    if form == "jsonl":
        path.write_text(as_jsonl(records))
    elif form == "csv":
        pd.DataFrame(records).to_csv(path)
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    return {"records": records, "pandas": pd.DataFrame(records)}.get(form, path)


FORMS = ["records", "jsonl", "csv", "parquet", "pandas"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("field", "spread"),
    [
        ("y_score", lambda scores: {"y_score": scores}),
        ("cat, dog,fox", lambda scores: scores),
        ("out.cat,out.dog,out.fox", lambda scores: {"out": scores}),
        ("out.p.cat,out.p.dog,out.p.fox", lambda scores: {"out": {"p": scores, "other": 1}}),
        ("y_*", lambda scores: {f"y_{name}": p for name, p in scores.items()}),
        ("P(*)", lambda scores: {f"P({name})": p for name, p in scores.items()}),
    ],
    ids=["mapping", "columns", "members", "deep members", "pattern that fits y_true", "pattern"],
)
def test_every_form_of_class_probabilities(tmp_path, form, field, spread):
    records = list(records_of("multiclass"))
    expected = reference.multiclass(
        *zip(*((r["y_true"], r["y_score"]) for r in records), strict=True)
    )
    for record in records:
        record |= spread(record.pop("y_score"))
    source = source_of(records, form, tmp_path)
    result = report(source, task="multiclass", fields={"y_score": field}, **KEYS).to_dict()
    assert_close(result["metrics"], expected)


def test_listed_columns_that_are_named_after_no_label(tmp_path):
    table = pd.json_normalize(list(records_of("multiclass")))
    table.to_csv(log := tmp_path / "log.csv")
    fields = {"y_score": "y_score.cat,y_score.dog,y_score.fox"}
    with pytest.raises(ConfigError, match=r"scores the classes .'y_score.cat'.* labels are .'cat'"):
        report(log, fields=fields)
    named_so = table.assign(y_true="y_score." + table.y_true)
    accuracy = report(log, fields={"y_score": "y_score.*"}).to_dict()["metrics"]["accuracy"]
    assert report(named_so, fields=fields).to_dict()["metrics"]["accuracy"] == accuracy > 0


def test_maps_and_nested_patterns(tmp_path):
    scores = pa.array([[("a", 0.2), ("b", 0.8)], None], pa.map_(pa.string(), pa.float64()))
    table = pa.table({"y_true": ["b", "a"], "y_pred": [None, "a"], "y_score": scores})
    assert report(table, task="multiclass").to_dict()["metrics"]["accuracy"] == 1
    nested = [{"y_true": "b", "out": {"p_a": 0.2, "p_b": 0.8}}]
    for form in ("records", "jsonl", "parquet", "pandas"):
        source = source_of(nested, form, tmp_path)
        result = report(source, task="multiclass", fields={"y_score": "out.p_*"}).to_dict()
        assert_close(result["metrics"]["log_loss"], -np.log(0.8))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_label_sets(tmp_path, form):
    records = list(records_of("multilabel"))
    expected = reference.multilabel([r["y_true"] for r in records], [r["y_pred"] for r in records])
    records.append(records[0] | {"y_true": None})
    result = report(source_of(records, form, tmp_path), task="multilabel", **KEYS).to_dict()
    assert_close(result["metrics"], expected)
    assert result["events"]["unlabelled"] == 1


@pytest.mark.parametrize("field", ["p_*", "cat,cow", "*_*"])
def test_class_columns_that_are_not_there(field):
    with pytest.raises(ConfigError, match=r"has no column '(p_\*|cow)'|have one \*"):
        report(
            pd.DataFrame({"y_true": ["cat"], "cat": [1.0]}),
            task="multiclass",
            fields={"y_score": field},
        )


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_run_in_steps_then_query_equals_report(tmp_path, task):
    records, log, toml = list(records_of(task)), tmp_path / "log.jsonl", tmp_path / "m.toml"
    toml.write_text(
        f'task = "{task}"\nwindow = "1h"\nsegments = ["country"]\npredictions.source = "log.jsonl"'
    )
    for count in range(7, 200, 7):
        log.write_text(as_jsonl(records[:count]))
        with Monitor.from_toml(toml) as monitor:
            monitor.run(until_end=True)
    log.write_text(as_jsonl(records))
    assert "f1_macro=" in streamkpi("run", toml, "--until-end").stderr
    assert_close(streamkpi_json("query", toml), report(records, task=task, **KEYS).to_dict())


def test_thousands_of_classes_show_the_worst_and_the_commonest_confusions():
    truth = np.arange(6000) % 2000
    predicted = np.where(truth == 7, 8, np.where(np.arange(6000) == 9, 10, truth))
    result = report(pa.table({"y_true": truth, "y_pred": predicted}), task="multiclass")
    confusion = result.to_dict()["confusion"]
    assert (len(confusion["labels"]), len(confusion["cells"])) == (2000, 2001)
    text = str(result)
    assert re.search(r"─\n7 +3 +0\.000.*\n8 +3 ", text)
    assert re.search(r"─\n7 +8 +3\n9 +10 +1\nThe commonest 2 of 2 confusions", text)
    assert len(text.splitlines()) < 60


def test_a_binary_report_equals_the_same_events_as_two_classes():
    records = [each for each in predictions(300) if each["y_score"] != 0.5]  # ties differ
    binary = report(records).to_dict()
    as_two = [r | {"y_score": {0: 1 - r["y_score"], 1: r["y_score"]}} for r in records]
    two = report(as_two, task="multiclass").to_dict()
    errors = binary["probability_errors"]
    assert_close(errors, {name: two["metrics"][name] for name in errors})
    assert_close(binary["classes"], two["classes"])
    assert binary["confusion"] == two["confusion"]


@pytest.mark.parametrize(
    ("task", "events", "warning"),
    [
        (
            "binary",
            [(0, 0.1), (0, 0.2), (1, 0.3)],
            "no better than always answering the majority class '0'",
        ),
        ("binary", [(0, 0.9), (1, 0.1)], "roc_auc is below 0.5"),
        ("binary", [(0, 0), (1, 1)], "Every score is 0 or 1"),
        ("binary", [(0, 0.1)], "A positive label never occurred"),
        ("multiclass", [("a", {"a": 0.6}), ("b", {"a": 0.5, "b": 0.1})], "majority class 'a'"),
        (
            "multiclass",
            [("a", {"a": 0.1, "b": 0.9}), ("b", {"a": 0.9, "b": 0.1})],
            "labels are flipped",
        ),
        ("multiclass", [("a", {"a": 1, "b": 0}), ("b", {"b": 1})], "Every score is 0 or 1"),
        ("multiclass", [("Cat", {"cat": 0.9})], "No y_score names 1 true class, such as 'Cat'"),
        ("multiclass", [("Cat.", {"cat": 0.9})], "look alike, such as 'Cat.' and 'cat'"),
        ("multilabel", [(["caf\u00e9"], ["Caf\u00e9"])], "Some classes look alike"),
        ("regression", [(1, 5), (2, 0)], "r2 is negative"),
    ],
)
def test_plain_warnings(task, events, warning):
    output = "y_pred" if task in ("regression", "multilabel") else "y_score"
    records = [{"y_true": truth, output: value} for truth, value in events]
    assert warning in " ".join(str(report(records, task=task)).split())


def test_a_good_model_gets_no_warning():
    assert report(predictions(300)).to_dict()["notes"] == []


def test_frames_by_window_segment_or_both():
    records = predictions(300)
    with Monitor(**KEYS) as monitor:
        monitor.consume(records[:100])
        monitor.consume(records[100:])
        result = monitor.query()
        monitor.consume(records)  # a report keeps the figures that it was made with
    rows = pd.DataFrame(records)
    rows["window"] = pd.to_datetime(rows.timestamp).dt.floor("h")
    for by in (["window"], ["country"], ["window", "country"]):
        frame = pickle.loads(pickle.dumps(result)).to_frame(by=by).set_index(by)
        assert len(frame) == rows.groupby(by).ngroups
        for key, group in rows.groupby(by if len(by) > 1 else by[0]):
            expected = reference.binary(group.y_true, group.y_score) | {"coverage": 1}
            assert_close(frame.loc[key].to_dict(), expected)
    assert result.to_frame().equals(result.to_frame(by="window"))
    assert report(records).to_frame()["count"].tolist() == [300]
    assert list(report([], **KEYS).to_frame(["country", "window"]))[:3] == [
        "country",
        "window",
        "count",
    ]


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("contry", "did you mean 'country'"),
        ("window", "not asked for"),
        (["country", "kind"], r'add \["country", "kind"\] to segments'),
    ],
)
def test_a_frame_that_cannot_be_made(by, message):
    with pytest.raises(ValueError, match=message):
        report([at(0)], segments=["country", "kind"]).to_frame(by)


def test_users_text_stays_text_in_a_notebook_and_a_terminal():
    hostile = "<script>[/b]\x1b[2J"
    result = report([{"y_true": hostile, "y_pred": "x"}], task="multiclass")
    assert "<script>" not in result._repr_html_()
    assert r"<script>[/b]\x1b[2J" in str(result)
    assert "\x1b" not in str(result)
    assert hostile in json.loads(json.dumps(result.to_dict(), allow_nan=False))["classes"]


@pytest.mark.parametrize("form", FORMS)
def test_a_partly_filled_row_of_probabilities_is_rejected(tmp_path, form):
    rows = [(0.8, 0.2), (None, 0.2), (None, None)]
    records = [{"y_true": "a", "y_pred": "a", "a": a, "b": b} for a, b in rows]
    result = report(
        source_of(records, form, tmp_path), task="multiclass", fields={"y_score": "a,b"}
    )
    assert result.to_dict()["events"]["rejected"] == 1
    assert_close(result.to_dict()["metrics"]["log_loss"], -np.log(0.8))


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_the_more_specific_pattern_takes_its_columns(tmp_path, form):
    record = {"y_true": "a", "p_a": 0.5, "p_b": 0.5, "p_prior_a": 0.75, "p_prior_b": 0.25}
    fields = {"y_score": "p_*", "prior": "p_prior_*"}
    result = report(source_of([record], form, tmp_path), task="multiclass", fields=fields)
    assert result.to_dict()["metrics"]["rae"] == 2


def test_misspelt_or_unusable_class_names_do_not_pass_unseen(caplog):
    def reported(records, **fields):
        return report(records, task="multiclass", fields=fields).to_dict()

    record = {"y_true": "a", "p_a": 0.5, "p_b": 0.5, "q_A": 1}
    assert reported([record], y_score="p_a,p_x")["events"]["rejected"] == 1
    assert "class a probability of 0" in str(reported([record], y_score="p_*", prior="q_*"))
    assert reported(pd.DataFrame([record | {"p_NA": 0}]), y_score="p_*")["events"]["rejected"] == 1
    assert "a class in y_score is missing, got 'NA'" in caplog.text
    from_river = json.loads(json.dumps({"y_true": True, "y_score": {True: 0.9, False: 0.1}}))
    assert reported([from_river])["metrics"]["accuracy"] == 1


def test_only_counted_records_use_up_the_limit_on_classes(monkeypatch, caplog):
    monkeypatch.setattr(class_reader, "MOST_CLASSES", 3)
    with Monitor(task="multiclass", predictions={"where": {"model": "m"}}) as monitor:
        others = [{"y_true": name, "y_pred": name, "model": "other"} for name in "wxyz"]
        monitor.consume(
            [*others, {"y_true": "a", "y_score": dict.fromkeys("pqrs", 0.1), "model": "m"}]
        )
        monitor.consume({"y_true": name, "y_pred": "a", "model": "m"} for name in "abcdb")
        result = monitor.query().to_dict()
    assert (list(result["classes"]), result["events"]["rejected"]) == (["a", "b", "c"], 2)
    assert "a class is 'd', past the limit of 3 classes" in caplog.text


def test_the_limit_on_classes_holds_across_restarts_and_for_late_labels(monkeypatch, tmp_path):
    monkeypatch.setattr(class_reader, "MOST_CLASSES", 3)
    for row, (predicted, true) in enumerate(["ab", "ca", "ad", "ea"]):
        with Monitor(task="multiclass", state=tmp_path / "s.db", labels={}) as monitor:
            monitor.consume(
                [{"id": row, "y_pred": predicted}], labels=[{"id": row, "y_true": true}]
            )
    result = monitor.query().to_dict()
    assert (list(result["classes"]), result["events"]["rejected"]) == (["a", "b", "c"], 2)
