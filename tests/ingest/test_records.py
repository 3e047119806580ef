"""How a monitor reads records, and accounts for each one."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import Monitor, report
from streamkpi.ingest.columns import FEWEST_CONVERTED
from support import reference
from support.compare import assert_close
from support.records import at, predictions
from support.shapes import HARD_SCORES, SCORES, drawn
from support.stores import rejects


def segment_counts(result):
    return {
        next(iter(row["segment"].values())): row["metrics"]["count"] for row in result["segments"]
    }


def test_windows_and_segments_equal_scikit_learn():
    records = predictions(600)
    with Monitor(window="2h", segments=["country"]) as monitor:
        monitor.consume(reversed(records))
        result = monitor.query().to_dict()
    frame = pd.DataFrame(records)
    for key, rows in (
        ("windows", frame.groupby(frame.index // 120)),
        ("segments", frame.groupby("country")),
    ):
        expected = [reference.binary(group.y_true, group.y_score) for _, group in rows]
        assert_close([row["metrics"] for row in result[key]], expected)
    assert_close(result["metrics"], reference.binary(frame.y_true, frame.y_score))
    assert (result["windows"][1]["start"], result["windows"][1]["end"]) == (
        "2024-03-01T02:00:00Z",
        "2024-03-01T04:00:00Z",
    )


def test_every_record_is_accounted_for_and_rejects_keep_their_reason(tmp_path):
    mine = {"model": "fraud"}
    with Monitor(state=tmp_path / "s.db", predictions={"where": mine}) as monitor:
        monitor.consume(
            [
                at(0, **mine),
                at(0, **mine, y_true=None),
                at(0, **mine, y_true=float("nan")),
                at(0, **mine, y_score=float("nan")),
                at(0, **mine, y_score=None),
                at(0, **mine, y_true="maybe"),
                at(0, **mine, timestamp="yesterday"),
                at(0, **mine, timestamp=None),
                "not a record",
                at(0, model="churn", y_score="another model's business"),
            ]
        )
        result = monitor.query().to_dict()
    events = {kind: count for kind, count in result["events"].items() if count}
    assert events == {"read": 10, "rejected": 6, "filtered": 1, "unlabelled": 2}
    assert result["metrics"]["count"] == 1
    assert result["windows"][0]["coverage"] == 1 / 3
    assert [(place, reason[:24]) for place, reason, _ in rejects(monitor.config)] == [
        ("record 4", "y_score and y_pred are b"),
        ("record 5", "y_score and y_pred are b"),
        ("record 6", "y_true must be 1, true o"),
        ("record 7", "timestamp must be a time"),
        ("record 8", "timestamp is missing"),
        ("record 9", "a record must be a mappi"),
    ]


ANYTHING = st.recursive(
    st.one_of(
        st.sampled_from([None, 0, 1, 0.5, True, "1", "", "2024-03-01", "\ud800", 10**400]),
        st.floats(),
        st.integers(),
        st.text(),
        st.binary(),
        st.datetimes(),
        st.dates(),
        st.decimals(),
        st.complex_numbers(),
        st.builds(object),
        st.builds(np.zeros, st.integers(0, 2)),
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
FIELDS = ["timestamp", "y_true", "y_score", "y_pred", "w", "country", "model"]


@pytest.mark.parametrize(
    ("keys", "own"),
    [
        ({"task": "binary"}, {}),
        ({"positive": "a"}, {}),
        ({"task": "regression"}, {}),
        ({"task": "multiclass"}, {"y_score": {"1": 0.9}}),
        ({"task": "multilabel"}, {"y_true": ["a"], "y_pred": []}),
    ],
    ids=["usual", "named", "regression", "multiclass", "multilabel"],
)
@given(changes=st.lists(st.dictionaries(st.sampled_from(FIELDS), ANYTHING, max_size=2), max_size=8))
def test_no_record_stops_the_run_or_harms_its_neighbours(keys, own, changes):
    good = at(0, y_pred=1, w=1, country="DE", model="m") | own
    records = [good, *(good | change for change in changes)]
    keys = keys | {"window": "1h", "segments": ["country"], "fields": {"weight": "w"}}
    keys["predictions"] = {"where": {"model": "m"}}
    together = report(records, **keys).to_dict()
    apart = [report([record], **keys).to_dict() for record in records]
    assert together["events"]["read"] == len(records)
    for kind in ("rejected", "filtered", "unlabelled"):
        assert together["events"][kind] == sum(each["events"][kind] for each in apart)
    assert {window["start"] for window in together["windows"]} == {
        window["start"] for each in apart for window in each["windows"]
    }


@given(field=st.sampled_from(FIELDS), value=ANYTHING)
def test_a_value_reads_the_same_in_a_short_batch_and_in_an_arrow_array(field, value):
    record = at(0, y_pred=1, w=1, country="DE", model="m") | {field: value}
    keys = {"task": "binary", "window": "1h", "segments": ["country"], "fields": {"weight": "w"}}
    one, many = (report([record] * count, **keys).to_dict() for count in (1, FEWEST_CONVERTED))
    assert many["events"] == {kind: n * FEWEST_CONVERTED for kind, n in one["events"].items()}
    assert [row["start"] for row in many["windows"]] == [row["start"] for row in one["windows"]]
    assert list(segment_counts(many)) == list(segment_counts(one))


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024-03-01T12:30:00Z",
        "2024-03-01 12:30:00",
        "2024-03-01T14:30:00.123456789+02:00",
        "20240301T123000",
        datetime(2024, 3, 1, 12, 30),  # noqa: DTZ001
        datetime(2024, 3, 1, 7, 30, tzinfo=timezone(timedelta(hours=-5))),
        pd.Timestamp("2024-03-01 13:30", tz="Europe/Berlin"),
        np.datetime64("2024-03-01T12:30:00.000000000"),
        1709296200,
        1709296200.5,
        "1709296200",
        "1709296200.5",
        1709296200_000,
        1709296200_000_000,
        1709296200_999_999_999,
        "1709296200999999999",
    ],
    ids=str,
)
@pytest.mark.parametrize("beside", [[], ["junk"]], ids=["alone", "beside junk"])
def test_every_type_of_timestamp(timestamp, beside):
    records = [at(0, timestamp=each) for each in (timestamp, *beside)]
    windows = report(records, window="1s").to_dict()["windows"]
    assert [window["start"] for window in windows] == ["2024-03-01T12:30:00Z"]


def test_windows_align_to_the_epoch_before_it_too():
    records = [at(0, timestamp=each) for each in (date(1969, 12, 31), -0.5, 0, "1970-01-01T23:59")]
    windows = report(records, window="1d").to_dict()["windows"]
    assert [(window["start"][:10], window["metrics"]["count"]) for window in windows] == [
        ("1969-12-31", 2),
        ("1970-01-01", 2),
    ]


def test_records_without_timestamps_take_the_time_of_arrival():
    before = datetime.now(UTC)
    with Monitor(window="1s") as monitor:
        monitor.consume([{"y_true": 1, "y_score": 0.9}])
        # One stray timestamp must not turn every later record into a reject.
        monitor.consume([at(0)])
        monitor.consume([{"y_true": 1, "y_score": 0.9}])
        result = monitor.query(since=before, until=datetime.now(UTC)).to_dict()
    assert (result["metrics"]["count"], result["events"]["rejected"]) == (2, 0)


def test_a_source_whose_first_record_lacks_a_timestamp_turns_out_to_have_them(caplog):
    untimed = {"y_true": 1, "y_score": 0.9}
    with Monitor() as monitor:
        for records in ([untimed], [at(0)] * 100, [untimed] * 5):
            monitor.consume(records)
        assert monitor.query().to_dict()["events"]["rejected"] == 5
    assert "1 were timed by arrival" in caplog.text


def test_a_named_timestamp_is_required_from_the_first_record():
    with Monitor(fields={"timestamp": "meta.time"}) as monitor:
        monitor.consume([{"y_true": 1, "y_score": 0.9}] * 3 + [at(0, meta={"time": 0})])
        result = monitor.query().to_dict()
    assert result["events"]["rejected"] == 3
    assert result["windows"][0]["start"] == "1970-01-01T00:00:00Z"


def test_a_report_reads_timestamps_only_for_windows():
    result = report([at(0, timestamp="junk")]).to_dict()
    assert (result["metrics"]["count"], result["windows"]) == (1, [])


def test_segment_values():
    values = [1, 1.0, "1", "07", 7, "NA", "1.10", "1.1", True, None, "", float("nan")]
    result = report([at(0, kind=value) for value in values], segments=["kind"]).to_dict()
    assert segment_counts(result) == (
        {"1": 3, "(missing)": 3} | dict.fromkeys(["07", "7", "NA", "1.10", "1.1", "true"], 1)
    )


def test_segment_values_past_the_limit_are_pooled_across_restarts(tmp_path, caplog):
    keys = {"state": tmp_path / "s.db", "segments": ["user"], "max_segment_values": 2}
    with Monitor(**keys) as monitor:
        rejected = at(0, user="rejected", y_score=None)
        monitor.consume([rejected, *(at(0, user=user) for user in "zyxz")])
    with Monitor(**keys) as monitor:
        monitor.consume(at(1, user=user) for user in "ay")
        result = monitor.query().to_dict()
    assert segment_counts(result) == {"z": 2, "y": 2, "(other)": 2}
    assert "more than 2 values" in caplog.text
    assert "(other) pools 2 records" in result["notes"][-1]


def test_weight_is_used_only_if_named():
    records = [at(0, weight=3), at(0, y_score=0.1, weight=1)]
    assert report(records).to_dict()["metrics"]["accuracy"] == 0.5
    assert report(records, fields={"weight": "weight"}).to_dict()["metrics"]["accuracy"] == 0.75


def test_a_y_pred_that_overrules_the_threshold_is_pointed_out(caplog):
    records = [at(0, y_score=0.4, y_pred=0)]
    assert report(records, threshold=0.3, fields={"y_pred": ""}).to_dict()["metrics"]["recall"] == 1
    assert not caplog.text
    assert report(records, threshold=0.3).to_dict()["metrics"]["recall"] == 0
    assert "in place of the score and the threshold" in caplog.text


@pytest.mark.parametrize(
    ("records", "keys", "note"),
    [
        ([at(0, y_true="ham")], {"positive": "spam"}, "The positive label 'spam' never occurred"),
        ([at(0), at(0, y_score=None, y_pred=1)], {}, "leave out 1 event without a y_score"),
        ([at(0, timestamp=7200)], {"window": "1d"}, "Some times are in 1970"),
        ([at(0, y_score=2.5)], {}, "outside [0, 1] in 1 event"),
        ([at(0)], {"fields": {"y_true": "label"}}, "No record has a label in the field 'label'"),
        ([at(0)], {"segments": ["land"]}, "No record has a value for the segment 'land'"),
        ([at(0, y_pred=1), at(0, y_true=0, y_pred=1)], {"task": "regression"}, "1 zero target"),
        ([at(0, y_pred=1e200)], {"task": "regression"}, "overflow"),
    ],
)
def test_notes_say_what_a_figure_leaves_out(records, keys, note):
    assert note in str(report(records, **keys)).replace("\n", " ")


def test_the_caller_may_reuse_a_record():
    record = at(0)
    with Monitor() as monitor:
        monitor.update(record)
        record["y_score"] = 0.1
        monitor.update(record)
        assert monitor.query().to_dict()["metrics"]["accuracy"] == 0.5


def test_a_figure_with_a_wide_bound_is_called_rough():
    labels, scores = drawn(HARD_SCORES, "peak beside a spread")
    frame = pd.DataFrame({"y_true": labels, "y_score": scores, "kind": "all"})
    text = str(report(frame, segments=["kind"]))
    assert "roc_auc is rough" in text
    assert " ~0." in text
    assert "rough" not in str(report(frame.assign(y_score=drawn(SCORES, "balanced")[1])))
