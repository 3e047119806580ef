"""Numbers, times and text as people write them: parsed, or refused with the option to set."""

import os
import re
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.connectors.files import text as text_files
from streamkpi.connectors.formats import tables
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.files import written
from support.records import as_csv, as_jsonl
from support.timestamps import EARLY, RECORDS, reformatted

CLEAN = report(RECORDS, window="1h").to_dict()
BERLIN, INDIA = ZoneInfo("Europe/Berlin"), timezone(timedelta(hours=5, minutes=30))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(tables, "BATCH_ROWS", 32)


def as_file(folder, records, **options):
    return written(folder, pd.DataFrame(records).to_csv(index=False, **options))


def read_as(values, folder, sep=",", **keys):
    """The numbers that a file's cells are read as."""
    rows = [{"y_true": value, "y_pred": 0, "row": row} for row, value in enumerate(values)]
    result = report(as_file(folder, rows, sep=sep), task="regression", segments=["row"], **keys)
    found = {s["segment"]["row"]: s["metrics"]["mean_error"] for s in result.to_dict()["segments"]}
    return [found.get(str(row), "rejected") for row in range(len(values))]


TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d %H:%M:%S,%f",
    "%Y-%m-%d %H:%M:%S.%f UTC",
    "%Y/%m/%d %H:%M:%S",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%d%H%M%S",
    "%d/%m/%Y %H:%M",
    "%d.%m.%Y, %H:%M:%S",
    "%d.%m.%y %H:%M",
    "%Y-%m-%d %H.%M",
    "%d-%b-%y %I.%M.%S.%f %p",
    "%d-%m-%Y %H:%M:%S",
    "%m/%d/%Y %H:%M:%S",
    "%-m/%-d/%y %-I:%M %p",
    "%-m/%-d/%Y, %-I:%M:%S\u202f%p",
    "%d-%b-%y %H:%M",
    "%-d %B %Y at %H:%M",
    "%A, %B %-d, %Y %I:%M %p",
    "%d/%b/%Y:%H:%M:%S +0000",
    "%a %b %e %H:%M:%S UTC %Y",
    format_datetime,
    lambda time: time.astimezone(INDIA).strftime("%a %b %d %Y %H:%M:%S GMT%z (India Time)"),
    lambda time: time.astimezone(BERLIN).isoformat() + "[Europe/Berlin]",
    lambda time: time.astimezone(BERLIN).strftime("%Y-%m-%d %H:%M:%S %z %Z"),
    lambda time: time.timestamp() + 0.25,
    *(lambda time, unit=unit: int(time.timestamp()) * 1000**unit for unit in range(4)),
    lambda time: int(time.timestamp()) if time.day < 20 else time.isoformat(),
]


@pytest.mark.parametrize("form", ["csv", "jsonl", "records", "pandas"])
@pytest.mark.parametrize("pattern", TIME_FORMATS, ids=lambda x: x if isinstance(x, str) else "")
def test_every_format_of_a_time(tmp_path, form, pattern):
    records = reformatted(pattern)
    source = {"records": records, "pandas": pd.DataFrame(records)}.get(form, tmp_path / "log")
    written(tmp_path, as_jsonl(records)) if form == "jsonl" else as_file(tmp_path, records)
    result = report(source, task="binary", window="1h").to_dict()
    assert [w["start"] for w in result["windows"]] == [w["start"] for w in CLEAN["windows"]]


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%b %-d, %Y"])
def test_dates_alone(tmp_path, pattern):
    result = report(as_file(tmp_path, reformatted(pattern)), window="1d").to_dict()
    assert_close(result, report(RECORDS, window="1d").to_dict())


@pytest.mark.parametrize(
    "text",
    ["30/02/2024", "20240230", "13/13/2024", "1/3/2024 13:00 PM", "2024-03-01 25:00", "1 Mar",
     "2024-03-01 12:00 CST", "1 Marzipan 2024", "0x10", "1/3/202", "0001-01-01T00:00:00Z",
     "0024-03-01", "2024-03-01+05:00", "2024-03-01T14.5", "2024-03-01 14:30.50", "1.70925E+12"],
)  # fmt: skip
def test_what_is_no_time_is_rejected(tmp_path, text):
    records = reformatted("%Y%m%d", EARLY[:9])
    path = as_file(tmp_path, [*records, records[0] | {"timestamp": text}])
    assert report(path, window="1d", date_order="DMY").to_dict()["events"]["rejected"] == 1


