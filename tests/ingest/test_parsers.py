"""Whatever a parser is given, it gives a value or a clear error."""

import io
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamkpi import ConfigError, SourceError, from_bytes, report
from streamkpi.config.format_options import FormatOptions, zone_named
from streamkpi.connectors.formats.json_documents import as_lines
from streamkpi.ingest.columns import to_array
from streamkpi.ingest.json_text import JsonTokenizer
from streamkpi.ingest.parsing.numbers import read_numerals
from streamkpi.ingest.parsing.timestamps import read_times
from streamkpi.ingest.paths import find, paths_in, routes_of
from streamkpi.times import EARLIEST, LATEST, NO_TIME, format_duration, parse_duration
from support.files import written

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=6)
)
AWKWARD = st.text('ab.[]{}|*,"\\\n 0@', max_size=6)
JSON = st.recursive(
    SCALARS | AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
    max_leaves=8,
)


def made_of(*pieces, most=10):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=1), max_size=most).map("".join)


TIME_LIKE = made_of(
    *[
        "0",
        "1",
        "12",
        "13",
        "31",
        "60",
        "99",
        "2024",
        "0000",
        "9999",
        "20240301",
        "1e400",
        "-",
        "/",
        ".",
        ":",
        "+",
        "T",
        "Z",
        "PM",
        "UTC",
        "Mar",
        "Fri",
    ],
    " ",
)


@given(
    values=st.lists(TIME_LIKE | SCALARS | st.floats() | st.datetimes(), min_size=1, max_size=30),
    order=st.sampled_from([None, "DMY", "MDY", "YMD"]),
    zone=st.sampled_from(["UTC", "-09:30", "Australia/Lord_Howe"]),
)
def test_a_time_is_read_or_refused_by_name(values, order, zone):
    row_errors = {}
    options = FormatOptions(date_order=order, zone=zone_named(zone))
    times = read_times(to_array(values), row_errors, options)
    for row, time in enumerate(times.tolist()):
        assert (
            time == NO_TIME if row in row_errors else time == NO_TIME or EARLIEST <= time < LATEST
        )
    assert all(reason.startswith("timestamp") for reason in row_errors.values())


@given(
    moment=st.datetimes(*map(datetime.fromisoformat, ["1969-01-01", "2068-12-31"])),
    minutes=st.integers(-14 * 60, 14 * 60),
    date=st.sampled_from(
        [("%d/%m/%Y", "DMY"), ("%-m/%-d/%y", "MDY"), ("%y-%m-%d", "YMD"), ("%F", None),
         ("%e %b %Y", None), ("%B %-d, %Y", "DMY"), ("%d.%m.%y", "DMY"), ("%Y/%-m/%-d", "MDY")]
    ),
    clock=st.sampled_from(["T%T.%f%z", " %I:%M:%S.%f %p %z", ", %-H:%M:%S,%f GMT%z"]),
)  # fmt: skip
def test_a_time_reads_as_strftime_wrote_it(moment, minutes, date, clock):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    column = pa.array([moment.strftime(date[0] + clock)])
    (time,) = read_times(column, {}, FormatOptions(date_order=date[1]))
    assert EPOCH + timedelta(microseconds=int(time)) == moment


@given(
    number=st.decimals(-(10**12), 10**12, places=4),
    marks=st.sampled_from([".,", ",.", ", ", ".'"]),
    form=st.sampled_from(["{:,f}", "{:f}", "{:,f} €", "{:,f}%", "{:.16e}"]),
)
def test_a_number_reads_as_format_wrote_it(number, marks, form):
    text = form.format(number).translate(str.maketrans(".,", marks))
    expected = float(number * Decimal("0.01") if "%" in form else number)
    assert read_numerals(pa.array([text]), None).tolist() == [expected]


@given(
    st.lists(
        made_of(*["0", "1", "234", ".", ",", "e", "-", "+", "%", "$", "999"], " "), max_size=30
    ),
    st.sampled_from(".,"),
)
def test_any_text_is_a_number_or_none(texts, mark):
    numbers = read_numerals(pa.array(texts, pa.string()), mark)
    for text, number in zip(texts, numbers.tolist(), strict=True):
        if mark == "." and number == number:
            with suppress(ValueError):
                assert number == float(text)


@given(made_of(*["0", "1", "30", "999999999999", "w", "d", "h", "m", "s", "-", "."]))
def test_a_duration_is_read_or_refused(text):
    try:
        outcome = parse_duration(text)
    except ValueError as error:
        outcome = str(error)
    is_refused = isinstance(outcome, str) and "is not a duration" in outcome
    assert is_refused or parse_duration(format_duration(outcome)) == outcome


@given(made_of("a", "b", ".", "[", "]", "[0]", "[-1]", "[*]", '["a"]', '"', "|", " "), JSON)
def test_any_path_finds_a_value_or_nothing(path, value):
    assert all(isinstance(route.root, str) for route in routes_of(path))
    if path:
        assert find({"a": value, "b": value, path: 7}, path) == 7
    record = {"y_true": 1, "y_score": 0.5, "a": value, "b": json.dumps(value)}
    with suppress(ConfigError):
        events = report([record], task="binary", segments=[path]).to_dict()["events"]
        assert events["rejected"] <= events["read"]


@given(st.dictionaries(st.text("ab.[]| 0", min_size=1, max_size=3), st.integers(), max_size=3))
def test_a_path_that_is_listed_finds_its_value(inner):
    record = {"a": inner, "b": {"c": inner}}
    for path, value in paths_in(record):
        assert find(record, path) == value


@given(st.binary(max_size=60))
def test_any_bytes_are_refused_as_a_state(data):
    for start in (b"", b"SKPI\1\0"):
        with pytest.raises(ValueError, match="these bytes"):
            from_bytes(start + data)


def depth_of(value):
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, children), default=0) if isinstance(value, dict | list) else 0


@given(
    st.lists(st.dictionaries(AWKWARD, JSON, max_size=2), min_size=1, max_size=4), st.integers(1, 9)
)
def test_an_array_gives_its_records_in_pieces_of_any_size(records, size):
    text = json.dumps(records, indent=1).encode()
    read = as_lines(text, io.BytesIO(text).read)
    lines = b"".join(iter(lambda: read(size), b""))
    assert [json.loads(line) for line in lines.splitlines()] == records
    assert len(lines) == len(text)
    assert JsonTokenizer().scan(text).depth.max() == depth_of(records)


FILE_LIKE = made_of(
    *[
        "y_true",
        "y_score",
        "label",
        ",",
        ";",
        '"',
        "1",
        "0.5",
        "0,5",
        "NA",
        "{",
        "}",
        "[",
        "]",
        ":",
        '{"y_true":1,"y_score":0.5}',
    ],
    *("\n", "\n", "\r", "\r\n", "\t", " ", "\ufeff", "\0", "y_true,y_score\n", "1,0.5\n"),
    most=25,
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(["", "y_true,y_score\n"]), FILE_LIKE, st.sampled_from(["utf-8", "utf-16"]))
def test_any_file_is_read_or_refused(tmp_path_factory, header, text, encoding):
    path = written(tmp_path_factory.getbasetemp(), (header + text).encode(encoding), "any")
    with suppress(ConfigError, SourceError):
        result = report(path).to_dict()
        events = result["events"]
        assert (
            events["read"] == result["metrics"]["count"] + events["rejected"] + events["unlabelled"]
        )
