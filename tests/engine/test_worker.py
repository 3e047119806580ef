"""The engine's thread, as a report uses it."""

import threading
from contextlib import closing

import pytest

from streamkpi import report
from streamkpi.config.validation import make_config
from streamkpi.engine.engine import Engine
from streamkpi.engine.worker import Worker
from streamkpi.store.store import Store
from support.records import predictions


@pytest.fixture
def worker():
    with closing(Store(make_config({}), writing=True)) as store:
        yield Worker(Engine(store))


def test_a_jobs_error_reaches_the_caller_and_not_the_log(worker, caplog):
    with pytest.raises(ZeroDivisionError):
        worker.submit(lambda: 1 / 0).wait()
    with pytest.raises(ZeroDivisionError):
        worker.stop()
    assert (worker.is_running, caplog.text) == (False, "")


def test_a_stop_waits_for_the_job_that_runs(worker):
    may_end, steps = threading.Event(), []
    worker.submit(lambda: may_end.wait() and steps.append("done"))
    (stopping := threading.Thread(target=lambda: worker.stop() or steps.append("stopped"))).start()
    stopping.join(0.05)
    may_end.set()
    stopping.join()
    assert steps == ["done", "stopped"]


def test_an_interrupted_stop_leaves_the_store_open_for_the_other_thread(monkeypatch):
    def interrupted(self):
        workers.append(self)
        raise KeyboardInterrupt

    closed, workers = [], []
    with monkeypatch.context() as patched:
        patched.setattr(Worker, "stop", interrupted)
        patched.setattr(Store, "close", lambda store: closed.append(store))
        with pytest.raises(KeyboardInterrupt):
            report(predictions(10))
    assert closed == []
    workers[0].stop()


def test_where_no_thread_can_start_the_caller_does_the_work(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert report(predictions(10)).to_dict()["metrics"]["count"] == 10
