"""Records that are dated far ahead of those around them, and wall clocks that jump."""

import time

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor, report
from streamkpi.accumulators.clock import CLOCK_SKEW
from streamkpi.state.clock import PartitionClock
from streamkpi.times import DAY, HOUR, SECOND, now
from support.alerts import FLOOR, spans, stream
from support.records import START, as_jsonl, at, label, predicted
from support.stores import fates

BEGIN = int(START.timestamp()) * SECOND
ROWS = np.arange(20_000)
CHANCE = np.random.default_rng(0).random(len(ROWS))
STRAYS = {
    "two": np.isin(ROWS, [9000, 9001]),
    "the first two": ROWS < 2,
    "the last two": len(ROWS) - 2 <= ROWS,
    "one in twenty": ROWS % 20 == 0,
    "5% by chance": CHANCE < 0.05,
    "5% in bursts": ROWS % 1000 < 50,
}


def reached_after_each(times, window=HOUR):
    clock, readings = PartitionClock().after(np.array(times, np.int64), window, now())
    return np.append(readings.reached[1:], clock.reached)


@pytest.mark.parametrize("ahead", [HOUR, 9 * HOUR, 300 * DAY])
@pytest.mark.parametrize("window", [HOUR // 12, DAY])
@pytest.mark.parametrize("strays", STRAYS)
def test_the_clock_keeps_to_the_bulk_of_the_records(strays, window, ahead):
    true = BEGIN + ROWS * 2 * SECOND
    reached = reached_after_each(true + STRAYS[strays] * ahead, window)
    assert np.abs(reached - true)[2000:].max() < 5 * 60 * SECOND


def test_strays_from_several_zones_do_not_confirm_one_another():
    true = BEGIN + ROWS * 2 * SECOND
    zones = np.random.default_rng(1).choice([1, 2, 5, 9, 12], len(ROWS)) * HOUR
    reached = reached_after_each(true + (CHANCE < 0.1) * zones)
    assert np.abs(reached - true)[100:].max() < 60 * SECOND


@pytest.mark.parametrize("gap", [HOUR, DAY, 7 * DAY])
@pytest.mark.parametrize("dense_before", [0, 5000])
def test_a_sparse_stream_moves_the_clock(gap, dense_before):
    sparse = BEGIN + np.arange(1, 41) * gap
    reached = reached_after_each([*(BEGIN - ROWS[:dense_before][::-1] * SECOND), *sparse])
    lags = (sparse - reached[dense_before:]) // gap
    assert lags.max() <= (4 if dense_before else 1)
    assert lags[-1] == 0


def test_a_stream_that_resumes_after_a_pause_moves_the_clock():
    true = BEGIN + ROWS * 2 * SECOND + (ROWS >= 10_000) * 3 * DAY
    reached = reached_after_each(true + (CHANCE < 0.05) * 9 * HOUR)
    assert np.abs(reached - true)[11_500:].max() < 60 * SECOND


def test_a_record_of_the_present_ends_a_pause_at_once():
    present = now()
    assert reached_after_each([*(BEGIN + ROWS * SECOND), present])[-1] == present


def test_weekly_batches_move_the_clock():
    weeks = BEGIN + np.repeat(np.arange(10), 200) * 7 * DAY
    assert np.array_equal(reached_after_each(weeks)[199::200], weeks[199::200])


@pytest.mark.parametrize("order", ["shuffled", "newest first", "by customer"])
def test_a_log_in_another_order_takes_the_clock_to_its_end(order):
    true = BEGIN + ROWS * 120 * SECOND
    rows = {"shuffled": CHANCE, "newest first": -ROWS, "by customer": (CHANCE * 500).astype(int)}
    assert true[-1] - reached_after_each(true[np.argsort(rows[order], kind="stable")])[-1] < HOUR


@pytest.mark.parametrize("is_recent", [False, True], ids=["replay", "live"])
@pytest.mark.parametrize("strays", ["two", "the last two", "5% by chance", "5% in bursts"])
def test_strays_hide_no_incident_and_stay_out_of_the_last_hour(strays, is_recent):
    log, is_stray = stream(20, [(17, 20)], per_hour=1000), STRAYS[strays]
    shift = (time.time() - log.timestamp.max()) // 3600 * 3600 if is_recent else 0
    log["timestamp"] += shift + is_stray * 9 * 3600
    with Monitor(alerts=[FLOOR | {"min_count": 500}]) as monitor:
        monitor.consume(log)
    whole, last_hour = monitor.query(), monitor.query(since="1h").to_dict()
    assert spans(whole) == [("floor", 18 + shift / 3600, None)]
    assert whole.to_dict()["metrics"]["count"] == len(log)
    assert last_hour["metrics"]["count"] == pytest.approx(1000, abs=25)
    (note,) = [note for note in whole.to_dict()["notes"] if "far ahead" in note]
    assert "about 9 hours. Probably a host logs local time" in note
    # Those that happen to be dated about now cannot be told from the end of a pause.
    is_now = is_stray & ((log.timestamp - time.time()).abs() < 2 * CLOCK_SKEW / SECOND)
    counted = int(note.split()[3].replace(",", ""))
    assert 0.99 * (is_stray.sum() - is_now.sum()) <= counted <= 1.01 * is_stray.sum()


def test_a_file_that_is_ahead_of_the_wall_clock_gives_way_to_one_that_is_not(tmp_path):
    times = time.time() - np.arange(600)[::-1] * 10
    for name, rows in (("here", times), ("tokyo", times[::20] + 9 * 3600)):
        records = ({"timestamp": each, "y_true": 1, "y_pred": 1} for each in rows)
        (tmp_path / f"{name}.jsonl").write_text(as_jsonl(records))
    with Monitor() as monitor:
        monitor.consume(tmp_path / "*.jsonl")
    assert monitor.query(since="3h").to_dict()["metrics"]["count"] == 600


@pytest.mark.parametrize("window", [HOUR // 12, HOUR])
@pytest.mark.parametrize("ahead", [HOUR, 2 * HOUR])
def test_a_host_that_sends_its_last_hour_at_once_does_not_lead_into_the_future(window, ahead):
    true = now() - np.arange(7200)[::-1] * 3 * SECOND
    reached = reached_after_each(np.append(true, true[-1200::20] + ahead), window)
    assert reached[-1] - true[-1] <= HOUR // 10


def test_a_stream_that_is_all_in_local_time_still_moves_time():
    log = stream(12, [(8, 12)])
    shift = (time.time() - log.timestamp.max()) // 3600 + 9
    with Monitor(alerts=[FLOOR]) as monitor:
        monitor.consume(log.assign(timestamp=log.timestamp + shift * 3600))
    assert spans(monitor.query()) == [("floor", 9 + shift, None)]
    assert monitor.query(since="1h").to_dict()["metrics"]["count"] == 100


def test_in_a_report_strays_raise_no_alert_on_the_count():
    log = stream(10)
    log.loc[[900, 901], "timestamp"] += 9 * 3600
    rule = {"name": "traffic", "metric": "count", "below": 50}
    assert spans(report(log, task="binary", alerts=[rule])) == []


@pytest.fixture
def wall_clock(monkeypatch):
    """A list whose one item is how many hours the wall clock is ahead."""
    real, hours = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + hours[0] * 3600 * 10**9)
    return hours


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("days", "records"), [(30, 2), (30, 3000), (4, 50)])
def test_a_clock_that_jumps_for_a_moment_deletes_nothing_and_deafens_no_rule(
    wall_clock, tmp_path, days, records, restarts
):
    keys = {"retention": "3d", "alerts": [FLOOR], "state": tmp_path / "s.db"}
    steps = [*((hour, 50, 1) for hour in range(6)), (6 + 24 * days, records, 1)]
    steps += [(hour, 50, 0) for hour in range(6, 12)]
    monitor = Monitor(**keys)
    for wall_clock[0], count, truth in steps:
        if restarts:
            monitor.close()
            monitor = Monitor(**keys)
        monitor.consume([{"y_true": truth, "y_pred": 1}] * count)
    monitor.close()
    result = monitor.query().to_dict()
    assert fates(result) == {"read": 600 + records, "count": 600 + records}
    (alert,) = result["alerts"]
    assert (alert["opened"], alert["resolved"]) == (result["windows"][6]["end"], None)


@pytest.mark.parametrize("size", [100, 400])
def test_a_batch_that_is_smaller_than_usual_is_judged(wall_clock, tmp_path, size):
    def run():
        source = {"source": str(tmp_path / "log.jsonl")}
        with Monitor(state=tmp_path / "s.db", predictions=source, alerts=[FLOOR]) as monitor:
            monitor.run(until_end=True)
        return monitor.query(since="1h").to_dict()

    start = time.time() // 3600 * 3600 - 1800
    for day, count in enumerate([5000] * 3 + [size]):
        wall_clock[0], times = 24 * day, start + day * 86400 + np.arange(count) / 20
        records = ({"timestamp": x, "y_true": int(count > size), "y_pred": 1} for x in times)
        with (tmp_path / "log.jsonl").open("a") as file:
            file.write(as_jsonl(records))
        run()
    for wall_clock[0] in (73, 75, 77):
        result = run()
    assert result["metrics"]["count"] == size
    assert [alert["resolved"] for alert in result["alerts"]] == [None]


@pytest.mark.parametrize("strays", ["a file of their own", "a month ahead, and then now"])
def test_a_few_strays_in_a_replay_delete_nothing(tmp_path, strays):
    def write(name, times):
        with (tmp_path / f"{name}.jsonl").open("a") as file:
            file.write(as_jsonl({"timestamp": x, "y_true": 1, "y_pred": 1} for x in times))

    true = START.timestamp() + np.arange(7200) * 60.0
    month = true[-1] + 30 * 86400
    if strays == "a file of their own":
        write("log", true[:6000])
        write("odd", month + np.arange(3) * 7200)
    else:
        write("log", [*true[:100], month, month, *true[100:6000], time.time()])
    for more in ([], true[6000:]):
        write("log", more)
        with Monitor(state=tmp_path / "s.db", retention="7d") as monitor:
            monitor.consume(tmp_path / "*.jsonl")
    assert fates(monitor.query().to_dict()) == {"read": 7203, "count": 7203}


def test_retention_goes_on_after_a_gap_once_enough_has_come(tmp_path):
    with Monitor(retention="2d") as monitor:
        monitor.consume(at(n / 400) for n in range(4000))
        for size, kept in ((90, 4090), (110, 110)):
            pd.DataFrame(at(24 * 30 + n / 10) for n in range(size)).to_csv(tmp_path / "new.csv")
            monitor.consume(tmp_path / "new.csv")
            assert monitor.query().to_dict()["metrics"]["count"] == kept


def test_a_clock_that_jumps_for_a_moment_ends_no_wait(wall_clock):
    with Monitor(labels={"wait": "2d", "default": 0}) as monitor:
        for wall_clock[0], name in ((0, "a"), (24 * 30, "b"), (1, "c")):
            monitor.consume([{"id": name, "y_pred": 1}], labels=[{"id": f"no {name}", "y_true": 1}])
        monitor.add_label({"id": "a", "y_true": 1})
        assert monitor.query().to_dict()["windows"][0]["metrics"]["precision"] == 1


def test_retention_goes_on_once_the_stream_has_stayed_after_a_gap():
    with Monitor(retention="2d") as monitor:
        monitor.consume(at(hour / 4) for hour in range(40))
        monitor.consume([at(24 * 30)] * 500)
        assert len(monitor.query().to_dict()["windows"]) == 11
        monitor.consume(at(24 * 30 + hour / 4) for hour in range(16))
        assert len(monitor.query().to_dict()["windows"]) == 4


@pytest.mark.parametrize("is_one_batch", [False, True])
def test_a_record_older_than_retention_is_rejected(is_one_batch, caplog):
    parts = [[at(hour) for hour in range(48)], [at(-240), at(1), at(46)]]
    with Monitor(retention="1d") as monitor:
        for records in [parts[0] + parts[1]] if is_one_batch else parts:
            monitor.consume(pd.DataFrame(records))
    assert fates(monitor.query().to_dict()) == {"read": 28, "count": 26, "rejected": 2}
    assert caplog.text.count("it is older than retention, 1d") == 2


def test_an_old_file_and_an_old_label_are_rejected_after_a_restart(tmp_path):
    keys = {"retention": "1d", "labels": {"wait": "1h"}, "state": tmp_path / "s.db"}
    with Monitor(**keys) as monitor:
        monitor.consume([predicted(hour, hour) for hour in range(48)], labels=[])
    (old := tmp_path / "old.jsonl").write_text(
        '{"id": "x", "timestamp": "2024-03-01", "y_pred": 1}\n'
    )
    with Monitor(**keys) as monitor:
        monitor.consume(old, labels=[label(0, 0)])
    assert fates(monitor.query().to_dict())["rejected"] == 2
