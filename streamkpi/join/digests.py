"""Digests of records and of ids, by which a repeat is known."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.digests import combined, of_spans, of_texts
from streamkpi.analysis.fields import MISSING
from streamkpi.config.features import Features
from streamkpi.config.schema import Config
from streamkpi.ingest.columns import as_values
from streamkpi.ingest.events import FieldValues
from streamkpi.ingest.explode import numbered
from streamkpi.ingest.fields import event_times
from streamkpi.ingest.parsing.ids import Keys
from streamkpi.ingest.source import Batch
from streamkpi.ingest.validation.predictions import ValidatedPredictions
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import NO_LABEL, Coded
from streamkpi.metrics.task import Columns

Digests = NDArray[np.uint64]

NO_DIGEST = 0  # of a record without an id, which is never a repeat


def digests_of_keys(keys: Keys) -> Digests:
    return combined(list(keys.view("<u8").reshape(-1, 2).T))


def digests_of_records(
    batch: Batch, result: ValidatedPredictions, config: Config, features: Features
) -> Digests:
    """For each usable row: of its id, its place in its record, and every value that was read.

    Validated values are the same whatever the format, and whatever else is in the batch.
    """
    events, ids = result.events, of_spans(*result.ids.spans)
    rows = np.zeros(len(ids)) if batch.records is None else numbered(batch.records)[result.usable]
    is_timed = result.is_timed and config.window
    times = events.times if is_timed else _own_times(batch, config)[result.usable]
    parts = [ids, rows.astype(np.uint64), times.view(np.uint64)]
    parts += _of_roles(events.columns, len(ids))
    if events.challenger:
        columns, has_output = events.challenger
        assert has_output is not None
        outputs = {role: column for role, column in columns.items() if role != "y_true"}
        parts += (np.where(has_output, each, 0) for each in _of_roles(outputs, len(ids)))
    parts += (
        digests_of_column(events.segments[name], len(ids))
        for name in sorted(config.segment_columns)
    )
    parts += (
        _digests_of_feature(events.features[name], len(ids))
        for name in sorted(features.named)
        if name in events.features
    )
    if features.patterns:
        parts.append(_of_matched(events.features, features.matched(events.features), len(ids)))
    return np.where(result.ids.is_filled, combined(parts), NO_DIGEST)


def _digests_of_feature(values: FieldValues, size: int) -> Digests:
    return digests_of_column(values.numbers, size) + digests_of_column(values.categories, size)


def _of_matched(features: Mapping[str, FieldValues], names: list[str], size: int) -> Digests:
    """A missing value adds nothing, since another batch may lack its column altogether."""
    (missing,), total = _digests_of_feature(FieldValues.of([MISSING]), 1), np.zeros(size, np.uint64)
    for name, of_name in zip(names, of_texts(names), strict=True):
        own = _digests_of_feature(features[name], size)
        total += combined([own, np.full(size, of_name)]) * (own != missing)
    return total


def _own_times(batch: Batch, config: Config) -> Any:
    """Not the times of arrival, which differ for a repeat. An unreadable time counts as text."""
    refused: dict[int, str] = {}
    times = event_times(batch, field := config.timestamp_field(), refused)
    if field and refused:
        values = as_values(batch.column(field))
        times[list(refused)] = of_texts([str(values[row]) for row in refused]).view(np.int64)
    return times


def _of_roles(columns: Columns, size: int) -> Iterator[Digests]:
    return (digests_of_column(columns[role], size) for role in sorted(columns))


def digests_of_column(column: Any, size: int) -> Digests:
    """A missing value is 0, whether the column is absent or not."""
    if column is None:
        return np.zeros(size, np.uint64)
    if isinstance(column, Coded):
        return of_texts(list(map(str, column.distinct))).take(column.codes)
    if isinstance(column, ClassRows):
        entries = [of_texts(column.names)[column.entry_codes()]]
        if column.values is not None:
            entries.append(digests_of_column(column.values[column.entries()], 0))
        if column.is_ordered:
            ranks = column.entries() - np.repeat(column.starts, column.stops - column.starts)
            entries.append(ranks.astype(np.uint64))
        # A sum, since the order of a row's classes does not matter.
        sums = np.concatenate((np.zeros(1, np.uint64), np.cumsum(combined(entries))))
        ends = np.cumsum(column.stops - column.starts)
        return np.diff(sums[ends], prepend=np.uint64(0))
    numbers = np.asarray(column, np.float64) + 0.0  # which makes -0.0 zero
    is_missing = np.isnan(numbers) if column.dtype.kind == "f" else column == NO_LABEL
    return np.where(is_missing, 0, combined([numbers.view(np.uint64)]))
