"""The monitors whose folders are frozen under stores_N. Together they hold all that a store can.

Each runs in the current folder. `history` is what happened before the freeze, and `carry_on` is
what happens after an upgrade.
"""

import gzip
import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar
from unittest.mock import patch

import pandas as pd
from msgspec import msgpack

import frozen
from frozen import HOME, HOUR, WORDING
from streamkpi import Monitor
from streamkpi.api.backfill import backfill
from streamkpi.api.muting import mute
from streamkpi.api.queries import explain_store, query_store
from streamkpi.rules.rebaseline import request_baseline
from streamkpi.state import watermark
from support.alerts import Receiver
from support.buckets import Cluster
from support.compare import without
from support.stores import config_of, opened

START = 1_711_670_400  # two days before Europe's clocks go forward
DAY = 24 * HOUR


def append(name, records):
    with Path(name).open("a") as log:
        log.writelines(json.dumps(record) + "\n" for record in records)


class Sample:
    """By default, predictions and labels are two logs that grow. Labels take `delay` events."""

    keys: ClassVar[dict]
    frozen_at, end, step = 600, 900, 60  # two counts of events, and the seconds between events
    delay = 30
    outputs = ("y_pred",)

    def __init__(self):
        chance = random.Random(2).random
        self.events = [self._event(at, chance) for at in range(self.end)]

    def _event(self, at, chance):
        common = {
            "id": at,
            "timestamp": START + at * self.step,
            "country": ("DE", "FR", "日本")[int(3 * chance())],
            "app": ("ios", "web")[chance() < 0.4],
            "amount": round(100 * chance(), 1),
        }
        return common | self.event(at, chance)

    def configuration(self):
        logs = {"predictions": {"source": "predictions.jsonl"}}
        return {"state": "store.sqlite", "instance": "", **logs} | self.keys

    def predictions(self, first, stop):
        return [without(event, "y_true") for event in self.events[first:stop]]

    def labels(self, first, stop):
        """Those that come beside these events. Some never come, come early, or are corrected."""
        for at in range(first, stop):
            late, corrected, early = at - self.delay, at - 3 * self.delay, at + 5
            for which, is_due in ((late, True), (corrected, late % 10 == 0), (early, at % 97 == 0)):
                if is_due and 0 <= which < self.end and which % 11:
                    is_wrong = which == late and which % 10 == 0
                    truth = self.events[which - 1 if is_wrong else which]["y_true"]
                    yield {"id": which, "timestamp": START + at * self.step, "y_true": truth}

    def write(self, first, stop):
        append("predictions.jsonl", self.predictions(first, stop))
        append("labels.jsonl", self.labels(first, stop))

    def run(self, **keys):
        with Monitor(**self.configuration() | keys) as monitor:
            monitor.run(until_end=True)

    def history(self):
        self.write(0, self.frozen_at)
        self.run()

    def carry_on(self):
        self.write(self.frozen_at, self.end)
        self.run()

    def figures(self):
        config = config_of(**self.configuration())
        explanation = explain_store(config, f"{self.step * 120}s", None, None)
        found = {"query": query_store(config, None, None), "explain": explanation}
        return without({name: each.to_dict() for name, each in found.items()}, *WORDING)

    def expected(self):
        """The metrics after `carry_on`, by a plain join and an accumulator."""
        metrics = config_of(**self.configuration()).new_metrics(bins=2**16)
        truths = self.truths()
        for event in self.events:
            if event["id"] in truths:
                metrics.update(truths[event["id"]], **self.arguments(event))
        return metrics.result()

    def truths(self):
        return {label["id"]: label["y_true"] for label in self.labels(0, self.end)}

    def arguments(self, event):
        return {role: event[role] for role in self.outputs}


