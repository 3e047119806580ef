"""`run` on a real broker, with checkpoints, beside a bare client and beside Quix Streams."""

import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import speed
import topics
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from logs import PARTITIONS
from races import Race
from topics import SetUp

from broker import Broker
from streamkpi import Monitor
from support.registry import Registry

PREDICTIONS = 1_000_000
QUIX, QUIX_PREDICTIONS = "quixstreams==3.28.1", 100_000


def report() -> bool:
    logging.getLogger("streamkpi").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        with Registry() as registry:
            met = speed.run(_races(broker, registry))
        print()
        _beside_quix(broker)
        return met


def _races(broker: Broker, registry: Registry) -> Iterator[Race]:
    def race(work: str, set_up: SetUp, target: float | None = None) -> Race:
        ours, peer = lambda: _run(set_up)["count"], partial(_discard, broker.address, set_up)
        return Race(work, "Bare confluent-kafka", ours, peer, PREDICTIONS, target)

    yield race("Flat JSON", flat := topics.flat(broker, PREDICTIONS), 1.2)
    yield race("Nested JSON with a header", topics.nested(broker, PREDICTIONS), 0.8)
    yield race("Late labels on a second topic", joined := topics.joined(broker, PREDICTIONS), 0.6)
    with_rules = topics.joined(broker, PREDICTIONS, with_rules=True)
    yield race("The same with a loss rule, ten features and a feature rule", with_rules, 0.3)
    readme = {"segments": ["country"], "alerts": [{"name": "quality", "drift": "loss"}]}
    yield race("The README's configuration", joined._replace(keys=joined.keys | readme))
    yield race("Flat JSON in batches of 20", topics.flat(broker, PREDICTIONS, batch=20))
    yield race("Avro", topics.avro(broker, PREDICTIONS, registry))
    keys = flat.keys | {"kafka": {"client": "confluent-kafka"}}
    yield race("Flat JSON through confluent-kafka", flat._replace(keys=keys))
    yield _cost_of_sample("Flat JSON", flat)
    yield _cost_of_sample("Flat JSON with ids", topics.flat(broker, PREDICTIONS, has_ids=True))
    yield _cost_of_sample("Late labels", joined)
    yield _cost_of_sample("Late labels with rules and features", with_rules)


def _cost_of_sample(work: str, set_up: SetUp) -> Race:
    without = set_up._replace(keys=set_up.keys | {"examples": 0})
    ours, peer = (lambda: _run(set_up)["count"]), (lambda: _run(without)["count"])
    return Race(f"{work}, with its sample", "`examples = 0`", ours, peer, PREDICTIONS, 0.9)


def _run(set_up: SetUp) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as home,
        Monitor(state=f"{home}/m.db", **set_up.keys) as monitor,
    ):
        monitor.run(until_end=True)
        return monitor.query().to_dict()["metrics"]


def _discard(address: str, set_up: SetUp) -> int:
    """By default the client pauses for a second whenever its queue is full, so it is tuned."""
    tuned = {"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 10, "enable.auto.commit": False}
    tuned |= {"max.partition.fetch.bytes": 4 * 2**20, "enable.auto.offset.store": False}
    with Consumer({"bootstrap.servers": address, "group.id": "bare", **tuned}) as consumer:
        consumer.assign(
            [
                TopicPartition(topic, number, OFFSET_BEGINNING)
                for topic in set_up.topics
                for number in range(PARTITIONS)
            ]
        )
        left = set_up.messages
        while left:
            left -= len(consumer.consume(min(left, 1000), timeout=1))
    return set_up.predictions


def _beside_quix(broker: Broker) -> None:
    """Quix Streams needs an older confluent-kafka, so it has an environment of its own."""
    set_up, python = topics.joined(broker, QUIX_PREDICTIONS), Path("build/quix/bin/python")
    subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", QUIX], check=True)
    script = Path(__file__).with_name("quix_join.py")
    command = [python, script, broker.address, *set_up.topics, str(QUIX_PREDICTIONS)]
    print("| Work | Ours, predictions/s | Quix Streams, predictions/s | Ratio (range) |")
    print("|---|---|---|---|")
    rounds = []
    for _ in range(3):
        start = time.perf_counter()
        accuracy, ours = _run(set_up)["accuracy"], time.perf_counter() - start
        theirs, their_accuracy = map(float, subprocess.check_output(command).split())
        if abs(accuracy - their_accuracy) > 1e-9:
            raise SystemExit(f"our accuracy is {accuracy}, and Quix Streams' {their_accuracy}")
        rounds.append((theirs / ours, QUIX_PREDICTIONS / ours, QUIX_PREDICTIONS / theirs))
    (least, *_), (ratio, ours, theirs), (most, *_) = sorted(rounds)
    print(f"| Late labels | {ours:,.0f} | {theirs:,.0f} | {ratio:.3g}× ({least:.3g}–{most:.3g}) |")
