"""The same records on Kafka give the same alerts after any crash."""

import json
import random
import signal
import subprocess
import sys

from support.alerts import FLOOR
from support.commands import streamkpi, streamkpi_json
from support.messy_stream import RULES, messy
from support.topics import encoded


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

engine.MOST_UNSAVED_RECORDS, watermark.IDLE_AFTER = 0, 0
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
