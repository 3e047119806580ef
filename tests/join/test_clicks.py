"""The join where labels add up, against a union in plain Python."""

import tempfile
from collections import Counter
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamkpi import Monitor, report
from streamkpi.config.validation import make_config
from streamkpi.join import arrays, expiry, label_codes
from streamkpi.join.pending import PendingWindows
from streamkpi.outputs.report import Report
from streamkpi.query.reader import PaneReader
from streamkpi.state.panes import PaneKind
from streamkpi.state.windows import ALL_TIME, OVERALL
from streamkpi.store.pane_table import Selection
from support.compare import assert_close
from support.join_driver import Driver
from support.rankings import trec_eval
from support.records import START
from support.stores import opened

WAIT = 150  # minutes, so that a deadline falls inside a window
KEYS = {"task": "ranking", "k": 3, "window": "1h", "segments": ["shop"]}
FLOOR = {"name": "floor", "metric": "ndcg", "below": 0.5}


def record(minute, **fields):
    return {"timestamp": START + timedelta(minutes=minute)} | fields


def minute_of(record):
    return (record["timestamp"] - START) // timedelta(minutes=1)


def shown(user, visit):
    items = ["abcd"[(user + visit + rank) % 4] for rank in range(4)]
    fields = {"id": f"{user} {visit}", "user": user, "y_pred": items, "shop": user % 2}
    return record((user + 4 * visit) % 7 * 60, y_true=None, **fields)


def click(user, quarter, value):
    return record(15 * quarter, id=f"{user} 0", user=user, y_true=value)


users, items = st.integers(0, 2), st.sampled_from("abcde")
values = items | st.lists(items, max_size=2) | st.dictionaries(items, st.integers(0, 3), max_size=2)
steps = st.one_of(
    st.lists(st.builds(shown, users, st.integers(0, 2)), min_size=1, max_size=4),
    st.lists(st.builds(click, users, st.integers(0, 30), values), min_size=1, max_size=8),
    st.sampled_from(["checkpoint", "aggregate", "restart", "failed checkpoint"]),
)


def grades_of(label):
    value = label["y_true"]
    return Counter(value if isinstance(value, dict) else set(value))


