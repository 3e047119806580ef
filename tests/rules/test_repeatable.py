"""The same records give the same alerts, in any batches and after any crash."""

import json
import random
import signal
import subprocess
import sys

import numpy as np

from streamkpi import Monitor
from support.alerts import FLOOR, QUALITY, spans, stream
from support.commands import streamkpi, streamkpi_json
from support.topics import encoded

RULES = [
    QUALITY | {"baseline": "20h", "by": "country"},
    QUALITY | {"baseline": "20h", "name": "adwin", "detector": "ADWIN"},
    {"name": "scores", "drift": "prediction", "baseline": "20h"},
    # Limits in the midst of the noise, so that one record more or less would show.
    FLOOR | {"below": 0.9},
    {"name": "auc", "metric": "roc_auc", "below": 0.9, "over": "3h", "by": "country"},
    {"name": "rejects", "metric": "rejected", "above": 0.02},
    {"name": "labels", "metric": "coverage", "below": 0.95, "over": "2h"},
]


def messy(hours=100):
    """Out of order, a few by far more than the grace, and with records that cannot be read."""
    log, chance = stream(hours, [(30, 40), (70, 75)]), np.random.default_rng(1)
    log.loc[5000:6000, "y_score"] **= 4
    delays = chance.exponential(np.where(chance.random(len(log)) < 0.1, 3 * 3600, 300))
    records = log.iloc[np.argsort(log.timestamp + delays)].to_dict("records")
    for record in records[50:]:
        if chance.random() < 0.02:
            record[str(chance.choice(["y_score", "timestamp"]))] = "broken"
        if chance.random() < 0.05:
            record["y_true"] = None
    return records


def test_batch_sizes_and_restarts(tmp_path):
    records = messy()

    def judged(name, batch, batches_a_run):
        keys = {"segments": ["country"], "alerts": RULES, "state": tmp_path / name}
        for first in range(0, len(records), batch * batches_a_run):
            with Monitor(**keys) as monitor:
                for at in range(first, first + batch * batches_a_run, batch):
                    monitor.consume(records[at : at + batch])
        return monitor.query()

    whole = judged("whole", len(records), 1)
    assert {name for name, *_ in spans(whole)} == {rule["name"] for rule in RULES}
    assert "came out of order" in str(whole)
    for pieces in (judged("small", 67, 25), judged("large", 1500, 1)):
        assert pieces.to_dict()["alerts"] == whole.to_dict()["alerts"]


def as_toml(rules):
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in rule.items()) for rule in rules)
    return "".join(f"[[alerts]]\n{table}" for table in tables)


# Small batches, a checkpoint after each, and no wait for partitions that the broker has listed.
KILLED = """
import os, signal, sys
from streamkpi import Monitor
from streamkpi.engine import engine
from streamkpi.store import store
from streamkpi.state import watermark

engine.MOST_UNSAVED_JOINED, watermark.IDLE_AFTER = 0, 0
saves, save = iter(range(int(sys.argv[2]))), store.Store.save

def save_or_die(*arguments):
    if next(saves, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    save(*arguments)

store.Store.save = save_or_die
with Monitor.from_toml(sys.argv[1]) as monitor:
    monitor.run(until_end=True)
"""


def test_kills_on_kafka_with_late_labels(broker, topic, label_topic, tmp_path):
    records, chance = messy(200), random.Random(0)
    labels = [
        {"id": each["id"], "y_true": truth, "timestamp": each["timestamp"] + chance.uniform(0, 900)}
        for each in records
        if (truth := each.pop("y_true")) is not None and each["timestamp"] != "broken"
    ]
    labels += [x | {"y_true": 0, "timestamp": x["timestamp"] + 3000} for x in labels[::50]]
    labels.sort(key=lambda each: each["timestamp"] + chance.expovariate(1 / 1800))
    with broker.producer() as producer:
        for name, messages, partitions in ((topic, records, 4), (label_topic, labels, 3)):
            for message in messages:
                producer.send(name, encoded(message), partition=chance.randrange(partitions))

    def configured(name, fetched):
        (tmp_path / f"{name}.toml").write_text(
            f'name = "m"\nsegments = ["country"]\n[predictions]\nsource = "{broker.url(topic)}"\n'
            f'[labels]\nsource = "{broker.url(label_topic)}"\nwait = "1d"\n'
            f"[kafka.options]\nmax_partition_fetch_bytes = {fetched}\nfetch_max_bytes = {fetched}\n"
            + as_toml([*RULES, FLOOR | {"name": "mature", "mature": True}])
        )
        return tmp_path / f"{name}.toml"

    calm, killed = configured("calm", 2**24), configured("killed", 2**14)
    streamkpi("run", calm, "--until-end")
    kills = 0
    while status := subprocess.call([sys.executable, "-c", KILLED, killed, str(20 + 5 * kills)]):
        assert status == -signal.SIGKILL
        kills += 1
    assert kills >= 3
    expected = streamkpi_json("query", calm)["alerts"]
    assert len(expected) > 100
    assert streamkpi_json("query", killed)["alerts"] == expected
