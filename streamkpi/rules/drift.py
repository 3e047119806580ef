"""A rule that holds a loss, the prediction or a feature against its own baseline."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.alerts.drift_state import (
    TOLERANCE,
    DriftState,
    Sample,
    default_budget,
    recovery_time,
)
from streamkpi.alerts.river_detectors import RiverDetector
from streamkpi.analysis.causes import Cause
from streamkpi.analysis.sentences import figure, percent
from streamkpi.config.rules import ADVISED_WINDOWS, PREDICTION
from streamkpi.errors import counted, shown
from streamkpi.metrics.task import TASKS
from streamkpi.rules.causes import REFERENCE, Causes, Reference, stored_reference
from streamkpi.rules.learning import Learner, Learning
from streamkpi.rules.rule import Status
from streamkpi.state.panes import Changes
from streamkpi.times import format_duration, format_span, format_time, parse_duration

_FITTED_AT_ONCE = 32
_SLOW = 24  # windows

log = logging.getLogger("streamkpi")


class _Slice(msgspec.Struct, array_like=True):
    gauge: DriftState
    baseline: tuple[int, int]
    windows: int  # in the baseline
    last: int  # the start of the last window that it had
    detector_since: int  # River's has been given the windows from here on


class _State(msgspec.Struct):
    learning: dict[str, Learning] = {}
    slices: dict[str, _Slice] = {}


class DriftRule(Learner[_State]):
    _STATE = _State

    def restart(self, since: int, time: int, closed_by: str) -> None:
        super().restart(since, time, closed_by)
        self._detectors: dict[str, RiverDetector] = {}
        self._reference: Reference | None = None
        self._is_reference_unsaved = True

    def stage(self, changes: Changes) -> None:
        super().stage(changes)
        if self._is_reference_unsaved:
            changes.progress[REFERENCE, self.keys.name] = msgspec.to_builtins(self._reference)
            self._is_reference_unsaved = False

    def needs_from(self) -> int:
        starts = [each.windows[0] for each in self._state.learning.values()]
        if self.keys.detector:
            oldest = self.cursor - 2 * self._baseline
            starts += [max(each.detector_since, oldest) for each in self._state.slices.values()]
        return min([self.cursor, *starts])

    def _prepare(self) -> None:
        super()._prepare()
        keys, window = self.keys, self._window
        self._tolerance = TOLERANCE if keys.tolerance is None else keys.tolerance
        every = keys.false_alarm_every
        self._budget = (parse_duration(every) if every else default_budget(window)) / window
        self._recovery = recovery_time(window, self._baseline)
        self._detectors = {}
        self._causes = Causes(self._store, keys, self._kinds())
        self._reference = stored_reference(self._store, keys.name)
        self._is_reference_unsaved = False

    def _meaning(self) -> list[Any]:
        keys = self.keys
        tuning = [self._loss, keys.min_count, keys.detector, keys.options, self._tolerance]
        return [*super()._meaning(), *tuning]

    def _adapt(self, stored: Any, meaning: list[Any]) -> bool:
        """Where its baseline has expired, starting afresh could take an outage for normal."""
        old = self._place.meaning
        was_drift = "learning" in stored.get("state", ())
        state = msgspec.convert(stored["state"], _State) if was_drift else _State()
        starts = [each.baseline[0] for each in state.slices.values()]
        if not starts or min(starts) >= self._store.expired_before():
            return False
        if old[:-1] != meaning[:-1]:
            log.warning(
                "The rule %s has changed, and its baseline's windows have expired. So it takes "
                "the oldest that are left for normal.",
                shown(self.keys.name),
            )
            return False
        for each in state.slices.values():
            each.gauge.tolerate(self._tolerance - old[-1])
        self._state = state
        return True

    def _read_next(self, until: int) -> int:
        if (start := self._windows.first(self.cursor, until)) is None:
            return until
        state, panes = self._state, self._windows.at(start)
        samples = {value: each for value, pane in panes.items() if (each := self._sample(pane))}
        learnt = [
            value
            for value in sorted(samples.keys() - state.slices.keys())
            if self._has_learnt(state.learning.setdefault(value, Learning()), start)
        ]
        for at in range(0, len(learnt), _FITTED_AT_ONCE):
            self._fit(learnt[at : at + _FITTED_AT_ONCE], start)
        for value, learning in list(state.learning.items()):
            self._forget_stale(learning, start)
            if not learning.windows:
                del state.learning[value]
        limit = self._limit()
        for value in sorted(samples.keys() & state.slices.keys()):
            self._judge(value, samples[value], start, limit)
        return start + self._window

    def _limit(self) -> float:
        """The evidence that opens an alert. Every CUSUM of the rule shares one budget."""
        risks = sum(each.gauge.risks for each in self._state.slices.values())
        return math.log(self._budget * max(risks, 1))

    def _fit(self, values: list[str], end: int) -> None:
        state = self._state
        slices = len(state.learning) + len(state.slices)
        learnt = {value: state.learning.pop(value) for value in values}
        first = min(learning.windows[0] for learning in learnt.values())
        for value, samples in self._samples(first, end, values).items():
            starts = [start for start in samples if start >= learnt[value].windows[0]]
            gauge = DriftState.fit(starts, [samples[at] for at in starts], self._tolerance, slices)
            span = starts[0], starts[-1] + self._window
            state.slices[value] = _Slice(gauge, span, len(starts), end, starts[0])
            if not self.keys.by:
                self._reference = self._causes.reference(span, gauge)
                self._is_reference_unsaved = True

    def _judge(self, value: str, sample: Sample, start: int, limit: float) -> None:
        each, time = self._state.slices[value], self._time_of(start)
        gauge, each.last = each.gauge, start
        detected = self._detects(value, sample, start) if self.keys.detector else None
        gauge.update(sample, limit, detected)
        has_opened, resolved = gauge.judge(time, self._recovery)
        if has_opened:
            self._open(value, time, *self._reading(gauge), self._causes_of(value, start))
        elif resolved is not None:
            self._resolve(value, resolved)

    def _causes_of(self, value: str, start: int) -> list[Cause]:
        each, end = self._state.slices[value], start + self._window
        if self.keys.by:
            return self._causes.of_slice(value, each.gauge, each.gauge.usual_count * each.windows)
        if not (self._reference and self._causes.are_possible):
            return []
        windows = each.gauge.cusums[each.gauge.strongest()].recent.windows
        first = self._store.latest_starts(windows, end, self._kinds())[-1]
        return self._causes.of_drift(self._reference, (first, end), each.gauge)

    def _detects(self, value: str, sample: Sample, start: int) -> bool:
        """River's states cannot be stored, so one is rebuilt from the windows that it has seen."""
        each = self._state.slices[value]
        if start - each.detector_since >= 2 * self._baseline:  # so that a restart stays quick
            each.detector_since = start - self._baseline
            self._detectors.pop(value, None)
        if value not in self._detectors:
            detector = RiverDetector(self.keys.detector or "", self.keys.options or {})
            for earlier, seen in self._samples(each.detector_since, start, [value])[value].items():
                detector.detects(seen, earlier)
            self._detectors[value] = detector
        if detected := self._detectors[value].detects(sample, start):
            each.detector_since = start + self._window
            del self._detectors[value]
        return detected

    def _reading(self, gauge: DriftState) -> tuple[str, float]:
        cusum = gauge.cusums[at := gauge.strongest()]
        now, usual = float(f"{cusum.recent.mean:.9g}"), cusum.lines.mean
        span = format_duration(cusum.recent.windows * self._window)
        if self._loss:
            subject, write = f"The {TASKS[self._config.task].loss(self._loss).title}", figure
        else:
            cell, is_fall = gauge.subject(at)
            now, usual = (1 - now, 1 - usual) if is_fall else (now, usual)
            field = "the predictions" if self.keys.drift == PREDICTION else self.keys.drift
            subject, write = f"In {field}, the share of {cell}", percent
        return (
            f"{subject} is {write(now)} over {span}, against {write(usual)} in the baseline.",
            now,
        )

    def _statuses(self) -> Iterator[tuple[str, Status]]:
        for value, learning in self._state.learning.items():
            until = f"until {format_time(learning.ends)}"
            if learning.ends < self.cursor:
                lacking = max(self._fewest - len(learning.windows), 1)
                until = f"for {counted(lacking, 'more window')} with events"
            yield value, {"state": "learning", "detail": f"It learns its baseline {until}."}
        limit = self._limit()
        for value, each in self._state.slices.items():
            yield value, self._status(each, limit)

    def _status(self, each: _Slice, limit: float) -> Status:
        gauge, state = each.gauge, each.gauge.life.state
        cusum = gauge.cusums[gauge.strongest()]
        detail, reading = self._reading(gauge)
        if state == "firing" and gauge.life.turned is not None:
            detail += f" It resolves once that has lasted {format_duration(self._recovery)}."
        elif state == "ok" and cusum.evidence >= limit / 2 and not self.keys.detector:
            state = "pending"
        elif self._loss:
            detail += f" Its alert line is {figure(cusum.lines.alert)}."
        if self.cursor - each.last > self._recovery:
            state = "firing" if state == "firing" else "no data"
            detail = f"It has had no events since {format_time(each.last + self._window)}."
        return {
            "state": state,
            "value": reading,
            "detail": detail,
            "evidence": min(cusum.evidence / limit, 1),
            "baseline": self._baseline_status(each),
            "notes": list(self._doubts(each, limit)),
        }

    def _baseline_status(self, each: _Slice) -> dict[str, Any]:
        cusums = each.gauge.cusums
        lines = cusums[0].lines
        figures = {"mean": lines.mean, "clear": lines.clear, "alert": lines.alert}
        return {
            **format_span(*each.baseline),
            "window_count": each.windows,
            **(figures if self._loss else {}),
            "damping": max(cusum.lines.damping for cusum in cusums),
            "incidents": [
                format_span(first, last + self._window) for first, last in each.gauge.incidents
            ],
        }

    def _doubts(self, each: _Slice, limit: float) -> Iterator[str]:
        if self._baseline < ADVISED_WINDOWS * self._window:
            yield (
                f"has a baseline of fewer than {ADVISED_WINDOWS} windows, "
                "so it may alert falsely more often than its budget"
            )
        if each.gauge.incidents:
            yield "took part of its baseline for an incident, and left that out"
        if self._loss and not self.keys.by and not self.keys.detector:
            windows = each.gauge.windows_to_see_doubling(limit)
            if windows > _SLOW:
                pace = f"about {windows:,.0f} windows" if windows < math.inf else "for ever"
                yield f"would take {pace} to hear a doubled loss: errors are few, or vary widely"
