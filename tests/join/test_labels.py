"""What becomes of a label, for each way that it can come."""

import itertools
import re
import uuid
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.state.panes import PaneKind
from streamkpi.state.windows import ALL_TIME
from support.compare import assert_close
from support.records import EVENTS, START, label, predicted
from support.stores import fates, opened, rejects

WAIT = {"wait": "2h"}


@pytest.mark.parametrize("order", list(itertools.permutations(range(5)))[::3], ids=str)
def test_any_order_gives_the_same_result(order):
    records = [
        predicted("a", 0),
        predicted("a", 0),
        label("a", 1, y_true=0),
        label("a", 1, y_true=0),
        label("a", 2, y_true=1),
    ]
    with Monitor(labels=WAIT) as monitor:
        for record in map(records.__getitem__, order):
            (monitor.add_label if "y_true" in record else monitor.update)(record)
            result = monitor.query().to_dict()
    assert fates(result) == {"read": 5, "count": 1, "duplicate": 2, "corrected": 1, "matched": 1}
    assert result["metrics"]["accuracy"] == 1


UUID = uuid.UUID(int=7)


@pytest.mark.parametrize(
    ("ours", "theirs", "is_match"),
    [
        (7, "7", True),
        (7.0, np.int32(7), True),
        ("1234567.0", 1234567, True),
        (" request 1 ", "request 1", True),
        (2**70, str(2**70), True),
        (UUID, str(UUID), True),
        (b"abc", "abc", True),
        ("NA", "NA", True),
        (pd.Timestamp("2024-03-01"), "2024-03-01", True),
        (date(2024, 3, 1), np.datetime64("2024-03-01T00:00:00.000000000"), True),
        (pd.Timestamp("2024-03-01T13:00+01:00"), datetime(2024, 3, 1, 12, tzinfo=UTC), True),
        (pd.Timestamp("2024-03-01T05:00"), "2024-03-01 06:00:00+01:00", True),
        ("2024-03-01T05:00:00.0000001", "2024-03-01T05:00:00.0000002", False),
        ("07", "7", False),
        ("a", "A", False),
        ("a\0", "a", False),
        (2**53, 2**53 + 1, False),
        ("x" * 40 + "1", "x" * 40 + "2", False),
    ],
    ids=repr,
)
def test_which_ids_match(ours, theirs, is_match):
    result = report([predicted(ours, 0)], labels=[label(theirs, 0)]).to_dict()
    assert result["metrics"]["count"] == is_match
    assert any("No label has found" in note for note in result["notes"]) != is_match


def test_the_fields_of_an_id_do_not_run_together():
    predictions = [predicted(None, 0, a="1", b="23"), predicted(None, 0, a="12", b="3")]
    result = report(predictions, labels=[label(None, 0, a=1, b=23)], fields={"id": ["a", "b"]})
    assert fates(result.to_dict()) == {"read": 3, "count": 1, "unlabelled": 1, "matched": 1}


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (label(None, 0), "id is missing"),
        (label(" ", 0), "id is missing"),
        (label(float("nan"), 0), "id is missing"),
        (label(1e17, 0), "too large to be exact"),
        (label([1], 0), "must be a single value"),
        (label("a", 0, y_true=None), "y_true is missing"),
        (label("a", 0, y_true="maybe"), "y_true must be 1"),
        (label("a", 0, timestamp="soon"), "timestamp must be"),
        ("a", "must be a mapping"),
    ],
)
def test_a_bad_label_is_set_aside_and_changes_nothing(record, reason, tmp_path):
    with Monitor(labels=WAIT, state=tmp_path / "s.db") as monitor:
        monitor.update(predicted("a", 0))
        monitor.add_label(label("a", 0))
        monitor.add_label(record)
    assert fates(monitor.query().to_dict()) == {"read": 3, "count": 1, "matched": 1, "rejected": 1}
    ((place, why, _),) = rejects(monitor.config)
    assert place == "label 2"
    assert reason in why


