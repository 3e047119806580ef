"""`--format csv` and `--format parquet`, against the JSON and against pandas and scikit-learn."""

import csv
import io
import json
import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from streamkpi.outputs import export
from support import reference
from support.commands import COMMAND, streamkpi, streamkpi_json
from support.compare import assert_close
from support.data import ROOT
from support.records import EVENTS, START, as_jsonl, predictions

PAGE = (ROOT / "docs" / "guides" / "export.md").read_text()
SEGMENTS = [["country"], ["country", "app"]]
SEGMENT_FLAGS = ["--segment", "country", "--segment", "country,app"]
CONFIGURATION = """
window = "12h"
segments = ["country", ["country", "app"]]
predictions.source = "predictions.csv"
"""
PLACE = ["window_start", "window_end", "segment", "segment_value"]
TEXTS = ["model", *PLACE]
LOG = pd.DataFrame(predictions(360, seconds_apart=720))
LOG = LOG.assign(app=LOG.index % 2, y_true=LOG.y_true.astype("Int64").mask(LOG.index % 7 == 0))

each_format = pytest.mark.parametrize("kind", ["csv", "parquet"])


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    LOG.to_csv(folder / "predictions.csv", index=False)
    (folder / "fraud.toml").write_text(CONFIGURATION)
    streamkpi("run", folder / "fraud.toml", "--until-end")
    return folder / "fraud.toml"


@pytest.fixture
def exported(tmp_path):
    def run(kind, *arguments, **options):
        path = tmp_path / f"exported.{kind}"
        assert not streamkpi(*arguments, "--format", kind, "--output", path, **options).stdout
        return rows_in(path)

    return run


def rows_in(path):
    """With values as in JSON."""
    if path.suffix == ".parquet":
        return [
            {name: as_json_time(x) if isinstance(x, datetime) else x for name, x in row.items()}
            for row in parquet.read_table(path).to_pylist()
        ]
    with path.open(encoding="utf-8", newline="") as file:
        return [
            {
                name: (x if name in TEXTS else json.loads(x)) if x else None
                for name, x in row.items()
            }
            for row in csv.DictReader(file)
        ]


def as_json_time(time):
    return time.isoformat().replace("+00:00", "Z")


def expected_rows(log, model, length):
    rows = []
    windows = log.groupby(pd.to_datetime(log.timestamp).dt.floor(length)) if length else [(0, log)]
    for start, window in windows:
        edges = map(as_json_time, [start, start + pd.Timedelta(length)]) if length else [None] * 2
        place, slices = [model, *edges], [(None, None, window)]
        for fields in SEGMENTS:
            groups = window.groupby(fields)
            slices += [(",".join(fields), ",".join(map(str, key)), x) for key, x in groups]
        for segment, value, events in slices:
            labelled = events.dropna()
            row = dict(zip(TEXTS, [*place, segment, value], strict=True)) | {
                "predictions": len(events),
                "coverage": len(labelled) / len(events),
                "mature": True,
                "positive_rate": (events.y_score >= 0.5).mean(),
                "mean_prediction": events.y_score.mean(),
            }
            rows.append(row | reference.binary(labelled.y_true.astype(int), labelled.y_score))
    return rows


def assert_same_figures(rows, results):
    assert len(rows) == len(results) > 0
    for row, result in zip(rows, results, strict=True):
        figures = result["metrics"] | result["traffic"] | {"coverage": result["coverage"]}
        assert row.keys() == {*TEXTS, "mature", *figures}
        assert {name: row[name] for name in figures} == figures
        assert [row["window_start"], row["window_end"]] == [result.get("start"), result.get("end")]
        assert row["mature"] == result.get("mature", True)


