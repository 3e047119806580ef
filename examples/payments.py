"""Writes the last four days of a made-up fraud model: its predictions, and their late labels.

    python examples/payments.py                  # predictions.csv and labels.csv, in this folder
    python examples/payments.py 127.0.0.1:9092   # the Kafka topics predictions and labels

Eight hours ago, the model began to fail in Brazil. The guides in docs/ monitor these records.
"""

import csv
import json
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kafka import KafkaProducer

HOURS, BROKEN_HOURS, PER_HOUR = 96, 8, 300


def make_records() -> dict[str, list[dict]]:
    chance, now = random.Random(0), datetime.now(UTC).replace(microsecond=0)
    predictions, labels = [], []
    for number in range(HOURS * PER_HOUR):
        age = timedelta(hours=HOURS - number / PER_HOUR)
        country, score = chance.choice(["BR", "DE", "IN", "US"]), chance.betavariate(0.3, 0.6)
        is_broken = country == "BR" and age <= timedelta(hours=BROKEN_HOURS)
        is_fraud = chance.random() < (1 - score if is_broken else score)
        delay = timedelta(minutes=chance.randint(5, 90))
        key = {"request_id": f"pay-{number}"}
        output = {"country": country, "score": round(score, 3)}
        predictions.append({"timestamp": (now - age).isoformat()} | key | output)
        if delay <= age:  # the others are still on their way
            time = (now - age + delay).isoformat()
            labels.append({"timestamp": time} | key | {"label": int(is_fraud)})
    return {"predictions": predictions, "labels": sorted(labels, key=lambda x: x["timestamp"])}


for name, records in make_records().items():
    if sys.argv[1:]:
        with KafkaProducer(bootstrap_servers=sys.argv[1], linger_ms=20) as producer:
            for record in records:
                producer.send(name, json.dumps(record).encode())
            producer.flush()
        print(f"Wrote {len(records):,} records to the topic {name}")
    else:
        with Path(f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            writer.writerows(records)
        print(f"Wrote {len(records):,} records to {name}.csv")
