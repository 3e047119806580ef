"""The topics that the streaming benchmark reads, each with a monitor's settings for it."""

import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import fastavro
import msgspec
import numpy as np
import pyarrow as pa
from logs import SEGMENTS, binary_log, filled_topic, with_ids

FEATURES = [f"f{number}" for number in range(10)]
HOURS = 24


class SetUp(NamedTuple):
    topics: list[str]
    keys: dict[str, Any]
    predictions: int

    @property
    def messages(self) -> int:
        return self.predictions * len(self.topics)


def flat(broker: Any, count: int, *, has_ids: bool = False, **options: Any) -> SetUp:
    log = binary_log(count, HOURS)
    topic = filled_topic(broker, with_ids(log) if has_ids else log, **options)
    keys = {"predictions": {"source": broker.url(topic)}, "segments": SEGMENTS}
    return SetUp([topic], keys, count)


def nested(broker: Any, count: int) -> SetUp:
    def encode(record: dict[str, Any]) -> bytes:
        context = {"country": record["country"], "device": {"os": "ios", "build": 2231}}
        output = {"probabilities": [1 - record["y_score"], record["y_score"]]}
        meta = {"time": record["timestamp"], "version": record["version"], "tags": ["a", "b"]}
        feedback = {"label": record["y_true"]}
        message = {"meta": meta, "context": context, "output": output, "feedback": feedback}
        return msgspec.json.encode(message)

    topics, keys, _ = flat(broker, count, encode=encode, headers={"model": "fraud"})
    keys["predictions"]["where"] = {"@headers.model": "fraud"}
    keys["segments"] = ["context.country", "meta.version"]
    paths = {"y_true": "feedback.label", "y_score": "output.probabilities[1]"}
    return SetUp(topics, keys | {"fields": paths | {"timestamp": "meta.time"}}, count)


def avro(broker: Any, count: int, registry: Any) -> SetUp:
    types = {"timestamp": "string", "y_true": "int", "y_score": "double"}
    fields = types | dict.fromkeys(SEGMENTS, "string")
    schema = {
        "type": "record",
        "name": "Prediction",
        "fields": [{"name": name, "type": kind} for name, kind in fields.items()],
    }
    number = registry.register("bench-value", {"schema": json.dumps(schema)})["id"]
    topics, keys, _ = flat(broker, count, encode=_avro_encoder(schema, number))
    return SetUp(topics, keys | {"kafka": {"schema_registry": registry.url}}, count)


def joined(broker: Any, count: int, *, with_rules: bool = False) -> SetUp:
    """Every label comes, up to six hours late."""
    log, generator = with_ids(binary_log(count, HOURS)), np.random.default_rng(3)
    times = log["timestamp"].to_numpy().astype("M8[s]") + generator.integers(1, 6 * 3600, count)
    labels = pa.table(
        {"id": log["id"], "timestamp": np.datetime_as_string(times), "y_true": log["y_true"]}
    ).take(np.argsort(times))
    keys: dict[str, Any] = {"segments": SEGMENTS, "fields": {"id": "id"}}
    if with_rules:
        for name in FEATURES:
            log = log.append_column(name, pa.array(generator.lognormal(size=count).round(3)))
        # The baseline is short, so that the rules both learn and judge.
        rules = [{"name": name, "drift": name, "baseline": "12h"} for name in ("loss", "f0")]
        keys |= {"features": FEATURES, "alerts": rules}
    topics = [filled_topic(broker, x, key="id") for x in (log.drop_columns("y_true"), labels)]
    keys["predictions"] = {"source": broker.url(topics[0])}
    keys["labels"] = {"source": broker.url(topics[1]), "wait": "14d"}
    return SetUp(topics, keys, count)


def _avro_encoder(schema: dict[str, Any], number: int) -> Callable[[dict[str, Any]], bytes]:
    parsed, frame = fastavro.parse_schema(schema), b"\0" + number.to_bytes(4)

    def encode(record: dict[str, Any]) -> bytes:
        fastavro.schemaless_writer(body := io.BytesIO(), parsed, record)
        return frame + body.getvalue()

    return encode
