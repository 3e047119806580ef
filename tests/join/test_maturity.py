"""A window is final only when its labels have come."""

import time

import pytest

from streamkpi import Monitor, report
from support.records import as_jsonl, label, predicted
from support.stores import fates, stored

CHARGEBACKS = {"wait": "2h", "value": 1, "default": 0}
HOURS = [predicted(hour, hour) for hour in range(10)]


def maturity(monitor):
    return "".join("M" if x["mature"] else "-" for x in monitor.query().to_dict()["windows"])


def written(path, records):
    path.write_text(as_jsonl(x | {"timestamp": str(x["timestamp"])} for x in records))
    return str(path)


@pytest.mark.parametrize("later", [[], [label(None, hour) for hour in range(5, 10)]])
@pytest.mark.parametrize("is_file", [False, True])
def test_a_feed_that_is_silent_or_all_rejected_makes_nothing_final(tmp_path, later, is_file):
    labels = [*(label(hour, hour) for hour in range(5)), *later]
    with Monitor(labels=CHARGEBACKS) as monitor:
        monitor.consume(HOURS, labels=written(tmp_path / "l.jsonl", labels) if is_file else labels)
        result = monitor.query()
        assert maturity(monitor) == "MM--------"
        assert result.to_dict()["metrics"]["precision"] == 1
        assert result.to_dict()["last_label"] == "2024-03-01T04:00:00Z"
        assert "The last label came at 2024-03-01 04:00" in str(result)
        assert "5 windows are past their wait for labels" in result.to_dict()["notes"][0]
        monitor.consume(labels=[label(hour, hour) for hour in range(5, 10)])
        assert maturity(monitor) == "MMMMMMM---"
        assert monitor.query().to_dict()["metrics"]["precision"] == 1


@pytest.mark.parametrize("other", [{"id": "unknown"}, {"kind": "filtered"}])
def test_any_label_that_is_not_rejected_ends_the_wait_of_a_weekly_batch(other):
    table = CHARGEBACKS | {"where": {"kind": "fraud"}}
    predictions = [predicted(n, 0) for n in range(200)]
    labels = [label(n, 1 + n / 100, kind="fraud") for n in range(50)]
    with Monitor(labels=table) as monitor:
        monitor.consume(predictions, labels=labels)
        assert maturity(monitor) == "-"
        monitor.add_label(last := label(0, 30, kind="fraud") | other)
        result = monitor.query().to_dict()
    assert (maturity(monitor), result["metrics"]["precision"]) == ("M", 0.25)
    replayed = report(predictions, window="1h", labels=table | {"source": [*labels, last]})
    assert replayed.to_dict()["metrics"] == result["metrics"]


def test_a_label_dated_far_ahead_of_the_others_ends_no_wait():
    labels = [label(n, n / 100) for n in range(400)]
    labels[200] = label(200, 24 * 300)
    with Monitor(labels=CHARGEBACKS) as monitor:
        monitor.consume(HOURS, labels=labels)
    assert maturity(monitor) == "M---------"


@pytest.mark.parametrize("cut", [0, 201], ids=["one file", "two files"])
@pytest.mark.parametrize("odd", [{}, {"timestamp": "2099-01-01"}], ids=["undated", "2099"])
def test_an_odd_label_that_dated_ones_follow_ends_no_wait(odd, cut, tmp_path):
    labels = [label(n, n / 100) for n in range(400)]
    labels = [each | {"timestamp": str(each["timestamp"])} for each in labels]
    labels[200] = {"id": "odd", **odd}
    for name, some in (("1", labels[:cut]), ("2", labels[cut:])):
        (tmp_path / f"{name}.jsonl").write_text(as_jsonl(some))
    with Monitor(labels=CHARGEBACKS) as monitor:
        monitor.consume(HOURS, labels=str(tmp_path / "*.jsonl"))
        assert maturity(monitor) == "M---------"
        monitor.add_label({"id": "undated"})
        assert maturity(monitor) == "MMMMMMM---"


def test_a_deadline_in_the_future_has_not_passed():
    with Monitor(labels=CHARGEBACKS) as monitor:
        ahead = [{"id": n, "timestamp": time.time() + 9 * 3600 + n} for n in range(20)]
        monitor.consume([{"id": "a", "y_pred": 1}], labels=ahead)
    assert maturity(monitor) == "-"


def test_labels_that_are_read_first_wait_for_predictions_that_are_handed_over():
    with Monitor(labels=CHARGEBACKS) as monitor:
        monitor.consume(labels=[label(hour, hour) for hour in range(10)])
        for record in HOURS:
            monitor.update(record)
            monitor.query()
    assert fates(monitor.query().to_dict()) == {"read": 20, "count": 7, "pending": 3, "matched": 10}
    assert monitor.query().to_dict()["metrics"]["precision"] == 1


@pytest.mark.parametrize(
    ("idle", "later", "expected"),
    [("3h", [], "M" * 10), ("6h", [], "MM--------"), ("3h", [label(None, 9)], "MM--------")],
)
def test_idle_lets_a_long_silence_count_but_not_rejected_labels(idle, later, expected):
    with Monitor(labels=CHARGEBACKS | {"idle": idle}) as monitor:
        monitor.consume(HOURS, labels=[*(label(hour, hour) for hour in range(5)), *later])
    assert maturity(monitor) == expected


@pytest.mark.parametrize(
    ("written_as", "correction"),
    [
        (lambda x: {"txn": x.pop("id")} | x, {"fields": {"id": "id | txn"}}),
        (lambda x: {"fraud": x.pop("y_true")} | x, {"fields": {"y_true": "y_true | fraud"}}),
    ],
)
def test_labels_are_read_again_once_their_fields_are_corrected(tmp_path, written_as, correction):
    labels = [label(hour, hour) for hour in range(10)]
    labels[5:] = map(written_as, labels[5:])
    table = {"wait": "2h", "default": 0, "source": written(tmp_path / "l.jsonl", labels)}
    keys = {"predictions": {"source": written(tmp_path / "p.jsonl", HOURS)}}
    keys["state"] = tmp_path / "s.db"
    for change, expected in (({}, 2), (correction, 7), (correction, 7)):
        with Monitor(labels=table | change, **keys) as monitor:
            monitor.run(until_end=True)
        result = stored(labels=table | change, **keys)
        assert (result["metrics"]["count"], result["metrics"]["precision"]) == (expected, 1)
        assert result["events"]["read"] == (30 if change else 20)
