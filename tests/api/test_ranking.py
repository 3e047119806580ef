"""The task ranking through files, commands, rules and pages."""

import tomllib

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamkpi import ConfigError, InvalidEvent, Monitor, RankingMetrics, report
from streamkpi.metrics.inputs import class_reader
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close, without
from support.rankings import recommendations, scored
from support.records import as_jsonl
from support.serving import filled, get, scraped, served

KEYS = {"task": "ranking", "k": 4, "window": "1h", "segments": ["country"]}
OBJECT_PATHS = {"y_pred": "items[:].sku", "y_true": "session.clicks[:].sku"}


def write(records, path):
    if path.suffix == ".jsonl":
        path.write_text(as_jsonl(records))
    elif path.suffix == ".csv":
        pd.DataFrame(records).to_csv(path, index=False)
    else:
        table = pa.Table.from_pylist([x | {"y_true": None} for x in records]).drop(["y_true"])
        truths = [x["y_true"] for x in records]
        kind = pa.map_(pa.string(), pa.int8()) if isinstance(truths[0], dict) else None
        pq.write_table(table.append_column("y_true", pa.array(truths, kind)), path)
    return path


def as_numbers(record):
    truth, ranking = ([int(x[4:]) for x in record[role]] for role in ("y_true", "y_pred"))
    return record | {"y_true": truth, "y_pred": ranking}


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv", "log.parquet", "arrays.csv"])
@pytest.mark.parametrize("form", [dict, as_numbers], ids=["graded", "numbers"])
def test_files_by_window_and_segment(tmp_path, name, form):
    records = list(map(form, recommendations(150)))
    records[3]["y_pred"] = []
    path = write([*records, records[0] | {"y_true": None}], tmp_path / name)
    if name == "arrays.csv":  # pandas reads Parquet's lists as arrays, which have no commas
        table = pd.read_parquet(write(records + records[:1], tmp_path / "log.parquet"))
        table.assign(y_true=pd.read_csv(path).y_true).to_csv(path)
    flags = "--k", 4, "--window", "1h", "--segment", "country"
    result = streamkpi_json("report", path, *flags)
    assert (result["task"], result["k"], result["events"]["unlabelled"]) == ("ranking", 4, 1)
    assert_close(result["metrics"], scored(records, 4))
    for at, window in enumerate(result["windows"]):
        assert_close(window["metrics"], scored(records[60 * at : 60 * at + 60], 4))
    assert (len(result["windows"]), len(result["segments"])) == (3, 3)
    for row in result["segments"]:
        own = [x for x in records if x["country"] == row["segment"]["country"]]
        assert_close(row["metrics"], scored(own, 4))


def as_objects(record):
    items, clicks = ([{"sku": x, "price": 1.5} for x in record[y]] for y in ("y_pred", "y_true"))
    return {"items": items, "session": {"clicks": clicks}}


@pytest.mark.parametrize("form", ["records", "batches", "jsonl", "csv", "parquet"])
def test_a_path_picks_a_key_from_each_object(tmp_path, form):
    records = [x | {"y_true": list(x["y_true"])} for x in recommendations(120)]
    source, fields = list(map(as_objects, records)), OBJECT_PATHS
    if form == "batches":
        source = [{"calls": source[:100]}, {"calls": source[100:]}]
        fields = {role: f"calls[*].{path}" for role, path in fields.items()}
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(source), source := tmp_path / "log.parquet")
    elif form != "records":
        source = write(source, tmp_path / f"log.{form}")
    assert_close(report(source, k=4, fields=fields).to_dict()["metrics"], scored(records, 4))


def test_items_with_scores_are_a_ranking_and_no_batch(caplog):
    records = [x | {"y_true": [f"sku-{at % 50}"]} for at, x in enumerate(recommendations(100))]

    def logged(key):
        for x in records:
            items = [{key: item, "score": 0.9 - at / 9} for at, item in enumerate(x["y_pred"])]
            yield {"items": items, "clicked": x["y_true"][0]}

    assert_close(report(logged("id")).to_dict()["metrics"], scored(records))
    by_path = report(logged("sku"), fields={"y_pred": "items[:].sku"})
    assert_close(by_path.to_dict()["metrics"], scored(records))
    report(logged("sku"), k=10)
    assert "name the field as in items[:].sku" in caplog.text


