"""A value means the same in every format, and by every way in."""

import json
import math
import tomllib
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkpi import InvalidEvent, Monitor, MulticlassMetrics, report
from streamkpi.join.format1.ids import LAST_WINDOW
from streamkpi.join.pending import OF_LABELS
from streamkpi.store.store import Store
from support.commands import streamkpi
from support.compare import assert_close
from support.files import written
from support.records import as_csv, as_jsonl, predictions
from support.stores import rejects

BINARY = {"timestamp": 1.7e9, "y_true": 1.0, "y_score": 0.9, "y_pred": 1.0, "w": 2.0, "new": 0.2}
CLASSES = {"y_true": "a", "y_pred": "b", "p_a": 0.75, "p_b": 0.25}
SPREAD = {"task": "multiclass", "fields": {"y_score": "p_*"}}


def forms(tmp_path, records):
    """The same records, as each kind of source holds them."""
    table = pa.Table.from_pylist(records)
    pq.write_table(table, tmp_path / "parquet")
    frame = pd.DataFrame(records)
    return {
        "csv": written(tmp_path, frame.to_csv(index=False, na_rep="NaN"), "csv"),
        "json": written(tmp_path, as_jsonl(records), "json"),
        "parquet": tmp_path / "parquet",
        "arrow": table,
        "pandas": frame,
        "records": records,
    }


def outcome(tmp_path, name, source, keys):
    with Monitor(state=tmp_path / f"{name}.db", **keys) as monitor:
        monitor.consume(source)
    reasons = [reason for _, reason, _ in rejects(monitor.config)]
    return monitor.query().to_dict(), reasons


@pytest.mark.parametrize("size", [3, 600])
@pytest.mark.parametrize(
    ("record", "keys", "blanked", "counted"),
    [
        (BINARY, {}, ["y_score"], True),
        (BINARY, {}, ["y_pred"], True),
        (BINARY, {}, ["y_score", "y_pred"], False),
        (BINARY, {}, ["y_true"], False),
        (BINARY, {}, ["timestamp"], False),
        (BINARY, {"fields": {"weight": "w"}}, ["w"], False),
        (BINARY, {"fields": {"challenger": "new"}}, ["new"], True),
        (BINARY, {"features": ["new"]}, ["new"], True),
        (BINARY, {"task": "regression"}, ["y_pred"], False),
        (BINARY, {"task": "regression", "fields": {"challenger": "new"}}, ["new"], True),
        (CLASSES | {"timestamp": 1.7e9}, SPREAD, ["p_a", "p_b"], True),
        (CLASSES | {"timestamp": 1.7e9}, SPREAD, ["p_a"], False),
    ],
)
def test_nan_is_missing_in_every_format(tmp_path, record, keys, blanked, counted, size):
    records = [record] * (size - 1) + [record | dict.fromkeys(blanked, math.nan)]
    nulls = [*records[:-1], record | dict.fromkeys(blanked)]
    expected, reasons = outcome(tmp_path, "null", nulls, keys)
    assert expected["metrics"]["count"] == size - 1 + counted
    for name, source in forms(tmp_path, records).items():
        result, found = outcome(tmp_path, name, source, keys)
        assert_close(result, expected)
        assert [("missing" in reason) for reason in found] == [True] * len(reasons), name


def test_a_mapping_of_nans_is_no_score(tmp_path):
    scores = [{"a": 0.75, "b": 0.25}, {"a": math.nan, "b": math.nan}]
    records = [{"y_true": "a", "y_pred": "a", "y_score": each} for each in scores]
    for name, source in forms(tmp_path, records).items():
        metrics = report(source, task="multiclass").to_dict()["metrics"]
        assert (metrics["count"], metrics["log_loss"]) == (2, -math.log(0.75)), name
    with pytest.raises(InvalidEvent, match="finite"):
        MulticlassMetrics().update_many(["a"], y_score=scores[1:])


@pytest.mark.parametrize("is_spread", [False, True])
@pytest.mark.parametrize(("named", "accuracy"), [({}, 3 / 4), ({"y_pred": "y_pred"}, 0)])
def test_named_probabilities_win_over_a_y_pred_that_was_only_found(
    tmp_path, named, accuracy, is_spread
):
    records = [CLASSES] * 3 + [CLASSES | {"p_a": math.nan, "p_b": math.nan}]
    records = [each | {"p": {"a": each["p_a"], "b": each["p_b"]}} for each in records]
    keys = {"task": "multiclass", "fields": {"y_score": "p_*" if is_spread else "p", **named}}
    for name, source in forms(tmp_path, records).items():
        for result in (report(source, **keys).to_dict(), outcome(tmp_path, name, source, keys)[0]):
            assert (result["metrics"]["count"], result["metrics"]["accuracy"]) == (4, accuracy)


