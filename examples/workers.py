"""Worker processes write their predictions to Kafka, and one monitor reads them all.

A Monitor belongs to one process. So under gunicorn, Celery or many containers, send each record to
a topic. With `make kafka` running:

    python examples/workers.py
    streamkpi run examples/fraud.toml --until-end
    streamkpi query examples/fraud.toml
"""

import json
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from kafka import KafkaProducer

WORKERS, REQUESTS = 3, 2000


def serve(address: str, topic: str, worker: int) -> None:
    chance = random.Random(worker)
    with KafkaProducer(bootstrap_servers=address, linger_ms=20) as producer:
        for _ in range(REQUESTS):
            score = chance.betavariate(0.5, 2)
            record = {
                "timestamp": time.time(),
                "score": score,
                "is_fraud": chance.random() < score,
                "country": chance.choice(["BR", "DE", "IN"]),
            }
            producer.send(topic, json.dumps(record).encode())
        producer.flush()


if __name__ == "__main__":
    address, topic = sys.argv[1:] or ("127.0.0.1:9092", "predictions")
    with ProcessPoolExecutor(WORKERS) as pool:
        list(pool.map(serve, [address] * WORKERS, [topic] * WORKERS, range(WORKERS)))
    print(f"{WORKERS} workers wrote {WORKERS * REQUESTS:,} predictions to {topic}")