def expected(predictions, labels, field, default):
    rows = []
    for each in {x["id"]: x for x in predictions}.values():
        start = minute_of(each)
        own = [x for x in labels if x[field] == each[field] and minute_of(x) < start + 60 + WAIT]
        if field == "user":
            own = [x for x in own if (minute_of(x) // 60 + 1) * 60 + WAIT > start]
        grades = Counter()
        for label in own:
            grades |= grades_of(label)  # the greater of each
        rows.append(each | {"y_true": dict(grades) if own else default})
    return report(rows, **KEYS).to_dict()


def joined(steps, table):
    with tempfile.TemporaryDirectory() as folder:
        keys = {"labels": table, "alerts": [FLOOR], "state": Path(folder) / "s.db"}
        driver = Driver(make_config(KEYS | keys))
        for step in steps:
            driver.take(step)
        with closing(driver.store):
            driver.add([record(6000, id=x, user=x, y_true=None, y_pred=[]) for x in range(-20, 0)])
            driver.finish()
            return Report(driver.store, until="2024-03-03").to_dict()


@settings(max_examples=max(settings().max_examples // 2, 1))  # each runs two engines
@given(steps=st.lists(steps, max_size=20), many=st.booleans(), default=st.sampled_from([None, []]))
@patch.object(arrays, "BLOCK_BYTES", 100)
@patch.object(expiry, "FEWEST_AGGREGATED", 1)
@patch.object(label_codes, "_MOST_CACHED", 0)
def test_the_join_equals_a_plain_union_in_any_order(steps, many, default):
    records = [record for step in steps if isinstance(step, list) for record in step]
    predictions = [record for record in records if record["y_true"] is None]
    labels = [record for record in records if record["y_true"] is not None]
    table = {"wait": f"{WAIT}m", "on": ["user"] * many, "default": default}
    result = joined(steps, table)
    plain = expected(predictions, labels, "user" if many else "id", default)
    for key in ("metrics", "windows", "segments"):
        assert_close(result[key], plain[key])
    assert (result["events"]["read"], result["events"]["corrected"]) == (len(records), 0)
    assert (
        result["events"] == joined(list(filter(None, [labels[::-1], predictions])), table)["events"]
    )


@pytest.mark.parametrize("labels_first", [True, False])
def test_hundreds_of_clicks_on_both_sides_of_the_deadline(labels_first):
    ranking = [f"item {at}" for at in range(600)]
    clicks = [record(at, id=1, y_true=item) for at, item in enumerate(ranking)]
    sides = [clicks[::2], "restart", clicks[1::2], clicks[:5]]
    sides.insert(4 * labels_first, [record(0, id=1, y_true=None, y_pred=ranking, shop=1)])
    result = joined(sides, {"wait": f"{WAIT}m"})
    assert_close(result["metrics"], trec_eval([ranking[:210]], [ranking], 3))
    counts = [result["events"][x] for x in ("matched", "unmatched", "duplicate")]
    assert counts == [210, 390, 5]


def test_clicks_in_python_with_and_without_times():
    with Monitor(task="ranking", k=2, labels={"wait": "1d"}) as monitor:
        monitor.add_label({"id": 1, "y_true": "b"})
        monitor.update({"id": 1, "y_pred": ["a", "b"]})
        assert monitor.query().to_dict()["metrics"]["mrr"] == 0.5
        for value in (["a", "b"], {"b": 3}, "b", []):
            monitor.add_label({"id": 1, "y_true": value})
        result = monitor.query().to_dict()
    assert_close(result["metrics"], trec_eval([{"a": 1, "b": 3}], [["a", "b"]], 2))
    assert (result["events"]["matched"], result["events"]["duplicate"]) == (4, 1)


@pytest.mark.parametrize("order", [1, -1])
def test_rules_read_a_list_in_each_window_in_which_its_clicks_grew(tmp_path, order):
    clicks = [record(at, id=1, y_true=x) for at, x in ((5, "a"), (10, "b"), (70, "a"), (130, "c"))]
    keys = {"task": "ranking", "k": 4, "labels": {"wait": "1d"}, "alerts": [FLOOR], "grace": "5h"}
    with Monitor(**keys, state=tmp_path / "s.db") as monitor:
        monitor.update(record(0, id=1, y_pred=list("abcd")))
        for each in clicks[::order]:
            monitor.add_label(each)
        later = [record(600 + at, id=f"later {at}", y_pred=[], y_true=[]) for at in range(20)]
        monitor.consume(later, labels=later)
    with opened(**keys, state=tmp_path / "s.db") as store:
        reader = PaneReader(store, Selection(kinds=[PaneKind.FOR_RULES]))
        found = [panes[OVERALL].metrics for _, panes in reader.scan(ALL_TIME)]
    assert [(x.get("count"), x.get("precision")) for x in found] == [(1, 0.5), (1, 0.75)]


def test_a_busy_key_does_not_keep_its_old_clicks(tmp_path):
    table = {"wait": "2h", "on": ["user"], "default": []}
    with Monitor(task="ranking", labels=table, state=tmp_path / "s.db") as monitor:
        for hour in range(40):
            lists = [record(60 * hour, id=hour, user=1, y_pred=[hour])]
            monitor.consume(lists, labels=[record(60 * hour, user=1, y_true=hour)])
        assert monitor.query().to_dict()["metrics"]["mrr"] == 1
    with opened(task="ranking", labels=table, state=tmp_path / "s.db") as store:
        pending = PendingWindows(store.blobs, store.config)
        stored = [pending.labels.read(x.number, 0, x.labels) for x in pending.by_start.values()]
    assert 3 <= max(each["count"].max(initial=0) for each in stored) <= 10