def test_a_path_that_splits_a_list_says_what_to_write(tmp_path):
    log = write(list(map(as_objects, recommendations(20))), tmp_path / "log.jsonl")
    for truth in ("session.clicks[:].sku", "session.clicks[*].sku"):
        flags = "--k", "4", "--y-pred", "items[*].sku", "--y-true", truth
        assert "write 'items[:].sku'" in streamkpi("report", log, *flags, status=1).stderr
    for truth, advice in [
        ("session.clicks[*].sku", r"write 'session\.clicks\[:\]\.sku'"),
        ("items[:].clicked", "must name the relevant items"),
    ]:
        with pytest.raises(ConfigError, match=advice):
            report(log, k=4, fields=OBJECT_PATHS | {"y_true": truth})


def test_a_click_in_a_column_with_gaps(tmp_path):
    """pandas writes such a column as 7.0."""
    rows = [{"y_true": 7, "y_pred": [8, 7]}, {"y_true": None, "y_pred": [8, 7]}] * 20
    result = streamkpi_json("report", write(rows, tmp_path / "log.csv"))
    assert (result["task"], result["metrics"]["mrr"], result["coverage"]) == ("ranking", 0.5, 0.5)


def test_a_click_that_was_written_as_a_float(tmp_path, caplog):
    clicks = ["1004,0", "0,0", "1.004E+03", "1.004000000000000000e+03", "4.00638E+12"]
    rows = [f"{click};[0, 1004, 4006381333931]" for click in clicks]
    (log := tmp_path / "log.csv").write_text("\n".join(["y_true;y_pred", *rows, ""]))
    result = report(log, k=3).to_dict()
    assert (result["metrics"]["count"], result["metrics"]["mrr"]) == (4, 2.5 / 4)
    assert "line 6: y_true is '4.00638E+12', which may be an id that a spreadsheet" in caplog.text


@pytest.mark.parametrize(
    ("cell", "sep", "decimal", "item"),
    [
        ("1,004", ",", ".", 1004),
        ("1,004.00", ",", None, 1004),
        ("12,34,567", ",", ".", 1234567),
        ("1.000", ";", ",", 1000),
        ("1\u00a0004", ";", ",", 1004),
        ("1.004", ",", None, "1.004"),
        ('["1,004"]', ",", None, "1,004"),
        ("1,004.500", ",", ".", "1,004.500"),
        ("#rust", ",", None, "#rust"),
    ],
)
def test_a_click_with_a_thousands_separator(tmp_path, cell, sep, decimal, item):
    table = pd.DataFrame({"y_true": [cell], "y_pred": [["other", item]]})
    table.to_csv(log := tmp_path / "log.csv", sep=sep, index=False)
    assert report(log, k=2, decimal=decimal).to_dict()["metrics"]["mrr"] == 0.5


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("1,004", "may be an id with a thousands separator"),
        ("1.004", "may be an id with a thousands separator"),
        ("#DIV/0!", "is a spreadsheet's error"),
        ("#NAME?", "is a spreadsheet's error"),
    ],
)
def test_a_click_in_doubt_is_no_miss(tmp_path, caplog, cell, reason):
    rows = [f"{click};[7, 1004]" for click in (cell, "#N/A", 7, 7, 7)]
    (log := tmp_path / "log.csv").write_text("\n".join(["y_true;y_pred", *rows, ""]))
    result = report(log, k=2).to_dict()
    assert (result["metrics"]["mrr"], result["events"]["unlabelled"]) == (1, 1)
    assert f"line 2: y_true is '{cell}', which {reason}" in caplog.text


@pytest.mark.parametrize(
    ("series", "plain"),
    [
        (pd.Series({"b": 3, "a": 1, "c": None}), {"b": 3, "a": 1}),
        (pd.Series({"b": True, "a": False}), ["b"]),
        (pd.Series(["b", "c"], index=[4, 9]), ["b", "c"]),
    ],
)
def test_a_series_as_the_truth(series, plain):
    expected = scored([{"y_true": plain, "y_pred": ["a", "b"]}], 2)
    metrics = RankingMetrics(k=2)
    metrics.update(series, ["a", "b"])
    assert_close(metrics.result(), expected)
    with Monitor(task="ranking", k=2) as monitor:
        monitor.update({"y_true": series, "y_pred": ["a", "b"]})
        assert_close(monitor.query().to_dict()["metrics"], expected)


