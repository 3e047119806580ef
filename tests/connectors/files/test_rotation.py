"""A log is counted once, however it is rotated, and whether or not the monitor is running."""

import gzip
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pandas as pd
import pytest

from streamkpi import Monitor, SourceError, report
from streamkpi.connectors.files import rotation
from support.commands import wait_until
from support.compare import assert_close
from support.records import as_csv, as_jsonl, predictions
from support.stores import config_of, positions

RECORDS = predictions(400)
TIMES = count(1_700_000_000)


def write(path, start, stop):
    with path.open("a") as file:
        file.write(as_jsonl(RECORDS[start:stop]))
    os.utime(path, (time := next(TIMES), time))


def shift(log):
    for old in sorted(log.parent.glob("app.log.*"), reverse=True):
        _, _, number, *compressed = old.name.split(".")
        old.rename(log.with_name(".".join(["app.log", str(int(number) + 1), *compressed])))
    return log.with_name("app.log.1")


def rename(log):
    log.rename(shift(log))
    log.touch()


def copy_and_truncate(log):
    shutil.copy2(log, shift(log))
    log.write_text("")


def compress(log):
    rename(log)
    plain, compressed = log.with_name("app.log.1"), log.with_name("app.log.1.gz")
    compressed.write_bytes(gzip.compress(plain.read_bytes()))
    shutil.copystat(plain, compressed)
    plain.unlink()


def by_date(log):
    log.rename(log.with_name(f"app-2024-03-{len(list(log.parent.iterdir())):02}.log"))
    log.touch()


def another_name(log):
    return log.with_name(f"old{len(list(log.parent.iterdir()))}.log")


def rename_freely(log):
    log.rename(another_name(log))
    log.touch()


def compress_freely(log):
    another_name(log).with_suffix(".gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_text("")


ROTATIONS = [rename, copy_and_truncate, compress, by_date]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs" / "app.log"


def monitor_of(log, pattern="app.log"):
    return Monitor(state=log.parent.parent / "s.db", predictions={"source": log.parent / pattern})


def run(log, pattern="app.log", **options):
    with monitor_of(log, pattern) as monitor:
        monitor.run(until_end=True, **options)
    return monitor.query().to_dict()


def assert_counted(result, stop):
    assert_close(result, report(RECORDS[:stop], window="1h").to_dict())


@pytest.mark.parametrize("pattern", ["app.log", "app*"])
@pytest.mark.parametrize("rotate", ROTATIONS)
def test_rotations_between_runs(log, rotate, pattern):
    write(log, 0, 50)
    run(log, pattern)
    write(log, 50, 100)
    rotate(log)
    assert_counted(run(log, pattern), 100)
    for start in (100, 150):  # two whole files that no run saw under their first name
        write(log, start, start + 50)
        rotate(log)
    write(log, 200, 250)
    assert_counted(run(log, pattern), 250)
    write(log, 250, 300)
    for start in (300, 350):
        rotate(log)
        write(log, start, start + 50)
    run(log, pattern)
    assert_counted(run(log, pattern), 400)


@pytest.mark.parametrize("pattern", ["app.log", "*"])
@pytest.mark.parametrize("rotate", [*ROTATIONS, rename_freely, compress_freely])
def test_rotations_under_a_running_monitor(log, rotate, pattern):
    def read():
        assert not running.done(), running.exception()
        return monitor.query().to_dict()["events"]["read"]

    with ThreadPoolExecutor(1) as pool, monitor_of(log, pattern) as monitor:
        running = pool.submit(monitor.run)
        for start in range(0, 300, 100):
            write(log, start, start + 50)
            wait_until(lambda start=start: read() >= start + 50)
            write(log, start + 50, start + 100)
            rotate(log)
        wait_until(lambda: read() >= 300)
    assert_counted(run(log, pattern), 300)


@pytest.mark.parametrize("pattern", ["app.log", "*.log"])
@pytest.mark.parametrize("rotate", [rename_freely, compress_freely])
def test_a_log_is_found_under_an_unrelated_name(log, rotate, pattern):
    write(log, 0, 50)
    run(log, pattern)
    write(log, 50, 70)
    shutil.copy2(log, log.with_name("app.log.bak"))  # it too holds all that was read
    write(log, 70, 100)
    rotate(log)
    write(log, 100, 150)
    assert_counted(run(log, pattern), 150)
    assert_counted(run(log, pattern), 150)


def test_a_log_that_was_given_up_is_read_on_once_it_is_put_back(log):
    write(log, 0, 50)
    run(log, "app*")
    write(log, 50, 100)
    away = log.rename(log.parent.with_name("away"))
    write(log.with_name("app2"), 150, 200)
    run(log, "app*")
    away.rename(log.with_name("old.log"))
    write(log, 100, 150)
    assert_counted(run(log, "app*"), 200)


def test_each_rotation_may_overwrite_the_last(log):
    write(log, 0, 0)
    for start in range(0, 300, 100):
        run(log)
        write(log, start, start + 50)
        if start:  # the first was only ever seen empty
            run(log)
        write(log, start + 50, start + 100)
        log.rename(log.with_name("old.log"))
        log.touch()
    assert_counted(run(log), 300)


def test_the_search_leaves_the_locks_of_a_store_beside_the_log(log):
    state = log.with_name("app.db")
    write(log, 0, 50)
    with Monitor(state=state, predictions={"source": log}) as monitor:
        monitor.run(until_end=True)
        rename_freely(log)
        monitor.run(until_end=True)
        lock = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), 6)"  # exclusive, at once
        other = subprocess.run([sys.executable, "-c", lock, state], capture_output=True)
    assert b"BlockingIOError" in other.stderr


