"""Protobuf, as confluent-kafka's own serializer writes it to a real broker."""

from datetime import datetime

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.type import date_pb2

from streamkpi import ConfigError, Monitor, report
from support.compare import assert_close
from support.files import written
from support.records import predictions
from support.registry import Registry
from support.topics import produce, produce_whole

RECORDS = predictions(60)
RECORDS[0]["y_score"] = 0.0  # which is left off the wire, as each label of 0 is
KEYS = {"window": "1h", "segments": ["country"], "task": "binary"}
CLEAN = report(RECORDS, **KEYS).to_dict()
FIELDS = {"y_score": "output.scores.fraud"}

COMMON = """name: "acme/common.proto" package: "acme" syntax: "proto3"
enum_type { name: "Country" value { name: "NA" number: 0 } value { name: "DE" number: 1 }
            value { name: "BR" number: 2 } }
message_type { name: "Output"
  field { name: "scores" number: 1 label: LABEL_REPEATED type_name: ".acme.Output.ScoresEntry" }
  nested_type { name: "ScoresEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_DOUBLE } } }"""
EVENTS = """name: "acme/events.proto" package: "acme" syntax: "proto3"
dependency: ["acme/common.proto", "google/protobuf/timestamp.proto", "google/type/date.proto"]
message_type { name: "Other" field { name: "note" number: 9 type: TYPE_STRING } }
message_type { name: "Log" nested_type { name: "Prediction"
  field { name: "timestamp" number: 1 type_name: ".google.protobuf.Timestamp" }
  field { name: "y_true" number: 2 type: TYPE_INT64 }
  field { name: "output" number: 3 type_name: ".acme.Output" }
  field { name: "country" number: 4 type_name: ".acme.Country" }
  field { name: "born" number: 5 type_name: ".google.type.Date" } } }"""
FILES = [
    *(
        FileDescriptorProto.FromString(x.DESCRIPTOR.serialized_pb)
        for x in (timestamp_pb2, date_pb2)
    ),
    *(text_format.Parse(text, FileDescriptorProto()) for text in (COMMON, EVENTS)),
]
POOL = descriptor_pool.DescriptorPool()
for _file in FILES:
    POOL.Add(_file)
Prediction, Other = (
    message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"acme.{name}"))
    for name in ("Log.Prediction", "Other")
)
MESSAGES = [
    Prediction(
        timestamp={"seconds": int(datetime.fromisoformat(each["timestamp"]).timestamp())},
        y_true=each["y_true"],
        output={"scores": {"fraud": each["y_score"]}},
        country=each["country"],
        born={"year": 1990},
    )
    for each in RECORDS
]


def framed(registry, messages, **settings):
    with SchemaRegistryClient({"url": registry.url}) as client:
        settings |= {"subject.name.strategy.type": "TOPIC"}
        serializer = ProtobufSerializer(type(messages[0]), client, settings)
        for message in messages:
            context = SerializationContext("t", MessageField.VALUE, headers=[])
            yield serializer(message, context), None, context.headers


def test_by_the_registry(broker, topic):
    with Registry() as registry:
        in_header = {"schema.id.serializer": header_schema_id_serializer}
        produce_whole(broker, topic, framed(registry, MESSAGES[:30]))
        produce_whole(broker, topic, framed(registry, MESSAGES[30:], **in_header))
        kafka = {"schema_registry": registry.url}
        assert_close(report(broker.url(topic), kafka=kafka, fields=FIELDS, **KEYS).to_dict(), CLEAN)


def test_by_a_descriptor_file_with_or_without_a_frame(broker, topic, tmp_path):
    with Registry() as registry:
        produce_whole(broker, topic, framed(registry, MESSAGES[:30]))
        produce_whole(broker, topic, framed(registry, [Other()]))  # it would read as all zeros
    strays = [Other(note="x").SerializeToString(), b"\xff"]
    produce(broker, topic, [*(each.SerializeToString() for each in MESSAGES[30:]), *strays])
    written(tmp_path, FileDescriptorSet(file=FILES).SerializeToString(), "events.desc")
    toml = f"""segments = ["country"]
        fields.y_score = "{FIELDS["y_score"]}"
        [predictions]
        source = "{broker.url(topic)}"
        descriptor = "events.desc"
        """
    with Monitor.from_toml(written(tmp_path, toml, "m.toml")) as monitor:
        refusal = pytest.raises(ConfigError, match=r"predictions\.message: .*Other, acme\.Log")
        with refusal:
            monitor.run(until_end=True)
    toml += 'message = "acme.Log.Prediction"'
    with Monitor.from_toml(written(tmp_path, toml, "m.toml")) as monitor:
        monitor.run(until_end=True)
    result = monitor.query().to_dict()
    assert result["events"]["rejected"] == len(strays) + 1
    assert_close(result["segments"], CLEAN["segments"])
    assert_close(result["windows"], CLEAN["windows"])


@pytest.mark.parametrize(
    "content",
    [b'syntax = "proto3";', b"", FileDescriptorSet(file=FILES[-1:]).SerializeToString()],
    ids=["text", "empty", "without imports"],
)
def test_a_wrong_descriptor_file_says_how_to_make_one(broker, topic, tmp_path, content):
    table = {"descriptor": written(tmp_path, content)}
    with pytest.raises(ConfigError, match="protoc --include_imports"):
        report(broker.url(topic), predictions=table)
