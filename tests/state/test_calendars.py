"""Days, weeks and months follow `timezone`, through its clock changes."""

from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import ConfigError, Monitor, report
from streamkpi.config.validation import make_config
from streamkpi.state.checkpoint import MapState
from streamkpi.state.windows import Windowing
from streamkpi.store.store import Store
from streamkpi.times import instant_of

BERLIN = ZoneInfo("Europe/Berlin")
ZONES = [
    "UTC",
    "Europe/Berlin",
    "America/Sao_Paulo",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "America/Havana",
]
PERIODS = {
    "1d": lambda day: day,
    "7d": lambda day: (day - datetime(1970, 1, 1, tzinfo=UTC).date()).days // 7,
    "1w": lambda day: day.isocalendar()[:2],
    "1mo": lambda day: (day.year, day.month),
    "3mo": lambda day: (day.year, (day.month - 1) // 3),
}


def hourly(first, days, **fields):
    start = datetime(*first, tzinfo=BERLIN).astimezone(UTC)
    return [
        {"timestamp": start + timedelta(hours=hour), "y_true": 1, "y_score": 0.9} | fields
        for hour in range(24 * days)
    ]


def counts(result):
    return [window["metrics"]["count"] for window in result.to_dict()["windows"]]


@given(st.sampled_from(ZONES), st.sampled_from(list(PERIODS)), st.integers(1965, 2040))
def test_a_window_is_the_times_of_one_local_period(zone, window, year):
    windows = Windowing.of(make_config({"window": window, "timezone": zone}))
    moments = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=410 * n) for n in range(1300)]
    times = np.array(list(map(instant_of, moments)))
    periods = [PERIODS[window](each.astimezone(ZoneInfo(zone)).date()) for each in moments]
    starts = windows.start_of(times).tolist()
    assert list(Counter(starts).values()) == list(Counter(periods).values())
    for time, start in zip(times[::50].tolist(), starts[::50], strict=True):
        assert (
            windows.start_of(time)
            == start
            == windows.start_of(start)
            <= time
            < windows.end_of(time)
        )
        assert windows.start_of(start - 1) < start


def test_plain_dates_show_as_themselves_with_the_zone():
    records = [{"timestamp": f"2024-03-{day}", "y_true": 1, "y_score": 0.9} for day in (30, 31)]
    result = report(records, window="1d", timezone="Europe/Berlin")
    edges = [(each["start"], each["end"]) for each in result.to_dict()["windows"]]
    assert edges[1] == ("2024-03-30T23:00:00Z", "2024-03-31T22:00:00Z")
    for text in (str(result), result.to_html()):
        assert "window (Europe/Berlin)" in text
        assert "2024-03-31" in text
        assert "2024-03-29" not in text


def test_an_hour_that_comes_twice_is_told_apart():
    text = str(report(hourly((2024, 10, 27), 1), window="1h", timezone="Europe/Berlin"))
    assert ("2024-10-27 02:00 " in text, "2024-10-27 02:00+01:00" in text) == (True, True)


def test_queries_count_and_merge_by_the_calendar():
    with Monitor(window="1h", timezone=BERLIN) as monitor:
        monitor.consume(hourly((2024, 3, 25), 9)[:-1])
    assert counts(monitor.query(window="1d"))[5:] == [24, 23, 24, 24]
    assert counts(monitor.query(window="1w")) == [167, 48]
    assert counts(monitor.query(window="1mo")) == [167, 48]
    assert counts(monitor.query("3d", window="1d")) == [23, 24, 24]
    assert counts(monitor.query("2024-03-31", "2024-04-01", window="1d")) == [23]


@pytest.mark.parametrize(
    ("keys", "window", "advice"),
    [
        ({"window": "1w"}, "1mo", "5w"),
        ({"timezone": "Asia/Kolkata"}, "1d", "24h"),
        ({"window": "1d", "timezone": BERLIN}, "48h", "2d"),
    ],
)
def test_no_stored_window_is_split(keys, window, advice):
    with Monitor(**keys) as monitor:
        with pytest.raises(ConfigError, match=f"cannot be split. Try {advice}"):
            monitor.query(window=window)
        assert counts(monitor.query(window=advice)) == []


@pytest.mark.parametrize("month", [3, 10])
def test_a_rule_counts_days_and_not_hours(month):
    rules = [
        {"name": "span", "metric": "predictions", "over": "2d", "above": 49},
        {"name": "lasting", "metric": "accuracy", "below": 0.5, "for": "2d"},
    ]
    day = {3: 30, 10: 26}[month]
    records = hourly((2024, month, day - 3), 3) + hourly((2024, month, day), 8, y_true=0)
    (alert,) = report(records, window="1d", timezone=BERLIN, alerts=rules).to_dict()["alerts"]
    opened = datetime(2024, month, day, tzinfo=BERLIN) + timedelta(days=3)
    assert (alert["name"], datetime.fromisoformat(alert["opened"])) == ("lasting", opened)


@pytest.mark.parametrize(
    ("window", "first", "end"),
    [
        ("1d", (3, 31), (4, 1)),
        ("1d", (10, 27), (10, 28)),
        ("1mo", (2, 1), (3, 1)),
        ("1mo", (7, 1), (8, 1)),
    ],
)
def test_the_wait_for_labels_runs_from_the_windows_own_end(window, first, end):
    deadline = datetime(2024, *end, tzinfo=BERLIN) + timedelta(hours=6)
    made = [
        {"id": n, "timestamp": datetime(2024, *first, tzinfo=BERLIN), "y_score": 0.9}
        for n in (0, 1)
    ]
    labels = [
        {"id": n, "timestamp": deadline + timedelta(seconds=n - 1), "y_true": 1 - n} for n in (0, 1)
    ]
    keys = {"window": window, "timezone": BERLIN, "labels": {"source": labels, "wait": "6h"}}
    metrics = report(made, **keys).to_dict()["metrics"]
    assert (metrics["count"], metrics["accuracy"]) == (1, 1)


@pytest.mark.parametrize(
    ("made", "is_format_1", "window", "start"),
    [
        ({"window": "1d"}, True, "1d", "2024-03-24T00:00:00Z"),
        ({"window": "7d"}, True, "1w", "2024-03-21T00:00:00Z"),
        ({"window": "1d", "timezone": "Asia/Tokyo"}, False, "1d", "2024-03-24T15:00:00Z"),
    ],
)
def test_a_store_keeps_its_alignment(tmp_path, made, is_format_1, window, start, caplog):
    records = hourly((2024, 3, 25), 10)
    with Monitor(state=tmp_path / "s.db", **made) as monitor:
        monitor.consume(records[:100])
    if is_format_1:  # as the migration leaves it
        with closing(Store(monitor.config, writing=True)) as store:
            store.state.write(MapState("setting", object), {"alignment": None})
    with Monitor(state=tmp_path / "s.db", window=window, timezone=BERLIN) as monitor:
        monitor.consume(records[100:])
    assert monitor.query().to_dict()["windows"][0]["start"] == start
    assert counts(monitor.query()) == counts(report(records, **made))
    assert "keeps the windows that it was made with" in caplog.text


def test_windows_may_have_another_zone_than_the_times():
    records = [{"timestamp": "2024-03-01 23:30", "y_true": 1, "y_score": 0.9}]
    (window,) = report(records, window="1d", window_zone=BERLIN).to_dict()["windows"]
    assert window["start"] == "2024-03-01T23:00:00Z"