@pytest.mark.parametrize(
    ("pattern", "order"), [("%d/%m/%Y %R", "DMY"), ("%m/%d/%Y %R", "MDY"), ("%y/%m/%d %R", "YMD")]
)
def test_day_and_month_are_never_guessed(tmp_path, pattern, order):
    path = as_file(tmp_path, reformatted(pattern, EARLY))
    with pytest.raises(ConfigError, match=r"log, line 2: timestamp is '.*Set date_order"):
        report(path, window="1h")
    result = streamkpi_json("report", path, "--window", "1h", "--date-order", order)
    assert_close(result, report(EARLY, window="1h").to_dict())


@pytest.mark.parametrize(
    ("time", "order", "start"),
    [
        ("24.03.01", "YMD", "2024-03-01T00:00"),
        ("24.03.01", None, "2001-03-24T00:00"),
        ("2024-03", None, "2024-03-01T00:00"),
        ("2024-03-01 14.30", None, "2024-03-01T14:30"),
        (pd.Period("2024-03"), None, "2024-03-01T00:00"),
    ],
)
def test_rarer_times(time, order, start):
    frame = pd.DataFrame([RECORDS[0] | {"timestamp": time}])
    (window,) = report(frame, window="1m", date_order=order).to_dict()["windows"]
    assert window["start"].startswith(start)


def test_a_zones_abbreviation_is_named_as_the_cause(caplog):
    report(reformatted("%F %T CST", EARLY[:1]), window="1h")
    assert "several zones share each abbreviation" in caplog.text


def test_digits_that_are_read_as_a_time_years_ahead_get_a_note():
    notes = report(reformatted("2099%m%d%H"), window="1h").to_dict()["notes"]
    assert any(note.startswith("Some times are in 2036") for note in notes)


def test_points_between_thousands_are_inferred(tmp_path):
    assert read_as(["1.234", "1.200.000"], tmp_path, sep="\t") == [1234, 1_200_000]


def test_decimal_commas_that_come_late_get_a_warning(tmp_path, caplog):
    read_as(["1.234"] * 400 + ["12,5"] * 100, tmp_path, sep="\t")
    assert "both decimal points and decimal commas" in caplog.text


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ("['a' 'b c'\n \"d's\"]", ["a", "b c", "d's"]),
        ("[np.str_('a'), np.str_('np.int8(1)')]", ["a", "np.int8(1)"]),
        ("set()", []),
    ],
)
def test_lists_as_numpy_prints_them(tmp_path, cell, labels):
    path = as_file(tmp_path, [{"y_true": cell, "y_pred": "['a']"}] * 2)
    assert_close(
        report(path).to_dict(), report([{"y_true": labels, "y_pred": ["a"]}] * 2).to_dict()
    )


@pytest.mark.parametrize("values", [("7", "7.0"), ("True", "TRUE")])
def test_segments_that_look_alike_get_a_note(values):
    result = report([RECORDS[0] | {"shop": value} for value in values], segments=["shop"])
    assert "Some values of the segment 'shop' look alike" in str(result)


def test_a_later_file_that_renames_the_label_gets_a_warning(tmp_path, caplog):
    written(tmp_path, as_jsonl(EARLY), "a.jsonl")
    written(tmp_path, as_jsonl(RECORDS[80:]).replace("y_true", "label"), "b.jsonl")
    report(tmp_path / "*.jsonl")
    assert "b.jsonl, line 1, have no field 'y_true'" in caplog.text


def test_a_header_as_numpy_writes_it(tmp_path):
    path = written(tmp_path, "# y_true,y_score\n1,0.9\n0,0.7\n")
    assert report(path).to_dict()["metrics"]["accuracy"] == 0.5


@pytest.mark.parametrize("block", [1500, 2**20])
def test_a_file_with_both_orders_is_refused(tmp_path, monkeypatch, block):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", block)
    records = reformatted("%d/%m/%Y", RECORDS[:150]) + reformatted("%m/%d/%Y", RECORDS[150:])
    with pytest.raises(ConfigError, match="the values disagree"):
        report(as_file(tmp_path, records), window="1d")


def test_an_order_that_the_values_contradict_gets_a_warning(tmp_path, caplog):
    report(as_file(tmp_path, reformatted("%d/%m/%Y")), window="1d", date_order="MDY")
    assert "has values that do not fit date_order = 'MDY'" in caplog.text


def test_each_file_has_its_own_format_inference(tmp_path):
    written(tmp_path, as_csv(reformatted("%d/%m/%Y")), "a.csv")
    written(tmp_path, as_csv(reformatted("%m/%d/%Y", EARLY)), "b.csv")
    with pytest.raises(ConfigError, match=r"b\.csv, line 2"):
        report(tmp_path / "*.csv", window="1d")


