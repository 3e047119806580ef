"""Takes a source's first records, with all their fields, and leaves it to be read in full."""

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
from streamkpi.ingest.columns import as_compound, taken
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.inference.field_names import ALL_NAMES
from streamkpi.ingest.paths import paths_in
from streamkpi.ingest.projection import Projection
from streamkpi.ingest.source import HEADERS, WHOLE, Batch, ReadRequest, Side, Source
from streamkpi.metrics.values import is_missing_or_nan

_ENOUGH_ROWS = 2000
_MOST_ROWS_READ = 200_000  # where few are wanted
_MOST_BATCHES = 32
_MOST_FIELDS = 2000


@dataclass
class Sample:
    source: str
    size: int = 0
    # By field, and then by row. A field in a batch has one more row for each item.
    cells: dict[str, dict[object, Any]] = field(default_factory=lambda: defaultdict(dict))
    favours_commas: bool = False

    def values(self, name: str | None) -> list[Any]:
        """Those that are not missing."""
        return [x for x in self.cells.get(name or "", {}).values() if not is_missing_or_nan(x)]


def take_sample(
    source: Source, config: Config, side: Side, named: Iterable[str], keep: Callable[[str], bool]
) -> Sample:
    """Of the fields that are not `named`, it has those to `keep`."""
    where = config.labels.where if side == "labels" and config.labels else config.predictions.where
    fields = list(dict.fromkeys([*named, *where]))
    keep = lru_cache(_MOST_FIELDS)(keep)
    projection = Projection(fields=fields, needed=dict.fromkeys(where, "where"), where=where)
    projection = replace(projection, survey=keep, usual_names=ALL_NAMES)
    sample, read = Sample(source.name), 0
    batches = decoded(source, ReadRequest(config, {}, side, survey=projection))
    with closing(source), closing(batches):
        for count, batch in enumerate(filter(None, batches)):
            if batch.is_away and source.is_topic:
                raise SourceError(f"{source.name}, or its schema registry, does not answer")
            _add(sample, batch, np.flatnonzero(rows_matching(batch, where)), keep)
            read += batch.size
            has_large_records = count >= _MOST_BATCHES and sample.size
            if sample.size >= _ENOUGH_ROWS or read >= _MOST_ROWS_READ or has_large_records:
                break
    return sample


def _add(sample: Sample, batch: Batch, rows: Any, keep: Callable[[str], bool]) -> None:
    rows = rows[: _ENOUGH_ROWS - sample.size]
    is_table = WHOLE not in batch.columns
    for name in sorted(batch.columns, key=lambda name: name != WHOLE):
        if is_table:
            sample.cells.setdefault(name, {})
        for row, value in enumerate(as_compound(taken(batch.columns[name], rows)), sample.size):
            if name in (WHOLE, HEADERS) or (is_table and isinstance(value, dict | list)):
                found = paths_in(value, "" if name == WHOLE else name)
                _note(sample, (each for each in found if each[0] == name or keep(each[0])), row)
            elif value is not None:
                sample.cells[name].setdefault(row, value)
    sample.size += len(rows)
    sample.favours_commas |= batch.favours_commas


def _note(sample: Sample, found: Iterator[tuple[str, Any]], row: int) -> None:
    for path, value in islice(found, _MOST_FIELDS):
        if path in sample.cells or len(sample.cells) < _MOST_FIELDS:
            cells = sample.cells[path]
            cells[(row, len(cells)) if row in cells and "[*]" in path else row] = value
