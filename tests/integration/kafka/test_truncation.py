"""A log that loses its end and grows again, as after an unclean leader election.

A restart of the broker is slow, so each test has monitors of every kind go through the same one.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import product

import pytest

from streamkpi import Monitor, SourceError, report
from streamkpi.connectors.kafka.client import BrokerUnavailable, OffsetOutOfRange, Unreachable
from streamkpi.connectors.kafka.confluent import Confluent
from streamkpi.connectors.kafka.kafka_python import KafkaPython
from support.commands import wait_until
from support.compare import assert_close
from support.records import predictions
from support.stores import sql, stored, stored_count
from support.topics import PATIENCE, encoded, produce

RECORDS = predictions(400)
CLIENTS = list(PATIENCE)


def keys_for(broker, topic, state, client):
    source = {"source": broker.url(topic)}
    return {"state": state, "predictions": source, "kafka": {"client": client}}


def drain(keys, **options):
    with Monitor(**keys) as monitor:
        monitor.run(until_end=True, **options)
    return stored(state=keys["state"])


@contextmanager
def following(all_keys, **options):
    with ThreadPoolExecutor(len(all_keys)) as pool, ExitStack() as stack:
        monitors = [stack.enter_context(Monitor(**keys)) for keys in all_keys]
        runs = [pool.submit(monitor.run, **options) for monitor in monitors]
        wait_until(lambda: all(monitor.progress().latest for monitor in monitors))
        yield runs


def wait_for(count, all_keys, runs):
    def has_counted():
        assert not [run.result() for run in runs if run.done()]  # shows why a monitor ended
        return all(stored_count(state=keys["state"]) >= count for keys in all_keys)

    wait_until(has_counted)


def transact(broker, topic, records, *, commit):
    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for record in records:
            producer.send(topic, encoded(record), partition=0)
        producer.flush()
        producer.commit_transaction() if commit else producer.abort_transaction()


def go_back(broker, topic, partition, copy):
    shutil.rmtree(broker.folder(topic, partition))
    shutil.copytree(copy, broker.folder(topic, partition))


def test_an_offset_that_was_saved_without_an_epoch_carries_on(broker, topic, tmp_path, client):
    keys = keys_for(broker, topic, tmp_path / "s.db", client)
    produce(broker, topic, RECORDS[:100])
    drain(keys)
    assert len(sql(keys["state"], "DELETE FROM state WHERE name LIKE '%:epoch' RETURNING 1")) == 4
    produce(broker, topic, RECORDS[100:])
    assert_close(drain(keys), report(RECORDS, window="1h").to_dict())


def failing(monkeypatch, kind, method, errors):
    """Makes the next calls of a client's method raise the errors in a list, one each."""
    original = getattr(kind, method)

    def fail_or_call(*arguments):
        if errors:
            raise errors.pop()
        return original(*arguments)

    monkeypatch.setattr(kind, method, fail_or_call)


def test_an_election_while_connecting_or_reconnecting_is_waited_out(
    broker, topic, tmp_path, client, monkeypatch
):
    # No broker can be made to hold an election at one exact request.
    kind = {"kafka-python": KafkaPython, "confluent-kafka": Confluent}[client]
    elections, polls = [BrokerUnavailable("no leader")], []
    failing(monkeypatch, kind, "leader_epochs", elections)
    failing(monkeypatch, kind, "poll", polls)
    keys = keys_for(broker, topic, tmp_path / "s.db", client)
    produce(broker, topic, RECORDS[:100])
    with following([keys]) as runs:
        wait_for(100, [keys], runs)
        for sent, error in [(100, OffsetOutOfRange("moved")), (200, BrokerUnavailable("busy"))]:
            elections.extend([BrokerUnavailable("no leader"), Unreachable("no broker")])
            polls.append(error)
            wait_until(lambda: not elections or runs[0].done())
            produce(broker, topic, RECORDS[sent : sent + 100])
            wait_for(sent + 100, [keys], runs)
    assert_close(stored(state=keys["state"]), report(RECORDS[:300], window="1h").to_dict())


