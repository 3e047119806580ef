"""The executors' join, without Spark, against a plain join and against that of one process."""

import json
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamkpi import Monitor
from streamkpi.api.queries import explain_store
from streamkpi.config.validation import make_config
from streamkpi.connectors.files.source import FileSource
from streamkpi.engine.distributed import lasting_scratch
from streamkpi.engine.distributed.entries import EntrySpool
from streamkpi.outputs.report import Report
from streamkpi.state import watermark
from streamkpi.store.blobs import Blobs
from support.buckets import Cluster
from support.compare import assert_close, without
from support.join_driver import Driver, forecast
from support.records import at, label, predicted
from support.stores import fates, stored

KEYS = {"task": "regression", "window": "1h", "segments": ["shop"], "examples": 5}


def actual(key, hour):
    return at(hour, id=f"{key} 0", key=key, y_true=float(hour // 2))


keys = st.integers(0, 7)
batches = st.tuples(
    st.lists(st.builds(forecast, keys, st.integers(0, 2)), max_size=6),
    st.lists(st.builds(actual, keys, st.integers(0, 3)), max_size=6),
    st.sampled_from([None, None, "restart", "lose_an_executor", "retry"]),
)


def cluster_in(folder, **keys):
    return Cluster(make_config(keys | {"state": Path(folder) / "s.db"}), Path(folder))


def figures(store):
    return Report(store, until="2024-03-03").to_dict()


@settings(max_examples=max(settings().max_examples // 4, 10))
@given(
    batches=st.lists(batches, max_size=6), many=st.booleans(), default=st.sampled_from([None, 9])
)
@patch.object(lasting_scratch, "LARGEST_INLINE", 200)
def test_buckets_give_what_one_process_does(batches, many, default):
    table = {"wait": "3h", "on": ["key"] * many, "default": default}
    later = [at(99, id=name, key=name, y_true=None, y_pred=0) for name in range(-20, 0)]
    later_labels = [each | {"y_true": 1} for each in later]
    with tempfile.TemporaryDirectory() as folder:
        cluster = cluster_in(folder, **KEYS, labels=table)
        alone = Driver(make_config(KEYS | {"labels": table, "state": Path(folder) / "a.db"}))
        for predictions, labels, fault in [*batches, (later, later_labels, None)]:
            cluster.run(predictions, labels, attempts=2 if fault == "retry" else 1)
            if fault in ("restart", "lose_an_executor"):
                getattr(cluster, fault)()
            for records in filter(None, (predictions, labels)):
                alone.add(records)
        with closing(cluster.store), closing(alone.store):
            cluster.finish()
            alone.finish()
            ours, theirs = figures(cluster.store), figures(alone.store)
    for key in ("events", "metrics", "windows", "segments"):
        assert_close(ours[key], theirs[key])
    assert ours["events"]["pending"] == 0


# A task's keys, and how a prediction and a label are made of a number from 0 to 1.
TASKS = {
    "binary": ({}, lambda x: {"y_score": x, "rival": 1 - x}, round),
    "regression": ({}, lambda x: {"y_pred": x, "rival": 2 * x}, float),
    "multiclass": ({}, lambda x: {"y_score": {"a": x, "b": 1 - x}}, lambda x: "ba"[round(x)]),
    "multilabel": ({}, lambda x: {"y_pred": ["a"] * round(x)}, lambda x: ["a", "b"][: int(3 * x)]),
    "ranking": (
        {"k": 2},
        lambda x: {"y_pred": list("abc")[:: 1 if x > 0.5 else -1]},
        lambda x: {"cba"[int(2.9 * x)]: 2},
    ),
    "quantile": (
        {"fields": {"y_pred": ["p10", "p50", "p90"]}},
        lambda x: {"p10": x - 0.2, "p50": x, "p90": x + 0.2},
        float,
    ),
}


def log_of(task, hours=6, each=300):
    """By hour. One shop goes wrong near the end, and a tenth of the labels get a second one."""
    (_, output, truth), chance = TASKS[task], np.random.default_rng(0)
    for hour in range(hours):
        predictions, labels = [], []
        for place, x in enumerate(chance.random(each).round(3).tolist()):
            name, fields = f"{hour} {place}", {"shop": "xyz"[place % 3], "app": place % 2}
            fields |= {"amount": place, "f1": x} | ({"f2": "new"} if hour > 2 else {})
            predictions.append(at(hour + place / each, id=name, **fields))
            predictions[-1] = without(predictions[-1], "y_true", "y_score") | output(x)
            is_wrong = hour >= hours - 2 and fields["shop"] == "x"
            labels.append(label(name, hour + 1, y_true=truth(1 - x if is_wrong else x)))
        before = [f"{hour - 1} {place}" for place in range(0, each * bool(hour), 10)]
        labels += [label(name, hour + 1, y_true=truth(0.5)) for name in before]
        yield predictions + predictions[:2], labels


@pytest.mark.parametrize("task", TASKS)
@patch.object(watermark, "IDLE_AFTER", 0)  # or the rules wait for partitions to show themselves
def test_every_task_with_crosses_patterns_custom_metrics_and_examples(task, tmp_path):
    keys = {"task": task, "window": "1h", "labels": {"wait": "2h"}, "instance": ""} | TASKS[task][0]
    keys |= {"segments": [["shop", "app"]], "features": ["amount", "f*"]}
    keys["metrics"] = [{"name": "turnover", "sum": "amount"}]
    keys["alerts"] = [{"name": "mix", "drift": "shop", "baseline": "3h"}]
    if task in ("binary", "regression"):
        keys["fields"] = {"challenger": "rival"}
        keys["metrics"].append({"name": "at_stake", "mean": "amount * y_true"})
    cluster = cluster_in(tmp_path, **keys)
    with closing(cluster.store), Monitor(**keys, state=tmp_path / "a.db") as alone:
        for predictions, labels in log_of(task):
            cluster.run(predictions, labels)
            alone.consume(predictions, labels=labels)
        cluster.finish()
    ours, theirs = (stored(**keys, state=tmp_path / name) for name in ("s.db", "a.db"))
    assert ours["metrics"]["count"] == 1800
    for key in ("events", "metrics", "windows", "segments", "traffic", "notes"):
        assert_close(ours[key], theirs[key], 1e-9)
    span = "2024-03-01T04:00Z", None, "2024-03-01T00:00Z"
    ours, theirs = (explain_store(x, *span).to_dict() for x in (cluster.config, alone.config))
    assert_close(ours, theirs, 1e-9)
    assert ours["causes"][0]["examples"][0]["id"].startswith(("4 ", "5 "))


def test_a_new_custom_metric_covers_the_windows_that_still_take_labels(tmp_path):
    keys = {"window": "1h", "labels": {"wait": "9h"}}
    cluster = cluster_in(tmp_path, **keys)
    cluster.run([predicted(x, 0) for x in range(9)], [label(x, 0) for x in range(7)])
    metrics = [{"name": "hits", "sum": "y_true"}]
    cluster.config = make_config(keys | {"metrics": metrics, "state": cluster.config.state})
    cluster.restart()
    with closing(cluster.store):
        cluster.run([], [label(8, 0)])
        result = figures(cluster.store)["metrics"]
    assert (result["hits"], result["count"]) == (8, 8)


@pytest.fixture
def cluster(tmp_path):
    found = cluster_in(tmp_path, window="1h", labels={"wait": "2h"})
    yield found
    found.store.close()


def test_a_correction_in_the_last_batch_of_a_wait_reaches_the_final_panes(cluster):
    ids = range(30)
    cluster.run([predicted(x, 0.5) for x in ids], [label(x, 0.6) for x in ids])
    cluster.run([predicted(x, 5) for x in "abc"], [label(x, 5) for x in "abc"])
    cluster.run([], [label(0, 2.9, y_true=0)])
    assert not figures(cluster.store)["windows"][0]["mature"]
    # A straggler opens the window again as it ends, and is then corrected too.
    cluster.run([predicted("straggler", 0.5)], [label("straggler", 0.6)])
    cluster.run([], [label("straggler", 0.7, y_true=0)])
    cluster.finish()
    window = (result := figures(cluster.store))["windows"][0]
    assert (window["mature"], window["metrics"]["count"]) == (True, 31)
    assert window["metrics"]["precision"] == 29 / 31
    assert fates(result) == {"count": 34, "read": 70, "matched": 34, "corrected": 2}


def test_a_repeat_is_known_by_its_id_whatever_it_is_joined_on(tmp_path):
    cluster = cluster_in(tmp_path, window="1h", labels={"wait": "2h", "on": ["key"]})
    with closing(cluster.store):
        cluster.run([predicted("one", 0.5, key=key) for key in range(20)])
        assert fates(figures(cluster.store)) == {"read": 20, "pending": 1, "duplicate": 19}


def test_the_files_of_one_batch_are_taken_by_name(cluster, tmp_path):
    """The second file has older records only: a repeat, and a correction with the same time."""

    def files(side, *contents):
        for number, records in enumerate(contents):
            lines = (json.dumps(record, default=str) + "\n" for record in records)
            (tmp_path / f"{side}{number}.jsonl").write_text("".join(lines))
        return FileSource(tmp_path / f"{side}*.jsonl")

    cluster.run(
        files("p", [predicted("a", 0.1), predicted("b", 0.5)], [predicted("b", 0.2, y_score=0)]),
        files("l", [label("a", 0.6), label("b", 0.9)], [label("a", 0.6, y_true=0)]),
    )
    result = figures(cluster.store)["metrics"]
    assert (result["precision"], result["recall"]) == (0.5, 1)


def test_two_attempts_write_the_same_whatever_order_the_shuffle_gives(tmp_path):
    """The driver may count one attempt's results while Spark keeps the other's state."""

    def changes(step):
        (folder := tmp_path / str(step)).mkdir()
        cluster, add = cluster_in(folder, window="1h", labels={"on": ["key"]}), EntrySpool.add
        shuffled = patch.object(EntrySpool, "add", lambda spool, x: add(spool, list(x)[::step]))
        with closing(cluster.store), shuffled:
            cluster.run([predicted(x, 0, key=x // 3) for x in range(90)])
        return {(name, x): log[x] for name, log in cluster.logs.items() for x in log if x >= 0}

    assert changes(1) == changes(-1) != {}


def test_a_batch_reads_and_writes_what_arrived_and_not_what_is_pending(tmp_path):
    def cost(pending):
        (folder := tmp_path / str(pending)).mkdir()
        cluster, read, select = cluster_in(folder, window="1h", labels={}), [], Blobs._select

        def counting(*arguments, **options):
            read.extend((found := select(*arguments, **options)).values())
            return found

        cluster.run([predicted(f"old {x}", 0) for x in range(pending)])
        before = sum(len(x) for log in cluster.logs.values() for x in log.values())
        with closing(cluster.store), patch.object(Blobs, "_select", counting):
            cluster.run([predicted(x, 1) for x in range(99)], [label(x, 1) for x in range(99)])
        written = sum(len(x) for log in cluster.logs.values() for x in log.values()) - before
        return sum(map(len, read)) + written

    assert 0 < cost(30_000) < 1.1 * cost(30)


def test_the_changelog_forgets_windows_that_have_ended(tmp_path):
    cluster, sizes = cluster_in(tmp_path, window="1h", retention="3h", labels={"wait": "1h"}), []
    with closing(cluster.store):
        for hour in range(24):
            ids = range(hour * 1000, (hour + 1) * 1000)
            cluster.run([predicted(x, hour) for x in ids], [label(x, hour) for x in ids])
            sizes.append(sum(len(x) for log in cluster.logs.values() for x in log.values()))
        cluster.lose_an_executor()
        cluster.run([predicted(x, 23) for x in ids], [label(x, 23.5, y_true=0) for x in ids])
        cluster.finish()
        result = Report(cluster.store).to_dict()
    assert max(sizes[12:]) < 1.3 * max(sizes[:12])
    assert (result["events"]["duplicate"], result["events"]["corrected"]) == (1000, 1000)
    assert result["windows"][-1]["metrics"]["precision"] == 0
