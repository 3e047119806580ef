"""Validates a batch of labels."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamkpi.config.schema import Config
from streamkpi.ingest.fields import arrival_times, column_for, event_times, rows_matching
from streamkpi.ingest.parsing.ids import Ids, read_ids
from streamkpi.ingest.source import Batch, renumbered
from streamkpi.ingest.validation.class_limit import ClassLimit
from streamkpi.ingest.validation.predictions import ValidationResult, unfiltered
from streamkpi.metrics.inputs.columns import Mask, RowErrors
from streamkpi.metrics.inputs.plain import filled
from streamkpi.metrics.values import missing
from streamkpi.times import NO_TIME, Times, are_credible, now

_ADVICE = "name the field in labels.fields.y_true, or set labels.value"


@dataclass(frozen=True)
class ValidatedLabels(ValidationResult):
    dated: Mask  # the rows that have a timestamp of their own
    # These have an item for each usable row.
    ids: Ids
    values: Any  # the column of y_true

    def _only(self, kept: Mask) -> dict[str, Any]:
        return {"ids": self.ids.where(kept), "values": self.values[kept]}


class LabelValidator:
    def __init__(self, config: Config, class_limit: ClassLimit) -> None:
        assert config.labels
        self._labels, self._fields = config.labels, config.label_fields()
        self._template = config.new_metrics(bins=2)
        self._value = config.label_of("value")
        self._class_limit = class_limit

    def validate(self, batch: Batch) -> ValidatedLabels:
        wanted = rows_matching(batch, self._labels.where)
        refused: RowErrors = {}
        times = batch.read(event_times, self._fields.time, refused)
        if self._labels.fields.timestamp:
            for row in np.flatnonzero(wanted & (times == NO_TIME)).tolist():
                refused.setdefault(row, str(missing("timestamp", None)))
        # A wrong clock must not make a label late, nor let it overrule corrections for years.
        dated = are_credible(times, now())
        times = np.where(dated, times, np.minimum(arrival_times(batch), now()))
        if (rows := unfiltered(batch, wanted)) is None:
            return self._validate(batch, wanted, times, refused, dated)
        own = batch.take(rows), wanted[rows], times[rows], renumbered(refused, rows)
        return self._validate(*own, dated).widened(rows, times)

    def _validate(
        self, batch: Batch, wanted: Mask, times: Times, time_errors: RowErrors, dated: Mask
    ) -> ValidatedLabels:
        row_errors = dict(batch.decode_errors)
        ids = batch.read(read_ids, tuple(self._fields.keys), row_errors)
        kind = self._template.task.roles["y_true"]
        column = column_for(kind, batch, self._fields.truth, row_errors)
        events = self._template.read_truths(column, row_errors)
        values = events.columns["y_true"]
        assert events.labelled is not None
        if self._value is not None:
            values = filled(values, ~events.labelled, self._value)
        else:
            for row in np.flatnonzero(~events.labelled).tolist():
                row_errors.setdefault(row, f"{missing(self._fields.truth, None)}: {_ADVICE}")
        row_errors = time_errors | row_errors
        within_limit = partial(self._class_limit.refusals, self._template.task, events)
        result = ValidationResult.of(batch, wanted, times, row_errors, within_limit)
        ids, values = ids.where(result.usable), values[result.usable]
        return ValidatedLabels(**vars(result), ids=ids, values=values, dated=dated)
