"""Every format gives the same result, and one bad line costs only itself."""

import csv
import gzip
import io
import json
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import ConfigError, Monitor, SourceError, report
from streamkpi.connectors.files import FileSource, streams
from streamkpi.connectors.files import text as text_files
from streamkpi.connectors.formats import tables
from support.commands import wait_until
from support.compare import assert_close
from support.files import written
from support.records import as_csv, as_jsonl, predictions
from support.stores import rejects

RECORDS = predictions(300)
KEYS = {"window": "1h", "segments": ["country"]}
CSV, JSONL, FRAME = as_csv(RECORDS), as_jsonl(RECORDS), pd.DataFrame(RECORDS)
TYPED = FRAME.assign(
    timestamp=pd.to_datetime(FRAME.timestamp).dt.tz_convert("Asia/Tokyo"),
    y_true=FRAME.y_true.astype(bool),
    country=FRAME.country.astype("category"),
)
FILES = {
    "csv": CSV.encode(),
    "tsv": as_csv(RECORDS, "\t").encode(),
    "semicolons": as_csv(RECORDS, ";").encode(),
    "spaces and capitals": as_csv(RECORDS, " , ").replace("y_", "Y_").encode(),
    "quoted": FRAME.to_csv(quoting=csv.QUOTE_ALL).encode(),
    "line breaks in a cell": FRAME.assign(note='a,"b"\n\nc').to_csv().encode(),
    "a line break in a name": FRAME.assign(**{"a\nnote": "one, two,\nthree, 4, 5, 6"})
    .to_csv()
    .encode(),
    "inch marks": as_csv([record | {"size": '5" disk'} for record in RECORDS]).encode(),
    "crlf and bom": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CSV.replace("\n", "\r").encode(),
    "utf-16": CSV.encode("utf-16"),
    "blank lines": ("\n" + CSV.replace("\n", "\n\n")).encode(),
    "no last newline": CSV.strip().encode(),
    "concatenated": (as_csv(RECORDS[:100]) + as_csv(RECORDS[100:])).encode(),
    "pipes": as_csv(RECORDS, "|").encode(),
    "decimal commas": FRAME.astype({"y_true": float}).to_csv(sep=";", decimal=",").encode(),
    "quoted decimal commas": FRAME.to_csv(decimal=",").encode(),
    "percentages": as_csv(
        [r | {"y_score": f"{100 * r['y_score']:.2f}%"} for r in RECORDS]
    ).encode(),
    "utf-16 with no mark": CSV.encode("utf-16-be"),
    "windows-1252": as_csv([record | {"Größe €": "groß"} for record in RECORDS]).encode("cp1252"),
    "titles": f'Model "fraud", March\nExported;today\n\n,,,\n{CSV}'.encode(),
    "a hint for excel": ("sep=;\r\n" + as_csv(RECORDS, ";")).encode("utf-8-sig"),
    "rows of delimiters": CSV.replace("\n", "\n,,,\n", 40).encode(),
    "words for a header": CSV.replace("y_true,y_score", "Y True,y-score").encode(),
    "spaces before quotes": FRAME.assign(note="a,b").to_csv().replace(',"', ', "').encode(),
    "trailing delimiters": CSV.replace("BR\n", "BR,\n").replace("DE\n", "DE, ,\n").encode(),
    "short rows": CSV.replace("country", "country,note").replace("DE\n", "DE,hi\n").encode(),
    "concatenated with marks": b"".join(
        FRAME[at : at + 50].to_csv(index=False, quoting=at % 3).encode("utf-8-sig")
        for at in range(0, 300, 50)
    ),
    "concatenated in other orders": (
        as_csv(RECORDS[:100])
        + FRAME[100:200].iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False)
        + FRAME[200:].to_csv()
    ).encode(),
    "twice the carriage return": CSV.replace("\n", "\r\r\n").encode(),
    "utf-32": CSV.encode("utf-32"),
    "numpy's savetxt": ("# " + as_csv(RECORDS, " ")).encode(),
    "a repeated name": FRAME[[*FRAME, "y_score"]].to_csv().encode(),
    **{
        f"r's write.table with {mark!r}{quoting}": FRAME.rename(lambda row: str(row + 1))
        .to_csv(sep=mark, index_label=False, quoting=quoting, decimal=".,"[mark == ";"])
        .encode()
        for mark in " \t,;"
        for quoting in (csv.QUOTE_NONNUMERIC, csv.QUOTE_MINIMAL)
    },
    **{
        f"to_json by {orient}{indent}": FRAME.to_json(orient=orient, indent=indent).encode()
        for orient in ("columns", "index", "split")
        for indent in (0, 2)
    },
    "to_json with ids": FRAME.rename("row {}".format).to_json().encode("utf-16"),
    "csv.zst": zstandard.compress(CSV[:999].encode()) + zstandard.compress(CSV[999:].encode()),
    "json array": json.dumps(RECORDS).encode(),
    "indented array": json.dumps([r | {"x": ['\\", ]\\']} for r in RECORDS], indent=2).encode(),
    "utf-16 array.zst": zstandard.compress(json.dumps(RECORDS, indent=1).encode("utf-16")),
    "indented objects": "\r\n".join(json.dumps(each, indent=2) for each in RECORDS).encode(),
    "an array to a line": as_jsonl(RECORDS[at : at + 7] for at in range(0, 300, 7)).encode(),
    "numbers as text": as_jsonl({key: str(x) for key, x in r.items()} for r in RECORDS).encode(),
    "csv.gz": gzip.compress(CSV.encode(), mtime=0),  # it is in a test's id, which must not vary
    "jsonl": JSONL.encode(),
    "jsonl with NaN elsewhere": as_jsonl(r | {"x": float("nan")} for r in RECORDS).encode(),
    "jsonl with bom and blanks": JSONL.replace("\n", "\r\n \n").encode("utf-8-sig"),
    "jsonl.gz": gzip.compress(JSONL.encode()),
    "parquet": FRAME.to_parquet(row_group_size=70),
    "typed parquet": TYPED.to_parquet(),
    "parquet.gz": gzip.compress(FRAME.to_parquet()),
}


