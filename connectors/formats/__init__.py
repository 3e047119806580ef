"""Decodes CSV, JSON, Avro, Protobuf, Parquet and Excel into columns."""
