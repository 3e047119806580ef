"""One object of each public class that can be pickled, and what it must still do once loaded."""

from pathlib import Path

import pandas as pd
from msgspec.structs import replace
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
TOML = """
labels = { wait = "1h", idle = "2h", fields = { y_true = "truth" } }
reference = { fields = { y_true = "label" } }
kafka = { schema_registry = { url = "http://127.0.0.1:8081" } }
serve = { public_url = "https://kpi.example/" }
notify = [{ kind = "slack", url = "http://127.0.0.1:8080", match = { rule = "floor" } }]
alerts = [{ name = "floor", metric = "accuracy", below = 0.5 }]
"""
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


def full_report():
    """With what format 2 has added: a cross, custom metrics, reference data and a decline."""
    records = [
        event | {"timestamp": START + 60 * at, "truth": (event["score"] > 0.5) ^ (at > 900)}
        for at, event in enumerate(EVENTS)
    ]
    keys = {
        "segments": ["class", ["class", "weight"]],
        "metrics": [{"name": "missed", "sum": "other * (y_true > y_pred)"}],
        "timezone": "Asia/Tokyo",
        "examples": 10,
    }
    return streamkpi.report(records, **KEYS | keys, reference=pd.DataFrame(records[:300]))


def reader():
    """It holds only its configuration, which here has every table."""
    Path("monitor.toml").write_text(TOML)
    made = streamkpi.MonitorReader("monitor.toml")
    made.config = replace(made.config, state="store.sqlite")
    return made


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
    "full_report": full_report,
    "full_explanation": lambda: full_report().explain("3h"),
    "reader": reader,
}
