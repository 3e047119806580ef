"""A Kafka topic of JSON, Avro or Protobuf messages."""

from streamkpi.connectors.kafka.source import KafkaSource

__all__ = ["KafkaSource"]
