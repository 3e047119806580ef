"""Reference data as the baseline, from the first window."""

import logging

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from streamkpi import ConfigError, Monitor, SourceError, report
from support.alerts import (
    alerts_of,
    hours,
    judged,
    spans,
    states,
    stream,
    with_error_rates,
    with_features,
)
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.serving import TASKS, events

LOSS = {"name": "loss", "drift": "loss"}
INPUTS = {"name": "inputs", "drift": "*"}


def validation(rate=0.1, rows=5000, seed=99):
    return with_error_rates([rate], rows, seed).drop(columns=["id", "timestamp"])


@pytest.mark.parametrize("rate", [0.02, 0.2, 0.35])
def test_inverted_scores_page_within_three_windows(rate):
    log = with_error_rates([rate] * 6)
    result = judged(log.assign(y_score=1 - log.y_score), LOSS, reference=validation(rate))
    assert spans(result) == [("loss", 3, None)]
    assert result.to_dict()["events"]["read"] == len(log)


@pytest.mark.parametrize("seed", range(2))
def test_a_daily_cycle_and_a_slightly_better_reference_are_quiet(seed):
    log = with_error_rates(0.1 * (1 + 0.2 * np.sin(np.arange(400) * np.pi / 12)), seed=seed)
    assert spans(judged(log, LOSS, reference=validation(0.095))) == []


def test_the_limits_narrow_and_the_mean_stays():
    rules = [
        judged(with_error_rates([0.1] * count), LOSS, reference=validation()).to_dict()["rules"][0]
        for count in (2, 60, 340)
    ]
    first, second, last = (rule["baseline"]["alert"] for rule in rules)
    assert first > second > last
    assert len({rule["baseline"]["mean"] for rule in rules}) == 1
    slight = with_error_rates([0.1] * 340 + [0.135] * 40)
    assert len(spans(judged(slight, LOSS, reference=validation()))) == 1


def test_it_is_the_baseline_of_distances_estimates_causes_and_pages(tmp_path):
    reference, log = with_features(validation(), 1, seed=1), stream(6, [(0, 6)], where="BR")
    reference.rename(columns={"y_true": "label"}).to_csv(path := tmp_path / "v.csv", index=False)
    keys = {"source": path, "fields": {"y_true": "label"}}
    with Monitor(segments=["country"], features=["f*"], reference=keys) as monitor:
        monitor.consume(with_features(log, 1).eval("f0 = f0 + 1"))
        result, explained = monitor.query(), monitor.explain("6h")
    figures, origin = result.to_dict(), {"source": str(path)}
    assert figures["baseline"].keys().isdisjoint(["start", "end"])
    exact = roc_auc_score(reference.y_true, reference.y_score)
    assert figures["baseline"]["metrics"]["roc_auc"] == pytest.approx(exact)
    assert [(row["field"], row["baseline"], row["psi"] > 0.5) for row in figures["drift"]] == [
        ("prediction", origin, False),
        ("f0", origin, True),
    ]
    assert figures["estimate_baseline"]["source"] == str(path)
    accuracy = accuracy_score(reference.y_true, reference.y_score >= 0.5)
    assert figures["windows"][0]["estimates"]["accuracy"] == pytest.approx(accuracy, abs=0.02)
    assert explained.to_dict()["causes"][0]["value"] == "BR"
    assert all("v.csv" in text.replace("\n", "") for text in (str(explained), result.to_html()))


def test_the_command_needs_no_times(tmp_path):
    log = with_features(validation(seed=1), 2)
    log.eval("f1 = f1 * 3").to_csv(tmp_path / "log.csv", index=False)
    log.drop(columns="y_true").to_parquet(tmp_path / "v.parquet")
    command = "report", "log.csv", "--reference", "v.parquet", "--feature", "f*"
    rows = streamkpi_json(*command, cwd=tmp_path)["drift"]
    assert {row["field"]: row["psi"] > 1 for row in rows} == {"prediction": 0, "f0": 0, "f1": 1}
    assert "v.parquet" in streamkpi(*command, cwd=tmp_path).stdout
    assert (
        "the reference, v.parquet" in streamkpi(*command, "--format", "html", cwd=tmp_path).stdout
    )
    refused = streamkpi(*command, "--output", "v.parquet", cwd=tmp_path, status=2)
    assert "would overwrite" in refused.stderr


def test_the_command_takes_scores_alone_and_finds_the_references_own_names(tmp_path):
    validation(seed=1)[["y_score"]].to_csv(tmp_path / "log.csv", index=False)
    validation().rename(columns={"y_true": "label", "y_score": "prob"}).to_csv(tmp_path / "v.csv")
    figures = streamkpi_json("report", "log.csv", "--reference", "v.csv", cwd=tmp_path)
    assert (figures["metrics"]["count"], figures["baseline"]["metrics"]["count"]) == (0, 5000)
    assert figures["estimates"]["accuracy"] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("task", TASKS)
def test_every_task_is_at_home_with_its_own_records(task):
    records = list(events(task, hours=12))
    rules = [LOSS, {"name": "out", "drift": "prediction"}, {"name": "q", "quality": "prediction"}]
    result = judged(records, *rules, task=task, reference=records)
    assert set(states(result).values()) == {"ok"}
    figures = result.to_dict()
    assert_close(figures["baseline"]["metrics"], figures["metrics"], 1e-9)


