"""What a reader's thread does before it hands a batch over."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from chaos import made_up_log
from streamkpi import Monitor
from streamkpi.engine import pacing
from streamkpi.engine.claims import Claims
from streamkpi.engine.pacing import LabelPacer
from streamkpi.ingest import preparation
from streamkpi.ingest.source import Batch
from streamkpi.times import NO_TIME
from support.compare import assert_close
from support.stores import sql

BEHIND = frozenset("ab")


@pytest.mark.parametrize("keys", [{"fields": {"id": "id"}}, {"labels": {"wait": "30d"}}])
def test_a_prepared_batch_has_the_same_figures_and_rejects(tmp_path, monkeypatch, keys):
    log = made_up_log(1500, 0).astype({"timestamp": str})
    log.loc[5::50, "timestamp"], log.loc[5::75, "id"] = "soon", ""

    def outcome(fewest):
        monkeypatch.setattr(preparation, "_FEWEST_ROWS", fewest)
        with Monitor(state=tmp_path / str(fewest), segments=["country"], **keys) as monitor:
            monitor.consume(log)
            if "labels" in keys:
                monitor.consume(labels=log)
        return monitor.query().to_dict(), sql(monitor.config.state, "SELECT * FROM rejects")

    (prepared, rejects), (plain, plain_rejects) = outcome(1), outcome(10**6)
    assert_close(prepared, plain)
    assert rejects == plain_rejects != []


@pytest.mark.parametrize(
    ("batch", "time"),
    [
        (Batch(partition="b", behind=BEHIND), 50),
        (Batch(partition="b", behind=frozenset("a")), 20),
        (Batch(behind=BEHIND, is_unavailable=True), NO_TIME),
        (Batch(), NO_TIME),
    ],
    ids=["reached", "caught up", "unavailable", "ended"],
)
def test_labels_wait_for_each_partition_with_a_backlog(monkeypatch, batch, time):
    monkeypatch.setattr(pacing, "_LONGEST_WAIT", 60)
    pacer = LabelPacer()
    pacer.on_predictions(Batch(partition="a", behind=BEHIND), 70)
    pacer.on_predictions(Batch(partition="b", behind=BEHIND), 10)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(pacer.wait_for, 50)
        assert not wait([waiting], 0.05).done
        pacer.on_predictions(batch, time)
        assert wait([waiting], 30).done


def test_a_forgotten_file_takes_no_memory():
    pacer, claims = LabelPacer(), Claims()
    claim = claims.start()
    for name, position, time in [("a", 5, 1), ("b", 5, 2), ("a", None, NO_TIME)]:
        pacer.on_predictions(Batch(partition=name, positions={name: position}), time)
        claims.take(claim, {name: position}, "logs")
    assert list(pacer._reached) == list(claims._latest) == ["b"]
