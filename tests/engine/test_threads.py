"""One monitor, many threads."""

import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from streamkpi import Monitor, report
from streamkpi.connectors.files import FileSource
from streamkpi.engine.health import HealthTracker
from support.commands import wait_until
from support.compare import assert_close
from support.records import as_csv, at, predictions
from support.stores import connections, stored_count


def test_threads_feed_and_query_one_monitor():
    records, keys = predictions(40_000, seconds_apart=1), {"window": "1h", "segments": ["country"]}

    def feed(share):
        for count, record in enumerate(records[share::8], start=1):
            monitor.update(record)
            if count % 2500 == 0:
                assert monitor.query().to_dict()["metrics"]["count"] >= count

    with Monitor(**keys) as monitor, ThreadPoolExecutor(8) as pool:
        list(pool.map(feed, range(8)))
    assert_close(monitor.query().to_dict(), report(records, **keys).to_dict())


def test_a_record_reaches_the_store_with_no_further_call(tmp_path):
    state, release = tmp_path / "s.db", threading.Event()

    def quiet_stream():
        yield at(0)
        release.wait()

    with Monitor(state=state) as monitor, ThreadPoolExecutor(1) as pool:
        pool.submit(monitor.consume, quiet_stream())
        monitor.update(at(0))
        try:
            wait_until(lambda: stored_count(state=state) == 2)
        finally:
            release.set()


def test_update_does_not_wait_for_the_disk(tmp_path, monkeypatch):
    state, made = tmp_path / "s.db", connections(monkeypatch)
    with Monitor(state=state) as monitor, closing(sqlite3.connect(state)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        made[0].set_trace_callback((statements := []).append)
        monitor.update(at(0))
        wait_until(lambda: "BEGIN IMMEDIATE" in statements)
        for _ in range(50_000):
            monitor.update(at(0))
        assert "ROLLBACK" not in statements  # the first write still waits
        assert stored_count(state=state) == 0
    assert stored_count(state=state) == 50_001


def test_every_update_that_returned_before_a_close_is_counted():
    monitor, taken = Monitor(), []

    def feed():
        with suppress(RuntimeError):
            while True:
                monitor.update(at(0))
                taken.append(1)

    with ThreadPoolExecutor(3) as pool:
        for _ in range(3):
            pool.submit(feed)
        wait_until(lambda: len(taken) > 1000)
        monitor.close()
    assert monitor.query().to_dict()["metrics"]["count"] == len(taken)


def test_an_interrupted_iterator_loses_nothing():
    def interrupted():
        yield from predictions(10)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Monitor() as monitor:
        monitor.consume(interrupted())
    assert monitor.query().to_dict()["metrics"]["count"] == 10


def test_close_ends_another_threads_consume(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text(as_csv(predictions(10)))
    with ThreadPoolExecutor(1) as pool, Monitor() as monitor:
        following = pool.submit(monitor.consume, FileSource(log, follow=True))
        wait_until(lambda: monitor.query().to_dict()["metrics"]["count"])
    assert following.result() is None


def test_two_readers_cannot_count_one_file_twice(tmp_path):
    class Overtaken(FileSource):
        def batches(self, request):
            monitor.consume(tmp_path / "l*.csv")
            yield from super().batches(request)

    (tmp_path / "log.csv").write_text(as_csv(predictions(10)))
    with Monitor() as monitor, pytest.raises(RuntimeError, match="would count twice"):
        monitor.consume(Overtaken(tmp_path / "log.csv"))
    assert monitor.query().to_dict()["metrics"]["count"] == 10


def test_a_broken_engine_saves_nothing_more_and_takes_nothing_more(monkeypatch):
    monitor = Monitor()
    monitor.consume([at(0)])
    monkeypatch.setattr(HealthTracker, "on_predictions", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        monitor.consume([at(0)])
    with pytest.raises(RuntimeError, match="stopped counting"):
        monitor.update(at(0))
    with pytest.raises(ZeroDivisionError):
        monitor.close()
    assert monitor.query().to_dict()["metrics"]["count"] == 1


def test_a_fork_is_refused_and_exit_saves_what_was_not_closed(tmp_path):
    script = """
import os, sys, streamkpi
monitor = streamkpi.Monitor(state=sys.argv[1])
monitor.update({"y_true": 1, "y_score": 0.9})
if os.fork() == 0:
    monitor.update({"y_true": 1, "y_score": 0.9})
os.wait()
monitor.update({"y_true": 1, "y_score": 0.9})
"""
    command = [sys.executable, "-c", script, tmp_path / "s.db"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert "cannot be used after a fork" in done.stderr
    assert stored_count(state=tmp_path / "s.db") == 2
