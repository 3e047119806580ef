"""Files and standard input: CSV, JSON, Parquet and Excel, plain, gzip or zstd."""

from streamkpi.connectors.files.source import FileSource

__all__ = ["FileSource"]
