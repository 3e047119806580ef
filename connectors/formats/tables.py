"""Makes batches of what is already in columns: pandas, Polars and Arrow tables."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamkpi.connectors.formats.column_names import choose_columns, merged_columns
from streamkpi.ingest.source import Batch, ReadRequest, Source

BATCH_ROWS, SAMPLE_ROWS = 2**15, 2**12


class FrameSource(Source):
    """A pandas or Polars DataFrame, or anything else that streams Arrow batches."""

    name = "the table"

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._reader: Any = None
        self._sampled: list[Any] = []  # kept, since a stream gives each table only once

    @staticmethod
    def accepts(value: object) -> bool:
        return hasattr(value, "__arrow_c_stream__") or _is_pandas(value)

    def batches(self, request: ReadRequest) -> Generator[Batch, None, None]:
        total = len(self._frame) if hasattr(self._frame, "__len__") else None
        read = self._pandas_columns if _is_pandas(self._frame) else self._arrow_columns
        done = 0
        for size, columns in read(request):
            batch = batch_of(self.name, "", columns, range(done, done + size), total, {}, base=0)
            yield replace(batch, reread=partial(self.batches, request) if total else None)
            done += size

    def _arrow_columns(self, request: ReadRequest) -> Iterator[tuple[int, dict[str, Any]]]:
        is_stream = not hasattr(self._frame, "__len__")
        try:
            reader = self._reader or pa.RecordBatchReader.from_stream(self._frame)
        except pa.ArrowInvalid:
            kind = type(self._frame).__name__
            raise TypeError(f"expected a table with named columns, got {kind}") from None
        paths = wanted_paths(reader.schema, self.name, request)
        sampled, self._sampled = self._sampled, []
        self._reader = reader if is_stream and request.sample_projection else None
        for table in chain(sampled, map(_copied, reader) if is_stream else reader):
            self._sampled += [table] if self._reader else []
            for start in range(0, table.num_rows, size := batch_rows(request)):
                piece = table.slice(start, size)
                yield piece.num_rows, columns_at(piece, paths, self.name, request)

    def _pandas_columns(self, request: ReadRequest) -> Iterator[tuple[int, dict[str, Any]]]:
        # Column by column, since Arrow refuses a whole frame for one column of mixed types.
        frame, header = self._frame, list(map(str, self._frame.columns))
        indexes = list(dict.fromkeys(n for n in frame.index.names if n and str(n) not in header))
        places = choose_columns(request.projection, self.name, [*header, *map(str, indexes)])
        series = [
            frame.iloc[:, at]
            if at < len(header)
            else frame.index.get_level_values(indexes[at - len(header)])
            for at in chain.from_iterable(places.values())
        ]
        for start in range(0, len(frame), size := batch_rows(request)):
            rows = range(start, min(start + size, len(frame)))
            columns = (_from_pandas(each.take(rows)) for each in series)
            yield len(rows), merged_columns(places, columns, self.name)


def _copied(table: Any) -> Any:
    """A stream may reuse its buffers while this table is still being processed."""
    columns = [pa.concat_arrays([column]) for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema) if columns else table


def batch_rows(request: ReadRequest) -> int:
    return SAMPLE_ROWS if request.sample_projection else BATCH_ROWS


def _is_pandas(value: object) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def _from_pandas(values: Any) -> Any:
    if values.dtype.name.startswith("period"):  # Arrow would give their ordinals
        values = values.map(str, na_action="ignore").astype(object)
    if values.dtype != object:
        with suppress(pa.ArrowException):
            array = pa.array(values, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return [None if is_na else value for value, is_na in zip(values, values.isna(), strict=True)]


def wanted_paths(schema: Any, name: str, request: ReadRequest) -> dict[str, list[str]]:
    paths = {".".join(path): path for path in _paths(schema)}
    top_level = set(schema.names)
    nested = [column for column in paths if column not in top_level]
    header = [*schema.names, *nested]
    structs = {".".join(path[:-1]) for path in paths.values() if len(path) > 1}
    places = choose_columns(request.projection, name, header, structs)
    return {column: paths[header[at]] for column, (at, *_) in places.items()}


def _paths(fields: Iterable[Any]) -> Iterator[list[str]]:
    """The nested paths come first, so that a column with a dot in its name wins."""
    fields = list(fields)
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from ([field.name, *path] for path in _paths(field.type))
    yield from ([field.name] for field in fields)


def columns_at(
    table: Any, paths: dict[str, list[str]], source: str, request: ReadRequest
) -> dict[str, Any]:
    places = {first: table.schema.get_all_field_indices(first) for first, *_ in paths.values()}
    places |= {name: places[name][:1] for name in request.projection.incidental if name in places}
    named = merged_columns(places, map(table.column, chain.from_iterable(places.values())), source)
    return {
        field: pc.struct_field(named[first], rest) if rest else named[first]
        for field, (first, *rest) in paths.items()
    }


def batch_of(
    name: str,
    key: str,
    columns: dict[str, Any],
    rows: range,
    total: int | None,
    positions: dict[str, Any],
    *,
    base: int,
) -> Batch:
    return Batch(
        source=name,
        partition=key,
        size=len(rows),
        columns=columns,
        is_table=True,
        place=lambda row: f"{name}, row {rows[row] + base}",
        positions=positions,
        done=rows.stop,
        total=total,
        unit="rows",
    )
