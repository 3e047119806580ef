"""Rankings and quantile forecasts, as confluent-kafka writes them in Avro and Protobuf."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from streamkpi import report
from support.compare import assert_close
from support.forecasts import COLUMNS, LEVELS, deliveries, exact
from support.rankings import recommendations, scored
from support.registry import Registry
from support.topics import produce

LISTS, FORECASTS = list(recommendations(40)), deliveries(1, 40)
FORECASTS.loc[0, "p10"] = 0.0  # which Protobuf leaves off the wire
RECORDS = [
    {
        "ranked": ranking["y_pred"],
        "items": [{"sku": sku} for sku in ranking["y_pred"]],
        "grades": ranking["y_true"],
        "minutes": forecast["y_true"],
        "eta": {name: forecast[name] for name in COLUMNS},
        "by_level": {str(x): forecast[name] for x, name in zip(LEVELS, COLUMNS, strict=True)},
        "values": [forecast[name] for name in COLUMNS],
    }
    for ranking, forecast in zip(LISTS, FORECASTS.to_dict("records"), strict=True)
]
SETTINGS = {"subject.name.strategy.type": "TOPIC"}
CONTEXT = SerializationContext("t", MessageField.VALUE, headers=[])

PROTO = """name: "event.proto" syntax: "proto3"
message_type { name: "Event"
  field { name: "ranked" number: 1 label: LABEL_REPEATED type: TYPE_STRING }
  field { name: "items" number: 2 label: LABEL_REPEATED type_name: ".Event.Item" }
  field { name: "grades" number: 3 label: LABEL_REPEATED type_name: ".Event.GradesEntry" }
  field { name: "minutes" number: 4 type: TYPE_DOUBLE }
  field { name: "eta" number: 5 type_name: ".Event.Eta" }
  field { name: "by_level" number: 6 label: LABEL_REPEATED type_name: ".Event.ByLevelEntry" }
  field { name: "values" number: 7 label: LABEL_REPEATED type: TYPE_DOUBLE }
  nested_type { name: "Item" field { name: "sku" number: 1 type: TYPE_STRING } }
  nested_type { name: "GradesEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_INT32 } }
  nested_type { name: "Eta"
    field { name: "p10" number: 1 type: TYPE_DOUBLE }
    field { name: "p50" number: 2 type: TYPE_DOUBLE }
    field { name: "p90" number: 3 type: TYPE_DOUBLE } }
  nested_type { name: "ByLevelEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_DOUBLE } } }"""


def avro_record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def as_avro(client):
    schema = avro_record(
        "Event",
        ranked={"type": "array", "items": "string"},
        items={"type": "array", "items": avro_record("Item", sku="string")},
        grades=["null", {"type": "map", "values": "int"}],
        minutes="double",
        eta=avro_record("Eta", **dict.fromkeys(COLUMNS, "double")),
        by_level={"type": "map", "values": "double"},
        values={"type": "array", "items": "double"},
    )
    serializer = AvroSerializer(client, json.dumps(schema), conf=SETTINGS)
    return [serializer(record, CONTEXT) for record in RECORDS]


def as_protobuf(client):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(PROTO, FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
    serializer = ProtobufSerializer(kind, client, SETTINGS)
    return [serializer(kind(**record), CONTEXT) for record in RECORDS]


@pytest.mark.parametrize("serialized", [as_avro, as_protobuf])
def test_each_form_of_output(broker, topic, serialized):
    with Registry() as registry, SchemaRegistryClient({"url": registry.url}) as client:
        produce(broker, topic, serialized(client))

        def metrics(y_true, y_pred, **keys):
            kafka, fields = {"schema_registry": registry.url}, {"y_true": y_true, "y_pred": y_pred}
            found = report(broker.url(topic), kafka=kafka, fields=fields, **keys)
            return found.to_dict()["metrics"]

        for ranking in ("ranked", "items[:].sku"):
            assert_close(metrics("grades", ranking), scored(LISTS))
        for forecast in ("by_level", "eta", None):  # None finds eta.p10 and its siblings
            assert_close(metrics("minutes", forecast), exact(FORECASTS))
        assert_close(metrics("minutes", "values", levels=LEVELS), exact(FORECASTS))
