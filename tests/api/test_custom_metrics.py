"""Custom metrics, wherever a built-in one works, against pandas."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor, MonitorReader, report
from streamkpi.config.custom_metrics import RESERVED
from streamkpi.config.loading import monitor_config
from streamkpi.config.validation import make_config
from streamkpi.outputs.html.headline import tile_of
from support.commands import streamkpi, streamkpi_json
from support.records import START
from support.serving import by_model, get, member, scraped, served

EXPRESSION = "amount * (y_true == 1) * (y_pred == 0)"
LOST = {"name": "lost", "sum": EXPRESSION, "better": "lower"}
BLOCKED = {"name": "blocked", "sum": "amount * y_pred"}
TOML = f'[[metrics]]\nname = "lost"\nsum = "{EXPRESSION}"\nbetter = "lower"\n'


def payments(count, first=0, step=60):
    random, rows = np.random.default_rng(first), np.arange(first, first + count)
    return pd.DataFrame(
        {
            "id": rows,
            "timestamp": START.timestamp() + rows * step,
            "y_true": random.integers(0, 2, count),
            "y_score": random.random(count).round(3),
            "amount": random.lognormal(3, 1, count).round(2),
            "country": random.choice(["DE", "FR"], count),
            "app": random.choice(["ios", "web"], count),
        }
    )


def lost(frame, threshold=0.5, score="y_score"):
    return frame.amount * (frame.y_true == 1) * (frame[score] < threshold)


def apart(frame):
    return frame.drop(columns="y_true"), frame[["id", "timestamp", "y_true"]]


def approx(value):
    return pytest.approx(value, rel=1e-11)


def test_crosses_frames_exports_and_pages(tmp_path):
    frame = payments(600)
    result = report(frame, window="1h", segments=[["country", "app"]], metrics=[LOST])
    hour = frame.timestamp // 3600
    expected = lost(frame).groupby([hour, frame.country, frame.app]).sum().tolist()
    for each in (result, pickle.loads(pickle.dumps(result))):
        assert each.to_frame(["window", "country", "app"]).lost.tolist() == approx(expected)
    total = f"{lost(frame).sum():,.2f}"
    assert f"lost  {total}  sum of {EXPRESSION}" in str(result)
    assert f'<dt>lost</dt><dd class="big">{total}' in result.to_html(metric="lost")

    frame.to_csv(log := tmp_path / "log.csv", index=False)
    (toml := tmp_path / "m.toml").write_text(f'window = "1h"\n{TOML}')
    table = streamkpi("report", log, "--config", toml, "--format", "csv").stdout
    assert pd.read_csv(io.StringIO(table)).lost.tolist() == approx(
        lost(frame).groupby(hour).sum().tolist()
    )


def test_a_bad_value_costs_only_that_metric(tmp_path):
    amounts = ["12.5", "null", '"7"', '"n/a"', '"much"', "[1]", '{"a":1}', "1e999", "NaN", '"inf"']
    lines = [f'{{"y_true":1,"y_score":0.1,"amount":{x}}}' for x in amounts]
    (log := tmp_path / "log.jsonl").write_text("\n".join([*lines, '{"y_true":1,"y_score":0.1}']))
    result = report(log, task="binary", metrics=[LOST, {"name": "n", "sum": "y_true"}]).to_dict()
    assert [result["metrics"][name] for name in ("count", "n", "lost")] == [11, 11, 19.5]
    assert (
        "lost leaves out 9 events without a usable 'amount', or a finite result." in result["notes"]
    )


def test_amounts_with_a_decimal_comma_and_a_misspelt_field(tmp_path):
    (log := tmp_path / "log.csv").write_text("y_true;y_pred;amount\n1;0;1.234,50\n1;0;2,25\n1;0;\n")
    (toml := tmp_path / "m.toml").write_text(TOML)
    assert streamkpi_json("report", log, "--config", toml)["metrics"]["lost"] == 1236.75
    toml.write_text(TOML.replace("amount", "amuont"))
    error = streamkpi("report", log, "--config", toml, status=2).stderr
    assert "'amuont' for a custom metric (did you mean 'amount'?)" in error


@pytest.mark.parametrize("has_default", [False, True])
@pytest.mark.parametrize(("seed", "cut"), [(0, 0), (1, 20), (2, 45)])
def test_late_and_corrected_labels_in_any_order(tmp_path, seed, cut, has_default):
    frame = payments(60, seed, step=600)
    predictions, labels = apart(frame)
    labels = labels.sample(40, random_state=seed).assign(timestamp=lambda x: x.timestamp + 7200)
    wrong = labels[:15].assign(y_true=lambda x: 1 - x.y_true, timestamp=lambda x: x.timestamp - 60)
    stream = pd.concat([wrong, labels]).sample(frac=1, random_state=seed)
    table = {"wait": "1d"} | ({"default": 1} if has_default else {})
    keys = {"state": tmp_path / "m.db", "labels": table, "metrics": [LOST, BLOCKED]}
    with Monitor(**keys) as monitor:
        monitor.consume(predictions, labels=stream[:cut])
    with Monitor(**keys) as monitor:
        monitor.consume([], labels=stream[cut:])
        later, their_labels = apart(payments(3, 5000, step=600))
        monitor.consume(later, labels=their_labels)
        found = monitor.query(until=pd.Timestamp(START) + pd.Timedelta("5D")).to_dict()["metrics"]
    frame.loc[~frame.id.isin(labels.id), "y_true"] = 1 if has_default else 0
    assert found["lost"] == approx(lost(frame).sum())
    assert found["blocked"] == approx(frame.amount[frame.y_score >= 0.5].sum())


def test_a_changed_metric_covers_the_time_from_then_on(tmp_path):
    parts = [payments(120, first) for first in (0, 120, 240)]
    doubled = LOST | {"sum": f"2 * {EXPRESSION}"}
    respelt = {"name": "lost", "sum": "(2*amount) * ((y_true==1.0)) * (y_pred == 0)"}
    for part, metrics in zip(parts, ([LOST], [doubled, BLOCKED], [respelt]), strict=True):
        with Monitor(state=tmp_path / "m.db", metrics=metrics) as monitor:
            monitor.consume(part)
            result = monitor.query().to_dict()
            later = monitor.query(since=pd.Timestamp(START) + pd.Timedelta("2h")).to_dict()
    assert result["metrics"]["lost"] == approx(2 * lost(pd.concat(parts[1:])).sum())
    assert [x["metrics"]["lost"] is None for x in result["windows"]] == [True] * 2 + [False] * 4
    assert (result["metrics"]["count"], "blocked" in result["metrics"]) == (360, False)
    assert (
        pd.Timestamp(result["custom_metrics"][0]["since"]).timestamp() == parts[0].timestamp.max()
    )
    (note,) = (x for x in result["notes"] if x.startswith("lost"))
    assert note.endswith("It covers the time from then on, and leaves out 120 events read before.")
    assert not [x for x in later["notes"] if x.startswith("lost")]


def test_a_reader_that_is_ahead_of_its_monitor_shows_no_old_sums(tmp_path):
    (toml := tmp_path / "m.toml").write_text(TOML)
    with Monitor.from_toml(toml) as monitor:
        monitor.consume(payments(50))
    toml.write_text(TOML.replace("y_pred == 0", "y_pred == 1"))
    result = MonitorReader(toml).query().to_dict()
    assert result["metrics"]["lost"] is None
    assert "lost is new or changed, and no monitor has run with it yet." in result["notes"]


def test_labels_that_are_pending_at_a_change_lose_nothing(tmp_path):
    frame, after = payments(3000, step=1).assign(fee=2), payments(100, 3000, step=1).assign(fee=2)
    predictions, labels = apart(frame)
    keys = {"state": tmp_path / "m.db", "labels": {"wait": "1d"}}
    with Monitor(**keys, metrics=[LOST]) as monitor:
        monitor.consume(predictions, labels=labels[:2000])  # enough for provisional panes
    metrics = [LOST | {"sum": f"2 * {EXPRESSION}"}, {"name": "fees", "sum": "fee * y_true"}]
    with Monitor(**keys, metrics=metrics) as monitor:
        monitor.consume(apart(after)[0], labels=pd.concat([labels[2000:], apart(after)[1]]))
        result = monitor.query().to_dict()
    assert result["metrics"]["count"] == 3100
    assert result["metrics"]["lost"] == approx(2 * (lost(frame).sum() + lost(after).sum()))
    # The earlier predictions waited without their fees.
    assert result["metrics"]["fees"] == 2 * after.y_true.sum()
    assert result["custom"]["fees"] == {
        "count": 100,
        "weight": 100,
        "left_out": 0,
        "uncovered": 3000,
    }


def test_a_prediction_keeps_the_decision_of_the_threshold_that_read_it(tmp_path):
    first, second = payments(100), payments(100, 100)
    keys = {"state": tmp_path / "m.db", "labels": {}, "metrics": [LOST]}
    with Monitor(**keys) as monitor:
        monitor.consume(apart(first)[0])
    with Monitor(**keys, threshold=0.8) as monitor:
        monitor.consume(apart(second)[0], labels=apart(pd.concat([first, second]))[1])
        found = monitor.query().to_dict()["metrics"]["lost"]
    assert found == approx(lost(first).sum() + lost(second, 0.8).sum())


def test_backfills_and_rollups(tmp_path):
    frame = payments(1500, step=120)
    for name, part in zip(("old.csv", "labels.csv"), apart(frame), strict=True):
        part.to_csv(tmp_path / name, index=False)
    toml = tmp_path / "m.toml"
    toml.write_text(f'window = "10m"\nsegments = ["app"]\nlabels.wait = "1h"\n{TOML}')
    streamkpi("backfill", toml, tmp_path / "old.csv", "--labels", tmp_path / "labels.csv")
    result = streamkpi_json("query", toml, "--window", "1d")
    for key, by in (("windows", frame.timestamp // 86400), ("segments", frame.app)):
        expected = lost(frame).groupby(by).sum().tolist()
        assert [x["metrics"]["lost"] for x in result[key]] == approx(expected)


def test_a_baseline_of_another_size_is_compared_at_the_same_volume():
    reference, frame = payments(900, 5000), payments(100)
    result = report(frame, reference=reference, metrics=[LOST])
    assert result.to_dict()["baseline"]["metrics"]["lost"] == approx(lost(reference).sum())
    assert f"baseline {lost(reference).sum() / 9:,.2f} at this volume" in result.to_html()
    without = report(frame, reference=reference.drop(columns="amount"), metrics=[LOST])
    assert without.to_dict()["baseline"]["metrics"]["lost"] is None
    assert "baseline n/a" in without.to_html()


def test_compare_gives_each_model_its_own_on_the_same_events(tmp_path):
    frame = payments(300).assign(new=payments(300, 1).y_score)
    frame.loc[:9, "new"], frame.loc[10:14, "amount"] = np.nan, np.nan
    frame.to_csv(log := tmp_path / "log.csv", index=False)
    (toml := tmp_path / "m.toml").write_text(f"threshold = 0.3\n{TOML}")
    command = "compare", log, "--config", toml, "--baseline", "y_score", "--candidate", "new"
    result = streamkpi_json(*command)
    expected = [lost(frame[15:], 0.3, score).sum() for score in ("y_score", "new")]
    assert [result[x]["metrics"]["lost"] for x in ("baseline", "candidate")] == approx(expected)
    assert "For both models, lost covers 285 of the 290 events." in result["notes"]
    for flags in ([], ["--format", "html"]):
        assert f"{expected[1]:,.2f}" in streamkpi(*command, *flags).stdout


def test_two_models_of_a_fleet_define_one_name_differently(tmp_path):
    frame = payments(50)
    for stem, kind in (("a", "sum"), ("b", "mean")):
        more = f'serve.port = 0\n[[metrics]]\nname = "paid_total"\n{kind} = "amount"\n'
        toml = member(tmp_path, stem, records=frame.to_dict("records"), more=more)
    assert "b is valid" in streamkpi("validate", tmp_path).stdout
    with served(tmp_path) as url:
        text = get(f"{url}/metrics").text
        names = {name for name, *_ in scraped(url)}
    assert by_model(text, "paid_total") == approx(
        {"a": frame.amount.sum(), "b": frame.amount.mean()}
    )
    assert "# TYPE streamkpi_paid_total gauge" in text
    assert names <= {*RESERVED, *monitor_config(toml).shown_task.metrics}

    toml.write_text(toml.read_text().replace('"amount"', '"amount +"'))
    assert "metrics[0].mean: at character 9" in streamkpi("validate", toml, status=2).stderr


def tile(result, metric):
    config = make_config({"metrics": [metric]})
    return tile_of(config.shown_task.metric(metric["name"]), result.to_dict())


@pytest.mark.parametrize(
    ("expression", "truth"),
    [
        (EXPRESSION, np.exp(3.5) / 4),
        (f"-{EXPRESSION}", -np.exp(3.5) / 4),
        ("amount * (2 * y_true - 1)", 0),
        ("y_true * y_pred", 1 / 4),
    ],
)
def test_intervals_cover_the_true_mean_and_sum(expression, truth):
    metrics = [{"name": kind, kind: expression} for kind in ("mean", "sum")]
    windows = report(payments(360 * 200, step=10), window="1h", metrics=metrics).to_dict()[
        "windows"
    ]
    for kind, scale in (("mean", 1), ("sum", 360)):
        low, high = np.array([x["intervals"][kind] for x in windows]).T
        assert 0.91 <= np.mean((low <= truth * scale) & (truth * scale <= high)) <= 0.99


@pytest.mark.parametrize("kind", ["sum", "mean"])
@pytest.mark.parametrize(
    ("sign", "factor", "tone"),
    [("", 2, "bad"), ("", 0.5, "good"), ("", 1, "faint"), ("-", 2, "good"), ("-", 0.5, "bad")],
)
def test_a_tile_says_better_or_worse_beyond_chance(kind, sign, factor, tone):
    metric = {"name": "cost", kind: sign + EXPRESSION, "better": "lower"}
    frame = payments(2000).assign(amount=lambda x: x.amount * factor)
    assert (
        tile(report(frame, reference=payments(9000, 5000), metrics=[metric]), metric).tone == tone
    )


def test_sums_near_the_limit_of_a_float_can_be_shown():
    frame = payments(40, step=3600).assign(amount=[1e154, -1e154] * 20)
    result = report(frame, window="1h", metrics=[{"name": "m", "mean": "amount * 1e154"}])
    assert "█▁" * 20 in str(result)


def test_na_is_text_like_any_other():
    frame = payments(5).assign(region=["NA", "EU", "NA", None, " "])
    metrics = [{"name": x, "sum": f'region {y} "NA"'} for x, y in (("na", "=="), ("rest", "!="))]
    result = report(frame, metrics=metrics).to_dict()
    assert (result["metrics"]["na"], result["metrics"]["rest"]) == (2, 1)
    assert result["custom"]["na"]["left_out"] == 2


def sides(result, name):
    return [result.to_dict()["comparison"][x]["metrics"][name] for x in ("baseline", "candidate")]


def test_an_output_that_is_read_by_its_fields_name_is_each_models_own():
    records = [{"y_true": 10, "eta": 8, "new": 9}, {"y_true": 5, "eta": 1, "new": 7}]
    metrics = [{"name": "late", "sum": "max(y_true - eta, 0)"}]
    fields = {"y_pred": "eta", "challenger": "new"}
    assert sides(report(records, task="regression", fields=fields, metrics=metrics), "late") == [
        6,
        1,
    ]


@pytest.mark.parametrize(
    ("fields", "forecasts", "upper"),
    [
        (("p*", "new_*"), {"p50": 4, "p90": 6, "new_p50": 5, "new_p90": 9}, "p90"),
        (("p50,p90", "n_p*"), {"p50": 4, "p90": 6, "n_p50": 5, "n_p90": 9}, "n_p90"),
        (("a", "b"), {"a": {"p50": 4, "p90": 6}, "b": {"0.5": 5, "0.9": 9}}, "a.p90"),
        (("a", "b"), {"a": [4, 6], "b": [5, 9]}, "a[1]"),
    ],
)
def test_each_forecast_of_a_comparison_has_its_own_levels(fields, forecasts, upper):
    result = report(
        [{"y_true": 10, "price": 2} | forecasts],
        task="quantile",
        levels=[0.5, 0.9],
        fields=dict(zip(("y_pred", "challenger"), fields, strict=True)),
        metrics=[
            {"name": "refunds", "sum": f"price * max(y_true - {upper}, 0)"},
            {"name": "bias", "mean": "y_pred - y_true"},
        ],
    )
    assert (sides(result, "refunds"), sides(result, "bias")) == ([8, 2], [-6, -5])
    assert result.to_dict()["metrics"]["bias"] == -6


def test_an_export_reads_spaced_booleans_and_warns_of_what_it_leaves_out(tmp_path):
    rows = "".join(f"1, 0.2, {x}\n" for x in ("True", "TRUE", "False", "maybe"))
    (log := tmp_path / "log.csv").write_text(f"y_true, y_score, vip\n{rows}")
    (toml := tmp_path / "m.toml").write_text('metrics = [{ name = "vips", sum = "vip" }]')
    result = streamkpi("report", log, "--config", toml, "--format", "csv")
    assert pd.read_csv(io.StringIO(result.stdout)).vips.tolist() == [2]
    assert "vips leaves out 1 event." in result.stderr