def test_what_it_lacks_is_learnt_from_the_stream(caplog):
    reference = with_features(validation(), 1)[["y_score", "f0"]].assign(f9="only here")
    rules = [LOSS, {"name": "f1", "drift": "f1"}, INPUTS | {"name": "by", "by": "country"}]
    keys = {"features": ["f*"], "segments": ["country"], "reference": reference}
    with caplog.at_level(logging.WARNING):
        result = judged(with_features(stream(8), 2), *rules, {"name": "q", "quality": "*"}, **keys)
    assert {name for name, state in states(result).items() if state != "learning"} == {"q"}
    assert spans(result) == []
    assert "has no 'f1', 'country', labels in 'y_true'" in caplog.text


def test_it_is_pinned_and_a_changed_file_is_a_new_baseline(tmp_path):
    path = tmp_path / "v.csv"

    def run(first, **keys):
        keys = {"state": tmp_path / "s.db", "reference": path, "alerts": [LOSS]} | keys
        with Monitor(**keys) as monitor:
            monitor.consume(stream(8, [(0, 99)], first=first, seed=first))
        figures = monitor.query().to_dict()
        return [x["closed_by"] for x in figures["alerts"]], figures["rules"][0]

    validation().to_csv(path)
    assert run(0)[0] == [None]
    assert run(8, features=["country"])[0] == [None]
    path.unlink()
    assert run(16)[0] == [None]
    with pytest.raises(SourceError, match=r"reference: .*other\.csv: no such file"):
        run(24, reference=tmp_path / "other.csv")
    with pytest.raises(ConfigError, match="categorical: the pinned reference was read with"):
        run(24, features=["country"], categorical=["country"])
    validation(0.5).to_csv(path)
    closed, rule = run(24)
    assert (closed, rule["state"]) == (["new reference data"], "ok")
    assert rule["baseline"]["mean"] == pytest.approx(0.5, abs=0.03)
    assert run(32, reference=None)[1]["state"] == "learning"


def test_a_rebaseline_sets_it_aside_for_good(tmp_path):
    keys = {"state": tmp_path / "s.db", "reference": validation()}
    keys["alerts"] = [LOSS | {"baseline": "12h"}]
    with Monitor(**keys) as monitor:
        monitor.consume(stream(8, [(0, 99)]))
        monitor.rebaseline()
    with Monitor(**keys) as monitor:
        monitor.consume(stream(30, [(0, 99)], first=8))
    figures = monitor.query().to_dict()
    assert [alert["closed_by"] for alert in figures["alerts"]] == ["a new baseline"]
    assert all("start" in figures[key] for key in ("baseline", "estimate_baseline"))


def test_with_labels_apart_it_carries_its_own():
    log = stream(8, [(0, 8)])
    labels = {"source": log[["id", "y_true"]].rename(columns={"y_true": "fraud"})}
    labels["fields"] = {"y_true": "fraud"}
    reference = validation().rename(columns={"y_true": "fraud"})
    result = judged(log.drop(columns="y_true"), LOSS, labels=labels, reference=reference)
    assert "(reference 0.09" in alerts_of(result)[0]["summary"]


def test_bad_records_are_left_out_and_none_usable_is_an_error(caplog):
    good = validation(rows=50).to_dict("records")
    result = report(stream(1), task="binary", reference=[*good, {"y_true": 1, "y_score": "x"}])
    assert result.to_dict()["baseline"]["metrics"]["count"] == 50
    assert "leaves out 1 record" in caplog.text
    with pytest.raises(SourceError, match=r"reference: .* has no usable record\. The first was"):
        report(stream(1), task="binary", reference=[{"y_score": "x"}])
    with pytest.raises(ConfigError, match=r"reference: .*'label'"):
        report(stream(1), reference={"source": validation(), "fields": {"y_true": "label"}})
    with pytest.raises(ConfigError, match=r"reference\.source is not set"):
        Monitor(reference={})


QUALITY = {"name": "inputs", "quality": "*", "baseline": "70h"}


@pytest.mark.parametrize("since", [0, 15])
def test_a_stuck_field_stays_broken_as_the_limits_narrow(since):
    log = with_features(stream(100), 1)
    log.loc[hours(log) >= since, "f0"] = 0.25
    result = judged(log, QUALITY, features=["f0"], reference=with_features(validation(), 1))
    assert spans(result) == [("inputs", since + 5, None)]


def test_a_daily_price_is_not_stuck():
    log, prices = stream(100), np.random.default_rng(0).normal(50, 1, 200).round(3)
    log["price"] = prices[(hours(log) // 24).astype(int)]
    reference = validation().assign(price=np.repeat(prices, 25))
    assert spans(judged(log, QUALITY, features=["price"], reference=reference)) == []


@pytest.mark.parametrize("share", [0.3, 0.8])
def test_a_field_that_is_often_null_can_still_go_missing(share):
    reference, log = with_features(validation(), 1), with_features(stream(12), 1)
    for each in (reference, log):
        each.loc[np.random.default_rng(1).random(len(each)) < share, "f0"] = np.nan
    log.loc[hours(log) >= 6, "f0"] = np.nan
    assert spans(judged(log, QUALITY, features=["f0"], reference=reference)) == [
        ("inputs", 9, None)
    ]


def test_classes_are_not_compared_with_scores():
    reference = validation().eval("y_pred = y_score >= 0.5").drop(columns="y_score")
    result = judged(stream(8), LOSS, {"name": "out", "drift": "prediction"}, reference=reference)
    assert states(result) == {"loss": "ok", "out": "learning"}
    assert "predictions are not compared" in str(result.to_dict()["notes"])