def test_a_stray_or_filtered_date_costs_only_itself(tmp_path, caplog):
    ours = [record | {"model": "a"} for record in [*RECORDS, *reformatted("%D", EARLY[:1])]]
    theirs = [record | {"model": "b"} for record in reformatted("%m/%d/%Y")]
    path = as_file(tmp_path, theirs + ours)
    result = report(path, window="1h", predictions={"where": {"model": "a"}}).to_dict()
    assert result["events"] == CLEAN["events"] | {"read": 801, "filtered": 400, "rejected": 1}
    assert "line 802: timestamp is '03/01/24', and nothing tells" in caplog.text


def test_ambiguous_records_from_python_are_rejected():
    with Monitor() as monitor:
        monitor.consume(reformatted("%d/%m/%Y", EARLY[:15]))
        monitor.update(RECORDS[0])
    assert monitor.query().to_dict()["events"]["rejected"] == 15


@pytest.mark.parametrize("form", ["iso", "day first", "compact", "datetimes", "arrow", "zoned"])
def test_times_without_a_zone_are_in_the_one_given(tmp_path, form):
    local = reformatted(lambda time: time.astimezone(BERLIN).replace(tzinfo=None))
    pattern = {"iso": "%FT%T", "day first": "%d.%m.%Y %T", "compact": "%Y%m%d%H%M%S"}.get(form)
    source = {"datetimes": local, "arrow": pa.Table.from_pylist(local), "zoned": RECORDS}.get(form)
    if pattern:
        source = as_file(tmp_path, reformatted(lambda t: t.astimezone(BERLIN).strftime(pattern)))
    assert_close(report(source, window="1h", timezone="Europe/Berlin").to_dict(), CLEAN)


def test_the_machines_zone_changes_nothing(tmp_path):
    path, env = as_file(tmp_path, reformatted("%d/%m/%Y %T")), os.environ | {"TZ": "Asia/Tokyo"}
    assert_close(streamkpi_json("report", path, "--window", "1h", env=env), CLEAN)
    path = as_file(tmp_path, reformatted(lambda time: time.astimezone(INDIA).strftime("%F %T")))
    flags = ("--window", "1h", "--timezone", "+05:30")
    assert_close(streamkpi_json("report", path, *flags, env=env), CLEAN)


def test_the_hour_that_comes_twice_gets_a_warning(caplog):
    records = [RECORDS[0] | {"timestamp": "2024-10-27 02:30"}]
    result = report(records, window="1h", timezone=BERLIN).to_dict()
    assert result["windows"][0]["start"] == "2024-10-27T00:00:00Z"
    assert "The clocks of Europe/Berlin changed on 2024-10-27" in caplog.text


def test_labels_have_their_own_format_options(tmp_path):
    made = [{"id": 1, "timestamp": datetime(2024, 3, 1, tzinfo=UTC), "y_pred": "1,200"}]
    labels = [
        {"id": 1, "timestamp": "02/03/2024", "y_true": "1.500"},
        {"id": 1, "timestamp": "01/04/2024", "y_true": "1.300"},
    ]
    table = {"source": labels[::-1], "decimal": ",", "date_order": "DMY"}
    result = report(made, task="regression", decimal=".", date_order="MDY", labels=table)
    assert result.to_dict()["metrics"]["mae"] == 100


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0,5", "1,234", "1.234", "1.234.567,8", "-,5e-3"], [0.5, 1.234, 1234, 1234567.8, -5e-4]),
        (
            ["0.5", "1,234", "1.234", "1,234,567.8", "1,23,456"],
            [0.5, 1234, 1.234, 1234567.8, 123456],
        ),
        (["1 234,5 €", "\u22127", "1\u00a0000", "12,5 %"], [1234.5, -7, 1000, 0.125]),
        (
            ["-$1,234.50", "$-2", "+3", " 4 ", "1'234.5", "93.1%"],
            [-1234.5, -2, 3, 4, 1234.5, 0.931],
        ),
        (["1", "1,2,3", "12 34", "5 kg", "1_000", "%", "(5)"], [1, *["rejected"] * 6]),
        (["1", "NA", "NaN", "null", "", "#N/A", r"\N", " n/a "], [1, *[None] * 7]),
    ],
)
@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_every_format_of_a_number(tmp_path, cells, numbers, sep):
    assert read_as(cells, tmp_path, sep) == numbers


