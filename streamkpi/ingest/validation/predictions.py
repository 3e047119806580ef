"""Reads a batch's columns, and sorts its rows into usable, rejected and filtered."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamkpi.config.class_columns import spread_over
from streamkpi.config.rules import PREDICTION
from streamkpi.config.schema import Config
from streamkpi.errors import shown
from streamkpi.ingest.columns import as_coded, as_numbers
from streamkpi.ingest.events import FieldValues
from streamkpi.ingest.fields import (
    absent,
    arrival_times,
    column_for,
    column_of,
    own_times,
    rows_matching,
)
from streamkpi.ingest.parsing.ids import read_ids
from streamkpi.ingest.projection import Projection
from streamkpi.ingest.source import Batch
from streamkpi.ingest.validation.challenger import read_challenger
from streamkpi.ingest.validation.class_limit import ClassLimit
from streamkpi.ingest.validation.features import observe_feature, observe_prediction
from streamkpi.ingest.validation.segments import read_segment
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.class_rows import Matrix
from streamkpi.metrics.inputs.columns import Coded, Mask, RowErrors
from streamkpi.metrics.values import is_missing, missing
from streamkpi.state.components import Context
from streamkpi.times import NO_TIME, Times

log = logging.getLogger("streamkpi")

_FEWEST_TIMED = 10
_OVERRULED = (
    "The records have a y_pred, which decides the predicted class in place of the score and the "
    'threshold. To ignore it, set the field y_pred to "".'
)
_OWN_LABELS = "The predictions have a y_true. It is ignored, since their labels come apart."
_NO_ID = (
    "A prediction has no field 'id', so a repeat of it would count twice. Name the fields that "
    "identify one in fields.id."
)


@dataclass(frozen=True)
class Sorting:
    """What becomes of each row of a batch."""

    times: Times  # NO_TIME where unknown
    usable: Mask
    filtered: Mask
    row_errors: RowErrors

    @staticmethod
    def of(
        batch: Batch,
        wanted: Mask,
        times: Times,
        row_errors: RowErrors,
        refusals: Callable[[Mask], RowErrors] = lambda usable: {},
    ) -> "Sorting":
        """`refusals` has the last word on the rows that are usable so far."""
        filtered, usable = ~wanted, wanted.copy()
        filtered[list(batch.unreadable)] = usable[list(row_errors)] = False
        row_errors = row_errors | refusals(usable)
        row_errors = {row: row_errors[row] for row in sorted(row_errors) if not filtered[row]}
        usable[list(row_errors)] = False
        return Sorting(times, usable, filtered, row_errors)


@dataclass(frozen=True)
class Reading(Sorting):
    """Each has an item for every row of the batch."""

    events: Validated
    segments: dict[str, Coded]
    context: Context
    is_timed: bool  # by the records' own timestamps
    joined_on: list[str]  # empty where each record carries its own label
    ids: list[str] | None  # where the join is on other fields, and "" for a record without one


class Reader:
    def __init__(
        self, config: Config, timed: dict[str, Any], class_limit: ClassLimit, *, needs_times: bool
    ) -> None:
        self._config = config
        self._fields = config.metric_fields()
        self._layout = Projection.of_predictions(config)
        self._template = config.new_metrics(bins=2)
        self._class_limit = class_limit
        self.challenger_limit = ClassLimit(())  # its own, so that it cannot crowd the champion out
        self._has_wrong_challenger = False
        self._needs_times = needs_times or bool(config.fields.timestamp)
        self._warned: set[str] = set()
        # By source: True once it has timestamps, and until then the counts with and without.
        self.timed = timed
        # A y_pred that nobody named can quietly overrule what the user did name.
        overruled = config.threshold is not None or config.fields.y_score not in (None, "y_score")
        self._may_overrule = config.task == "binary" and overruled and config.fields.y_pred is None

    def read(self, batch: Batch) -> Reading:
        row_errors = dict(batch.unreadable)
        wanted = rows_matching(batch, self._config.predictions.where)
        times = self._times(batch, wanted, row_errors)
        joined_on, ids = self._ids(batch, wanted, row_errors)
        columns = self._columns(batch)
        events = self._template.read_columns(columns, row_errors, as_records=True)
        segments = {
            field: read_segment(field, column_of(batch, field, as_coded), row_errors)
            for field in self._config.segments
        }
        # A prediction that waits for its label will need its classes later.
        counted = Validated(events.columns) if self._config.labels else events
        sorting = Sorting.of(
            batch, wanted, times, row_errors, partial(self._class_limit.refusals, counted)
        )
        observed = {name: self._observe(name, batch, events) for name in self._config.profiled("")}
        return Reading(
            **vars(sorting),
            events=events,
            segments=segments,
            context=Context(observed, self._challenger(batch, columns, events, sorting.usable)),
            is_timed=self._needs_times or self.timed.get(batch.source) is True,
            joined_on=joined_on,
            ids=ids,
        )

    def _observe(self, name: str, batch: Batch, events: Validated) -> FieldValues:
        if name == PREDICTION:
            return observe_prediction(self._config.task, events)
        column = batch.column(name)
        return observe_feature(column, batch.format_options.decimal)

    def _challenger(
        self, batch: Batch, columns: Mapping[str, Any], champion: Validated, usable: Mask
    ) -> Validated | None:
        if not (field := self._config.fields.challenger):
            return None
        outputs = batch.columns[field] if field in batch.columns else self._matrix(batch, field)
        row_errors: RowErrors = {}
        outputs = batch.column(field) if outputs is None else outputs
        events = read_challenger(self._template, columns, champion, outputs, batch, row_errors)
        assert events.labelled is not None
        row_errors |= self.challenger_limit.refusals(
            Validated(events.columns), usable & events.labelled
        )
        events.labelled[list(row_errors)] = False
        wrong = (
            row for row, why in row_errors.items() if usable[row] and not why.endswith("missing")
        )
        if not self._has_wrong_challenger and (row := next(wrong, None)) is not None:
            self._has_wrong_challenger = True
            log.warning(
                "The comparison leaves out %s, for its %s: %s",
                batch.place(row),
                shown(field),
                row_errors[row],
            )
        return events

    def _ids(
        self, batch: Batch, wanted: Mask, row_errors: RowErrors
    ) -> tuple[list[str], list[str] | None]:
        if not (labels := self._config.labels):
            return [], None
        fields = self._config.id_fields()
        joined_on = read_ids(batch, labels.on or fields, row_errors)
        if not (labels.on and fields):
            return joined_on, None
        lacking = row_errors if self._config.fields.id else {}
        ids = read_ids(batch, fields, lacking)
        if lacking is not row_errors and wanted[list(lacking)].any():
            self._warn_once(_NO_ID)
        return joined_on, ids

    def _columns(self, batch: Batch) -> dict[str, Any]:
        kind = self._template.task
        columns: dict[str, Any] = {}
        for role, field in self._fields.items():
            if field not in batch.columns and (matrix := self._matrix(batch, field)):
                columns[role] = matrix
            elif field in batch.columns or role not in kind.outputs or len(kind.outputs) == 1:
                columns[role] = column_for(kind.roles[role], batch, field)
        if self._may_overrule and _has_values(columns.get("y_pred")):
            self._warn_once(_OVERRULED)
        if self._config.labels:
            if _has_values(column_of(batch, self._fields["y_true"], as_coded)):
                self._warn_once(_OWN_LABELS)
            columns["y_true"] = absent(batch)
        return columns

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    def _matrix(self, batch: Batch, field: str) -> Matrix | None:
        if field not in self._layout.spread:
            return None
        spread = spread_over(field, batch.columns, self._layout.fields)
        columns = [as_numbers(batch.columns[name], batch.format_options.decimal) for name in spread]
        return Matrix(list(spread.values()), columns) if spread else None

    def _times(self, batch: Batch, wanted: Mask, row_errors: RowErrors) -> Times:
        if not self._config.window:
            return np.zeros(batch.size, np.int64)
        refused: RowErrors = {}
        times = own_times(batch, self._config.time_field(), refused)
        lacking = times == NO_TIME
        lacking[list(refused)] = False
        if not self._has_times(batch, lacking[wanted]):
            times = np.where(lacking, arrival_times(batch), times)
        elif lacking.any():
            reason = str(missing("timestamp", None))
            refused |= dict.fromkeys(np.flatnonzero(lacking).tolist(), reason)
        for row, reason in refused.items():
            row_errors.setdefault(row, reason)
        return times

    def _has_times(self, batch: Batch, lacking: Mask) -> bool:
        if not self._config.time_field():
            return False
        if self._needs_times:
            return True
        tally = self.timed.get(batch.source, (0, 0))
        if tally is True or not len(lacking):
            return tally is True
        is_first = not any(tally)
        untimed = tally[1] + int(lacking.sum())
        timed = tally[0] + int((~lacking).sum())
        # A stray record or two must not turn all the others into rejects.
        has_times = timed >= untimed and (is_first or timed >= _FEWEST_TIMED)
        self.timed[batch.source] = has_times or (timed, untimed)
        if is_first and not has_times:
            log.info("%s has no field 'timestamp', so records are timed by arrival", batch.source)
        elif has_times and not is_first:
            log.warning(
                "%s has timestamps after all. Records without one are rejected from now on; "
                "%d were timed by arrival.",
                *(batch.source, tally[1]),
            )
        return has_times


def _has_values(column: Any) -> bool:
    return isinstance(column, Coded) and not all(map(is_missing, column.distinct))
