"""The step between every connector and the engine: field paths, exploding, format inference."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from streamkpi.config.patterns import matches
from streamkpi.ingest.arrays import from_numpy, has_any_value
from streamkpi.ingest.columns import as_compound, as_values
from streamkpi.ingest.explode import numbered, split_rows
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.json_text import parse_json
from streamkpi.ingest.parsing.format_inference import FormatInference, Origin
from streamkpi.ingest.paths import ROW, is_absent, paths_in, routes_of, walk
from streamkpi.ingest.projection import matched_columns
from streamkpi.ingest.source import Batch, ReadRequest, Source, is_on_envelope
from streamkpi.ingest.unreadable_runs import UnreadableRuns
from streamkpi.metrics.inputs.compounds import parse_literal


def decoded(source: Source, request: ReadRequest) -> Generator[Batch | None, None, None]:
    """The source's batches, ready for the engine."""
    decoder = Decoder(request, "topic" if source.is_topic else "files")
    runs = UnreadableRuns(
        request, source.name, decoder.formats.apply_again, is_topic=source.is_topic
    )
    for batch in source.batches(request):
        if batch:
            batch = decoder.decode(replace(batch, source=source.name, side=request.side))
        yield from runs.screen(batch) if batch else [None]
        yield from runs.settle()
    yield from runs.settle(has_ended=True)


class Decoder:
    """Prepares the batches of one read of a source."""

    def __init__(self, request: ReadRequest, origin: Origin) -> None:
        self._request, self._projection = request, request.projection
        self.formats = FormatInference(request, origin, self._flatten)
        self._checked: set[str] = set()

    def decode(self, batch: Batch) -> Batch:
        batch = self._flatten(batch) if batch.size else batch
        if not batch.size:
            return batch
        if batch.partition not in self._checked:
            self._check_fields(batch)
        return self.formats.apply(batch)

    def _flatten(self, batch: Batch) -> Batch:
        origins = np.arange(batch.size)
        if batch.has_arrays:
            batch, origins = split_rows(batch)
        found = {field: self._column_at(field, batch) for field in self._projection.paths}
        found = {field: column for field, column in found.items() if column is not None}
        batch = replace(batch, columns={**self._in_mappings(batch), **batch.columns, **found})
        if self._projection.has_batches:
            batch, parents = split_rows(batch)
            origins = origins[parents]
        if ROW in self._projection.fields:
            numbers = from_numpy(pa.int64(), np.ones(batch.size, np.bool_), numbered(origins))
            batch = replace(batch, columns={**batch.columns, ROW: numbers})
        if not (batch.has_arrays or self._projection.has_batches):
            return batch
        firsts = origins.searchsorted(list(batch.fixable)).tolist()
        fixable = dict(zip(firsts, batch.fixable.values(), strict=True))
        return replace(batch, records=origins, fixable=fixable)

    def _in_mappings(self, batch: Batch) -> dict[str, list[Any]]:
        """The fields that patterns match inside a table's columns of mappings."""
        projection = self._projection
        roots = {parent.partition(".")[0] for parent in projection.pattern_parents if parent}
        if not (batch.is_table and (held := sorted(roots & batch.columns.keys()))):
            return {}
        rows = zip(*(as_compound(batch.columns[root]) for root in held), strict=True)
        return matched_columns(
            [projection.matched_in(dict(zip(held, x, strict=True))) for x in rows]
        )

    def _column_at(self, field: str, batch: Batch) -> Any:
        if batch.has_paths and not is_on_envelope(field):
            return None
        if field not in self._projection.spread:
            return column_at(field, batch)
        root, find = routes_of(field)[0].root, self._projection.find
        if field in batch.columns or root not in batch.columns:
            return None
        return [find({root: parse_literal(x)}, field) for x in as_compound(batch.columns[root])]

    def _check_fields(self, batch: Batch) -> None:
        """Warns of absent fields. That is no error, since later messages may have them."""
        projection = self._projection
        rows = np.flatnonzero(rows_matching(batch, projection.where))
        self._checked |= {batch.partition} if len(rows) else set()
        if not (batch.raw and len(rows)):
            return
        with suppress(ValueError):
            names = list(dict(paths_in(parse_json(batch.raw(int(rows[0]))))))
            present = {name for name, column in batch.columns.items() if has_any_value(column)}
            lacking = list(projection.lacking(present.union(names)))
            for pattern in filterfalse(projection.may_lack, projection.patterns):
                if not any(matches(pattern, x) and projection.is_matched(x) for x in present):
                    lacking.append((pattern, "a feature"))
            for name, role in lacking if names else []:
                start = f"The first records, from {batch.place(int(rows[0]))}, have no field"
                advice = projection.advice(name, role, names, "They have")
                self._request.warn(f"{start} {advice}.", about=advice)


def column_at(field: str, batch: Batch) -> list[Any] | None:
    """The values at a path. None if following the path adds nothing to the batch's columns.

    A table's column that is named exactly as the path wins. In records, so does such a key.
    """
    routes = [route for route in routes_of(field) if _may_lead_on(batch, route.root)]
    if not routes or (batch.is_table and field in batch.columns):
        return None
    values = as_values(batch.column(field))
    for root, steps in routes:
        values = [
            walk(start, steps) if value is None or is_absent(value) else value
            for value, start in zip(values, as_compound(batch.columns[root]), strict=True)
        ]
    return values


def _may_lead_on(batch: Batch, root: str) -> bool:
    return root in batch.columns and (not batch.has_paths or has_any_value(batch.columns[root]))