class Binary(Sample):
    """A backfill, a tuned threshold, and every kind of alert, which a target has refused."""

    frozen_at, end, step = 2700, 3300, 40
    backfilled, tuned_at = 360, 2640
    keys: ClassVar = {
        "window": "1h",
        "threshold": 0.6,
        "examples": 20,
        "segments": ["country", ["country", "app"]],
        "features": ["amount", "f*"],
        "categorical": ["f_store"],
        "fields": {"weight": "weight", "challenger": "rival"},
        "labels": {"source": "labels.jsonl", "wait": "3h"},
        "metrics": [
            {"name": "lost", "sum": "amount * (y_true - y_pred)", "better": "lower"},
            {"name": "ticket", "mean": "amount"},
        ],
        "alerts": [
            {"name": "floor", "metric": "accuracy", "below": 0.6, "over": "2h", "by": "country"},
            {"name": "blip", "metric": "predictions", "below": 60, "labels": {"team": "data"}},
            {"name": "money", "metric": "lost", "above": 1500, "over": "2h", "for": "2h"},
            {"name": "guess", "metric": "estimated_accuracy", "below": 0.5},
            {"name": "shift", "metric": "psi", "field": "f_level", "above": 1},
            {"name": "rejects", "metric": "rejected", "above": 0.5},
            {"name": "loss", "drift": "loss", "baseline": "8h", "severity": "page"},
            {"name": "inputs", "drift": "f*", "baseline": "8h"},
            {"name": "scores", "drift": "prediction", "baseline": "36h", "by": "country"},
            {"name": "nulls", "quality": "*", "baseline": "8h"},
            {"name": "quiet", "silence": "30m"},
        ],
    }

    def event(self, at, chance):
        hour, truth = at * self.step // HOUR, int(chance() < 0.4)
        wrong = 0.03 if hour < 14 else 0.25 if hour < 24 else 0.8
        side, level, store = truth ^ (chance() < wrong), chance(), int(4 * chance())
        return {
            "y_true": truth,
            "y_score": round(0.45 * side + 0.55 * chance(), 3),
            "rival": round(0.3 * truth + 0.7 * chance(), 3),
            "weight": 0.5 + at % 3,
            "f_level": round(level + (hour >= 20), 2),
            "f_store": None if hour >= 22 and store else store,
        }

    def predictions(self, first, stop):
        records = (x for x in super().predictions(first, stop) if not 1010 <= x["id"] < 1070)
        return [*records, {"id": "bad", "timestamp": START + first * self.step, "y_score": "high"}]

    def truths(self):
        return {at: truth for at, truth in super().truths().items() if not 1010 <= at < 1070}

    def arguments(self, event):
        threshold = 0.5 if event["id"] < self.tuned_at else 0.6
        decision = int(event["y_score"] >= threshold)
        return {"y_score": event["y_score"], "y_pred": decision, "weight": event["weight"]}

    def history(self):
        append("old.jsonl", self.predictions(0, self.backfilled))
        append("old labels.jsonl", self.labels(0, self.backfilled))
        backfill(self.configuration() | {"threshold": 0.5}, ["old.jsonl"], ["old labels.jsonl"])
        self.write(self.backfilled, self.tuned_at)
        self._run_with_target(400, threshold=0.5)
        mute(config_of(**self.configuration()), "floor", {"country": "FR"}, "36500d", "a trial")
        self.write(self.tuned_at, self.frozen_at)
        self._run_with_target(400)

    def carry_on(self):
        """Returns the messages that the target took."""
        self.write(self.frozen_at, self.end)
        return self._run_with_target(200)

    def _run_with_target(self, status, **keys):
        with Receiver() as target:
            target.answer = lambda body: status
            self.run(notify=[{"kind": "webhook", "url": target.url}], **keys)
        return target.taken


class Expired(Sample):
    """Windows with provisional panes, and an estimate's baseline that has outlived its windows."""

    frozen_at, end, step = 3000, 3600, 1
    outputs = ("y_score",)
    keys: ClassVar = {
        "window": "10m",
        "retention": "20m",
        "labels": {"source": "labels.jsonl", "wait": "10m"},
    }

    def event(self, at, chance):
        return {"y_score": (score := round(chance(), 2)), "y_true": int(chance() < score)}

    def truths(self):
        return {at: truth for at, truth in super().truths().items() if at >= 1800}


