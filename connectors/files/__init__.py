"""Files and standard input: CSV, JSON and Parquet, plain, gzip or zstd."""

from streamkpi.connectors.files.source import FileSource

__all__ = ["FileSource"]
