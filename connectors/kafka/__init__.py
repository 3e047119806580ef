"""A Kafka topic of JSON or Avro messages."""

from streamkpi.connectors.kafka.source import KafkaSource

__all__ = ["KafkaSource"]
