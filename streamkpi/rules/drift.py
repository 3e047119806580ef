"""A rule that compares a loss, the prediction or a feature with its own baseline."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from streamkpi.alerts.drift_state import (
    TOLERANCE,
    BaselineSeries,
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
from streamkpi.query.reader import PaneReader
from streamkpi.rules.causes import CauseFinder
from streamkpi.rules.fitting import Watched, read_series
from streamkpi.rules.learning import Learning, LearningRule
from streamkpi.rules.rule import RuleRecord
from streamkpi.rules.window_rule import WindowRule
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.clock import EXPIRED_BEFORE
from streamkpi.state.windows import Window
from streamkpi.times import format_duration, format_time, parse_duration

_FITTED_AT_ONCE = 32
_SLOW = 24  # windows

log = logging.getLogger("streamkpi")


class _DriftSlice(msgspec.Struct, array_like=True):
    drift: DriftState
    baseline: Window
    windows: int  # in the baseline
    last: int  # the start of the last window that it had
    detector_since: int  # River's detector has been given the windows from here on


class _DriftRuleState(msgspec.Struct):
    """Both are by the key of each slice."""

    learning: dict[str, Learning] = {}
    slices: dict[str, _DriftSlice] = {}


class DriftRule(LearningRule[_DriftRuleState], WindowRule[_DriftRuleState]):
    STATE = _DriftRuleState

    def needs_from(self) -> int:
        starts = [each.windows[0] for each in self._state.learning.values()]
        if self.config.detector:
            oldest = self.cursor - 2 * self._baseline_length
            starts += [max(each.detector_since, oldest) for each in self._state.slices.values()]
        return min([self.cursor, *starts])

    def reads_from(self) -> int:
        return self.needs_from()

    def _unsettled(self) -> list[str]:
        return [key for key, each in self._state.slices.items() if each.drift.alert.state != "ok"]

    def _retire(self, key: str) -> None:
        self._state.slices[key].drift.reset()

    def _prepare(self) -> None:
        super()._prepare()
        config, window = self.config, self._windows.length
        self._tolerance = TOLERANCE if config.tolerance is None else config.tolerance
        every = config.false_alarm_every
        self._budget = (parse_duration(every) if every else default_budget(window)) / window
        self._recovery = recovery_time(window, self._baseline_length)
        self._detectors: dict[str, RiverDetector] = {}
        self._causes = CauseFinder(self._store, config, self._kinds, self._round)

    def _clear(self, time: int, closed_by: str) -> None:
        super()._clear(time, closed_by)
        self._detectors = {}

    def _settings(self) -> list[Any]:
        config, loss = self.config, self._loss and self._loss.name
        tuning = [loss, config.min_count, config.detector, config.options, self._tolerance]
        return [*super()._settings(), *tuning]

    def _adapt(self, stored: RuleRecord, fingerprint: list[Any]) -> bool:
        """If its baseline has expired, starting afresh could take an outage for normal."""
        old, was_drift = stored.fingerprint, "learning" in stored.state
        state = msgspec.convert(stored.state if was_drift else {}, self.STATE)
        starts = [each.baseline.start for each in state.slices.values()]
        if not starts or min(starts) >= self._store.state.get(EXPIRED_BEFORE):
            return False
        if old[:-1] != fingerprint[:-1]:
            log.warning(
                "The rule %s has changed, and its baseline's windows have expired. So it takes "
                "the oldest that are left for normal.",
                shown(self.config.name),
            )
            return False
        for each in state.slices.values():
            each.drift.tolerate(self._tolerance - old[-1])
        self._state = state
        return True

    def _evaluate_next(self, until: int) -> int:
        if not (window := self._next_window(until)):
            return until
        (start, panes), state = window, self._state
        samples = {which.key: each for which, pane in panes.items() if (each := self.sample(pane))}
        learnt = [
            key
            for key in sorted(samples.keys() - state.slices.keys())
            if self._has_learnt(state.learning.setdefault(key, Learning()), start)
        ]
        for at in range(0, len(learnt), _FITTED_AT_ONCE):
            self._fit(learnt[at : at + _FITTED_AT_ONCE], start)
        for key, learning in list(state.learning.items()):
            self._forget_stale(learning, start)
            if not learning.windows:
                del state.learning[key]
        self._forget_absent(start)
        limit = self._limit()
        for key in sorted(samples.keys() & state.slices.keys()):
            self._evaluate(key, samples[key], start, limit)
        return self._windows.end_of(start)

    def _forget_absent(self, start: int) -> None:
        """Values come and go, so past the limit, those that have been absent longest make room."""
        state, monitor = self._state, self._monitor
        if (excess := len(state.learning) + len(state.slices) - monitor.max_segment_values) > 0:
            lasts = {key: x.last for key, x in state.learning.items()}
            lasts |= {key: x.last for key, x in state.slices.items() if not x.drift.alert.opened}
            for key in sorted(lasts, key=lambda key: (lasts[key], key))[:excess]:
                if start - lasts[key] > monitor.absence_length:
                    state.learning.pop(key, None)
                    state.slices.pop(key, None)
                    self._detectors.pop(key, None)

    def _limit(self) -> float:
        """The evidence that opens an alert. Every CUSUM of the rule shares one budget."""
        risks = sum(each.drift.risks for each in self._state.slices.values())
        return math.log(self._budget * max(risks, 1))

    def _fit(self, keys: list[str], end: int) -> None:
        state = self._state
        slices = len(state.learning) + len(state.slices)
        found = self._series({key: state.learning.pop(key).windows[0] for key in keys}, end)
        for key in keys:
            series = found[self.field, key]
            starts, drift = series.starts, series.fit(self._tolerance, slices)
            span = self._windows.span(starts[0], starts[-1])
            state.slices[key] = _DriftSlice(drift, span, len(starts), end, starts[0])
            if not self.config.by:
                incidents = drift.incidents if self._loss else ()
                self._baselines.pin(self._owner, span, self._causes.selection, incidents)

    def _series(self, firsts: dict[str, int], end: int) -> dict[Watched, BaselineSeries]:
        """A pane holds every field, so it is read once for all the rules that learn alike."""
        terms = self.learning_terms()

        def read() -> dict[Watched, BaselineSeries]:
            drifts = (x for x in (self, *self._round.rules) if isinstance(x, DriftRule))
            samplers = {x.field: x.sample for x in drifts if x.learning_terms() == terms}
            return read_series(self._store, self._reader.selection, samplers, firsts, end)

        return self._round.once(("series", terms, tuple(firsts.items()), end), read)

    def learning_terms(self) -> tuple[object, ...]:
        return self._selected, self.cursor, self._loss, self._baseline_length, self.config.min_count

    def _evaluate(self, key: str, sample: Sample, start: int, limit: float) -> None:
        each, time = self._state.slices[key], self._time_of(start)
        drift, each.last = each.drift, start
        detected = self._detects(key, sample, start) if self.config.detector else None
        drift.update(sample, limit, detected)
        has_opened, resolved = drift.evaluate(time, self._recovery)
        if has_opened:
            self._open(key, time, *self._describe(drift), self._causes_of(key, start))
        elif resolved is not None:
            self._resolve(key, resolved)

    def _causes_of(self, key: str, start: int) -> list[Cause]:
        each, end = self._state.slices[key], self._windows.end_of(start)
        if self.config.by:
            events = each.drift.median_count * each.windows
            return self._causes.of_slice(self._slice(key), each.drift, events)
        causes, pin = self._causes, self._baselines.pin_of(self._owner)
        if not (causes.has_fields and pin):
            return []
        windows = each.drift.cusums[each.drift.strongest()].recent.windows
        first = self._store.panes.latest_starts(windows, end, self._kinds)[-1]
        baseline = self._round.once(
            ("baseline", pin.id or self._owner), lambda: self._baselines.load(pin, causes.selection)
        )
        return causes.of_drift(baseline, Window(first, end), each.drift)

    def _detects(self, key: str, sample: Sample, start: int) -> bool:
        """River's states cannot be stored, so one is rebuilt from the windows that it has seen."""
        each = self._state.slices[key]
        if (
            start - each.detector_since >= 2 * self._baseline_length
        ):  # so that a restart stays quick
            each.detector_since = start - self._baseline_length
            self._detectors.pop(key, None)
        if key not in self._detectors:
            detector = RiverDetector(self.config.detector or "", self.config.options or {})
            reader = PaneReader(self._store, replace(self._reader.selection, keys=[key]))
            for earlier, panes in reader.scan(Window(each.detector_since, start)):
                for seen in filter(None, map(self.sample, panes.values())):
                    detector.detects(seen, earlier)
            self._detectors[key] = detector
        if detected := self._detectors[key].detects(sample, start):
            each.detector_since = self._windows.end_of(start)
            del self._detectors[key]
        return detected

    def _describe(self, drift: DriftState) -> tuple[str, float]:
        cusum = drift.cusums[at := drift.strongest()]
        now, before = float(f"{cusum.recent.mean:.9g}"), cusum.limits.mean
        span = format_duration(cusum.recent.windows * self._windows.length)
        if self._loss:
            subject, write = f"The {self._loss.title}", figure
        else:
            watched, is_fall = drift.subject(at)
            now, before = (1 - now, 1 - before) if is_fall else (now, before)
            field = "the predictions" if self.config.drift == PREDICTION else self.config.drift
            subject, write = f"In {field}, the share of {watched}", percent
        comparison = f"{write(now)} over {span}, against {write(before)} in the baseline"
        return f"{subject} is {comparison}.", now

    def _statuses(self) -> Iterator[tuple[str, RuleStatus]]:
        for key, learning in self._state.learning.items():
            until = f"until {format_time(learning.ends)}"
            if learning.ends < self.cursor:
                lacking = max(self._fewest - len(learning.windows), 1)
                until = f"for {counted(lacking, 'more window')} with events"
            yield key, {"state": "learning", "detail": f"It learns its baseline {until}."}
        limit = self._limit()
        for key, each in self._state.slices.items():
            yield key, self._status(each, limit)

    def _status(self, each: _DriftSlice, limit: float) -> RuleStatus:
        drift, state = each.drift, each.drift.alert.state
        cusum = drift.cusums[drift.strongest()]
        detail, value = self._describe(drift)
        if state == "firing" and drift.alert.turned is not None:
            detail += f" It resolves once that has lasted {format_duration(self._recovery)}."
        elif state == "ok" and cusum.evidence >= limit / 2 and not self.config.detector:
            state = "pending"
        elif self._loss:
            detail += f" Its alert line is {figure(cusum.limits.alert)}."
        if self.cursor - each.last > self._recovery:
            state = "firing" if state == "firing" else "no data"
            detail = f"It has had no events since {format_time(self._windows.end_of(each.last))}."
        return {
            "state": state,
            "value": value,
            "detail": detail,
            "evidence": min(cusum.evidence / limit, 1),
            "baseline": self._baseline_status(each),
            "notes": list(self._caveats(each, limit)),
        }

    def _baseline_status(self, each: _DriftSlice) -> dict[str, Any]:
        cusums = each.drift.cusums
        limits = cusums[0].limits
        figures = {"mean": limits.mean, "clear": limits.clear, "alert": limits.alert}
        return {
            **each.baseline.to_json(),
            "window_count": each.windows,
            **(figures if self._loss else {}),
            "damping": max(cusum.limits.damping for cusum in cusums),
            "incidents": [self._windows.span(*span).to_json() for span in each.drift.incidents],
        }

    def _caveats(self, each: _DriftSlice, limit: float) -> Iterator[str]:
        if self._baseline_length < ADVISED_WINDOWS * self._windows.length:
            yield (
                f"has a baseline of fewer than {ADVISED_WINDOWS} windows, "
                "so it may alert falsely more often than its budget"
            )
        if each.drift.incidents:
            yield "took part of its baseline for an incident, and left that out"
        if self._loss and not self.config.by and not self.config.detector:
            windows = each.drift.windows_to_see_doubling(limit)
            if windows > _SLOW:
                pace = f"about {windows:,.0f} windows" if windows < math.inf else "for ever"
                yield f"would take {pace} to hear a doubled loss: errors are few, or vary widely"
