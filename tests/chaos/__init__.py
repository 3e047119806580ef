"""Kills a monitor over and over, and its broker too, while its rules watch the records flow."""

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
name = "chaos"
window = "6h"
segments = ["country"]
predictions.source = "{}"
kafka.client = "{}"
fields.id = "id"
alerts = [
    {{ name = "floor", metric = "accuracy", below = 0.7, by = "country", min_count = 20 }},
    {{ name = "auc", metric = "roc_auc", below = 0.8, over = "1d" }},
    {{ name = "quality", drift = "loss", baseline = "4d" }},
    {{ name = "scores", drift = "prediction", baseline = "4d" }},
]
"""
LABELS = 'labels = {{ source = "{}", wait = "2d" }}\n'


def made_up_log(events, seed):
    chance = np.random.default_rng(seed)
    scores = chance.random(events)
    # From the tenth day to the twelfth, the scores are lower, and say nothing.
    is_broken = np.isin(np.arange(events) * 14 // events, [9, 10, 11])
    return pd.DataFrame(
        {
            "id": [chance.bytes(16).hex() for _ in range(events)],
            "timestamp": pd.date_range("2024-03-01", "2024-03-15", events).floor("ms"),
            "y_true": (chance.random(events) < np.where(is_broken, 0.5, scores)).astype(int),
            "y_score": np.where(is_broken, scores**2, scores),
            "country": chance.choice(list("ABCDEFGH"), events),
        }
    )


def in_slices(sides, count):
    """Each side's messages, cut at the same instants."""
    times = sides[0].timestamp
    cuts = pd.date_range(times.min(), times.max(), count + 1).floor("ms")[1:-1]
    for at in range(count):
        frames = (x[cuts.searchsorted(x.sent) == at].drop(columns="sent") for x in sides)
        yield [x.assign(timestamp=x.timestamp.astype("int64")).to_dict("records") for x in frames]


def with_repeats(log, seed):
    """Records that carry their labels. One in fifty is sent again, up to a day later."""
    log = log.assign(timestamp=pd.to_datetime(log.timestamp, utc=True).dt.as_unit("us"))
    repeats = log.sample(frac=0.02, random_state=seed)
    delays = pd.to_timedelta(np.random.default_rng(seed).integers(0, 86_400, len(repeats)), "s")
    sent = pd.concat(
        [log.assign(sent=log.timestamp), repeats.assign(sent=repeats.timestamp + delays)]
    )
    table = log.assign(start=log.timestamp.dt.floor("6h"), mature=True)
    fates = dict.fromkeys(("rejected", "filtered", "unlabelled", "pending", "expired"), 0)
    fates |= {"read": len(sent), "duplicate": len(repeats), "corrected": 0, "unmatched": 0}
    return [sent.sort_values("sent", kind="stable")], (table, fates)


def with_late_labels(log, seed):
    parts = split(log, "2D", seed=seed)
    return [side.assign(sent=side.timestamp) for side in parts], joined(parts, "6h", "2D")


def run_chaos(
    broker, folder, *, events, kills, restarts, client, has_labels, seed=0, say=lambda line: None
):
    chance = random.Random(seed)
    sides, expected = (with_late_labels if has_labels else with_repeats)(
        made_up_log(events, seed), seed
    )
    topics = [broker.new_topic("predictions", 4)]
    text = CONFIGURATION.format(broker.url(topics[0]), client)
    if has_labels:
        topics.append(broker.new_topic("labels", 3))
        text += LABELS.format(broker.url(topics[1]))
    disturbed, undisturbed = folder / "disturbed.toml", folder / "undisturbed.toml"
    for toml in (disturbed, undisturbed):
        toml.write_text(text)
    log = disturbed.with_suffix(".log")
    log.touch()

    def send(*messages):
        # Labels first, so that none is written later than its timestamp says.
        for topic, records in reversed(list(zip(topics, messages, strict=True))):
            produce(broker, topic, records)

    def has_said(phrase, since):
        assert process.poll() is None, log.read_text()[since:]
        return log.read_text()[since:].count(phrase) >= len(topics)

    def has_read(count):
        assert process.poll() is None, log.read_text()
        saved = positions(config_of(disturbed)).items()
        return sum(at for name, at in saved if name.count(":") == 2 and type(at) is int) >= count

    restart_at, sent = chance.sample(range(kills), restarts), 0
    with ThreadPoolExecutor(1) as producer:
        for kill, messages in enumerate(in_slices(sides, kills)):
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
    assert_equals_join(results[0], "binary", *expected, ["country"])
    assert {alert["name"] for alert in results[0]["alerts"]} == {
        "floor",
        "auc",
        "quality",
        "scores",
    }
    assert "Traceback" not in log.read_text()
    return results[0]
