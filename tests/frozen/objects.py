"""One object of each public class that can be pickled, and what it must still do once loaded."""

from river import datasets, linear_model

import streamkpi
from frozen import ACCUMULATORS, EVENTS, HALF, START, alarms, fed
from streamkpi.connectors.files import FileSource
from streamkpi.connectors.kafka import KafkaSource
from streamkpi.connectors.river import RiverSource, as_river_metric

ERRORS = ("ConfigError", "InvalidEvent", "SourceError", "StoreError")
KEYS = {
    "window": "1h",
    "segments": ["class"],
    "features": ["other"],
    "fields": {"y_true": "truth", "y_score": "score", "challenger": "other"},
    "alerts": [{"name": "floor", "metric": "accuracy", "below": 0.5}],
}
RECORDS = [event | {"timestamp": START + 60 * event["at"]} for event in EVENTS[:240]]


def updated(metric, events):
    for event in events:
        metric.update(event["truth"], event["score"])
    return metric


def detector():
    alarms(made := streamkpi.DriftDetector("losses"), EVENTS[:HALF])
    return made


def explanation():
    with streamkpi.Monitor(**KEYS) as monitor:
        monitor.consume(RECORDS)
        return monitor.explain("2h")


OBJECTS = {
    **{name: lambda name=name: fed(name, EVENTS[:100]) for name in ACCUMULATORS},
    **{name: lambda name=name: getattr(streamkpi, name)("the cause") for name in ERRORS},
    "detector": detector,
    "recent": lambda: updated(streamkpi.Recent(streamkpi.BinaryMetrics(), 50), EVENTS[:100]),
    "river_metric": lambda: updated(as_river_metric("roc_auc"), EVENTS[:100]),
    "report": lambda: streamkpi.report(RECORDS, **KEYS),
    "explanation": explanation,
    "file_source": lambda: FileSource("log.csv"),
    "kafka_source": lambda: KafkaSource("kafka://127.0.0.1:9092/scores", until_end=True),
    "river_source": lambda: RiverSource(
        list(datasets.Phishing().take(20)), linear_model.LogisticRegression()
    ),
}