class Multiclass(Sample):
    """Hourly rollups, classes that wait in the join, and a default label."""

    outputs = ("y_score",)
    keys: ClassVar = {
        "task": "multiclass",
        "window": "15m",
        "segments": ["country"],
        "fields": {"challenger": "rival"},
        "labels": {"source": "labels.jsonl", "wait": "2h", "default": "a"},
        "alerts": [{"name": "floor", "metric": "accuracy", "below": 0.9, "over": "2h"}],
    }

    def event(self, at, chance):
        a, b = round(chance() / 2, 2), round(chance() / 2, 2)
        scores, draw = {"a": a, "b": b, "c": round(1 - a - b, 2)}, chance()
        truth = "abc"[(draw > a) + (draw > a + b)]
        return {"y_true": truth, "y_score": scores, "rival": "abc"[int(3 * chance())]}

    def truths(self):
        """Only the windows whose wait is over count."""
        labelled = super().truths()
        return {at: labelled.get(at, "a") for at in range(self.end - 135)}


class Multilabel(Sample):
    """Local days, Parquet, repeats, expired windows, and a request for a new baseline."""

    step = HOUR // 2
    keys: ClassVar = {
        "task": "multilabel",
        "window": "1d",
        "timezone": "Europe/Berlin",
        "retention": "7d",
        "features": ["amount"],
        "examples": 10,
        "fields": {"id": "id"},
        "predictions": {"source": "*.parquet"},
        "alerts": [
            {"name": "loss", "drift": "loss", "baseline": "4d"},
            {"name": "amounts", "drift": "amount", "baseline": "4d"},
        ],
    }

    def event(self, at, chance):
        tags = [tag for tag in "xyz" if chance() < 0.5]
        return {"y_true": tags, "y_pred": tags if chance() < 0.8 else ["x"]}

    def write(self, first, stop):
        pd.DataFrame(self.events[max(first - 20, 0) : stop]).to_parquet(f"{first}.parquet")

    def history(self):
        super().history()
        with opened(**self.configuration()) as store:
            request_baseline(store, ["amounts"], None)

    def truths(self):
        kept_from = START + 11 * DAY - 2 * HOUR  # midnight in summer
        return {x["id"]: x["y_true"] for x in self.events if x["timestamp"] >= kept_from}


class Regression(Sample):
    """Reference data, and labels from a database that are joined on another field."""

    keys: ClassVar = {
        "task": "regression",
        "window": "1h",
        "segments": ["country"],
        "features": ["amount", "app"],
        "examples": 20,
        "reference": {"source": "reference.csv"},
        "labels": {
            "source": "sqlite:///outcomes.sqlite",
            "query": "SELECT * FROM outcomes",
            "cursor": "number",
            "on": ["sku"],
            "wait": "3h",
        },
        "alerts": [
            {"name": "loss", "drift": "loss"},
            {"name": "inputs", "drift": "*"},
            {"name": "nulls", "quality": "*"},
        ],
    }

    def event(self, at, chance):
        truth, error = round(100 * chance(), 1), round((chance() - 0.5) * (4 + 20 * (at > 400)), 1)
        return {"sku": at, "y_true": truth, "y_pred": truth + error}

    def labels(self, first, stop):
        return [label | {"sku": label["id"]} for label in super().labels(first, stop)]

    def write(self, first, stop):
        append("predictions.jsonl", self.predictions(first, stop))
        with closing(sqlite3.connect("outcomes.sqlite")) as database, database:
            columns = "number INTEGER PRIMARY KEY, sku, timestamp, y_true"
            database.execute(f"CREATE TABLE IF NOT EXISTS outcomes ({columns})")
            statement = "INSERT INTO outcomes VALUES (NULL, :sku, :timestamp, :y_true)"
            database.executemany(statement, self.labels(first, stop))

    def history(self):
        pd.DataFrame(self.events[:400]).drop(columns="timestamp").to_csv("reference.csv")
        super().history()


