"""Reads a Parquet file in batches, from a saved position on."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from streamkpi.connectors.files.fingerprint import is_same_table, table_fingerprint
from streamkpi.connectors.files.streams import ByteStream
from streamkpi.connectors.files.text import FileChanged
from streamkpi.connectors.formats.tables import batch_of, batch_rows, columns_at, wanted_paths
from streamkpi.ingest.source import Batch, Positions, ReadRequest


def is_parquet(stream: ByteStream) -> bool:
    return stream.peek_line(4) == b"PAR1"


def parquet_batches(
    file: BinaryIO, name: str, key: str, request: ReadRequest, position: Any
) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile  # it loads the clients of three clouds

    parquet = ParquetFile(
        file, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    paths = wanted_paths(parquet.schema_arrow, name, request)
    fingerprint, position = table_fingerprint(file), position or {}
    if "offset" in position or not is_same_table(fingerprint, position):
        raise FileChanged(name)
    total, counted, done = parquet.metadata.num_rows, position.get("row", 0), 0
    if counted == total:
        return
    names = list(dict.fromkeys(path[0] for path in paths.values()))
    # INT96 times, which Spark writes, are in UTC, but Arrow gives them no zone.
    int96 = {column.path for column in parquet.schema if column.physical_type == "INT96"}
    instants = [field for field, path in paths.items() if ".".join(path) in int96]
    for table in parquet.iter_batches(batch_rows(request), columns=names, use_threads=False):
        done += table.num_rows
        if done > counted:
            fresh = table.slice(max(table.num_rows - (done - counted), 0))
            positions = {key: {"row": done, **fingerprint}}
            rows = range(done - fresh.num_rows, done)
            columns = columns_at(fresh, paths, name, request)
            columns |= {x: columns[x].cast(pa.timestamp("us", "UTC")) for x in instants}
            batch = batch_of(name, key, columns, rows, total, positions, base=1)
            yield replace(batch, rewind=partial(_rewound, key, rows))


def _rewound(key: str, rows: range, positions: Positions, row: int) -> Positions:
    return {key: positions[key] | {"row": rows[row]}}
