"""Samples a source's first records without consuming them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from streamkpi.config.schema import Config
from streamkpi.errors import SourceError
from streamkpi.ingest.columns import as_compound, take_rows
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.inference.field_names import ALL_NAMES
from streamkpi.ingest.paths import paths_in
from streamkpi.ingest.projection import Projection
from streamkpi.ingest.scores import label_key
from streamkpi.ingest.source import HEADERS, WHOLE, Batch, ReadRequest, Side, Source
from streamkpi.metrics.values import is_missing_or_nan

_SAMPLE_SIZE = 2000
_MAX_ROWS_READ = 200_000  # when a filter drops most of them
_MAX_BATCHES = 32
_MAX_FIELDS = 2000


@dataclass
class Sample:
    source: str
    size: int = 0
    # By field, then by row. A path through a list, such as rows[*].label, has a row per item.
    cells: dict[str, dict[object, Any]] = field(default_factory=lambda: defaultdict(dict))
    favours_commas: bool = False

    def values(self, name: str | None) -> list[Any]:
        """The field's values, without the missing ones."""
        return [x for x in self.cells.get(name or "", {}).values() if not is_missing_or_nan(x)]


def take_sample(
    source: Source, config: Config, side: Side, named: Iterable[str], keep: Callable[[str], bool]
) -> Sample:
    """Samples the `named` fields, and every other field whose name `keep` accepts."""
    where = config.table_of(side).where
    fields = list(dict.fromkeys([*named, *where]))
    keep = lru_cache(_MAX_FIELDS)(keep)
    projection = Projection(fields=fields, needed=dict.fromkeys(where, "where"), where=where)
    projection = replace(projection, sample_filter=keep, known_names=ALL_NAMES)
    sample, read = Sample(source.name), 0
    batches = decoded(source, ReadRequest(config, {}, side, sample_projection=projection))
    with closing(source), closing(batches):
        for count, batch in enumerate(filter(None, batches)):
            if batch.is_unavailable and source.is_topic:
                raise SourceError(f"{source.name}, or its schema registry, does not answer")
            _add_rows(sample, batch, np.flatnonzero(rows_matching(batch, where)), keep)
            read += batch.size
            has_large_records = count >= _MAX_BATCHES and sample.size
            if sample.size >= _SAMPLE_SIZE or read >= _MAX_ROWS_READ or has_large_records:
                break
    return sample


def _add_rows(sample: Sample, batch: Batch, rows: Any, keep: Callable[[str], bool]) -> None:
    rows = rows[: _SAMPLE_SIZE - sample.size]
    is_table = WHOLE not in batch.columns
    for name in sorted(batch.columns, key=lambda name: name != WHOLE):
        if is_table:
            sample.cells.setdefault(name, {})
        for row, value in enumerate(as_compound(take_rows(batch.columns[name], rows)), sample.size):
            if name in (WHOLE, HEADERS) or (is_table and isinstance(value, dict | list)):
                found = paths_in(value, "" if name == WHOLE else name)
                kept = (x for x in found if x[0] == name or keep(x[0]) or lists_labels(x[1]))
                _add_paths(sample, kept, row)
            elif value is not None:
                sample.cells[name].setdefault(row, value)
    sample.size += len(rows)
    sample.favours_commas |= batch.favours_commas


def lists_labels(value: object) -> bool:
    return isinstance(value, list) and bool(value and label_key(value[0]))


def _add_paths(sample: Sample, found: Iterator[tuple[str, Any]], row: int) -> None:
    for path, value in islice(found, _MAX_FIELDS):
        if path in sample.cells or len(sample.cells) < _MAX_FIELDS:
            cells = sample.cells[path]
            cells[(row, len(cells)) if row in cells and "[*]" in path else row] = value
