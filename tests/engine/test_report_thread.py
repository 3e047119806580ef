"""One batch is counted while the next is read, and a caller never notices."""

import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest

from streamkpi import Monitor, report
from streamkpi.engine.relay import Relay
from streamkpi.store.store import Store
from support.commands import wait_until
from support.records import predictions


def monitored(records, **keys):
    with Monitor(**keys) as monitor:
        monitor.consume(records)
        return monitor.query()


@pytest.mark.parametrize("read", [report, monitored])
@pytest.mark.parametrize("rows", [100, 20_000])
def test_a_stream_may_fill_the_same_memory_again(read, rows):
    truth, guess = np.empty(rows), np.empty(rows)

    def tables():
        for number in range(30):
            truth[:], guess[:] = number, 2 * number
            yield pa.record_batch({"y_true": truth, "y_pred": guess})

    schema = pa.schema({"y_true": pa.float64(), "y_pred": pa.float64()})
    result = read(pa.RecordBatchReader.from_batches(schema, tables()), task="regression")
    assert result.to_dict()["metrics"]["mae"] == 14.5


def test_a_report_after_the_main_thread_has_ended():
    script = """if True:
        import atexit, streamkpi
        def count():
            print(streamkpi.report([{"y_true": 1, "y_score": 0.3}]).to_dict()["metrics"]["count"])
        count()
        atexit.register(count)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "1"]


def test_an_interrupted_wait_leaves_the_store_open_for_the_other_thread(monkeypatch):
    def interrupted(self):
        raise KeyboardInterrupt

    closed = []
    monkeypatch.setattr(Relay, "stop", interrupted)
    monkeypatch.setattr(Store, "close", lambda store: closed.append(store))
    with pytest.raises(KeyboardInterrupt):
        report(predictions(10))
    assert closed == []


def test_a_jobs_error_reaches_the_caller():
    relay = Relay()
    relay.hand(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        relay.wait()
    relay.stop()


def test_a_stop_waits_for_the_job_that_runs():
    relay, started, steps = Relay(), threading.Event(), []

    def job():
        started.set()
        wait_until(lambda: not relay._jobs.empty())  # the stop has begun
        steps.append("done")

    relay.hand(job)
    started.wait()
    relay.stop()
    assert steps == ["done"]