def test_a_writer_may_go_on_with_the_renamed_file(log):
    write(log, 0, 50)
    run(log)
    rename(log)
    write(log, 100, 150)
    run(log)
    write(log.with_name("app.log.1"), 50, 100)
    assert_counted(run(log), 150)


@pytest.mark.parametrize("rotate", ROTATIONS)
def test_a_log_that_was_only_ever_seen_empty(log, rotate):
    write(log, 0, 0)
    run(log)
    write(log, 0, 50)
    rotate(log)
    assert_counted(run(log), 50)
    for old in set(log.parent.iterdir()) - {log}:
        old.unlink()
    write(log, 50, 100)
    rotate(log)
    write(log, 100, 110)
    assert_counted(run(log), 110)


def test_older_rotations_and_other_programs_logs_are_left_alone(log):
    write(log.with_name("app.log.1"), 200, 300)
    write(log, 0, 50)
    run(log)
    rename(log)
    write(log.with_name("app-2.log"), 300, 400)
    assert_counted(run(log), 50)


def test_a_deleted_file_is_forgotten_in_time(log, monkeypatch):
    def is_remembered():
        return "app.log" in str(positions(config_of(state=log.parent.parent / "s.db")))

    write(log, 0, 50)
    run(log, "*")
    log.unlink()
    write(log.with_name("other"), 50, 100)
    run(log, "*")
    assert is_remembered()
    monkeypatch.setattr(rotation, "DELETED_FILE_RETENTION", 0)
    assert_counted(run(log, "*"), 100)
    assert not is_remembered()


@pytest.mark.parametrize("name", ["app.log.1", "app.1.log", "app-20240301.log"])
def test_a_copy_is_not_counted_before_or_after_the_truncation(log, name):
    write(log, 0, 50)
    run(log, "app*")
    shutil.copy(log, log.with_name(name))
    write(log, 50, 60)
    assert_counted(run(log, "app*"), 60)
    log.write_text("")
    write(log, 60, 100)
    assert_counted(run(log, "app*"), 100)


def test_a_link_may_move_to_a_new_file(log):
    first, second = log.with_name("monday"), log.with_name("tuesday")
    write(first, 0, 50)
    log.symlink_to(first)
    run(log)
    write(first, 50, 100)
    write(second, 100, 150)
    log.unlink()
    log.symlink_to(second)
    assert_counted(run(log), 150)


def test_a_renamed_parquet_file_is_not_read_again(log):
    pd.DataFrame(RECORDS).to_parquet(log)
    run(log, "*")
    log.rename(log.with_name("done.parquet"))
    assert_counted(run(log, "*"), 400)


