"""Seeded prediction logs, as tables and in topics."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from confluent_kafka import Producer

START = 1_700_000_000 // 86_400 * 86_400
SEGMENTS = ["country", "version"]


def binary_events(count: int, mean: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and scores that are right about their own odds."""
    generator = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(-generator.normal(mean, 2, count)))
    return (generator.random(count) < scores).astype(np.int64), scores


def binary_log(count: int, hours: int, countries: int = 5, mean: float = 0) -> pa.Table:
    labels, scores = binary_events(count, mean)
    generator = np.random.default_rng(1)
    seconds = START + np.sort(generator.integers(0, hours * 3600, count))

    def drawn(prefix: str, values: int) -> pa.Array:
        names = pa.array([f"{prefix}{at}" for at in range(values)])
        return names.take(generator.integers(0, values, count))

    return pa.table(
        {
            "timestamp": np.datetime_as_string(seconds.astype("M8[s]")),
            "y_true": labels,
            "y_score": scores,
            "country": drawn("C", countries),
            "version": drawn("v", 2),
        }
    )


def filled_topic(broker: Any, log: pa.Table, partitions: int = 4) -> str:
    """Returns its name. Each row is one JSON message."""
    topic = broker.new_topic("bench", partitions)
    producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 50})
    for batch in log.to_batches(50_000):
        for row, record in enumerate(batch.to_pylist()):
            producer.produce(topic, msgspec.json.encode(record), partition=row % partitions)
        producer.flush()
    return topic
