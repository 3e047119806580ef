"""Seeded prediction logs, as tables and in topics."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from confluent_kafka import Producer

START = 1_700_000_000 // 86_400 * 86_400
SEGMENTS = ["country", "version"]
PARTITIONS = 4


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


def with_ids(log: pa.Table) -> pa.Table:
    """Adds random ids of 32 hex digits."""
    digits = np.random.default_rng(2).bytes(16 * len(log)).hex().encode()
    return log.append_column("id", pa.array(np.frombuffer(digits, "S32")).cast(pa.string()))


def filled_topic(
    broker: Any,
    log: pa.Table,
    *,
    encode: Callable[[dict[str, Any]], bytes] = msgspec.json.encode,
    key: str | None = None,
    headers: dict[str, str] | None = None,
    batch: int = 10_000,
    topic: str | None = None,
) -> str:
    """Returns its name, which is new unless it is given.

    Each row is one message, and `batch` is the most in a producer's batch.

    With a `key`, that field chooses the partition, and the message has the row's time.
    """
    topic = topic or broker.new_topic("bench", PARTITIONS, retention_ms="-1")
    options = {"bootstrap.servers": broker.address, "linger.ms": 50, "batch.num.messages": batch}
    producer = Producer(options)
    for rows in log.to_batches(50_000):
        times = rows["timestamp"].cast(pa.timestamp("ms")).cast(pa.int64()).to_pylist()
        for row, record in enumerate(rows.to_pylist()):
            place = (
                {"key": record[key], "timestamp": times[row]}
                if key
                else {"partition": row % PARTITIONS}
            )
            producer.produce(topic, encode(record), headers=headers, **place)
        producer.flush()
    return topic