def test_files_that_only_start_alike_are_both_counted(log):
    write(log, 0, 50)
    run(log, "*")
    log.unlink()
    write(other := log.with_name("other.log"), 0, 30)
    write(other, 100, 200)
    assert run(log, "*")["events"]["read"] == 180


def test_a_file_replaced_between_runs_is_a_gap(log):
    write(log, 0, 50)
    run(log)
    log.unlink()
    write(log, 50, 100)
    with pytest.raises(SourceError, match=r"after line 50 was not read.*--accept-gap"):
        run(log)
    run(log, accept_gap=True)
    result = run(log)
    assert (result["events"]["read"], len(result["gaps"])) == (100, 1)


def test_a_log_truncated_under_a_running_monitor_is_followed_and_recorded(log):
    write(log, 0, 50)
    with ThreadPoolExecutor(1) as pool, monitor_of(log) as monitor:
        pool.submit(monitor.run)
        wait_until(lambda: monitor.query().to_dict()["events"]["read"] == 50)
        log.write_text("")
        write(log, 50, 100)
        wait_until(lambda: monitor.query().to_dict()["events"]["read"] == 100)
    assert "after line 50" in monitor.query().to_dict()["gaps"][0]["missed"]


def test_a_log_may_be_away_for_a_while_under_a_running_monitor(log):
    write(log, 0, 50)
    with ThreadPoolExecutor(1) as pool, monitor_of(log) as monitor:
        pool.submit(monitor.run)
        wait_until(lambda: monitor.query().to_dict()["events"]["read"] == 50)
        log.unlink()
        wait_until(lambda: monitor.progress().latest["predictions"].is_unavailable)
        write(log, 50, 100)
        wait_until(lambda: monitor.query().to_dict()["events"]["read"] == 100)


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize(
    ("rows", "gaps"),
    [
        (range(100, 300), 0),
        (range(299, -1, -1), 0),
        ([*range(100), *range(150, 300)], 0),
        ([*range(190), 250], 1),
        (range(250, 300), 1),
    ],
    ids=["later", "reversed", "the same start", "shorter", "no overlap"],
)
def test_with_ids_an_export_that_replaces_the_last_is_read_on(log, rows, gaps, is_running):
    def export(rows):
        new = log.parent.with_name("new")
        new.write_text(as_csv([RECORDS[row] | {"id": row} for row in rows]))
        new.replace(log)

    def events():
        return monitor.query().to_dict()["events"]

    keys = {"predictions": {"source": log}, "labels": {}, "fields": {"id": "id"}}
    with ThreadPoolExecutor(1) as pool, Monitor(**keys) as monitor:
        if is_running:
            pool.submit(monitor.run)
        for each, read in ((range(200), 200), (rows, 200 + len(rows))):
            export(each)
            if not is_running:
                monitor.run(until_end=True)
            wait_until(lambda read=read: events()["read"] == read)
    assert events()["pending"] == len({*range(200), *rows})
    assert len(monitor.query().to_dict().get("gaps", [])) == gaps


@pytest.mark.parametrize("as_text", [as_csv, as_jsonl])
def test_a_run_may_end_at_any_byte_of_a_line(log, as_text):
    records = [{"timestamp": at, "y_true": 1, "y_score": 0.4375} for at in range(2)]
    text = as_text(records)
    with monitor_of(log) as monitor:
        for end in range(1, len(text) + 1):
            with log.open("a") as file:
                file.write(text[end - 1])
            monitor.run(until_end=True)
    assert_close(monitor.query().to_dict(), report(records, window="1h").to_dict())


def test_a_last_line_without_an_end_counts_once_it_is_surely_whole(log, caplog):
    log.write_text(as_jsonl(RECORDS[:2]).strip())
    assert_counted(run(log), 2)
    (csv := log.with_name("b.csv")).write_text(as_csv(RECORDS[2:4]).strip())
    assert_counted(run(log, "b.csv"), 3)
    assert "b.csv: its last line has not ended" in caplog.text
    os.utime(csv, (1, 1))
    csv.rename(log.with_name("b.csv.1"))
    csv.touch()
    assert_counted(run(log, "b.csv"), 4)
