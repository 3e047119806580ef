"""Workbooks, folders, Hive partitions and Delta tables, as their own tools write them."""

import shutil
import sys
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from streamkpi import ConfigError, Monitor, SourceError, report
from streamkpi.connectors.formats import excel
from support.compare import assert_close
from support.files import written
from support.records import as_csv, as_jsonl, predictions
from support.stores import rejects

RECORDS = predictions(200, seconds_apart=1200)
KEYS = {"window": "1h", "segments": ["country"]}
CLEAN = report(RECORDS, **KEYS).to_dict()
FRAME = pd.DataFrame(RECORDS)
NAIVE = FRAME.assign(timestamp=pd.to_datetime(FRAME.timestamp).dt.tz_localize(None))
SERIAL = FRAME.assign(
    timestamp=((NAIVE.timestamp - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(8)
)


@pytest.mark.parametrize(
    "frame", [FRAME, NAIVE, SERIAL, NAIVE.astype({"y_true": bool}), FRAME.astype(str)]
)
def test_a_workbook(tmp_path, frame, monkeypatch):
    monkeypatch.setattr(excel, "BATCH_ROWS", 64)
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Scores of March"], "By": ["risk"]}).to_excel(
            book, sheet_name="Cover"
        )
        frame.to_excel(book, sheet_name="Scores", startrow=3, startcol=2, index=False)
        book.book.create_sheet("Empty")
    assert_close(report(path, **KEYS).to_dict(), CLEAN)
    shutil.copy(path, tmp_path / "the same.xlsx")
    for _ in range(2):
        with Monitor(state=tmp_path / "s.db", **KEYS) as monitor:
            monitor.consume(tmp_path / "*.xlsx")
    assert_close(monitor.query().to_dict(), CLEAN)


def test_a_workbook_names_its_rows_and_the_sheets_that_are_left_out(tmp_path, caplog):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        for name in ("March", "April"):
            frame = pd.DataFrame({"y_true": [1, "?"], "y_score": 0.5, "note": "two\nlines"})
            frame.to_excel(book, sheet_name=name, startrow=1)
    with Monitor(state=tmp_path / "s.db") as monitor:
        monitor.consume(path)
    assert [place for place, *_ in rejects(monitor.config)] == [f"{path}, sheet 'March', row 4"]
    assert "only the sheet 'March' is read, and not 'April'" in caplog.text


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "y_true", 1
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(SourceError, match="limit of 10,000,000 cells"):
        report(tmp_path / "book.xlsx")


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_serial_dates_in_csv(tmp_path, options):
    assert_close(report(written(tmp_path, SERIAL.to_csv(**options)), **KEYS).to_dict(), CLEAN)


def test_seconds_from_the_start_are_no_serial_dates(tmp_path):
    def write(times):
        return written(
            tmp_path, "timestamp,y_true,y_score\n" + "".join(f"{x},1,0.9\n" for x in times)
        )

    with Monitor(window="1d") as monitor:
        monitor.consume(write(range(200)))
        monitor.consume(write([*range(200), *range(45_000, 45_200)]))
    assert [each["start"][:4] for each in monitor.query().to_dict()["windows"]] == ["1970"]


def test_a_folder_is_all_its_data_files(tmp_path, caplog):
    (folder := tmp_path / "logs" / "2024").mkdir(parents=True)
    written(folder, as_csv(RECORDS[:50]), "a.csv")
    written(folder.parent, as_jsonl(RECORDS[50:100]), "part-00001")
    FRAME[100:].to_parquet(folder / "c.snappy.parquet")
    for name in ("_SUCCESS", ".a.csv.crc", "README.txt", "plot.png"):
        written(folder, "junk", name)
    assert_close(report(folder.parent, **KEYS).to_dict(), CLEAN)
    assert "README.txt and 1 more" in caplog.text
    (tmp_path / "empty").mkdir()
    with pytest.raises(SourceError, match="the folder has no data file"):
        report(tmp_path / "empty")


@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_partition_columns_are_fields(tmp_path, kind):
    for country, rows in FRAME.groupby("country"):
        (folder := tmp_path / "model=a%2Fb" / f"Country={country}").mkdir(parents=True)
        options = {"orient": "records", "lines": True} if kind == "json" else {}
        getattr(rows.drop(columns="country"), f"to_{kind}")(folder / f"part-0.{kind}", **options)
    assert_close(report(tmp_path, predictions={"where": {"model": "a/b"}}, **KEYS).to_dict(), CLEAN)


def test_equal_files_in_two_partitions_both_count(tmp_path):
    for name in ("v=1", "v=2", "v=__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / name).mkdir()
        FRAME.to_parquet(tmp_path / name / "part-0.parquet")
    segments = report(tmp_path, segments=["v"]).to_dict()["segments"]
    assert {x["segment"]["v"]: x["metrics"]["count"] for x in segments} == dict.fromkeys(
        ["1", "2", "(missing)"], 200
    )


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "**/*"])
def test_a_delta_table_is_its_latest_version(tmp_path, pattern):
    table = tmp_path / "my table"
    write_deltalake(table, pd.DataFrame(predictions(90, seed=1)), partition_by=["country"])
    write_deltalake(table, FRAME[:100], partition_by=["country"], mode="overwrite")
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, FRAME[100:], mode="append")
    assert_close(report(table / pattern, **KEYS).to_dict(), CLEAN)


@pytest.mark.parametrize("identity", [None, "timestamp"])
def test_a_compaction_never_counts_a_row_twice(tmp_path, identity):
    def drained():
        with Monitor(state=tmp_path / "s.db", fields={"id": identity}) as monitor:
            monitor.consume(tmp_path / "table")
        return monitor.query().to_dict()["metrics"]["count"]

    for rows, count in ((FRAME[:100], 100), (FRAME[100:], 200)):
        write_deltalake(tmp_path / "table", rows, mode="append")
        assert drained() == count
    DeltaTable(tmp_path / "table").optimize.compact()
    if identity:
        assert drained() == 200
    else:
        with pytest.raises(SourceError, match=r"Delta table has since removed it.*fields\.id"):
            drained()


def test_without_its_extra_a_delta_table_is_refused_by_name(tmp_path, monkeypatch):
    write_deltalake(tmp_path, FRAME)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ConfigError, match=r"the Delta table .*\[delta\]"):
        report(tmp_path / "*.parquet")


def test_int96_times_are_in_utc_whatever_the_timezone(tmp_path):
    table = pa.table(NAIVE).append_column("end", pa.array([datetime.max] * 200))  # noqa: DTZ901
    pq.write_table(
        table, tmp_path / "log", use_deprecated_int96_timestamps=True, store_schema=False
    )
    result = report(tmp_path / "log", timezone="Asia/Tokyo", **KEYS).to_dict()
    assert_close(result["windows"], CLEAN["windows"])


def test_a_repeated_column_in_a_table(tmp_path):
    table = pa.table(FRAME)
    pq.write_table(table.append_column("y_score", table["y_score"]), tmp_path / "log")
    for source in (tmp_path / "log", FRAME[[*FRAME, "y_score"]]):
        assert_close(report(source, **KEYS).to_dict(), CLEAN)
    with pytest.raises(SourceError, match="more than one column named 'y_score', and they differ"):
        report(table.append_column("y_score", table["y_true"]))