@pytest.fixture(scope="module")
def clean():
    return report(RECORDS, **KEYS).to_dict()


@pytest.fixture(params=["large batches", "small batches"])
def any_batch_size(request, monkeypatch):
    if request.param == "small batches":
        monkeypatch.setattr(text_files, "BLOCK_BYTES", 997)
        monkeypatch.setattr(tables, "BATCH_ROWS", 32)


@pytest.mark.usefixtures("any_batch_size")
@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_report(tmp_path, kind, clean):
    assert_close(report(written(tmp_path, FILES[kind]), **KEYS).to_dict(), clean)


@pytest.mark.usefixtures("any_batch_size")
@pytest.mark.parametrize(
    "frame",
    [FRAME, TYPED, TYPED.set_index("timestamp"), FRAME.astype(object), FRAME.convert_dtypes(),
     pl.DataFrame(RECORDS), pl.from_pandas(TYPED), pa.table(TYPED)],
)  # fmt: skip
def test_every_table_gives_the_same_report(frame, clean):
    assert_close(report(frame, **KEYS).to_dict(), clean)


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "pandas", "records"])
def test_dotted_paths_reach_into_nested_records(tmp_path, kind, clean):
    nested = [
        record | {"y_score": 0.0, "out": {"p": {"1": record["y_score"]}}} for record in RECORDS
    ]
    source = {"records": nested, "pandas": pd.DataFrame(nested)}.get(kind, tmp_path / "log")
    if kind == "jsonl":
        written(tmp_path, as_jsonl(nested))
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(nested), source)
    assert_close(report(source, fields={"y_score": "out.p.1"}, **KEYS).to_dict(), clean)