@pytest.mark.parametrize("size", [10, 3000], ids=["unaggregated", "aggregated"])
def test_a_correction_leaves_no_trace(size):
    keys = {"task": "regression", "window": "1h", "segments": ["shop"]}
    chance = np.random.default_rng(0)
    records = [
        {"id": at, "timestamp": START, "y_true": y, "y_pred": p, "shop": at % 3}
        for at, (y, p) in enumerate(chance.normal(5, 1, (size, 2)).tolist())
    ]
    with Monitor(labels=WAIT, **keys) as monitor:
        labels = [{"id": each["id"], "y_true": each["y_true"]} for each in records]
        monitor.consume(
            [record | {"y_true": None} for record in records],
            labels=[labels[0] | {"y_true": 3e17}, *labels[1:]],
        )
        with opened(monitor.config) as store:
            provisional = store.panes.first_start(ALL_TIME, [PaneKind.PROVISIONAL])
        assert (provisional is not None) == (size > 10)
        assert monitor.query().to_dict()["metrics"]["max_error"] > 1e17
        monitor.add_label(labels[0])
        result = monitor.query().to_dict()
    clean = report(records, **keys).to_dict()
    assert result["events"]["corrected"] == 1
    for key in ("metrics", "bounds", "curves", "segments"):
        assert_close(result[key], clean[key])


def test_the_latest_label_stands_however_often_it_changes():
    labels = [label("a", minute / 60, y_true=minute % 2) for minute in range(100)]
    result = report([predicted("a", 0)], labels=[*labels, labels[-2]]).to_dict()
    assert result["metrics"]["accuracy"] == 1
    assert (result["events"]["corrected"], result["events"]["duplicate"]) == (99, 1)


def test_a_daily_repeat_after_the_wait_does_not_undo_a_correction():
    labels = [label("a", 0, y_true=0), *(label("a", 1 + 24 * day) for day in range(99))]
    result = report([predicted("a", 0)], labels=WAIT | {"source": labels}, window="1h").to_dict()
    assert (result["metrics"]["accuracy"], result["events"]["corrected"]) == (1, 1)


@pytest.mark.parametrize("times", [(None, START), (START, None)])
def test_between_a_dated_label_and_an_undated_one_the_last_read_stands(times):
    labels = [label("a", 0, y_true=truth, timestamp=time) for truth, time in enumerate(times)]
    assert report([predicted("a", 0)], labels=labels).to_dict()["metrics"]["accuracy"] == 1


def test_a_report_says_what_it_could_not_use():
    labels = {"source": [{"txn": "a"}], "value": 1, "wait": "1h"}
    notes = report([predicted("a", 0)], labels=labels).to_dict()["notes"]
    assert notes == [
        "1 label had to be rejected.",
        "Without a window, labels.wait does not apply, and every label counts.",
    ]


@pytest.mark.parametrize("task", EVENTS)
def test_every_value_of_a_prediction_survives_the_wait(task):
    fields = {"weight": "w"} | ({"prior": "q"} if task == "multiclass" else {})
    records = [event | {"id": at, "w": at + 0.5} for at, event in enumerate(EVENTS[task])]
    apart = report(
        [record | {"y_true": None} for record in records], labels=records, task=task, fields=fields
    ).to_dict()
    together = report(records, task=task, fields=fields).to_dict()
    assert apart["metrics"]["count"] == len(records)
    assert_close(apart | {"events": 0}, together | {"events": 0})


def test_class_columns_survive_the_wait():
    frame = pd.DataFrame({"id": [1, 2, 3], "p_a": [0.1, None, 0.5], "p_b": [0.9, None, 0.5]})
    frame["y_pred"], frame["y_true"] = [None, "a", None], ["b", "b", "a"]
    keys = {"task": "multiclass", "fields": {"y_score": "p_*"}}
    apart = report(frame.drop(columns="y_true"), labels=frame[["id", "y_true"]], **keys)
    assert_close(apart.to_dict()["metrics"], report(frame, **keys).to_dict()["metrics"])


def test_the_same_set_of_labels_in_another_order_is_no_correction():
    labels = [{"id": 1, "y_true": ["a", "b"]}, {"id": 1, "y_true": ["b", "a"]}]
    result = report([{"id": 1, "y_pred": ["a"]}], labels=labels, task="multilabel").to_dict()
    assert fates(result) == {"read": 3, "count": 1, "matched": 1, "duplicate": 1}


