"""Event time, and what counts back from it."""

from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import ConfigError, Monitor
from streamkpi.state.clock import PartitionClock, StreamClock
from streamkpi.times import HOUR, NO_TIME
from support.records import START, as_csv, at

NOW = 10**15


def hours_of(report):
    return [int(window["start"][11:13]) for window in report.to_dict()["windows"]]


@pytest.mark.parametrize(
    ("since", "until", "hours"),
    [
        ("3h", None, [7, 8, 9]),
        (timedelta(minutes=10), None, [9]),
        ("3h", "1h", [7, 8]),
        ("2024-03-01T02:30Z", "2024-03-01T04:00Z", [2, 3]),
        (None, START + timedelta(minutes=61), [0, 1]),
        ("2024-03-02", None, []),
    ],
)
def test_a_query_takes_the_windows_that_overlap_its_range(since, until, hours):
    with Monitor() as monitor:
        monitor.consume(at(hour + 0.5) for hour in range(10))
        assert hours_of(monitor.query(since, until)) == hours


@pytest.mark.parametrize(
    ("since", "until"), [("24", None), ("soon", None), ("1h", "2h"), ("", None)]
)
def test_a_wrong_range_is_refused(since, until):
    with Monitor() as monitor, pytest.raises(ConfigError, match="since"):
        monitor.query(since, until)


def test_rejects_belong_to_the_range_that_they_came_in():
    with Monitor() as monitor:
        monitor.consume([at(0), at(0, timestamp="junk"), at(1), at(2), at(2, y_score="junk")])
        assert monitor.query(since="2h").to_dict()["events"]["rejected"] == 1
        assert monitor.query().to_dict()["events"]["rejected"] == 2


@pytest.mark.parametrize(
    "strays", [[at(24 * 300)], [at(24 * 365 * 100)] * 50], ids=["one", "many in the future"]
)
def test_records_dated_far_ahead_expire_nothing(strays):
    with Monitor(retention="3h") as monitor:
        monitor.consume([*(at(hour) for hour in range(8)), *strays])
        assert hours_of(monitor.query(until="2024-03-02")) == [4, 5, 6, 7]
        assert hours_of(monitor.query(since="2h", until="2024-03-02")) == [6, 7]


def test_a_late_record_is_credited_to_its_own_window():
    with Monitor() as monitor:
        monitor.consume(at(hour) for hour in range(20))
        monitor.consume([at(0)])
        assert monitor.query().to_dict()["windows"][0]["metrics"]["count"] == 2


def test_expired_segment_values_make_room():
    with Monitor(retention="1h", segments=["version"], max_segment_values=1) as monitor:
        monitor.consume([at(0, version="old"), *(at(hour) for hour in range(1, 5))])
        monitor.consume([at(5, version="new")])
        assert {"version": "new"} in [
            row["segment"] for row in monitor.query().to_dict()["segments"]
        ]


@given(times=st.lists(st.integers(0, 100), max_size=40), cut=st.integers(0, 40))
def test_batch_sizes_do_not_change_the_clock(times, cut):
    times = np.array(times, np.int64) ** 2 * HOUR // 60
    first, before = PartitionClock().after(times[:cut], HOUR, NOW)
    in_two, after = first.after(times[cut:], HOUR, NOW)
    whole, readings = PartitionClock().after(times, HOUR, NOW)
    assert in_two == whole
    assert np.array_equal(np.hstack([before, after]), readings)


@pytest.mark.parametrize(
    ("before", "behind", "expected"),
    [(NO_TIME, ["slow", "fast"], 10), (NO_TIME, ["fast"], 50), (NO_TIME, [], 50),
     (20, ["slow"], 20), (5, ["fast", "unread"], 5), (70, [], 50)],
)  # fmt: skip
def test_event_time_is_the_slowest_unfinished_partitions(before, behind, expected):
    clocks = {"slow": PartitionClock(10, seen=9), "fast": PartitionClock(50, seen=9)}
    clock = StreamClock({"predictions": clocks}, before)
    clock.advance(behind)
    assert clock.event_time == expected


def test_a_source_that_failed_does_not_hold_time_back(tmp_path):
    (tmp_path / "a.csv").write_text(as_csv([at(0)]))
    (tmp_path / "b.csv").write_text("other,columns\n")
    with Monitor(retention="2h") as monitor:
        with pytest.raises(ConfigError):
            monitor.consume(tmp_path / "?.csv")
        monitor.consume(at(hour) for hour in range(10))
        assert hours_of(monitor.query()) == [7, 8, 9]