@pytest.mark.usefixtures("any_batch_size")
@pytest.mark.parametrize("kind", FILES)
def test_a_restart_carries_on_after_any_batch(tmp_path, kind, clean):
    class Interrupted(FileSource):
        def batches(self, request):
            for batch in super().batches(request):
                yield batch
                if batch.size:
                    raise KeyboardInterrupt

    path = written(tmp_path, FILES[kind])
    for _ in range(3):
        with Monitor(state=tmp_path / "s.db", **KEYS) as monitor:
            try:
                monitor.consume(Interrupted(path))
            except KeyboardInterrupt:
                continue
    with Monitor(state=tmp_path / "s.db", **KEYS) as monitor:
        monitor.consume(path)
        monitor.consume(path)
    assert_close(monitor.query().to_dict(), clean)


@pytest.mark.usefixtures("any_batch_size")
@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        (CSV, b"2024-03-01,1", "y_score and y_pred are both missing"),
        (CSV, b"2024-03-01,1,0.5,DE,extra", "and this row 5"),
        (CSV, b'2024-03-01,1,0.5,"DE', "a quoted value is not closed"),
        (FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL), b'"2024-03-01","1', "not closed"),
        (CSV, b"2024-03-01,1,0.5,\x81", "The option encoding names another"),
        (CSV, b"2024-03-01,1,0x10,DE", "y_score must be a number, got '0x10'"),
        (CSV, b"2024-03-01,1,inf,DE", "y_score must be a finite number"),
        (CSV, b"2024-03-01,1,,DE", "y_score and y_pred are both missing"),
        (CSV, b"2024-02-30,1,0.5,DE", "timestamp must be"),
        (JSONL, b'{"y_true": 1, "y_sc', "not JSON"),
        (JSONL, b'{"y_true": 1} {"y_true": 1}', "not JSON"),
        (JSONL, b'{"country": "\x81"}', "The option encoding names another"),
        (JSONL, b"[1, 2]", "expected a JSON object, got an array"),
        (JSONL, b'{"a":' * 100_000, "nested too deeply"),
        (JSONL, b'{"timestamp": 0, "y_true": 1, "y_score": true}', "goes in y_pred"),
        (JSONL, b'{"timestamp": 0, "y_true": 1, "y_score": NaN}', "both missing"),
        (JSONL, b'{"timestamp": 0, "y_true": 1, "y_score": Infinity}', "finite"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_a_bad_line_is_rejected_with_its_place(tmp_path, text, line, reason, clean):
    lines = text.encode().splitlines()
    path = written(tmp_path, b"\n".join([*lines[:150], line, *lines[150:]]))
    with Monitor(state=tmp_path / "s.db", **KEYS) as monitor:
        monitor.consume(path)
    assert_close(monitor.query().to_dict()["windows"], clean["windows"])
    ((place, why, kept),) = rejects(monitor.config)
    assert place == f"{path}, line 151"
    assert reason in why
    assert kept == line[:2000].decode(errors="backslashreplace")


@pytest.mark.parametrize("text", [CSV, JSONL], ids=["csv", "jsonl"])
@pytest.mark.parametrize("mebibytes", [17, 40])
def test_a_line_past_the_limit_is_rejected(tmp_path, text, mebibytes, caplog):
    lines = text.splitlines(keepends=True)
    lines.insert(5, "x" * mebibytes * 2**20 + "\n")
    events = report(written(tmp_path, "".join(lines))).to_dict()["events"]
    assert (events["read"], events["rejected"]) == (301, 1)
    assert "line 6: the record is larger than the limit of 16 MiB" in caplog.text


@given(
    names=st.lists(st.text('ab,"\n\r \té', max_size=6).map('"{},'.format), min_size=1, max_size=10),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_cells_read_as_pythons_csv_wrote_them(tmp_path_factory, names, quoting):
    text = io.StringIO()
    rows = [["name", "y_true", "y_score", "last"], *([name, 1, 0.9, name] for name in names)]
    csv.writer(text, quoting=quoting).writerows(rows)
    path = written(tmp_path_factory.getbasetemp(), text.getvalue(), "cells.csv")
    segments = report(path, segments=["name", "last"]).to_dict()["segments"]
    for field in ("name", "last"):
        counts = {
            s["segment"][field]: s["metrics"]["count"] for s in segments if field in s["segment"]
        }
        assert counts == {name: names.count(name) for name in names}


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (
            "y_true,y_scor\n1,0.5\n",
            ConfigError,
            "(did you mean 'y_scor'?). It has 'y_true', 'y_scor'",
        ),
        ("fraud,y_score\n1,0.5\n", ConfigError, "has no column 'y_true'"),
        (
            "y_true,y_score,y_score\n1,0.5,0.5\n1,0.5,0.6\n",
            SourceError,
            "has '0.5' where another has '0.6'",
        ),
        ('[\n{"y_true": 1},\n{"y_', SourceError, "cut short or damaged: its JSON is not closed"),
        ('[\n{"y_true": 1},\n{"y_: 1},\n{}]', SourceError, "has no partner on line 3"),
        ("A title\n\ny_true;y_scor\n1;0,5\n", ConfigError, "It has 'y_true', 'y_scor'"),
        ("Y_true,y_score,Y True\n1,0.5,0\n", SourceError, "more than one column named 'y_true'"),
        (CSV + "timestamp,y_true,country\n", ConfigError, "a later header of"),
        (FILES["csv.zst"][:-50], SourceError, "cut short or damaged"),
        (b"PK\x03\x04 and so on", SourceError, "cut short or damaged"),
        (b"\x89PNG\0\0\0", SourceError, "is not UTF-8 text"),
        (FILES["csv.gz"][:-50], SourceError, "cut short or damaged"),
        (FILES["parquet"][:-50], SourceError, "cut short or damaged"),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, error, message):
    with pytest.raises(error, match=re.escape(message)):
        report(written(tmp_path, content))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (CSV, as_csv(predictions(400, seed=1))),
        (CSV, as_csv(RECORDS[:200])),
        (CSV, as_csv([*RECORDS[:200], *predictions(200, seed=1)])),
        (FILES["parquet"], FRAME[:10].to_parquet()),
    ],
    ids=["replaced", "cut", "rewritten after the start", "parquet"],
)
def test_another_file_under_a_known_name_is_refused(tmp_path, before, after):
    with Monitor() as monitor:
        monitor.consume(written(tmp_path, before))
        with pytest.raises(SourceError, match="not the file that was read"):
            monitor.consume(written(tmp_path, after))


