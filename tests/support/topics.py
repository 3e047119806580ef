"""Fills topics on the test broker."""

import json

# Each client's option for how long it tries to connect, in milliseconds.
PATIENCE = {
    "kafka-python": "bootstrap_timeout_ms",
    "confluent-kafka": "socket.connection.setup.timeout.ms",
}


def produce(broker, topic, records, *, partition=None, **options):
    with broker.producer(**options) as producer:
        sent = [producer.send(topic, encoded(record), partition=partition) for record in records]
        producer.flush()
    assert all(future.succeeded() for future in sent)


def produce_whole(broker, topic, messages):
    """Each message is a value, a key and its headers. They go to one partition, in order."""
    with broker.producer() as producer:
        sent = [
            producer.send(topic, encoded(value), key, list(headers), partition=0)
            for value, key, headers in messages
        ]
        producer.flush()
    assert all(future.succeeded() for future in sent)


def encoded(record):
    return record if isinstance(record, bytes) else json.dumps(record).encode()
