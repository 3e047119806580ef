"""Writes each sample that the present formats lack. Kafka's and Spark's need Java and Maven."""

import json
import logging
import pickle
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from frozen import (
    ACCUMULATORS,
    DETECTORS,
    EVENTS,
    HALF,
    HOME,
    alarms,
    archives,
    fed,
    kafka_topic,
    spark_join,
)
from frozen.monitors import SAMPLES
from frozen.objects import OBJECTS
from streamkpi import DriftDetector
from streamkpi.metrics import envelope
from streamkpi.outputs import pickling
from streamkpi.store import schema


def write_accumulator(name, path):
    state = fed(name, EVENTS[:HALF])
    path.with_suffix(".json").write_text(json.dumps(state.result()) + "\n")
    path.write_bytes(state.to_bytes())


def write_detector(kind, path):
    alarms(detector := DriftDetector(kind), EVENTS[:HALF])
    path.write_bytes(detector.__getstate__())


def write_pickle(make, path):
    path.write_bytes(pickle.dumps(make()))


def write_monitor(kind, path):
    (sample := kind()).history()
    Path("figures.json").write_text(json.dumps(sample.figures()) + "\n")
    archives.pack(Path.cwd(), path)


def write_folder(fill, path):
    fill(Path.cwd())
    archives.pack(Path.cwd(), path)


def writers():
    """Each sample's path, and what writes it from an empty current folder."""
    for name in ACCUMULATORS:
        yield f"bytes_{envelope.FORMAT}/{name}.bin", partial(write_accumulator, name)
    for kind in DETECTORS:
        yield f"bytes_{envelope.FORMAT}/detector_{kind}.bin", partial(write_detector, kind)
    for name, make in OBJECTS.items():
        yield f"pickles_{pickling.FORMAT}/{name}.pickle", partial(write_pickle, make)
    for name, kind in SAMPLES.items():
        yield f"stores_{schema.FORMAT}/{name}.tar.xz", partial(write_monitor, kind)
    yield f"stores_{schema.FORMAT}/kafka.tar.xz", partial(write_folder, kafka_topic.write)
    yield f"stores_{schema.FORMAT}/spark.tar.xz", partial(write_folder, spark_join.write)


logging.getLogger("streamkpi").setLevel(logging.ERROR)
for name, write in writers():
    if not (path := HOME.absolute() / name).exists():
        path.parent.mkdir(exist_ok=True)
        with TemporaryDirectory() as scratch, chdir(scratch):
            write(path)
        print(name)