def test_following_waits_for_whole_lines_and_new_files(tmp_path, clean):
    def count():
        return monitor.query().to_dict()["events"]["read"]

    first = as_csv(RECORDS[:200])
    half = first.index("\n", 3000) + 31
    with ThreadPoolExecutor(1) as pool, Monitor(**KEYS) as monitor:
        pool.submit(monitor.consume, FileSource(tmp_path / "*.log", follow=True))
        path = written(tmp_path, first[:half], "a.log")
        wait_until(lambda: count() == first.count("\n", 0, half) - 1)
        with path.open("a") as file:
            file.write(first[half:])
        written(tmp_path, as_jsonl(RECORDS[200:]), "b.log")
        wait_until(lambda: count() >= 300)
    assert_close(monitor.query().to_dict(), clean)


def test_a_file_is_never_loaded_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 2**16)
    monkeypatch.setattr(text_files, "SAMPLE_BYTES", 2**16)
    monkeypatch.setattr(streams, "ENCODING_SAMPLE", 2**16)
    report(written(tmp_path, JSONL))  # it loads the libraries
    padded = as_jsonl(record | {"padding": "x" * 1000} for record in RECORDS)
    path = written(tmp_path, gzip.compress(padded.encode() * 100, compresslevel=1))
    tracemalloc.start()
    try:
        assert report(path).to_dict()["metrics"]["count"] == 30_000
        assert tracemalloc.get_traced_memory()[1] < len(padded) * 10
    finally:
        tracemalloc.stop()


