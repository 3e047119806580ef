"""Sends a day of a made-up shop's recommendations to one Kafka topic, and its clicks to another.

    python examples/recommender.py 127.0.0.1:9092
    streamkpi run examples/recommender.toml --until-end
    streamkpi query examples/recommender.toml

From 16:00 the basket page gets poor recommendations, and the rule on its hit rate fires.
"""

import json
import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from kafka import KafkaProducer

START = datetime(2026, 3, 1, tzinfo=UTC)
REQUESTS = 12_000
CATALOGUE = range(5_000_000)


def messages() -> Iterator[tuple[datetime, str, dict]]:
    chance = random.Random(0)
    for number in range(REQUESTS):
        time, request = START + timedelta(days=number / REQUESTS), {"request_id": f"req-{number}"}
        surface = chance.choice(["home", "basket"])
        items = [f"sku-{item}" for item in chance.sample(CATALOGUE, 5)]
        yield time, "recommendations", request | {"surface": surface, "items": items}
        appeal = 0.08 if surface == "basket" and time.hour >= 16 else 0.35
        for rank, item in enumerate(items, 1):
            if chance.random() < appeal / rank:
                for _ in range(chance.choice([1, 1, 1, 2])):  # some people click twice
                    delay = timedelta(seconds=chance.uniform(1, 600))
                    yield time + delay, "clicks", request | {"item": item}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Give the broker's address, as HOST:PORT.")
    producer = KafkaProducer(bootstrap_servers=sys.argv[1])
    sent = [
        producer.send(topic, json.dumps({"timestamp": time.isoformat()} | record).encode())
        for time, topic, record in sorted(messages(), key=lambda message: message[0])
    ]
    for each in sent:
        each.get()  # raises if it was not delivered
    producer.close()
    print(f"Sent {REQUESTS:,} recommendations and {len(sent) - REQUESTS:,} clicks")
