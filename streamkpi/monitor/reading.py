"""Reads a batch's columns, and sorts its rows into usable, rejected and filtered."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.metrics.base import Events
from streamkpi.metrics.class_rows import Matrix
from streamkpi.metrics.columns import Coded, Faults, read_distinct
from streamkpi.metrics.values import class_name, is_missing, missing
from streamkpi.monitor.class_limit import ClassLimit
from streamkpi.monitor.columns import as_coded, as_compound, as_numbers, read_times
from streamkpi.monitor.config import Config
from streamkpi.monitor.segments import read_segment
from streamkpi.monitor.source import Batch
from streamkpi.monitor.spread import spread_over
from streamkpi.monitor.times import EARLIEST, LATEST, NO_TIME, Times, now

log = logging.getLogger("streamkpi")

_FEWEST_TIMED = 10

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Reading:
    """Arrays with an entry for every row of the batch."""

    events: Events
    times: Times  # NO_TIME where unknown, and 0 where there are no windows
    segments: dict[str, Coded]
    usable: Mask
    filtered: Mask
    faults: Faults


class Reader:
    def __init__(self, config: Config, timed: dict[str, Any], *, needs_times: bool) -> None:
        self._config = config
        self._fields = config.metric_fields()
        self._template = config.new_metrics(bins=2)
        self._class_limit = ClassLimit()
        self._needs_times = needs_times or bool(config.fields.timestamp)
        # By source: True once it has timestamps, and until then the counts with and without.
        self.timed = timed
        # A y_pred that nobody named can quietly overrule what the user did name.
        overruled = config.threshold is not None or config.fields.y_score not in (None, "y_score")
        self._should_warn = config.task == "binary" and overruled and config.fields.y_pred is None

    def read(self, batch: Batch) -> Reading:
        faults = dict(batch.unreadable)
        readable = np.ones(batch.size, np.bool_)
        readable[list(faults)] = False
        wanted = readable & self._matches(batch)
        times = self._times(batch, wanted, faults)
        events = self._template._read_columns(self._columns(batch), faults, as_records=True)
        segments = {
            field: read_segment(field, _column(batch, field, as_coded), faults)
            for field in self._config.segments
        }
        filtered, usable = readable & ~wanted, wanted.copy()
        usable[list(faults)] = False
        faults |= self._class_limit.refusals(events, usable)
        faults = {row: faults[row] for row in sorted(faults) if not filtered[row]}
        usable[list(faults)] = False
        return Reading(events, times, segments, usable, filtered, faults)

    def _matches(self, batch: Batch) -> Mask:
        matches = np.ones(batch.size, np.bool_)
        for field, wanted in self._config.predictions.where.items():
            column = _column(batch, field, as_coded)
            names = read_distinct(column, _comparable, {}, None)
            matches &= np.array([name == _comparable(wanted) for name in names])[column.codes]
        return matches

    def _columns(self, batch: Batch) -> dict[str, Any]:
        kind = self._template
        readers = dict.fromkeys(kind._LABELS, as_coded) | dict.fromkeys(kind._COMPOUND, as_compound)
        columns: dict[str, Any] = {}
        for role, field in self._fields.items():
            if field not in batch.columns and (matrix := self._matrix(batch, field)):
                columns[role] = matrix
            elif (
                field in batch.columns
                or role not in kind._PREDICTIONS
                or len(kind._PREDICTIONS) == 1
            ):
                columns[role] = _column(batch, field, readers.get(role, as_numbers))
        predicted = columns.get("y_pred")
        if self._should_warn and isinstance(predicted, Coded):
            self._should_warn = all(map(is_missing, predicted.distinct))
            if not self._should_warn:
                log.warning(
                    "The records have a y_pred, which decides the predicted class in place of the "
                    'score and the threshold. To ignore it, set the field y_pred to "".'
                )
        return columns

    def _matrix(self, batch: Batch, field: str) -> Matrix | None:
        if field not in self._config.spread_fields():
            return None
        spread = spread_over(field, batch.columns, self._config.wanted_fields())
        columns = [as_numbers(batch.columns[name]) for name in spread]
        return Matrix(list(spread.values()), columns) if spread else None

    def _times(self, batch: Batch, wanted: Mask, faults: Faults) -> Times:
        if not self._config.window:
            return np.zeros(batch.size, np.int64)
        field = self._config.time_field()
        times = np.full(batch.size, NO_TIME)
        refused: Faults = {}
        if field and field in batch.columns:
            times = read_times(batch.columns[field], refused)
        lacking = times == NO_TIME
        lacking[list(refused)] = False
        if not self._has_times(batch, lacking[wanted]):
            arrival = np.full(batch.size, now()) if batch.arrival is None else batch.arrival
            known = (arrival >= EARLIEST) & (arrival < LATEST)
            times = np.where(lacking, np.where(known, arrival, now()), times)
        elif lacking.any():
            reason = str(missing("timestamp", None))
            refused |= dict.fromkeys(np.flatnonzero(lacking).tolist(), reason)
        for row, reason in refused.items():
            faults.setdefault(row, reason)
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


def _column(batch: Batch, field: str, convert: Callable[[Any], Any]) -> Any:
    if field in batch.columns:
        return convert(batch.columns[field])
    return Coded([None], np.zeros(batch.size, np.intp))


def _comparable(value: object) -> str | None:
    return None if value is None else class_name("where", value)
