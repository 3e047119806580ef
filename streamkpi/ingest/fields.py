"""Takes one field out of a batch: its values, its times, or the rows that match a filter."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from streamkpi.config.format_options import FormatOptions
from streamkpi.ingest.columns import (
    as_coded,
    as_compound,
    as_entries,
    as_labels,
    as_numbers,
    as_quantiles,
)
from streamkpi.ingest.parsing.items import read_item_cells
from streamkpi.ingest.parsing.timestamps import read_times
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs.class_rows import Entries, Matrix
from streamkpi.metrics.inputs.columns import Coded, Mask, RowErrors, read_distinct
from streamkpi.metrics.inputs.compounds import has_scores
from streamkpi.metrics.task import ValueType
from streamkpi.metrics.values import class_name
from streamkpi.times import EARLIEST, LATEST, NO_TIME, Times, now


def rows_matching(batch: Batch, where: Mapping[str, object]) -> Mask:
    """The rows that are readable, and have all these values."""
    matches = np.ones(batch.size, np.bool_)
    matches[list(batch.decode_errors)] = False
    for field, wanted in where.items():
        if field not in batch.columns:
            return np.zeros(batch.size, np.bool_)
        names, codes = batch.made_of(field, _comparables)
        matches &= np.array([name == comparable(wanted) for name in names]).take(codes)
    return matches


def _comparables(values: Any) -> tuple[list[str | None], Any]:
    column = as_coded(values)
    return read_distinct(column, comparable, {}, None), column.codes


def column_for(kind: ValueType, batch: Batch, field: str, row_errors: RowErrors) -> Any:
    """The field's column, in the form that a task validates for this type of value."""
    if kind is ValueType.GRADED_ITEMS and batch.is_table:
        read = partial(
            read_item_cells,
            row_errors=row_errors,
            decimal=batch.format_options.decimal,
            favours_commas=batch.favours_commas,
        )
        return column_of(batch, field, read)
    if kind.has_items:
        return column_of(batch, field, as_compound)
    if kind is ValueType.QUANTILES:
        return column_of(batch, field, partial(as_quantiles, decimal=batch.format_options.decimal))
    if kind.is_compound:
        container = list if kind is ValueType.CLASS_SET else dict
        return column_of(batch, field, partial(as_entries, container=container))
    convert = as_numbers if kind is ValueType.NUMBER else as_labels
    return column_of(batch, field, partial(convert, decimal=batch.format_options.decimal))


def unless_scored(labels: Coded, scores: Matrix | Entries | list[Any]) -> Coded:
    """The predicted classes of only those rows that have no probabilities."""
    first = scores.columns[0] if isinstance(scores, Matrix) else scores
    is_scored = np.ones(len(labels), np.bool_)
    if isinstance(first, Entries):
        is_scored[:] = False
        is_scored[first.rows[getattr(first.values, "is_plain", slice(None))]] = True
        rest = np.append(np.flatnonzero(first.is_given & ~is_scored), first.other_rows)
        is_scored[rest] = list(map(has_scores, first.values_in(rest)))
    elif not isinstance(first, np.ndarray) or np.isnan(first).any():
        is_scored[:] = [has_scores(first[row]) for row in range(len(labels))]
    return Coded([*labels.distinct, None], np.where(is_scored, len(labels.distinct), labels.codes))


def event_times(batch: Batch, field: str | None, row_errors: RowErrors) -> Times:
    """The records' event times, with NO_TIME where one is missing or invalid."""
    if field and field in batch.columns:
        times, errors = batch.made_of(field, _times_in, batch.format_options)
        row_errors |= errors | row_errors
        return times.copy() if batch.shared else times
    return np.full(batch.size, NO_TIME)


def _times_in(column: Any, options: FormatOptions) -> tuple[Times, RowErrors]:
    errors: RowErrors = {}
    return read_times(column, errors, options), errors


def arrival_times(batch: Batch) -> Times:
    arrival = np.full(batch.size, now()) if batch.arrival is None else batch.arrival
    return np.where((arrival >= EARLIEST) & (arrival < LATEST), arrival, now())


def column_of(batch: Batch, field: str, convert: Callable[[Any], Any]) -> Any:
    return convert(batch.columns[field]) if field in batch.columns else absent(batch)


def coded_column(batch: Batch, field: str, row_errors: RowErrors) -> Coded:
    coded: Coded = column_of(batch, field, as_coded)
    return coded


def absent(batch: Batch) -> Coded:
    return Coded([None], np.zeros(batch.size, np.intp))


def comparable(value: object) -> str | None:
    """What a filter compares, so that 1, 1.0 and "1" are alike."""
    return None if value is None else class_name("where", value)
