"""Validates a batch of predictions. Each row is then usable, rejected or filtered out."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from streamkpi.config.class_columns import spread_over
from streamkpi.config.rules import PREDICTION
from streamkpi.config.schema import Config
from streamkpi.errors import shown
from streamkpi.ingest import fields
from streamkpi.ingest.arrays import Rows
from streamkpi.ingest.columns import as_coded, as_numbers
from streamkpi.ingest.events import Events, FieldValues, Identities
from streamkpi.ingest.parsing.ids import NO_IDS, Ids, read_any_ids, read_ids
from streamkpi.ingest.paths import ITEMS
from streamkpi.ingest.projection import Projection
from streamkpi.ingest.scores import plain_scores
from streamkpi.ingest.source import Batch, renumbered
from streamkpi.ingest.validation.challenger import read_challenger
from streamkpi.ingest.validation.class_limit import ClassLimit
from streamkpi.ingest.validation.features import FeatureReader
from streamkpi.ingest.validation.operands import OperandReader
from streamkpi.ingest.validation.segments import read_segments
from streamkpi.metrics.base import Validated
from streamkpi.metrics.inputs.class_rows import Matrix
from streamkpi.metrics.inputs.columns import Coded, Mask, RowErrors
from streamkpi.metrics.task import Task
from streamkpi.metrics.values import is_missing, missing
from streamkpi.times import NO_TIME, Times

# True once a source is known to have timestamps. Until then, its records with one and without.
Timed: TypeAlias = bool | tuple[int, int]

log = logging.getLogger("streamkpi")

_FEWEST_TIMED = 10
_OVERRULED = (
    "The records have a y_pred, which decides the predicted class in place of the score and the "
    'threshold. To ignore it, set the field y_pred to "".'
)
_OF_SPLIT_LISTS = "y_pred must list", "the lists of a batch"  # how those rejects' reasons start
_OWN_LABELS = "The predictions have a y_true. It is ignored, since [labels] is set."
_NO_ID = (
    "A prediction has no usable {}, so a repeat of it would count twice. Name the fields that "
    "identify one in fields.id."
)


@dataclass(frozen=True)
class ValidationResult:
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
        last_check: Callable[[Mask], RowErrors] = lambda usable: {},
    ) -> "ValidationResult":
        """`last_check` is given the rows that are usable so far."""
        filtered, usable = ~wanted, wanted.copy()
        filtered[list(batch.decode_errors)] = usable[list(row_errors)] = False
        row_errors = row_errors | last_check(usable)
        row_errors = {row: row_errors[row] for row in sorted(row_errors) if not filtered[row]}
        usable[list(row_errors)] = False
        return ValidationResult(times, usable, filtered, row_errors)

    def rejecting(self, rows: Mask, reason: str) -> Self:
        """Rejects some of the usable rows."""
        errors = self.row_errors | dict.fromkeys(np.flatnonzero(rows).tolist(), reason)
        errors, kept = dict(sorted(errors.items())), self._only(~rows[self.usable])
        return replace(self, usable=self.usable & ~rows, row_errors=errors, **kept)

    def widened(self, rows: Rows, times: Times) -> Self:
        """From the result for some rows to that for the batch, whose other rows are filtered."""
        usable, filtered = np.zeros(len(times), np.bool_), np.ones(len(times), np.bool_)
        usable[rows], filtered[rows] = self.usable, self.filtered
        errors = {int(rows[row]): reason for row, reason in self.row_errors.items()}
        return replace(self, times=times, usable=usable, filtered=filtered, row_errors=errors)

    def _only(self, kept: Mask) -> dict[str, Any]:
        """The attributes that have an item for each usable row, with only some of those."""
        return {}


@dataclass(frozen=True)
class ValidatedPredictions(ValidationResult):
    is_timed: bool  # by the records' own timestamps
    # These have an item for each usable row.
    events: Events
    join_ids: Ids  # empty if each record carries its own label
    ids: Ids  # empty unless repeats are told apart from the join
    digests: Any = None  # of each record's content, where that tells repeats

    def _only(self, kept: Mask) -> dict[str, Any]:
        ids = {name: getattr(self, name).where(kept) for name in ("join_ids", "ids")}
        return {"events": self.events.where(kept), **ids}


class PredictionValidator:
    def __init__(
        self,
        config: Config,
        timed: dict[str, Timed] | None = None,
        class_limit: ClassLimit | None = None,
        challenger_limit: ClassLimit | None = None,
        *,
        needs_times: bool = False,
    ) -> None:
        """The challenger has its own limit on classes, so that it cannot crowd the model out."""
        self._config = config
        self._fields = config.metric_fields()
        self._projection = Projection.of_predictions(config)
        self._features, self._operands = FeatureReader(config), OperandReader(config)
        self._template = config.new_metrics(bins=2)
        self._class_limit = class_limit or ClassLimit(())
        self._challenger_limit = challenger_limit or ClassLimit(())
        self._has_warned_of_challenger = False
        self._needs_times = needs_times or bool(config.fields.timestamp)
        self._warned: set[str] = set()
        self._timed = {} if timed is None else timed  # by source
        self._path_advice = _path_advice(self._template.task, self._fields)
        # A y_pred that nobody named can quietly overrule what the user did name.
        overruled = config.threshold is not None or config.fields.y_score not in (None, "y_score")
        self._may_overrule = config.fields.y_pred is None and (
            overruled if self._template.task.has_positive_class else bool(config.fields.y_score)
        )

    def validate(self, batch: Batch) -> ValidatedPredictions:
        row_errors = dict(batch.decode_errors)
        wanted = fields.rows_matching(batch, self._config.predictions.where)
        times = self._times(batch, wanted, row_errors)
        if (rows := unfiltered(batch, wanted)) is None:
            return self._validate(batch, wanted, times, row_errors)
        own = batch.take(rows), wanted[rows], times[rows], renumbered(row_errors, rows)
        return self._validate(*own).widened(rows, times)

    def _validate(
        self, batch: Batch, wanted: Mask, times: Times, row_errors: RowErrors
    ) -> ValidatedPredictions:
        config = self._config
        id_columns = self._ids(batch, wanted, row_errors)
        raw = self._columns(batch, row_errors)
        checked = self._template.read_columns(raw, row_errors, as_records=True)
        if self._path_advice:
            row_errors |= {
                row: reason + self._path_advice
                for row, reason in row_errors.items()
                if reason.startswith(_OF_SPLIT_LISTS)
            }
        segments, crossed = read_segments(
            config, lambda x: batch.read(fields.coded_column, x, {}), row_errors
        )
        # A prediction that waits for its label will need its classes later.
        counted = Validated(checked.columns) if config.labels else checked
        within_limit = partial(self._class_limit.refusals, self._template.task, counted)
        result = ValidationResult.of(batch, wanted, times, row_errors, within_limit)
        features = self._features.read(batch)
        if self._features.has_prediction:
            prediction = FieldValues(*self._template.task.prediction(checked.columns))
            features = {PREDICTION: prediction, **features}
        challenger = self._challenger(batch, raw, checked, result.usable)
        events = Events(times, *checked, segments, features, challenger)
        events.operands = self._operands.read(batch, result.usable)
        if config.keeps_samples:
            events.crossed = crossed
            events.identities = Identities(self._example_ids(batch, *id_columns), times)
        join_ids, ids = (column.where(result.usable) for column in id_columns)
        return ValidatedPredictions(
            **vars(result),
            is_timed=self._needs_times or self._timed.get(batch.source) is True,
            events=events.where(result.usable),
            join_ids=join_ids,
            ids=ids,
        )

    def _challenger(
        self, batch: Batch, columns: Mapping[str, Any], champion: Validated, usable: Mask
    ) -> Validated | None:
        if not (field := self._config.fields.challenger):
            return None
        outputs = self._matrix(batch, field) or batch.column(field)
        row_errors: RowErrors = {}
        events = read_challenger(self._template, columns, champion, outputs, batch, row_errors)
        assert events.labelled is not None
        row_errors |= self._challenger_limit.refusals(self._template.task, events, usable)
        events.labelled[list(row_errors)] = False
        wrong = (
            row for row, why in row_errors.items() if usable[row] and not why.endswith("missing")
        )
        if not self._has_warned_of_challenger and (row := next(wrong, None)) is not None:
            self._has_warned_of_challenger = True
            log.warning(
                "The comparison leaves out %s, for its %s: %s",
                batch.place(row),
                shown(field),
                row_errors[row],
            )
        return events

    def _ids(self, batch: Batch, wanted: Mask, row_errors: RowErrors) -> tuple[Ids, Ids]:
        config, id_fields = self._config, tuple(self._config.id_fields())
        on = tuple(config.labels.on if config.labels else [])
        join_ids = batch.read(read_ids, on or id_fields, row_errors) if config.labels else NO_IDS
        if not (config.drops_repeats or (on and id_fields)):
            return join_ids, NO_IDS
        if config.labels and config.fields.id:
            return join_ids, batch.read(read_ids, id_fields, row_errors)
        lacking: RowErrors = {}
        ids = batch.read(read_ids, id_fields, lacking)
        if wanted[list(lacking)].any():
            self._warn_once(_NO_ID.format(" or ".join(map(shown, id_fields))))
        return join_ids, ids

    def _example_ids(self, batch: Batch, join_ids: Ids, ids: Ids) -> Ids:
        if not (ids and join_ids):
            return ids or join_ids or batch.read(read_any_ids, tuple(self._config.id_fields()), {})
        return ids.replacing(~ids.is_filled, join_ids[~ids.is_filled])

    def _columns(self, batch: Batch, row_errors: RowErrors) -> dict[str, Any]:
        task = self._template.task
        columns: dict[str, Any] = {}
        for role, field in self._fields.items():
            if role == "y_true" and self._config.labels:
                if _has_values(fields.column_of(batch, field, as_coded)):
                    self._warn_once(_OWN_LABELS)
                columns[role] = fields.absent(batch)
            elif matrix := self._matrix(batch, field):
                columns[role] = matrix
            elif field in batch.columns or role not in task.outputs or len(task.outputs) == 1:
                columns[role] = fields.column_for(task.roles[role], batch, field, row_errors)
        if "y_score" in columns:
            columns["y_score"] = plain_scores(
                self._template, columns["y_score"], columns["y_true"], row_errors
            )
        if self._may_overrule and _has_values(columns.get("y_pred")):
            if task.has_positive_class:
                self._warn_once(_OVERRULED)
            elif "y_score" in columns:
                columns["y_pred"] = fields.unless_scored(columns["y_pred"], columns["y_score"])
        return columns

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    def _matrix(self, batch: Batch, field: str) -> Matrix | None:
        if field in batch.columns or field not in self._projection.spread:
            return None
        spread = spread_over(field, batch.columns, self._projection.taken)
        columns = [as_numbers(batch.columns[name], batch.format_options.decimal) for name in spread]
        return Matrix(list(spread.values()), columns) if spread else None

    def _times(self, batch: Batch, wanted: Mask, row_errors: RowErrors) -> Times:
        if not self._config.window:
            return np.zeros(batch.size, np.int64)
        refused: RowErrors = {}
        times = batch.read(fields.event_times, self._config.time_field(), refused)
        lacking = times == NO_TIME
        lacking[list(refused)] = False
        if not self._has_times(batch, lacking[wanted]):
            times = np.where(lacking, fields.arrival_times(batch), times)
        elif (lacking := lacking & wanted).any():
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
        counts = self._timed.get(batch.source, (0, 0))
        if isinstance(counts, bool) or not len(lacking):
            return counts is True
        is_first = not any(counts)
        untimed = counts[1] + int(lacking.sum())
        timed = counts[0] + int((~lacking).sum())
        # A stray record or two must not turn all the others into rejects.
        has_times = timed >= untimed and (is_first or timed >= _FEWEST_TIMED)
        self._timed[batch.source] = has_times or (timed, untimed)
        if is_first and not has_times:
            log.info("%s has no field 'timestamp', so records are timed by arrival", batch.source)
        elif has_times and not is_first:
            log.warning(
                "%s has timestamps after all. Records without one are rejected from now on; "
                "%d were timed by arrival.",
                *(batch.source, counts[1]),
            )
        return has_times


def unfiltered(batch: Batch, wanted: Mask) -> Rows | None:
    """The rows that are to be validated, or None for all. There is always one."""
    kept = wanted.copy()
    kept[:1] = kept[list(batch.decode_errors)] = True
    return None if kept.all() else np.flatnonzero(kept)


def _path_advice(task: Task, fields: Mapping[str, str]) -> str:
    """For a ranking named as items[*].sku, which splits its list into rows."""
    start, star, end = fields.get("y_pred", "").rpartition("[*]")
    if not (star and task.roles["y_pred"].has_items):
        return ""
    return f". [*] makes a row of each item: for one list, write {shown(start + ITEMS + end)}"


def _has_values(column: Any) -> bool:
    return isinstance(column, Coded) and not all(map(is_missing, column.distinct))
