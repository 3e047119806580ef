"""The step between every connector and the engine: paths, batches of rows, and spelling."""

from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamkpi.ingest.columns import as_compound
from streamkpi.ingest.explode import numbered, split_rows
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.json_text import parse_json
from streamkpi.ingest.lookup import finder
from streamkpi.ingest.parsing.format_inference import Origin, Speller
from streamkpi.ingest.paths import ROW, is_absent, paths_in, routes_of, walk
from streamkpi.ingest.source import Batch, ReadRequest, Source


def decoded(source: Source, request: ReadRequest) -> Generator[Batch | None, None, None]:
    """The source's batches, ready for the engine."""
    decoder = Decoder(request, "topic" if source.is_topic else "files")
    for batch in source.batches(request):
        yield batch and decoder.decode(replace(batch, source=source.name, side=request.side))


class Decoder:
    """For one reading of a source."""

    def __init__(self, request: ReadRequest, origin: Origin) -> None:
        self._request, self._layout = request, request.projection
        self._speller = Speller(request, origin, self._unfolded)
        self._checked: set[str] = set()

    def decode(self, batch: Batch) -> Batch:
        batch = self._unfolded(batch) if batch.size else batch
        if not batch.size:
            return batch
        if batch.partition not in self._checked:
            self._check_fields(batch)
        return self._speller.settle(batch)

    def _unfolded(self, batch: Batch) -> Batch:
        origins = np.arange(batch.size)
        if batch.has_arrays:
            batch, origins = split_rows(batch)
        columns = batch.columns
        found = {field: self._column_at(field, columns) for field in self._layout.paths}
        found = {field: column for field, column in found.items() if column is not None}
        batch = replace(batch, columns={**columns, **found})
        if self._layout.has_batches:
            batch, parents = split_rows(batch)
            origins = origins[parents]
        if ROW in self._layout.fields:
            batch = replace(batch, columns={**batch.columns, ROW: numbered(origins).tolist()})
        return batch

    def _column_at(self, field: str, columns: Mapping[str, Any]) -> Any:
        if field not in self._layout.spread:
            return column_at(field, columns)
        root, find = routes_of(field)[0].root, finder(self._layout)
        if field in columns or root not in columns:
            return None
        return [find({root: value}, field) for value in as_compound(columns[root])]

    def _check_fields(self, batch: Batch) -> None:
        """Messages list no columns, and later ones may have more, so this can only warn."""
        projection, rows = self._layout, np.flatnonzero(rows_matching(batch, self._layout.where))
        self._checked |= {batch.partition} if len(rows) else set()
        if not (batch.raw and len(rows)):
            return
        with suppress(ValueError):
            names = list(dict(paths_in(parse_json(batch.raw(int(rows[0]))))))
            present = {name for name, column in batch.columns.items() if _has_values(column)}
            for name, role in projection.lacking(present.union(names)) if names else []:
                start = f"The first records, from {batch.place(int(rows[0]))}, have no field"
                advice = projection.advice(name, role, names, "They have")
                self._request.warn(f"{start} {advice}.", about=advice)


def column_at(field: str, columns: Mapping[str, Any]) -> Any:
    """The values at a path, from the columns where it starts. None if there are none."""
    values = columns.get(field)
    if not isinstance(values, list | None):
        return values  # a table has a column of this very name
    for root, steps in routes_of(field):
        if root in columns:
            starts = as_compound(columns[root])
            values = [
                walk(start, steps) if value is None or is_absent(value) else value
                for value, start in zip(values or [None] * len(starts), starts, strict=True)
            ]
    return values


def _has_values(column: Any) -> bool:
    return not isinstance(column, list) or any(value is not None for value in column)
