"""`run` on a real broker, with checkpoints, beside a bare client and a loop around River."""

import json
import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import speed
from kafka import KafkaConsumer, TopicPartition
from logs import SEGMENTS, binary_log, filled_topic
from races import Race, river_binary

from broker import Broker
from streamkpi import Monitor

MESSAGES, PARTITIONS = 1_000_000, 4


def report() -> bool:
    logging.getLogger("streamkpi").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        topic = filled_topic(broker, binary_log(MESSAGES, hours=24), PARTITIONS)
        ours, polls = partial(_run, broker.url(topic)), partial(_polls, broker.address, topic)

        def river() -> float:
            records = (json.loads(message.value) for lot in polls() for message in lot)
            return river_binary((record["y_true"], record["y_score"]) for record in records)

        return speed.run(
            [
                Race(
                    "`run`, kafka-python",
                    "That client, polling and discarding",
                    partial(ours, "kafka-python", "count"),
                    lambda: sum(map(len, polls())),
                    MESSAGES,
                    target=0.75,
                ),
                Race(
                    "`run`, confluent-kafka",
                    "kafka-python, json.loads and River",
                    partial(ours, "confluent-kafka", "log_loss"),
                    river,
                    MESSAGES,
                    target=6,
                ),
            ]
        )


def _run(url: str, client: str, metric: str) -> float:
    keys = {"predictions": {"source": url}, "kafka": {"client": client}, "segments": SEGMENTS}
    with tempfile.TemporaryDirectory() as home, Monitor(state=f"{home}/m.db", **keys) as monitor:
        monitor.run(until_end=True)
        return monitor.query().to_dict()["metrics"][metric]


def _polls(address: str, topic: str) -> Iterator[list[Any]]:
    """With the settings that make the client quickest, which are ours too."""
    tuned = {"max_poll_records": 20_000, "metrics_enabled": False, "auto_offset_reset": "earliest"}
    tuned |= {"max_partition_fetch_bytes": 4 * 2**20, "fetch_max_bytes": 16 * 2**20}
    with KafkaConsumer(bootstrap_servers=address, **tuned) as consumer:
        consumer.assign([TopicPartition(topic, number) for number in range(PARTITIONS)])
        left = MESSAGES
        while left:
            for lot in consumer.poll(timeout_ms=200).values():
                left -= len(lot)
                yield lot
