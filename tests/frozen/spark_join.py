"""Stores and Spark checkpoints with labels pending.

Both name their files by absolute paths, so `unpack` moves those to the new folder.
"""

import json
import sqlite3
import zlib
from contextlib import closing

from frozen import HOME, HOUR, START, archives
from streamkpi.connectors.spark.monitor import SparkMonitor

_STORED_AS = "/tmp/frozen-spark-join"


def record(identity, hours, **fields):
    return {"id": identity, "timestamp": START + int(hours * HOUR)} | fields


def scored(identity, hours, score=0.9):
    return record(identity, hours, y_score=score, shop="ab"[int(hours * 10) % 2], amount=hours)


def labelled(identity, hours, truth=1):
    return record(identity, hours, y_true=truth)


def forecast(sku, horizon, hours):
    return record(f"{sku} {horizon}", hours, sku=sku, y_pred=horizon)


def sold(sku, hours, amount=10):
    return record(None, hours, sku=sku, y_true=amount)


_STEPS = [at / 4 for at in range(18)]
KEYS = {
    "by id": {"segments": ["shop"], "features": ["amount"], "labels": {"wait": "2h"}},
    "on": {"task": "regression", "labels": {"wait": "2h", "on": ["sku"]}},
}
# The predictions and the labels that the release read. The first two windows are then mature.
RECORDS = {
    "by id": (
        [
            *(scored(f"steady {at}", at, at / 5) for at in _STEPS),
            scored("expired", 0.4),
            scored("after its label", 2.01),
            scored("beside it", 2.5),
            *(scored(x, 3.2) for x in ("to correct", "to repeat", "waits", "never", True)),
        ],
        [
            *(labelled(f"steady {at}", at + 0.1, int(at * 4) % 2) for at in _STEPS),
            labelled("after its label", 1.99),
            *(labelled(x, 3.3) for x in ("to correct", "to repeat", "early", "stray")),
        ],
    ),
    "on": (
        [
            *(forecast(f"steady {at}", 1, at) for at in _STEPS),
            forecast("gone", 3, 1.5),
            *(forecast(x, horizon, 3.2) for x in ("to correct", "waits") for horizon in (2, 3)),
        ],
        [
            *(sold(f"steady {at}", at + 0.1, at) for at in _STEPS),
            *(sold(x, 3.3) for x in ("gone", "to correct", "early")),
        ],
    ),
}


def keys_for(folder, case):
    labels = KEYS[case]["labels"] | {"source": f"{folder}/labels/*.jsonl"}
    sources = {"predictions": {"source": f"{folder}/predictions/*.jsonl"}, "labels": labels}
    return KEYS[case] | sources | {"window": "1h"}


def unpack(case, home, version=1):
    """Returns the folder that has the store, its checkpoint and the files that were read."""
    archive = "spark_join_1.tar.xz" if version == 1 else f"stores_{version}/spark.tar.xz"
    folder = archives.unpack(HOME / archive, home) / case
    _move(folder, _STORED_AS, str(home), "progress" if version == 1 else "state")
    return folder


def write(home):
    spark = {"options": {"spark.sql.shuffle.partitions": 2, "spark.ui.enabled": False}}
    for case, records in RECORDS.items():
        folder = home / case
        for side, own in zip(("predictions", "labels"), records, strict=True):
            (folder / side).mkdir(parents=True)
            (folder / side / "0.jsonl").write_text("".join(json.dumps(x) + "\n" for x in own))
        keys = keys_for(folder, case) | {"state": folder / "spark.db", "spark": spark}
        with SparkMonitor("local[2]", **keys, instance="") as monitor:
            monitor.run(until_end=True)
        _move(folder, str(home), _STORED_AS, "state")


def _move(folder, old, new, table):
    def moved(text):
        return text.replace(old, new)

    checkpoint = folder / "spark.db.spark"
    for log in [
        *checkpoint.rglob("sources/*/[0-9]*"),
        *checkpoint.rglob("state/*/_metadata/v2/[0-9]*"),
    ]:
        log.write_text(moved(log.read_text()))
        log.with_name(f".{log.name}.crc").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "spark.db")) as store:
        for kind, name, value in store.execute(f"SELECT kind, name, value FROM {table}").fetchall():
            crc = zlib.crc32(f"{kind}\0{moved(name)}\0{moved(value)}".encode())
            store.execute(
                f"UPDATE {table} SET name = ?, value = ?, crc = ? WHERE kind = ? AND name = ?",
                (moved(name), moved(value), crc, kind, name),
            )
        store.commit()
        store.execute("VACUUM")
