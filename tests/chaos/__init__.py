"""Kills a monitor over and over, and its broker too, while predictions and labels flow."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from support.commands import running, streamkpi_json, wait_until
from support.compare import assert_close
from support.joins import assert_equals_join, joined, split
from support.stores import config_of, positions
from support.topics import produce

CONFIGURATION = """
window = "6h"
segments = ["country"]
predictions.source = "{}"
labels = {{ source = "{}", wait = "2d" }}
kafka.client = "{}"
"""


def made_up_log(events, seed):
    chance = np.random.default_rng(seed)
    scores = chance.random(events)
    return pd.DataFrame(
        {
            "id": [chance.bytes(16).hex() for _ in range(events)],
            "timestamp": pd.date_range("2024-03-01", "2024-03-15", events).floor("ms"),
            "y_true": (chance.random(events) < scores).astype(int),
            "y_score": scores,
            "country": chance.choice(list("ABCDEFGH"), events),
        }
    )


def in_slices(parts, count):
    """Both sides' messages, cut at the same instants."""
    times = parts.predictions.timestamp
    cuts = pd.date_range(times.min(), times.max(), count + 1).floor("ms")[1:-1]
    for at in range(count):
        sides = (frame[cuts.searchsorted(frame.timestamp) == at] for frame in parts)
        yield [
            side.assign(timestamp=side.timestamp.astype("int64")).to_dict("records")
            for side in sides
        ]


def run_chaos(broker, folder, *, events, kills, restarts, client, seed=0, say=lambda line: None):
    chance = random.Random(seed)
    parts = split(made_up_log(events, seed), "2D", seed=seed)
    topics = broker.new_topic("predictions", 4), broker.new_topic("labels", 3)
    disturbed, undisturbed = folder / "disturbed.toml", folder / "undisturbed.toml"
    for toml in (disturbed, undisturbed):
        toml.write_text(CONFIGURATION.format(*map(broker.url, topics), client))
    log = disturbed.with_suffix(".log")
    log.touch()

    def send(predictions, labels):
        # Labels first, so that none is written later than its timestamp says.
        produce(broker, topics[1], labels)
        produce(broker, topics[0], predictions)

    def has_said(phrase, since):
        assert process.poll() is None, log.read_text()[since:]
        return log.read_text()[since:].count(phrase) >= len(topics)

    def has_read(count):
        assert process.poll() is None, log.read_text()
        saved = positions(config_of(disturbed)).items()
        return sum(at for name, at in saved if name.count(":") == 2) >= count

    restart_at, sent = chance.sample(range(kills), restarts), 0
    with ThreadPoolExecutor(1) as producer:
        for kill, messages in enumerate(in_slices(parts, kills)):
            since = len(log.read_text())
            with running(disturbed) as process:
                # One kill in eight may come while the monitor starts and recovers.
                is_started = kill in restart_at or chance.random() > 1 / 8
                if is_started:
                    wait_until(lambda since=since: has_said("Reading", since))
                if kill in restart_at:
                    broker.stop()
                    wait_until(lambda since=since: has_said("does not answer", since))
                    broker.start()
                    wait_until(lambda since=since: has_said("answers again", since))
                sending = producer.submit(send, *messages)
                # A monitor that was always behind would never expire anything.
                if is_started and chance.random() < 1 / 3:
                    wait_until(lambda sent=sent: has_read(sent), seconds=600)
                time.sleep(chance.uniform(0, 2))
                process.kill()
                assert process.wait() == -signal.SIGKILL, log.read_text()[since:]
            sending.result()
            sent += sum(map(len, messages))
            if (kill + 1) % 20 == 0:
                say(f"{kill + 1} kills: {streamkpi_json('query', disturbed)['events']}")

    results = []
    for toml in (disturbed, undisturbed):
        with running(toml, "--until-end") as process:
            assert process.wait(1200) == 0, toml.with_suffix(".log").read_text()
        # Only a run that still has a prediction can note that its label was too late.
        results.append(streamkpi_json("query", toml) | {"notes": []})
    assert_close(*results)
    assert_equals_join(results[0], "binary", *joined(parts, "6h", "2D"), ["country"])
    assert "Traceback" not in log.read_text()
    return results[0]
