"""Decodes CSV, JSON, Avro and Parquet into columns."""