def test_a_series_that_reads_two_ways_is_refused():
    with pytest.raises(InvalidEvent, match="could be items or grades"):
        RankingMetrics().update(pd.Series({7: 3, 9: 1}), [7, 3])
    with pytest.raises(InvalidEvent, match="either could be the items"):
        RankingMetrics().update(["a"], pd.Series({"a": 2, "b": 1}))


def test_inference(tmp_path):
    records = [x | {"y_true": list(x["y_true"])} for x in recommendations(50)]
    done = streamkpi("report", write(records, tmp_path / "sets.jsonl"))
    assert "Multilabel model" in done.stdout
    assert "--task ranking" in done.stderr
    named = [{"clicks": x["y_true"], "recommendations": x["y_pred"]} for x in records]
    result = streamkpi_json("report", write(named, tmp_path / "named.jsonl"))
    assert_close(result["metrics"], scored(records))
    baskets = [{"label": 1, "score": 0.9, "items": ["a", "b"], "clicked": 0}] * 30
    assert streamkpi_json("report", write(baskets, tmp_path / "b.jsonl"))["task"] == "binary"


def test_init_with_clicks_apart(tmp_path):
    records = list(recommendations(300))
    write(
        [{x: y for x, y in each.items() if x != "y_true"} for each in records], tmp_path / "l.jsonl"
    )
    clicks = [
        {"id": x["id"], "timestamp": x["timestamp"], "item_id": item}
        for x in records
        for item in x["y_true"]
    ]
    write([*clicks, clicks[0] | {"id": "later", "timestamp": "2024-04-01"}], tmp_path / "c.csv")
    streamkpi("init", "l.jsonl", "--labels", "c.csv", "--output", "m.toml", cwd=tmp_path)
    streamkpi("run", tmp_path / "m.toml", "--until-end")
    expected = scored([x | {"y_true": list(x["y_true"])} for x in records], 5)
    assert_close(streamkpi_json("query", tmp_path / "m.toml")["metrics"], expected)


def test_init_takes_no_graded_item_for_a_feature(tmp_path):
    text = streamkpi("init", write(list(recommendations(300)), tmp_path / "log.jsonl")).stdout
    keys = tomllib.loads(text)
    assert (keys["task"], keys["k"], keys["features"]) == ("ranking", 5, [])
    assert "y_true.sku" not in text


def test_k_belongs_to_ranking_and_to_its_state(tmp_path):
    with pytest.raises(ConfigError, match=r"k: does not apply .* only to ranking"):
        Monitor(task="binary", k=3)
    with pytest.raises(ConfigError, match=r"k: .*1 to 1,000,000"):
        Monitor(task="ranking", k=0)
    Monitor(task="ranking", state=tmp_path / "s.db").close()
    with pytest.raises(ConfigError, match=r"k is 5, but .* was made with 10"):
        Monitor(task="ranking", k=5, state=tmp_path / "s.db")


def test_a_record_in_another_order_is_no_repeat():
    records = [{"id": 1, "y_true": "a", "y_pred": x} for x in (["a", "b"], ["b", "a"], ["a", "b"])]
    result = report(records, task="ranking", fields={"id": "id"}).to_dict()
    assert (result["metrics"]["mrr"], result["events"]["duplicate"]) == (0.75, 1)


def test_items_have_no_limit_and_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(class_reader, "MOST_CLASSES", 10)
    records = list(recommendations(500, items=10**7))
    with Monitor(
        task="ranking", state=tmp_path / "s.db", fields={"challenger": "other"}
    ) as monitor:
        monitor.consume([x | {"other": x["y_pred"][::-1]} for x in records])
        result = monitor.query().to_dict()
    assert_close(result["metrics"], scored(records))
    assert result["comparison"]["verdict"] == "baseline"
    # Only the sketch of the top items names any, and it is bounded.
    stored = (tmp_path / "s.db").read_bytes()
    assert not any(x["y_pred"][1].encode() in stored for x in records)