@pytest.mark.parametrize("length", ["24h", None])
def test_a_report_equals_the_reference(fraud, exported, length, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_IN_A_GROUP", 7)
    flags = [*SEGMENT_FLAGS, *(["--window", length] if length else [])]
    expected = expected_rows(LOG, "predictions.csv", length)
    assert len(expected) == (30 if length else 10)
    for kind in ("csv", "parquet"):
        assert_close(exported(kind, "report", fraud.with_name("predictions.csv"), *flags), expected)


@each_format
def test_a_query_keeps_to_its_range_and_window(fraud, exported, kind):
    flags = ["--since", "2024-03-02", "--until", "2024-03-03", "--window", "24h"]
    day = LOG[LOG.timestamp.str.startswith("2024-03-02")]
    assert_close(exported(kind, "query", fraud, *flags), expected_rows(day, "fraud", "24h"))


@each_format
@pytest.mark.parametrize(
    ("where", "which"),
    [
        ([], (None, None)),
        (["--where", "country=NA"], ("country", "NA")),
        (["--where", "app=1", "--where", "country=BR"], ("country,app", "BR,1")),
    ],
)
def test_a_slice_equals_its_json(fraud, exported, kind, where, which):
    rows = exported(kind, "query", fraud)
    rows = [row for row in rows if (row["segment"], row["segment_value"]) == which]
    assert_same_figures(rows, streamkpi_json("query", fraud, *where)["windows"])
    if where:
        assert exported(kind, "query", fraud, *where) == rows


@each_format
@pytest.mark.parametrize("task", EVENTS)
def test_every_task_has_all_its_metrics(tmp_path, exported, kind, task):
    records = [event | {"shop": str(at % 2)} for at, event in enumerate(EVENTS[task])]
    (tmp_path / "log.jsonl").write_text(as_jsonl(records))
    (tmp_path / "m.toml").write_text(f'task = "{task}"\nsegments = ["shop"]')
    arguments = ["report", tmp_path / "log.jsonl", "--config", tmp_path / "m.toml"]
    result = streamkpi_json(*arguments)
    assert_same_figures(exported(kind, *arguments), [result, *result["segments"]])


@each_format
@pytest.mark.parametrize("default", ["", "default = 0"])
def test_windows_that_wait_for_labels(tmp_path, exported, kind, default):
    log = LOG.assign(id=LOG.index)
    log.drop(columns="y_true").to_csv(tmp_path / "predictions.csv", index=False)
    log[["id", "timestamp", "y_true"]].dropna().to_csv(tmp_path / "labels.csv", index=False)
    toml = tmp_path / "late.toml"
    toml.write_text(f'{CONFIGURATION}[labels]\nsource = "labels.csv"\nwait = "1d"\n{default}')
    streamkpi("run", toml, "--until-end")
    rows = exported(kind, "query", toml)
    rows = [row for row in rows if (row["segment"], row["segment_value"]) == ("country", "DE")]
    assert [row["mature"] for row in rows] == [True] * 3 + [False] * 3
    assert_same_figures(rows, streamkpi_json("query", toml, "--where", "country=DE")["windows"])


def test_a_segment_that_was_added_has_rows_from_then_on(tmp_path, exported):
    toml = tmp_path / "m.toml"
    for count, segments in [(120, []), (240, ["app"])]:
        LOG[:count].to_csv(tmp_path / "p.csv", index=False)
        toml.write_text(f'window = "1d"\nsegments = {segments}\npredictions.source = "p.csv"')
        streamkpi("run", toml, "--until-end")
    rows = exported("csv", "query", toml)
    found = [(x["window_start"][8:10], x["segment_value"], x["predictions"]) for x in rows]
    assert found == [("01", None, 120), ("02", None, 120), ("02", "0", 60), ("02", "1", 60)]


def test_an_empty_range_keeps_the_columns_and_their_types(fraud, tmp_path):
    arguments, path = ["query", fraud, "--until", "2020-01-01", "--format"], tmp_path / "x"
    streamkpi(*arguments, "parquet", "--output", path)
    table = parquet.read_table(path)
    assert not table.num_rows
    assert streamkpi(*arguments, "csv").stdout.splitlines() == [",".join(table.column_names)]
    types = dict.fromkeys(table.column_names, pa.float64()) | dict.fromkeys(TEXTS, pa.string())
    types |= dict.fromkeys(["window_start", "window_end"], pa.timestamp("us", "UTC"))
    types |= {"predictions": pa.int64(), "count": pa.int64(), "mature": pa.bool_()}
    assert table.schema == pa.schema(types)


IN_CSV = {
    "=1+1": "'=1+1",
    "+49": "'+49",
    "-2+3": "'-2+3",
    "@SUM(A1)": "'@SUM(A1)",
    "\N{FULLWIDTH EQUALS SIGN}1": "'\N{FULLWIDTH EQUALS SIGN}1",
    "\0=1": "'\0=1",
    "'=1+1": "''=1+1",
    '"=1"': '\'"=1"',
    "a;=1": "a;'=1",
    "a; =1": "a;' =1",
    "a\t=1": "a\t'=1",
    "a\r=1": "a\r'=1",
    "a\n@b": "a\n'@b",
    **{text: text for text in ["en-GB", "a=b", "'s-Gravenhage", 'a,"b"', "São Paulo", "007"]},
}


@each_format
def test_text_is_never_a_formula_in_csv_and_is_unchanged_in_parquet(tmp_path, exported, kind):
    log = tmp_path / "=log.jsonl"
    log.write_text(as_jsonl({"y_true": 2, "y_pred": 1, "+shop": x, "b": "c"} for x in IN_CSV))
    flags = ["--task", "regression", "--segment", "+shop", "--segment", "+shop,b"]
    rows, mark = exported(kind, "report", log, *flags), "'" * (kind == "csv")
    assert {row["model"] for row in rows} == {f"{mark}=log.jsonl"}
    assert {row["segment"] for row in rows} == {None, f"{mark}+shop", f"{mark}+shop,b"}
    values = {row["segment_value"] for row in rows if row["segment"] == f"{mark}+shop"}
    assert values == set(IN_CSV.values() if mark else IN_CSV)
    assert f"{mark}=1+1,c" in {row["segment_value"] for row in rows}


def test_no_cell_is_a_formula_whatever_the_delimiter(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(as_jsonl({"y_true": 1, "y_score": 0.9, "a": "x", "b": x} for x in IN_CSV))
    flags = ["--task", "binary", "--segment", "b", "--segment", "a,b", "--format", "csv"]
    text = streamkpi("report", log, *flags).stdout
    for delimiter in ",;\t":
        cells = [x for row in csv.reader(io.StringIO(text), delimiter=delimiter) for x in row]
        assert len(cells) > 2 * len(IN_CSV)
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == []


@each_format
def test_a_file_whose_name_is_not_valid_text(tmp_path, exported, kind):
    LOG.to_csv(path := tmp_path / os.fsdecode(b"\xff.csv"), index=False)
    assert exported(kind, "report", path)[0]["model"] == r"\udcff.csv"


@each_format
def test_a_pipe_gets_the_bytes_of_a_file_without_pandas_or_a_locale(tmp_path, exported, kind):
    log = tmp_path / "log.jsonl"
    log.write_text(as_jsonl(x | {"country": "Türkiye"} for x in predictions(30)))
    arguments = ["report", log, "--window", "1h", "--segment", "country"]
    assert exported(kind, *arguments)[1]["segment_value"] == "Türkiye"
    (tmp_path / "pandas.py").write_text("raise ModuleNotFoundError('No module named pandas')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONIOENCODING": "latin-1"}
    piped = subprocess.check_output([*COMMAND, *arguments, "--format", kind], env=environment)
    assert piped == (tmp_path / f"exported.{kind}").read_bytes()


def on_a_terminal(*arguments):
    """The exit status, what the terminal was sent, and standard error."""
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown:
        done = subprocess.run([*COMMAND, *arguments], stdout=terminal, stderr=subprocess.PIPE)
        os.close(terminal)
        sent = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while more := shown.read(4096):
                sent += more
    return done.returncode, sent, done.stderr.decode()


@pytest.mark.parametrize(
    "arguments",
    [
        ["query", "absent.toml"],
        ["report", "absent.csv"],
        ["query", None, "--output", "/dev/stdout"],
    ],
)
def test_parquet_is_never_written_to_a_terminal(fraud, arguments):
    status, sent, errors = on_a_terminal(*(x or fraud for x in arguments), "--format", "parquet")
    assert (status, sent) == (2, b"")
    assert "give --output FILE" in errors


def test_csv_on_a_terminal_has_no_control_sequences(tmp_path):
    (log := tmp_path / "log.jsonl").write_text(as_jsonl([predictions(1)[0] | {"a": "x\x1b[2J"}]))
    flags = ["--task", "binary", "--segment", "a", "--format", "csv"]
    status, sent, _ = on_a_terminal("report", log, *flags)
    assert status == 0
    assert rb",a,x\x1b[2J,1," in sent


@each_format
def test_an_output_that_cannot_be_written(fraud, tmp_path, kind):
    arguments = ["query", fraud, "--format", kind, "--output"]
    assert "cannot write" in streamkpi(*arguments, tmp_path / "absent" / "x", status=1).stderr
    assert "overwrite" in streamkpi(*arguments, fraud.with_suffix(".db"), status=2).stderr


def test_the_commands_and_the_columns_on_its_page(fraud):
    first, second = (shlex.split(x) for x in re.findall(r"(?m)^streamkpi (.*)", PAGE))
    for arguments in (first, second):
        streamkpi(*arguments, cwd=fraud.parent)
    daily, stored = (rows_in(fraud.with_name(arguments[-1])) for arguments in (first, second))
    assert daily[0]["window_start"] == as_json_time(START)
    assert_close(
        [row | {"model": "fraud"} for row in daily],
        [row for row in stored if row["segment"] != "country,app"],
    )
    documented = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| (`.*?) \|", PAGE)))
    assert documented == list(daily[0])[: len(documented)]
    assert documented[-1] == "count"