@pytest.mark.slow
def test_a_truncation_is_a_gap_and_the_new_records_then_count(broker, topic, tmp_path):
    # Of 50 records that are read in each partition, 30 are lost. More, as many or fewer follow.
    old = [RECORDS[50 * at : 50 * (at + 1)] for at in range(3)]
    new = [RECORDS[150:250], RECORDS[250:280], RECORDS[280:290]]
    for at, records in enumerate(old):
        produce(broker, topic, records[:20], partition=at)
        shutil.copytree(broker.folder(topic, at), tmp_path / str(at))
        produce(broker, topic, records[20:], partition=at)
    stopped, running, accepting = (
        [keys_for(broker, topic, tmp_path / f"{kind} {client}.db", client) for client in CLIENTS]
        for kind in ("stopped", "running", "accepting")
    )
    for keys, other in zip(stopped, reversed(CLIENTS), strict=True):
        drain(keys | {"kafka": {"client": other}})
    with following(running) as runs, following(accepting, accept_gap=True) as others:
        wait_for(150, running + accepting, runs + others)
        with broker.stopped():
            for at in range(3):
                go_back(broker, topic, at, tmp_path / str(at))
        for at, records in enumerate(new):
            produce(broker, topic, records, partition=at)
        for run in runs:
            with pytest.raises(SourceError, match="Kafka has lost offsets 20 to 49"):
                run.result(60)
        wait_for(290, accepting, others)
    lost = [f"{topic}[{at}]: Kafka has lost offsets 20 to 49, which were read" for at in range(3)]
    for keys in stopped + running:
        with pytest.raises(SourceError, match="--accept-gap"):
            drain(keys)
        assert stored_count(state=keys["state"]) == 150
        drain(keys, accept_gap=True)
    for keys in stopped + running + accepting:
        result = drain(keys)
        assert_close(result["metrics"], report(RECORDS[:290]).to_dict()["metrics"])
        assert sorted(x for gap in result["gaps"] for x in gap["missed"].split("; ")) == lost


@pytest.mark.slow
def test_new_leaders_transactions_and_compaction_are_no_gap(broker, tmp_path):
    policy = {"cleanup_policy": "compact", "segment_ms": "1", "min_cleanable_dirty_ratio": "0"}
    plain, compacted = broker.new_topic("plain", 2), broker.new_topic("compacted", 1, **policy)
    stopped, running = (
        [
            keys_for(broker, topic, tmp_path / f"{kind} {topic} {client}.db", client)
            for topic, client in product((plain, compacted), CLIENTS)
        ]
        for kind in ("stopped", "running")
    )

    def send_keyed(values):
        with broker.producer() as producer:
            for at, value in enumerate(values):
                producer.send(compacted, value and encoded(value), key=b"%d" % at).get(30)

    transact(broker, plain, RECORDS[:10], commit=True)
    send_keyed(RECORDS[:10])
    with following(running) as runs:
        wait_for(10, running, runs)
        for keys in stopped:
            drain(keys)
        shutil.copytree(broker.folder(plain, 0), tmp_path / "copy")
        transact(broker, plain, RECORDS[100:150], commit=False)
        for keys in stopped:
            drain(keys)
        with broker.stopped():  # only aborted records are lost, and others take their offsets
            go_back(broker, plain, 0, tmp_path / "copy")
        produce(broker, plain, RECORDS[10:20], partition=0)
        transact(broker, plain, RECORDS[100:150], commit=False)  # in a later epoch than any record
        send_keyed(RECORDS[10:20])
        wait_for(20, running, runs)
        first = broker.url(compacted)
        wait_until(lambda: report(first).to_dict()["metrics"]["count"] < 20)
        assert not any(run.done() for run in runs)
    for keys in 2 * stopped + running:
        result = drain(keys)
        assert_close(result["metrics"], report(RECORDS[:20]).to_dict()["metrics"])
        assert "gaps" not in result
