"""Quantile forecasts and error percentiles through files, monitors, rules and commands."""

import json
import re
import tomllib

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkpi import ConfigError, Monitor, report
from support import reference
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.forecasts import COLUMNS, LEVELS, deliveries, exact
from support.records import as_jsonl
from support.serving import scraped

KEYS = {"task": "quantile", "fields": {"y_pred": "p*"}, "window": "1h", "segments": ["city"]}


def named(*names):
    return lambda values: dict(zip(names, values, strict=True))


SHAPES = {  # the field, and the keys that hold a record's three values
    "percentiles": ("p*", named(*COLUMNS)),
    "list": (["q0.9", "q0.1", "q0.5"], named("q0.1", "q0.5", "q0.9")),
    "pattern with the point": ("q0.*", named("q0.1", "q0.5", "q0.9")),
    "bare levels": (["0.1", "0.5", "0.9"], named("0.1", "0.5", "0.9")),
    "prefix": ("eta_*", named("eta_q10", "eta_q50", "eta_q90")),
    "mapping": ("y_pred", lambda x: {"y_pred": named("0.1", "0.5", "0.9")(x) | {"mean": 1.0}}),
    "nested pattern": ("eta.p*", lambda values: {"eta": named(*COLUMNS)(values)}),
    "nested list": (
        [f"out.eta.{name}" for name in COLUMNS],
        lambda values: {"out": {"eta": named(*COLUMNS)(values)}},
    ),
}


def reshaped(frame, shape):
    rest = frame.drop(columns=COLUMNS).to_dict("records")
    return [x | shape(y) for x, y in zip(rest, frame[COLUMNS].to_numpy().tolist(), strict=True)]


def saved(records, form, folder):
    path = folder / f"log.{form}"
    if form == "jsonl":
        path.write_text(as_jsonl(records))
    elif form == "csv":
        pd.DataFrame(records).to_csv(path, index=False)
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    return {"records": records, "pandas": pd.DataFrame(records)}.get(form, path)


every_form = pytest.mark.parametrize("form", ["records", "jsonl", "csv", "parquet", "pandas"])


@every_form
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_forecast_named_or_inferred(tmp_path, form, shape):
    frame, (field, keys) = deliveries(), SHAPES[shape]
    source = saved(reshaped(frame, keys), form, tmp_path)
    for given in ({"task": "quantile", "fields": {"y_pred": field}}, {"fields": {"y_pred": field}}):
        assert_close(report(source, **given).to_dict()["metrics"], exact(frame))
    if not (shape.startswith("nested") and form in ("csv", "pandas")):  # no column hints at levels
        assert_close(report(source).to_dict()["metrics"], exact(frame))


@every_form
def test_lists_and_single_columns_take_their_levels_from_the_key(tmp_path, form):
    frame = deliveries()
    source = saved(reshaped(frame, lambda x: {"y_pred": x[::-1], "late": x[2]}), form, tmp_path)
    assert_close(report(source, levels=LEVELS[::-1]).to_dict()["metrics"], exact(frame))
    result = report(source, levels=[0.9], fields={"y_pred": "late"}).to_dict()
    assert_close(
        result["metrics"], reference.quantile(frame.y_true, frame[["p90"]].to_numpy(), [0.9])
    )
    assert len(result["notes"]) == 2


@pytest.mark.parametrize("form", ["records", "jsonl", "csv"])
@pytest.mark.parametrize("field", ["p*", COLUMNS])
def test_a_bad_value_costs_only_its_record(tmp_path, form, field):
    frame = deliveries()
    records = frame.to_dict("records")
    records[3]["p50"], records[4]["p90"], records[5]["y_true"] = None, "soon", None
    result = report(saved(records, form, tmp_path), task="quantile", fields={"y_pred": field})
    assert result.to_dict()["events"]["rejected"] == 2
    assert_close(result.to_dict()["metrics"], exact(frame.drop([3, 4, 5])))


@every_form
def test_a_level_that_a_custom_metric_reads_stays_in_the_forecast(tmp_path, form):
    frame, late = deliveries(), {"name": "late", "mean": "y_true > p90"}
    result = report(saved(frame.to_dict("records"), form, tmp_path), **KEYS, metrics=[late])
    expected = exact(frame) | {"late": (frame.y_true > frame.p90).mean()}
    assert_close(result.to_dict()["metrics"], expected)


def test_a_spreadsheets_csv(tmp_path):
    frame = deliveries()
    frame.rename(columns=str.upper).to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    for flags in ([], ["--y-pred", "p*"], ["--y-pred", "p10,p50,p90"]):
        assert_close(
            streamkpi_json("report", tmp_path / "log.csv", *flags)["metrics"], exact(frame)
        )