@pytest.mark.parametrize(
    ("cell", "sep", "numbers"), [("1,234", "\t", (1234, 1.234)), ("1.234", ";", (1.234, 1234))]
)
def test_thousands_and_decimals_are_never_guessed(tmp_path, cell, sep, numbers):
    cells = [cell, "7"] * 300
    with pytest.raises(ConfigError, match=re.escape(f"line 2: y_true is '{cell}', and nothing")):
        read_as(cells, tmp_path, sep)
    for mark, number in zip(".,", numbers, strict=True):
        assert read_as(cells, tmp_path, sep, decimal=mark)[0] == number
        assert read_as([*cells, f"0{mark}5"], tmp_path, sep)[0] == number


def test_a_stray_comma_does_not_turn_points_into_thousands(tmp_path):
    assert read_as(["1.234"] * 300 + ["0,5"] + ["2.345"] * 300, tmp_path)[299:302] == [
        1.234,
        0.5,
        2.345,
    ]


def test_a_missing_score_is_not_a_segment_called_na(tmp_path):
    text = "y_true,y_score,y_pred,country\n1,NaN,1,NA\nNA,0.5,1,null\n0,null,0,NA\n"
    result = report(written(tmp_path, text), segments=["country"]).to_dict()
    counts = {s["segment"]["country"]: s["metrics"]["count"] for s in result["segments"]}
    assert (counts, result["events"]["rejected"]) == ({"NA": 2, "null": 0}, 0)


@pytest.mark.parametrize("pattern", ["{:.18e}", "{},0", "{},00"])
def test_whole_numbers_are_one_class_however_they_are_written(tmp_path, pattern):
    rows = [{"y_true": pattern.format(label), "y_pred": label} for label in (0, 1, 12)]
    assert report(as_file(tmp_path, rows), task="multiclass").to_dict()["metrics"]["accuracy"] == 1


def test_a_column_changes_its_type_a_million_rows_in(tmp_path, monkeypatch):
    monkeypatch.undo()
    text = "y_true,y_score,shop\n" + "1,1,7\n0,0,7\n" * 500_000 + "true,0.25,07\nNA,1e-3,x\n"
    result = report(written(tmp_path, text), segments=["shop"]).to_dict()
    counts = {s["segment"]["shop"]: s["metrics"]["count"] for s in result["segments"]}
    assert counts == {"7": 10**6, "07": 1, "x": 0}
    assert result["confusion"]["counts"] == [[500_000, 0], [1, 500_000]]


@pytest.mark.parametrize(
    ("town", "encoding", "flags"),
    [("Köln €", "cp1252", []), ("Łódź", "cp1250", ["--encoding", "windows-1250"])],
)
def test_text_that_is_not_utf8(tmp_path, town, encoding, flags):
    text = f"y_true,y_score,{town}\n1,0.5,{town}\n0,0.5,{town}\n".encode(encoding)
    done = streamkpi("report", written(tmp_path, text), "--segment", town, *flags)
    assert re.search(rf"^{town} +2 ", done.stdout, re.M)
    assert ("read as Windows-1252" in done.stderr) == (not flags)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("March\ny_true,y_pred\n1.5,2\n", "above its header is passed over, from 'March' on"),
        ("y_true,y_pred,note\n1.5,2,a\n1.5,2\n", "line 3 has fewer cells than the header"),
        ("shop,y_true,y_pred\na,1.5,2\nTotal:,1.5,2\n", "line 3: the row holds the totals"),
        ("y_true,y_pred,note\n1.5,2,a\n1.5,2", "the header has 3 columns, and this row 2"),
    ],
)
def test_what_may_be_misread_is_said_once(tmp_path, caplog, text, warning):
    report(written(tmp_path, text))
    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"timezone": "Europe/Berln"}, "timezone: unknown zone 'Europe/Berln': did you mean"),
        ({"timezone": "../../etc/passwd"}, "timezone: unknown zone"),
        ({"date_order": "dd/mm"}, "date_order: give DMY, MDY or YMD"),
        ({"labels": {"decimal": ";"}}, 'labels.decimal: give "." or ","'),
        ({"encoding": "rot13"}, "encoding: 'rot13' is not a supported encoding"),
    ],
)
def test_a_wrong_option_is_refused(keys, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Monitor(**keys)


@pytest.mark.parametrize("row", [3, 80])
def test_a_time_that_is_not_utf8_costs_only_its_row(row):
    times = [b"2024-01-01T00:00:00Z"] * 100
    times[row] = b"1 M\xe4rz 2024"
    columns = {"y_true": [0, 1] * 50, "y_score": [0.2] * 100}
    table = pa.table(columns | {"timestamp": pa.array(times).view(pa.string())})
    result = report(table, window="1h").to_dict()
    assert (result["metrics"]["count"], result["events"]["rejected"]) == (99, 1)