@pytest.mark.parametrize("items", [50, 10**7])
def test_rules_find_a_worse_country_and_a_stuck_top_item(items):
    def skill(record):
        return 0.05 if record["row"] >= 9000 and record["country"] == "BR" else 0.6

    records = list(recommendations(11_400, items=items, seconds_apart=18, skill=skill))
    for record in records[10_000:]:
        record["y_pred"] = ["sold-out", *record["y_pred"]]
    rules = [
        {"name": "floor", "metric": "ndcg", "below": 0.5, "over": "2h"},
        {"name": "ndcg", "drift": "loss", "baseline": "30h"},
        {"name": "hits", "drift": "loss", "loss": "no_hit", "baseline": "30h"},
        {"name": "top", "drift": "prediction", "baseline": "30h"},
        {"name": "quality", "quality": "prediction", "baseline": "30h"},
    ]
    with Monitor(**KEYS, alerts=rules) as monitor:
        monitor.consume(records)
        alerts = monitor.query().to_dict()["alerts"]
        explained = monitor.explain(since="2024-03-02T21:00Z", until="2024-03-03T02:00Z").to_dict()
    first = {alert["name"]: alert for alert in sorted(alerts, key=lambda x: x["opened"])[::-1]}
    assert all(alert["opened"] > "2024-03-02T21" for alert in alerts)
    for name in ("floor", "ndcg", "hits"):
        assert first[name]["causes"][0]["segment"] == {"country": "BR"}
    assert first["top"]["opened"] > "2024-03-03T02"
    assert "sold-out" in first["top"]["summary"]
    example = explained["causes"][0]["examples"][0]
    original = records[int(example["id"][1:])]
    assert (example["y_pred"], example["y_true"]) == (original["y_pred"][:4], original["y_true"])


def test_the_server(tmp_path):
    records = list(recommendations(100, seconds_apart=1))
    with served(filled(tmp_path, "ranking", records)) as url:
        gauges, page = scraped(url), get(url)
    assert (page.status, "hit_rate" in page.text) == (200, True)
    expected = without(scored(records), "count")
    assert_close({name: gauges[name,] for name in expected}, expected)


def test_commands(tmp_path):
    records = list(recommendations(600, skill=lambda x: 0.1 if x["country"] == "JP" else 0.9))
    log = write([x | {"reversed": x["y_pred"][::-1]} for x in records], tmp_path / "log.jsonl")
    expected, flags = scored(records, 3), ("--k", 3, "--window", "1h")
    text = streamkpi("report", log, *flags).stdout
    assert "Ranking model, 600 events at k = 3" in text
    assert f"{expected['ndcg']:.4f}" in text
    streamkpi("report", log, *flags, "--format", "html", "--output", tmp_path / "page.html")
    assert "ranking at k = 3" in (tmp_path / "page.html").read_text()
    streamkpi("report", log, "--k", 3, "--format", "csv", "--output", tmp_path / "out.csv")
    assert_close(pd.read_csv(tmp_path / "out.csv")["map"][0], expected["map"])

    sides = "--baseline", "y_pred", "--candidate", "reversed", "--task", "ranking", "--k", 3
    result = streamkpi_json("compare", log, *sides)
    assert_close(result["baseline"]["metrics"], expected)
    assert result["verdict"] == "baseline"
    assert "ndcg" in streamkpi("compare", log, *sides, "--gate", status=3).stdout

    found = streamkpi_json("splits", log, "--errors", "--k", 3, "--ignore", "reversed")
    assert found["splits"][0]["field"] == "country"
    lists = write([{x: each[x] for x in ("id", "country", "y_pred")} for each in records], log)
    clicks = [{"id": x["id"], "y_true": y} for x in records for y in [*x["y_true"], []]]
    apart = "--labels", write(clicks, tmp_path / "clicks.jsonl"), "--errors", "--k", 3
    by_clicks = streamkpi_json("splits", lists, *apart)["splits"][0]
    assert by_clicks == found["splits"][0]


def test_grades_that_pandas_has_read_from_parquet(tmp_path):
    records = list(recommendations(60))
    frame = pd.read_parquet(write(records, tmp_path / "log.parquet"))
    assert_close(report(frame, k=4).to_dict()["metrics"], scored(records, 4))


def test_compare_takes_k_for_the_task(tmp_path):
    path = write([{"y_true": ["a"], "old": ["b", "a"], "new": ["a", "b"]}], tmp_path / "log.jsonl")
    result = streamkpi_json("compare", path, "--baseline", "old", "--candidate", "new", "--k", 2)
    assert [result[x]["metrics"]["mrr"] for x in ("baseline", "candidate")] == [0.5, 1]


def test_a_note_says_that_lists_without_a_click_are_left_out():
    lists = [{"id": at, "y_pred": ["a", "b"]} for at in range(3)]
    with Monitor(k=2, task="ranking", labels={}) as monitor:
        monitor.consume(lists, labels=[{"id": 0, "y_true": "a"}])
        notes = monitor.query().to_dict()["notes"]
    assert [x for x in notes if "leave out 2 lists without a label" in x and "default = []" in x]
