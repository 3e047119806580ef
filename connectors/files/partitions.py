"""Hive's partition columns, which are kept in folders' names, as in region=west/part-0.parquet."""

import os
from dataclasses import replace
from pathlib import Path, PurePath
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamkpi.connectors.files.delta import table_around
from streamkpi.errors import storable
from streamkpi.ingest.arrays import has_any_value
from streamkpi.ingest.projection import folded
from streamkpi.ingest.source import Batch, ReadRequest

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(path: str | os.PathLike[str]) -> dict[str, str | None]:
    parts = (storable(folder).partition("=") for folder in PurePath(path).parent.parts)
    return {unquote(k): None if x == _NULL else unquote(x) for k, mark, x in parts if k and mark}


def may_be_copies(*paths: PurePath) -> bool:
    """Equal files in two partitions, or in one Delta table, hold different records."""
    tables = {table_around(Path(path).parent) for path in paths}
    if len(tables) == 1 and None not in tables:
        return False
    first, second = map(partitions_of, paths)
    return all(first[name] == second[name] for name in first.keys() & second.keys())


class PartitionColumns:
    """Those of one file that are wanted. A column of the file's own wins."""

    def __init__(self, path: str, request: ReadRequest) -> None:
        projection = request.projection
        fields = {folded(name): name for name in projection.fields}
        is_wanted = projection.sample_filter or projection.is_matched
        # A folder such as label=v2 must not be inferred to hold the labels.
        unasked = set(map(folded, projection.known_names))
        self._values = {
            fields.get(folded(name), name): value
            for name, value in partitions_of(path).items()
            if folded(name) in fields or (is_wanted(name) and folded(name) not in unasked)
        }
        self.request = request  # for the file itself
        if self._values:
            where = {x: value for x, value in projection.where.items() if x not in self._values}
            own = replace(projection, supplied=frozenset(self._values), where=where)
            key = "sample_projection" if request.sample_projection else "own_projection"
            self.request = replace(request, **{key: own})  # type: ignore[arg-type]

    def added_to(self, batch: Batch) -> Batch:
        columns = {
            name: pa.array([value], pa.string()).take(np.zeros(batch.size, np.intp))
            for name, value in self._values.items()
            if not has_any_value(batch.column(name))
        }
        return replace(batch, columns={**batch.columns, **columns}) if columns else batch