def test_two_stray_quotes_do_not_swallow_the_rows_between(tmp_path):
    rows = ['1\t0.9\t"best ever', *["0\t0.1\tfine"] * 100, '1\t0.8\tmonitor 27"']
    path = written(tmp_path, "\n".join(["y_true\ty_score\treview", *rows]))
    events = report(path).to_dict()["events"]
    assert (events["read"], events["rejected"]) == (102, 1)


def test_a_stray_quote_does_not_stall_a_followed_file(tmp_path):
    path = written(tmp_path, 'y_true,y_score,note\n1,0.9,"oops\n' + "0,0.1,fine\n" * 10 + "1,0.")
    with ThreadPoolExecutor(1) as pool, Monitor() as monitor:
        pool.submit(monitor.consume, FileSource(path, follow=True))
        wait_until(lambda: monitor.query().to_dict()["metrics"]["count"] == 10)
        wait_until(
            lambda: (
                (batch := monitor.progress().latest["predictions"]).total - batch.done
                == len("1,0.")
            )
        )


def test_a_line_that_grows_after_it_was_counted_gets_a_warning(tmp_path, caplog):
    with Monitor() as monitor:
        monitor.consume(written(tmp_path, "y_true,y_score\n1,0.5"))
        monitor.consume(written(tmp_path, "y_true,y_score\n1,0.5\n1,0."))
        assert not caplog.text
        monitor.consume(written(tmp_path, "y_true,y_score\n1,0.5\n1,0.95\n"))
    assert "line 3 was read while half written" in caplog.text


@pytest.mark.parametrize("first", ["{", 'ore": 0.5}'])
def test_json_lines_may_start_with_a_broken_record(tmp_path, first):
    events = report(written(tmp_path, f"{first}\n{JSONL}")).to_dict()["events"]
    assert (events["read"], events["rejected"]) == (301, 1)


def test_a_store_can_move_away_from_its_files(tmp_path):
    path, home = written(tmp_path, CSV), tmp_path / "a" / "b"
    home.mkdir(parents=True)
    for step in "cd":
        with Monitor(state=home / "s.db") as monitor:
            monitor.consume(path)
            assert monitor.query().to_dict()["metrics"]["count"] == 300
        home = home.rename(tmp_path / step)


ODD_COLUMNS = [
    pa.array(["1", None], pa.string_view()),
    pa.array([b"1", None], pa.binary_view()),
    pa.array([b"\xff", b"1"]).view(pa.string()),
    pa.array([["a"], None], pa.list_(pa.string_view())),
    pa.array([2**62, None], pa.timestamp("s")),
    pa.array([2**31 - 1, 0], pa.date32()),
    pa.array([2**64 - 1, 1], pa.uint64()),
    pa.array([5, None], pa.duration("ns")),
    pa.array([1, None], pa.decimal128(5, 2)),
    pa.array([{"a": 1}, None]),
    pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
    pa.array([None, None]),
    pa.array([None, "x"]).dictionary_encode(),
]


@pytest.mark.parametrize("column", ODD_COLUMNS, ids=lambda column: str(column.type))
def test_no_type_of_column_stops_the_run(column):
    for field in RECORDS[0]:
        table = pa.table(pa.Table.from_pylist(RECORDS[:2]).to_pydict() | {field: column})
        assert report(table, task="binary", **KEYS).to_dict()["events"]["read"] == 2


def test_a_report_refuses_a_source_that_never_ends(tmp_path):
    with pytest.raises(ConfigError, match="a report needs an end"):
        report(FileSource(tmp_path / "log.csv", follow=True))
