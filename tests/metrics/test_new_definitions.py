"""A metric or a task that one file defines works everywhere."""

import copy
import re
import runpy
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import precision_score
from werkzeug.test import Client

from streamkpi import Comparison, ConfigError, Monitor, from_bytes, report
from streamkpi.config.loading import monitor_config
from streamkpi.config.serve import ServeConfig
from streamkpi.metrics.task import TASKS
from streamkpi.outputs.server.app import App
from support.records import START, as_jsonl, predictions
from support.serving import filled

TOYS = Path(__file__).parent / "toys"
HOURS, PER_HOUR, BREAKS_AT = 60, 100, 48
LOSS_DRIFT = {"drift": "loss", "baseline": "1d"}


@contextmanager
def imported(toy):
    """Runs a toy's file, and restores the registry afterwards."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(TASKS))
        for task in TASKS.values():
            for view in ("metrics", "formulas", "binned", "groups"):
                stack.enter_context(patch.object(task, view, copy.deepcopy(getattr(task, view))))
        runpy.run_path(str(TOYS / toy))
        yield


@pytest.fixture
def new_metric():
    with imported("new_metric.py"):
        yield


@pytest.fixture
def new_task():
    with imported("new_task.py"):
        yield


def npv_of(records):
    truths, scores = (np.array([each[key] for each in records]) for key in ("y_true", "y_score"))
    return precision_score(truths, (scores >= 0.5).astype(int), pos_label=0)


def forecasts():
    """A tenth of them have the wrong sign, until most of those in BR do."""
    random = np.random.default_rng(0)
    records = []
    for row in range(HOURS * PER_HOUR):
        country, change = ("DE", "BR")[row % 2], random.normal()
        is_broken = country == "BR" and row >= BREAKS_AT * PER_HOUR
        sign = -1 if random.random() < (0.8 if is_broken else 0.1) else 1
        time = START.timestamp() + row * 3600 / PER_HOUR
        own = {"y_true": change, "y_pred": sign * change / 2}
        records.append({"id": row, "timestamp": time, "country": country} | own)
    return records


def miss_rate_of(records):
    return np.mean([each["y_true"] * each["y_pred"] < 0 for each in records])


def client_of(toml, **keys):
    return Client(App(monitor_config(toml), ServeConfig(**keys)))


def overall_gauges(client):
    return {
        sample.name: sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if list(sample.labels) == ["model"]
    }


def listed(name, value):
    """As a page lists a metric."""
    return f"<dt>{name}</dt><dd>{value:.4f}</dd>"


def test_a_new_metric_is_in_a_report(new_metric):
    records = predictions(600)
    result, expected = report(records, window="1h", segments=["country"]), npv_of(records)
    summary = result.to_dict()
    assert summary["metrics"]["npv"] == pytest.approx(expected)
    assert summary["windows"][0]["metrics"]["npv"] == pytest.approx(npv_of(records[:60]))
    assert re.search(rf"jaccard +\S+ +npv +{expected:.4f} +ece", str(result))  # in its group
    assert listed("npv", expected) in result.to_html()


def test_a_rule_watches_a_new_metric_and_knows_its_range(new_metric):
    records = predictions(1200, seconds_apart=30)
    records[600:] = [each | {"y_true": 1} for each in records[600:]]
    rule = {"name": "missed", "metric": "npv", "below": 0.5}
    (alert,) = report(records, window="1h", alerts=[rule]).to_dict()["alerts"]
    assert (alert["name"], alert["resolved"]) == ("missed", None)
    assert alert["opened"] > "2024-03-01T05"
    with pytest.raises(ConfigError, match="npv needs a limit that is from 0 to 1"):
        report(records, window="1h", alerts=[rule | {"below": 50}])


def test_a_new_metric_is_served(new_metric, tmp_path):
    records = predictions(600)
    client = client_of(filled(tmp_path, "binary", records), over="1d")
    assert overall_gauges(client)["streamkpi_npv"] == pytest.approx(npv_of(records))
    assert listed("npv", npv_of(records)) in client.get("/parts/details?since=all").text


def test_a_new_task_is_in_a_report(new_task):
    records = forecasts()
    invalid = records[0] | {"y_pred": "up"}
    result = report([invalid, *records], task="direction", window="1h", segments=["country"])
    summary, expected = result.to_dict(), miss_rate_of(records)
    assert summary["events"]["rejected"] == 1
    assert summary["metrics"] == {
        "count": len(records),
        "miss_rate": pytest.approx(expected),
        "rise_rate": pytest.approx(np.mean([each["y_pred"] > 0 for each in records])),
    }
    assert {x["segment"]["country"]: x["metrics"]["miss_rate"] for x in summary["segments"]} == {
        "DE": pytest.approx(miss_rate_of(records[::2])),
        "BR": pytest.approx(miss_rate_of(records[1::2])),
    }
    assert str(result).startswith("Direction model, 6,000 events")
    assert re.search(rf"^miss_rate +{expected:.4f}\nrise_rate ", str(result), re.MULTILINE)
    assert listed("miss_rate", expected) in result.to_html()


@pytest.mark.parametrize("rule", [{"metric": "miss_rate", "above": 0.3}, LOSS_DRIFT])
def test_a_rule_watches_a_new_task_and_names_the_cause(new_task, rule):
    keys = {"window": "1h", "segments": ["country"], "alerts": [{"name": "misses", **rule}]}
    (alert,) = report(forecasts(), task="direction", **keys).to_dict()["alerts"]
    assert "2024-03-03T00" <= alert["opened"] < "2024-03-03T04"
    assert alert["resolved"] is None
    assert (alert["causes"][0]["field"], alert["causes"][0]["value"]) == ("country", "BR")


def test_a_new_task_joins_late_labels_across_a_restart_and_is_served(new_task, tmp_path):
    records, toml = forecasts(), tmp_path / "model.toml"
    toml.write_text(
        'task = "direction"\npredictions.source = "events.jsonl"\n'
        'labels = { source = "labels.jsonl", wait = "7d" }\n'
    )
    unlabelled = [{key: each[key] for key in ("id", "timestamp", "y_pred")} for each in records]
    labels = [
        {"id": each["id"], "timestamp": each["timestamp"] + 7200, "y_true": each["y_true"]}
        for each in records
    ]
    (tmp_path / "events.jsonl").write_text(as_jsonl(unlabelled))
    for arrived in (labels[:1000], labels[1000:]):
        with (tmp_path / "labels.jsonl").open("a") as file:
            file.write(as_jsonl(arrived))
        with Monitor.from_toml(toml) as monitor:
            monitor.run(until_end=True)
    client, expected = client_of(toml, over="7d"), miss_rate_of(records)
    windows = client.get("/api/query").json["windows"]
    assert windows[-1]["metrics"]["miss_rate"] == pytest.approx(miss_rate_of(records[-PER_HOUR:]))
    gauges = overall_gauges(client)
    assert gauges["streamkpi_events"] == len(records)
    assert gauges["streamkpi_miss_rate"] == pytest.approx(expected)
    assert f"{expected:.4f}" in client.get("/?since=all").text
    assert listed("miss_rate", expected) in client.get("/parts/details?since=all").text


def test_a_new_task_compares_two_models_and_has_bytes(new_task):
    truths, guesses = ([each[key] for each in forecasts()] for key in ("y_true", "y_pred"))
    comparison = Comparison("direction")
    comparison.update_many(truths, baseline=guesses, candidate=truths)
    assert comparison.verdict() == "candidate"
    assert from_bytes(comparison.to_bytes()).result() == comparison.result()
    assert from_bytes(comparison.baseline.to_bytes()).result() == comparison.baseline.result()


def test_the_registry_is_restored():
    records = predictions(10)
    before = report(records)
    with imported("new_metric.py"), imported("new_task.py"):
        assert "npv" in str(report(records))
    assert (report(records).to_dict(), str(report(records))) == (before.to_dict(), str(before))
    assert "direction" not in TASKS