def test_a_y_pred_wins_over_default_probabilities_and_over_a_threshold():
    record = {"y_true": "a", "y_pred": "b", "y_score": {"a": 0.75, "b": 0.25}}
    assert report([record]).to_dict()["metrics"]["accuracy"] == 0
    record = {"y_true": 1, "y_pred": 0, "p": 0.9}
    assert report([record], fields={"y_score": "p"}).to_dict()["metrics"]["accuracy"] == 0


@pytest.mark.parametrize("fields", [["id"], ["user", "id"]])
@pytest.mark.parametrize("true", ["true", "True", "TRUE"])
def test_the_ids_true_and_1_differ(tmp_path, true, fields):
    scores = {"true": 0.9, "1": 0.1, "false": 0.9, "0": 0.1}
    made = [{"user": "u", "id": json.loads(id), "y_score": p} for id, p in scores.items()]
    labels = f"user,id,y_true\nu,1,0\nu,{true},1\nu,0.0,0\nu,False,1\n"
    result = report(made, labels=written(tmp_path, labels), fields={"id": fields}).to_dict()
    assert (result["metrics"]["count"], result["metrics"]["accuracy"]) == (4, 1)


def test_an_id_that_a_store_of_format_1_keeps_as_1_still_matches_true(tmp_path):
    keys = {"state": tmp_path / "s.db", "labels": {}, "fields": {"id": ["user", "id"]}}
    early, late = ({"timestamp": at, "y_score": 0.9, "y_true": 1} for at in (0, 7200))
    with Monitor(**keys) as monitor:
        monitor.update(early | {"user": "waits for a label", "id": 1})
        monitor.add_label(early | {"user": "waits for a prediction", "id": 0})
    with closing(Store(monitor.config, writing=True)) as store:  # as the migration leaves it
        store.state.write(LAST_WINDOW.map, {LAST_WINDOW.key: OF_LABELS})
    with Monitor(**keys) as monitor:
        monitor.add_label(late | {"user": "waits for a label", "id": True})
        monitor.update(early | {"user": "waits for a prediction", "id": False})
        monitor.update(late | {"user": "new", "id": 1})
        monitor.add_label(late | {"user": "new", "id": True})
    events = monitor.query().to_dict()["events"]
    assert (events["matched"], events["unmatched"]) == (2, 1)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("shop,y_true,y_pred\na,1,2\nb,3,4\nTotal,4,6\n,,\n", 2),
        ("shop,y_true,y_pred\nTotal,1,2\nb,3,4\nTotal,4,5\n", 3),
        ("shop,y_true,y_pred,timestamp\na,1,2,0\nb,3,4,0\nTotal,4,5,0\n", 3),
    ],
)
def test_a_row_of_totals_is_no_record(tmp_path, text, count):
    keys = {"task": "regression", "window": "1h" if "timestamp" in text else None}
    metrics = report(written(tmp_path, text), **keys).to_dict()["metrics"]
    assert (metrics["count"], metrics["mae"]) == (count, 1)


def test_a_class_may_be_called_average(tmp_path):
    path = written(tmp_path, "y_true,y_pred\ngood,good\nbad,good\naverage,bad\n")
    assert report(path).to_dict()["metrics"]["count"] == 3


@pytest.mark.parametrize(
    ("ids", "chosen"),
    [
        ({"request_id": range(100)}, "request_id"),
        ({"id": [7] * 100, "uuid": range(100)}, "uuid"),
        ({"orderId": range(100), "event_id": range(100)}, "event_id"),
        ({"user_id": [*range(99), 0], "order_id": range(100)}, "order_id"),
        ({"id": [*range(99), 0], "paid": range(100)}, None),
        ({"id": [""] * 99 + [1]}, None),
    ],
)
def test_init_names_an_id_only_if_it_is_unique(tmp_path, ids, chosen):
    records = pd.DataFrame(predictions(100)).assign(**ids).to_dict("records")
    path = written(tmp_path, as_csv(records + records[40:50]))  # the last are retries
    assert tomllib.loads(streamkpi("init", path).stdout)["fields"].get("id") == chosen
