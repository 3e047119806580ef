"""A changed threshold applies from then on. The reference gives each decision as a `y_pred`."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import frozen
from streamkpi import Monitor, report
from streamkpi.api.queries import query_store
from support.alerts import QUALITY, hour_of, hours, stream
from support.compare import assert_close
from support.stores import config_of, sql, stored

FIGURES = ("metrics", "confusion", "traffic", "segments")


@pytest.fixture
def keys(tmp_path):
    return {"state": tmp_path / "m.db", "window": "1h", "segments": ["country"]}


def fed(keys, threshold, records=None, labels=None):
    with Monitor(**keys, threshold=threshold) as monitor:
        monitor.consume(records, labels=labels)
    return monitor.query()


def decided(log, thresholds):
    return log.assign(y_pred=(log.y_score >= thresholds).astype(int))


def assert_equals_report(result, log):
    expected = report(log, task="binary", window="1h", segments=["country"]).to_dict()
    assert_close([result[x] for x in FIGURES], [expected[x] for x in FIGURES], 1e-9)
    assert_close(*([x["metrics"] for x in each["windows"]] for each in (result, expected)), 1e-9)


def test_history_rollups_and_a_window_that_the_change_splits(keys):
    log = stream(80)
    fed(keys, 0.5, log[:5050])
    result = fed(keys, 0.3, log[5050:]).to_dict()
    assert sql(keys["state"], "SELECT count(*) FROM rollup_parts") > [(0,)]
    assert_equals_report(result, decided(log, np.where(log.id < 5050, 0.5, 0.3)))
    (change,) = result["threshold_changes"]
    assert (change["from"], change["to"], hour_of(change["time"])) == (0.5, 0.3, 50.495)
    assert any(note.startswith("The threshold changed from 0.5 to 0.3") for note in result["notes"])
    later = query_store(config_of(**keys, threshold=0.3), "24h", None).to_dict()
    assert "threshold_changes" not in later


@pytest.mark.parametrize("thresholds", [(0.5, 0.3, 0.8), (0.4, 0.7, 0.4)])
@pytest.mark.parametrize("default", [{}, {"default": 0}])
def test_waiting_predictions_keep_their_decisions(keys, thresholds, default):
    log = stream(9).assign(other=lambda x: 1 - x.y_score)
    keys |= {"labels": {"wait": "20h"} | default, "fields": {"challenger": "other"}}
    # An own y_pred still wins, and a record without a challenger's score stays out.
    log = log.assign(y_pred=np.where(log.id % 7, np.nan, 1), other=log.other.where(log.id % 5 > 0))
    labels = log[["id", "timestamp", "y_true"]]
    labels = labels[labels.y_true == 1] if default else labels
    wrong = labels[::3].assign(y_true=lambda x: 1 - x.y_true)
    for at, threshold in enumerate(thresholds):
        part = log[300 * at : 300 * (at + 1)]
        fed(keys, threshold, part.drop(columns="y_true"), wrong[wrong.id.isin(part.id)])
    corrections = labels.assign(timestamp=labels.timestamp + 60)
    after_the_wait = pd.DataFrame({"id": [-1, -2, -3], "timestamp": log.timestamp.max() + 1e5})
    result = fed(keys, 0.99, [], pd.concat([corrections, after_the_wait.assign(y_true=1)]))

    each = np.repeat(thresholds, 300)
    expected = log.assign(y_pred=log.y_pred.fillna(decided(log, each).y_pred).astype(int))
    assert_equals_report(result := result.to_dict(), expected)
    is_right = ((log.other >= each) == log.y_true)[log.other.notna()]
    sides = result["comparison"]
    assert sides["candidate"]["metrics"]["accuracy"] == pytest.approx(is_right.mean())
    is_right = (expected.y_pred == log.y_true)[log.other.notna()]
    assert sides["baseline"]["metrics"]["accuracy"] == pytest.approx(is_right.mean())


def test_the_sample_and_a_pinned_baseline_keep_their_decisions(keys):
    log = stream(100, [(70, 100)])
    keys |= {"labels": {"wait": "200h"}, "alerts": [QUALITY]}
    labels = log[["id", "timestamp", "y_true"]]
    is_early, predictions = hours(log) < 70, log.drop(columns="y_true")
    before = fed(keys, 0.5, predictions[is_early], labels[is_early]).to_dict()
    assert [rule["state"] for rule in before["rules"]] == ["ok"]
    fed(keys, 0.5, predictions[~is_early])
    result = fed(keys, 0.9, [], labels[~is_early])
    assert result.to_dict()["baseline"] == before["baseline"]
    examples = result.explain("24h").to_dict()["examples"]
    assert examples
    assert all(x["y_pred"] == (x["y_score"] >= 0.5) != x["y_true"] for x in examples)


def test_reference_data_is_judged_again(keys, tmp_path):
    (reference := stream(5, seed=1)).to_csv(tmp_path / "reference.csv", index=False)
    keys["reference"] = {"source": tmp_path / "reference.csv"}
    for hour, threshold in enumerate((0.5, 0.2)):
        baseline = fed(keys, threshold, stream(1, first=hour)).to_dict()["baseline"]
        is_right = decided(reference, threshold).y_pred == reference.y_true
        assert baseline["metrics"]["accuracy"] == pytest.approx(is_right.mean())


def test_a_repeat_is_known_across_the_change(keys):
    log, keys = stream(2), keys | {"fields": {"id": "id"}}
    fed(keys, 0.5, log)
    assert fed(keys, 0.3, log).to_dict()["events"]["duplicate"] == len(log)


def test_a_reader_whose_threshold_is_not_in_force_yet(keys):
    log, keys = stream(3), keys | {"labels": {"wait": "1d"}}
    with Monitor(**keys) as monitor:
        monitor.consume(log.drop(columns="y_true"), labels=log[["id", "y_true"]])
        running, ahead = monitor.query().to_dict(), stored(**keys, threshold=0.2)
    assert set(ahead.pop("notes")) - set(running.pop("notes")) == {
        "The configured threshold, 0.2, applies once a monitor starts with it. "
        "Until then 0.5 is in force."
    }
    assert_close(ahead, running)
    assert_equals_report(ahead, log)


def test_a_threshold_that_has_judged_nothing_is_not_listed(keys):
    Monitor(**keys, threshold=0.1).close()
    assert "threshold_changes" not in fed(keys, 0.5, stream(1)).to_dict()
    fed(keys, 0.2, [])
    (change,) = fed(keys, 0.3, []).to_dict()["threshold_changes"]
    assert (change["from"], change["to"]) == (0.5, 0.3)
    assert "threshold_changes" not in fed(keys, 0.5, []).to_dict()


def test_a_store_of_format_1(tmp_path, monkeypatch):
    shutil.copy(frozen.HOME / "store_1" / "store.sqlite", tmp_path)
    keys = frozen.keys_for(tmp_path)
    unchanged, ahead = stored(**keys), stored(**keys, threshold=0.8)
    assert_close(ahead | {"notes": 0}, unchanged | {"notes": 0})
    assert unchanged["events"]["pending"]

    frozen.write_logs(tmp_path, 2 * frozen.HALF)
    monkeypatch.chdir(tmp_path)
    with Monitor(**keys, threshold=0.8) as monitor:
        monitor.run(until_end=True)
    result = monitor.query().to_dict()
    log = pd.DataFrame(
        map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines()[1:])
    )
    log["y_pred"] = (log.score >= np.where(log.id.astype(int) < frozen.HALF, 0.5, 0.8)).astype(int)
    labels = {"source": "labels.jsonl", "wait": "3h"}
    fields = {"y_true": "truth", "y_score": "score", "y_pred": "y_pred"}
    expected = report(log, task="binary", window="1h", fields=fields, labels=labels).to_dict()
    assert_close(result["confusion"], expected["confusion"])
    assert [each["to"] for each in result["threshold_changes"]] == [0.8]


def test_the_timeline_marks_the_change_in_local_time(keys):
    log, keys = stream(4), keys | {"timezone": "Europe/Berlin"}
    fed(keys, 0.5, log[:200])
    page = fed(keys, 0.3, log[200:]).to_html()
    marks = [json.loads(x) for x in re.findall(r'\{[^{}]*"threshold 0\.5 [^{}]*\}', page)]
    assert {(x["axis"], x["at"][:16].replace("T", " "), x["label"]) for x in marks} == {
        ("x", "2024-03-01 02:59", "threshold 0.5 → 0.3")
    }
    assert "none: as judged when read" in page