def test_labels_have_their_own_fields_and_filter(caplog):
    labels = [
        {"of": {"tx": "a"}, "fraud": "no", "kind": "review"},
        {"of": {"tx": "a"}, "fraud": "yes", "kind": "guess"},
    ]
    table = {"source": labels, "fields": {"id": "of.tx", "y_true": "fraud"}}
    result = report([predicted("a", 0, y_true=1)], labels=table | {"where": {"kind": "review"}})
    assert fates(result.to_dict()) == {"read": 3, "count": 1, "matched": 1, "filtered": 1}
    assert result.to_dict()["metrics"]["accuracy"] == 0
    assert "The predictions have a y_true. It is ignored" in caplog.text


def test_a_value_yields_to_a_label_that_the_message_carries():
    labels = [{"id": "a"}, {"id": "b"}, {"id": "b", "y_true": 0}]
    predictions = [predicted(name, 0) for name in "abc"]
    result = report(predictions, labels={"source": labels, "value": 1, "default": 0}).to_dict()
    assert result["confusion"]["counts"] == [[0, 2], [0, 1]]


@pytest.mark.parametrize("label_first", [False, True])
def test_one_label_serves_predictions_before_and_after_it(label_first):
    def forecast(horizon):
        return predicted(None, -horizon, sku="x", day="Mon", horizon=horizon)

    keys = {"fields": {"id": ["sku", "day", "horizon"]}, "labels": {"on": ["sku", "day"]}}
    keys["labels"]["wait"] = "1d"
    with Monitor(**keys) as monitor:
        actual = label(None, 1, sku="x", day="Mon", y_true=0)
        monitor.consume([] if label_first else [forecast(3)], labels=[actual])
        monitor.consume([forecast(3), forecast(2), forecast(2), forecast(1)])
        monitor.add_label(actual | {"y_true": 1, "timestamp": START + timedelta(hours=2)})
        result = monitor.query().to_dict()
    counts = {"count": 3, "matched": 1, "corrected": 1, "duplicate": 2 - label_first}
    assert fates(result) == {"read": 7 - label_first} | counts
    assert result["metrics"]["accuracy"] == 1


def test_without_ids_a_join_on_other_fields_warns_of_repeats(caplog):
    labels = {"source": [label(None, 0, user=1)], "on": ["user"]}
    result = report([predicted(None, 0, user=1)] * 2, labels=labels)
    assert result.to_dict()["metrics"]["count"] == 2
    assert "a repeat of it would count twice" in caplog.text


def test_ids_that_are_not_unique_get_a_note():
    result = report([predicted("a", hour) for hour in range(9)], labels=[label("a", 9)])
    assert any("Many records repeat an id" in note for note in result.to_dict()["notes"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": {"wiat": "1d"}}, "unknown key 'labels.wiat': did you mean 'wait'?"),
        ({"labels": {"id": "a"}}, "it belongs under [labels.fields]"),
        ({"wait": "1d"}, "it belongs under [labels]"),
        ({"labels": {"wait": "a week"}}, "labels.wait: 'a week' is not a duration"),
        ({"labels": {"wait": "2d"}, "retention": "1d"}, "longer than retention"),
        ({"labels": {"default": 0}, "retention": "1d"}, "labels.default: set labels.wait"),
        ({"labels": WAIT | {"default": 0}, "retention": "2h"}, "must be less than retention"),
        ({"labels": WAIT | {"default": "x"}}, "labels.default: y_true must be 1"),
        ({"labels": WAIT | {"value": 1, "default": 0}, "positive": "fraud"}, "only 'fraud' is"),
        ({"labels": {"on": ["a", "b"], "fields": {"id": "c"}}}, "give one field for each"),
        ({"labels": {}, "fields": {"id": ""}}, "must name the fields to join on"),
    ],
)
def test_a_wrong_configuration(keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Monitor(**keys)


def test_a_label_needs_a_join():
    with Monitor() as monitor, pytest.raises(ConfigError, match="labels is not set"):
        monitor.add_label(label("a", 0))


def test_a_file_of_labels_that_lacks_a_column_is_refused():
    with pytest.raises(ConfigError, match=r"no column 'id' \(did you mean 'uid'"):
        report([predicted("a", 0)], labels=pd.DataFrame({"uid": ["a"], "y_true": [1]}))