def test_numbered_features_and_a_point_forecast_keep_their_task():
    frame = deliveries().assign(forecast=lambda rows: rows.p50 + 0.25)
    assert report(frame).to_dict()["task"] == "regression"
    assert_close(report(frame, task="quantile").to_dict()["metrics"], exact(frame))
    unrelated = frame.drop(columns="forecast").assign(p50=frame.price, p90=frame.price / 2)
    with pytest.raises(ConfigError, match="y_score"):
        report(unrelated)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"levels": [10, 90]}, "levels: must be above 0 and below 1, got 10"),
        ({"fields": {"y_pred": ["p10", "price"]}}, "the column 'price' must name its level"),
        ({"fields": {"y_pred": ["p10", "p95"]}}, "has no column 'p95' for a level"),
        ({"fields": {"y_pred": ["p10", "p90"]}, "levels": LEVELS}, "named for the level 0.5"),
        ({"fields": {"y_pred": "p9*"}}, "must stand for the whole level"),
        ({"task": "regression", "levels": LEVELS}, "levels: does not apply to the task"),
    ],
)
def test_a_wrong_configuration(keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        report(deliveries(1), **{"task": "quantile"} | keys)


def test_windows_segments_and_exports_equal_pandas(tmp_path):
    frame = deliveries()
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    flags = ["report", path, "--window", "1h", "--segment", "city", "--weight", "price"]
    result = streamkpi_json(*flags)
    hours = [exact(rows, weight=rows.price) for _, rows in frame.groupby(frame.index // 100)]
    assert_close([window["metrics"] for window in result["windows"]], hours)
    assert_close(
        {row["segment"]["city"]: row["metrics"] for row in result["segments"]},
        {city: exact(rows, weight=rows.price) for city, rows in frame.groupby("city")},
    )
    assert_close(result["traffic"]["mean_prediction"], frame.p50.mean())
    assert all(low < result["metrics"][x] < high for x, (low, high) in result["intervals"].items())
    streamkpi(*flags, "--format", "parquet", "--output", tmp_path / "out.parquet")
    exported = pd.read_parquet(tmp_path / "out.parquet")
    overall = exported[exported.segment.isna()]
    assert_close(overall[list(hours[0])].to_dict("records"), hours)


def test_late_and_corrected_labels_a_restart_and_the_gauges(tmp_path):
    frame = deliveries()
    keys = KEYS | {
        "state": tmp_path / "state.db",
        "labels": {"wait": "7d"},
        "serve": {"port": 0, "over": "7d"},
    }
    labels = frame[["id", "y_true"]].assign(timestamp="2024-03-01T05:00Z")
    with Monitor(**keys) as monitor:
        monitor.consume(frame.drop(columns="y_true"))
        monitor.consume(labels=labels[:300].assign(y_true=0))
    with Monitor(**keys) as monitor:
        monitor.consume(labels=labels[:350].assign(timestamp="2024-03-01T06:00Z"))
        result = monitor.query().to_dict()
        gauges = scraped(monitor.url)
    assert_close(result["metrics"], exact(frame[:350]))
    assert result["coverage"] == 350 / 400
    assert_close(gauges["coverage",], 350 / 400)
    assert_close(gauges["interval_coverage",], exact(frame[:350])["interval_coverage"])


def test_a_store_takes_a_model_with_more_levels(tmp_path):
    frame, state = deliveries(), tmp_path / "state.db"
    with Monitor(**KEYS, state=state, levels=LEVELS) as monitor:
        monitor.consume(frame[:200])
    with Monitor(**KEYS, state=state) as monitor:
        monitor.consume(frame[200:].assign(p99=100))
        result = monitor.query().to_dict()
    counts = {level: each["count"] for level, each in result["levels"].items()}
    assert counts == {"0.1": 400, "0.5": 400, "0.9": 400, "0.99": 200}
    assert_close(result["metrics"]["interval_coverage"], exact(frame)["interval_coverage"])
    assert any("lack the levels [0.99]" in note for note in result["notes"])


RULES = [
    {"name": "narrow", "metric": "interval_coverage", "below": 0.65},
    {"name": "loss", "drift": "loss", "baseline": "24h"},
    {"name": "misses", "drift": "loss", "loss": "interval_miss", "baseline": "24h"},
    {"name": "output", "drift": "prediction", "baseline": "24h"},
    {"name": "mean", "metric": "mean_prediction", "above": 46},
]


def test_rules_are_quiet_until_one_city_goes_wrong_and_then_name_it():
    frame = deliveries(48, 200)
    keys = KEYS | {"alerts": RULES, "features": ["price"]}
    assert report(frame, **keys).to_dict()["alerts"] == []
    frame.loc[(frame.index >= 36 * 200) & (frame.city == "Lima"), COLUMNS] += 30
    result = report(frame, **keys)
    alerts = {alert["name"]: alert for alert in result.to_dict()["alerts"]}
    assert alerts.keys() == {rule["name"] for rule in RULES}
    assert all(alert["opened"] >= "2024-03-02T12" for alert in alerts.values())
    for name in ("narrow", "loss", "misses"):
        assert alerts[name]["causes"][0]["segment"] == {"city": "Lima"}
    assert "outside the interval" in alerts["narrow"]["causes"][0]["summary"]
    example = result.explain(since="2024-03-02T12:00Z").to_dict()["causes"][0]["examples"][0]
    row = frame.set_index("id").loc[example["id"]]
    assert example["y_pred"] == {"0.1": row.p10, "0.5": row.p50, "0.9": row.p90}


def test_a_rule_on_an_error_percentile():
    frame = deliveries(6).rename(columns={"p50": "y_pred"})
    frame.loc[400:409, "y_true"] += 50  # a tenth of one hour, which leaves its median alone
    rules = [{"name": x, "metric": x, "above": 20} for x in ("error_p95", "median_absolute_error")]
    (alert,) = report(frame, task="regression", window="1h", alerts=rules).to_dict()["alerts"]
    assert alert["name"] == "error_p95"
    assert_close(alert["value"], (frame.y_true - frame.y_pred)[400:500].abs().quantile(0.95))


def test_reference_data_is_a_baseline(tmp_path):
    deliveries(seed=1).to_csv(tmp_path / "validation.csv", index=False)
    frame = deliveries()
    frame.assign(p90=frame.p50).to_csv(tmp_path / "log.csv", index=False)
    flags = ["--reference", tmp_path / "validation.csv", "--window", "1h"]
    result = streamkpi_json("report", tmp_path / "log.csv", *flags)
    assert_close(result["baseline"]["metrics"], exact(deliveries(seed=1)))


def test_compare(tmp_path):
    frame, old = deliveries(), [f"old_{name}" for name in COLUMNS]
    frame[old] = frame[COLUMNS] + 5
    frame.assign(few_p50=frame.p50).to_csv(path := tmp_path / "log.csv", index=False)
    flags = ["compare", path, "--task", "quantile", "--baseline", "old_*", "--candidate"]
    result = streamkpi_json(*flags, "p*")
    assert result["verdict"] == "candidate"
    assert_close(result["baseline"]["metrics"], exact(frame, old))
    assert_close(result["candidate"]["metrics"], exact(frame))
    assert "in the other: set `levels`" in streamkpi(*flags, "few_*", status=1).stderr
    medians = streamkpi_json(*flags, "few_*", "--levels", "0.5")
    assert_close(medians["candidate"]["metrics"]["wis"], exact(frame)["mae"])


@pytest.mark.parametrize("shape", ["percentiles", "mapping", "nested pattern"])
def test_init_writes_a_configuration_that_runs(tmp_path, shape):
    frame, toml = deliveries(), tmp_path / "eta.toml"
    streamkpi("init", saved(reshaped(frame, SHAPES[shape][1]), "jsonl", tmp_path), "--output", toml)
    keys = tomllib.loads(toml.read_text())
    assert (keys["task"], keys["levels"], keys["features"]) == ("quantile", LEVELS, ["price"])
    streamkpi("run", toml, "--until-end")
    assert_close(streamkpi_json("query", toml)["metrics"], exact(frame))
    inside = f"{exact(frame)['interval_coverage']:.4f}"
    assert re.search(rf"80% \(0.1 to 0.9\) +{inside}", streamkpi("query", toml).stdout)


def test_init_asks_for_the_levels_of_lists(tmp_path):
    (path := tmp_path / "log.jsonl").write_text(json.dumps({"y_true": 2, "y_pred": [1, 3]}) + "\n")
    assert "decide: which levels" in streamkpi("init", path, "--task", "quantile").stderr
    assert "levels = [0.1, 0.9]" in streamkpi("init", path, "--levels", "0.1,0.9").stdout


@pytest.mark.parametrize("read", [str, pd.read_parquet], ids=["file", "pandas"])
def test_a_map_whose_levels_are_float32(tmp_path, read):
    forecasts = pa.array([[(0.1, 1), (0.5, 3), (0.9, 5)]] * 2, pa.map_(pa.float32(), pa.float64()))
    pq.write_table(
        pa.table({"y_true": [4, 6], "y_pred": forecasts}), path := tmp_path / "f.parquet"
    )
    result = report(read(path), task="quantile").to_dict()
    assert list(result["levels"]) == ["0.1", "0.5", "0.9"]
    assert (result["metrics"]["interval_coverage"], result["metrics"]["mae"]) == (0.5, 2)