class Ranking(Sample):
    """Each click is a label, and the clicks on one list add up."""

    keys: ClassVar = {
        "task": "ranking",
        "k": 3,
        "window": "1h",
        "segments": ["app"],
        "examples": 20,
        "labels": {"source": "labels.jsonl", "wait": "3h"},
        "alerts": [
            {"name": "loss", "drift": "loss", "baseline": "4h"},
            {"name": "top", "drift": "prediction", "baseline": "4h"},
        ],
    }

    def event(self, at, chance):
        items = sorted("abcdef", key=lambda _: chance())
        return {"y_true": [items[int(6 * chance() ** 2)]], "y_pred": items[:4]}

    def truths(self):
        clicks = {}
        for label in self.labels(0, self.end):
            clicks.setdefault(label["id"], set()).update(label["y_true"])
        return {at: sorted(items) for at, items in clicks.items()}


class Quantile(Sample):
    """Calendar months, and compressed CSV."""

    step = 6 * HOUR
    keys: ClassVar = {
        "task": "quantile",
        "window": "1mo",
        "timezone": "America/New_York",
        "segments": ["app"],
        "examples": 20,
        "fields": {"y_pred": ["q0.1", "q0.5", "q0.9"]},
        "predictions": {"source": "*.csv.gz"},
        "labels": {"source": "labels.jsonl", "wait": "30d"},
        "alerts": [{"name": "loss", "drift": "loss", "baseline": "2mo"}],
    }

    def event(self, at, chance):
        middle = int(100 * chance())
        levels = {"q0.1": middle - 8, "q0.5": middle, "q0.9": middle + 8}
        return {"y_true": middle + int(20 * chance()) - 10, **levels}

    def write(self, first, stop):
        text = pd.DataFrame(self.predictions(first, stop)).to_csv(index=False)
        Path(f"{first}.csv.gz").write_bytes(gzip.compress(text.encode()))
        append("labels.jsonl", self.labels(first, stop))

    def arguments(self, event):
        return {"y_pred": [event[level] for level in self.keys["fields"]["y_pred"]]}


class OnBuckets:
    """Spark's driver, and the changelogs that its buckets keep in the checkpoint."""

    CHANGELOGS = Path("changelogs.msgpack")

    def configuration(self):
        keys = super().configuration()
        labels = without(keys["labels"], "source", "query", "cursor")
        return without(keys, "predictions", "reference") | {"labels": labels}

    def history(self):
        self._run(0, self.frozen_at, {})

    def carry_on(self):
        self._run(self.frozen_at, self.end, msgpack.decode(self.CHANGELOGS.read_bytes()))

    def _run(self, first, stop, changelogs):
        with TemporaryDirectory() as caches, patch.object(watermark, "IDLE_AFTER", 0):
            cluster = Cluster(config_of(**self.configuration()), Path(caches), buckets=2)
            cluster.logs |= changelogs
            with closing(cluster.store):
                for at in range(first, stop, 300):
                    cluster.run(self.predictions(at, at + 300), list(self.labels(at, at + 300)))
                cluster.finish()
        self.CHANGELOGS.write_bytes(msgpack.encode(cluster.logs))


class RankingOnBuckets(OnBuckets, Ranking):
    pass


class RegressionOnBuckets(OnBuckets, Regression):
    pass


class Migrated(Sample):
    """A store of format 1, once a monitor has migrated it. Some of its state keeps the old form."""

    def __init__(self):
        pass

    def configuration(self):
        return frozen.keys_for(Path())

    def history(self):
        shutil.copyfile(HOME / "store_1" / "store.sqlite", "store.sqlite")
        frozen.run(Path(), frozen.HALF + 60)

    def carry_on(self):
        frozen.run(Path(), 2 * frozen.HALF)

    def expected(self):
        Path("afresh").mkdir()
        return frozen.run(Path("afresh").absolute(), 2 * frozen.HALF)["metrics"]


SAMPLES = {
    "binary": Binary,
    "expired": Expired,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
    "ranking": Ranking,
    "quantile": Quantile,
    "buckets_by_id": RankingOnBuckets,
    "buckets_on_a_field": RegressionOnBuckets,
    "migrated": Migrated,
}
