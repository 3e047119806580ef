"""Fields in a Kafka message's key and headers."""

from streamkpi import report
from support.compare import assert_close
from support.messages import CLEAN, LOTS, RECORDS, run_example
from support.topics import produce, produce_whole


def test_fields_from_keys_and_headers_on_a_shared_topic(broker, topic):
    def message(record):
        headers = [("model", b"fraud"), ("x.time", record["timestamp"].encode())]
        return (
            record | {"timestamp": 0, "unused": float("nan")},
            record["country"].encode(),
            headers,
        )

    others = [(b"\0\0\0\0\1avro", None, [("model", b"churn")])] * 30
    produce_whole(broker, topic, [*others, *map(message, RECORDS), (b"?", b"\xff", [])])
    result = report(
        broker.url(topic),
        window="1h",
        segments=["@key"],
        fields={"timestamp": "@headers.x.time"},
        predictions={"where": {"@headers.model": "fraud"}},
    ).to_dict()
    assert result["events"] == CLEAN["events"] | {"read": 151, "filtered": 31}
    assert_close(result["windows"], CLEAN["windows"])
    assert [s["segment"]["@key"] for s in result["segments"]] == [
        s["segment"]["country"] for s in CLEAN["segments"]
    ]


def test_binary_keys_stay_apart_as_ids(broker, topic, label_topic):
    for name, field in ((topic, "y_score"), (label_topic, "y_true")):
        messages = (({field: r[field]}, at.to_bytes(8), []) for at, r in enumerate(RECORDS))
        produce_whole(broker, name, messages)
    result = report(broker.url(topic), labels=broker.url(label_topic), fields={"id": "@key"})
    assert_close(result.to_dict()["metrics"], CLEAN["metrics"])


def test_the_kserve_example(broker, topic, label_topic, tmp_path):
    def event(kind, service, at, body, component="predictor"):
        attributes = {
            "ce_id": f"r{at}",
            "ce_type": f"org.kubeflow.serving.inference.{kind}",
            "ce_time": LOTS[at][0]["timestamp"],
            "ce_inferenceservicename": service,
            "ce_component": component,
        }
        return body, None, [(name, text.encode()) for name, text in attributes.items()]

    events, labels = [], []
    for at, rows in enumerate(LOTS):
        scores = [row["y_score"] for row in rows]
        both = [[1 - score, score] for score in scores]
        bodies = [
            {"predictions": scores},
            {"predictions": both},
            {"outputs": [{"name": "p", "shape": [6, 1], "data": scores}]},
            {"outputs": [{"name": "p", "shape": [6, 2], "data": [x for y in both for x in y]}]},
        ]
        events += [
            event("response", "fraud", at, {"predictions": [0.5] * 6}, "transformer"),
            event("request", "fraud", at, {"instances": [[1, 2]] * 6}),
            event("response", "fraud", at, bodies[at % 4]),
            event("response", "churn", at, {"predictions": [0.5]}),
        ]
        labels += (
            {"request_id": f"r{at}", "row": n, "y_true": row["y_true"]}
            for n, row in enumerate(rows)
        )
    produce_whole(broker, topic, events)
    produce(broker, label_topic, labels)
    addresses = {"inference-log": broker.url(topic), "labels": broker.url(label_topic)}
    assert run_example("kserve", tmp_path, **addresses)["events"]["filtered"] == 60
