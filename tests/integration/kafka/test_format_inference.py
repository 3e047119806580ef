"""A topic whose times fit more than one format."""

import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.connectors.kafka import KafkaSource
from support.commands import wait_until
from support.compare import assert_close
from support.stores import fates
from support.timestamps import EARLY, reformatted
from support.topics import encoded, produce

ODD = reformatted("%d/%m/%Y %R", EARLY[:1])


def test_an_ambiguous_topic_stops_and_loses_nothing(broker, topic, tmp_path):
    produce(broker, topic, reformatted("%d/%m/%Y %R", EARLY), partition=0)
    source = KafkaSource(broker.url(topic), until_end=True)
    with (
        Monitor(state=tmp_path / "s.db") as monitor,
        pytest.raises(ConfigError, match="date_order"),
    ):
        monitor.consume(source)
    with Monitor(state=tmp_path / "s.db", date_order="DMY") as monitor:
        monitor.consume(source)
    assert_close(monitor.query().to_dict(), report(EARLY, window="1h").to_dict())


def drain(broker, topic, tmp_path, client, **keys):
    with Monitor(state=tmp_path / "s.db", **keys) as monitor:
        monitor.consume(KafkaSource(broker.url(topic), client=client, until_end=True))
    return fates(monitor.query().to_dict())


def test_a_usable_record_in_any_partition_ends_a_run(broker, topic, tmp_path, client):
    produce(broker, topic, EARLY, partition=0)
    drain(broker, topic, tmp_path, client)
    produce(broker, topic, ODD * 10, partition=1)
    assert drain(broker, topic, tmp_path, client) == {"count": 80, "read": 90, "rejected": 10}
    produce(broker, topic, ODD * 500, partition=2)
    assert drain(broker, topic, tmp_path, client)["read"] == 90
    produce(broker, topic, EARLY[:1], partition=3)
    for _ in range(2):
        assert drain(broker, topic, tmp_path, client) == {"count": 81, "read": 591, "rejected": 510}


def test_transaction_markers_do_not_move_past_held_records(broker, topic, tmp_path, client):
    with broker.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, key=b"tombstone", partition=0)
        for record in [*EARLY, *ODD * 100]:
            producer.send(topic, encoded(record), partition=0)
        producer.commit_transaction()
    wait_until(lambda: drain(broker, topic, tmp_path, client) == {"count": 80, "read": 80})
    assert drain(broker, topic, tmp_path, client, date_order="DMY") == {"count": 180, "read": 180}
