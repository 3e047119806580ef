"""A rule that compares a metric, over a trailing span, with fixed limits."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.alerts.alert_state import AlertState
from streamkpi.analysis.sentences import figure
from streamkpi.config.rules import ADVISED_WINDOWS, COVERAGE, REJECTED
from streamkpi.errors import counted
from streamkpi.query.reader import PaneReader
from streamkpi.rules.causes import CauseFinder
from streamkpi.rules.trailing import TrailingSpan
from streamkpi.rules.window_rule import WindowRule
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.clock import EXPIRED_BEFORE
from streamkpi.state.panes import (
    FOR_RULES_ONLY,
    METRICS,
    PREDICTION_WINDOW,
    RECORD_OUTCOME,
    Pane,
    PaneKind,
)
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.times import NO_TIME, format_duration, parse_duration

_SUBJECTS = {COVERAGE: "The share of predictions with a label", REJECTED: "The share of rejects"}


class _ThresholdSlice(msgspec.Struct, array_like=True):
    first: int  # the start of its first window
    alert: AlertState = msgspec.field(default_factory=AlertState)
    value: float | None = None
    count: int = 0
    is_cut_short: bool = False
    is_retired: bool = False  # it has had no events for long, though the span still holds some


class _ThresholdRuleState(msgspec.Struct):
    slices: dict[str, _ThresholdSlice] = {}
    busy_before: int = NO_TIME  # from here on, a window without records changes nothing


class ThresholdRule(WindowRule[_ThresholdRuleState]):
    STATE = _ThresholdRuleState

    @property
    def needs_no_labels(self) -> bool:
        return self._metric in ("count", COVERAGE, REJECTED)

    def needs_from(self) -> int:
        return max(self.cursor - self._span - self._looks_back, NO_TIME)

    def reads_from(self) -> int:
        return max(self.cursor - self._span, NO_TIME)

    def _unsettled(self) -> list[str]:
        if self._metric == "count":  # its alerts are about that very absence
            return []
        return [key for key, each in self._state.slices.items() if each.alert.state != "ok"]

    def _retire(self, key: str) -> None:
        each = self._state.slices[key]
        each.alert, each.value, each.is_retired = AlertState(), None, True
        self._state.busy_before = max(self._state.busy_before, self.cursor + 1)

    def _prepare(self) -> None:
        config, window = self.config, self._windows.length
        self._metric = config.metric or ""
        count = self._windows.count_in(parse_duration(config.over)) if config.over else 1
        self._span = count * window
        self._lasting = parse_duration(config.lasting) if config.lasting else 0
        # A trailing figure crosses its limit slowly, and several times. That is one episode.
        self._recovery = max(self._lasting, count // 4 * window)
        self._counts_labels = self._metric == COVERAGE and self.timeline == "labels"
        kinds, components = self._kinds, [METRICS]
        if self._metric == REJECTED:
            kinds = [PaneKind.FOR_RULES]
            components.append(FOR_RULES_ONLY)
        elif self._counts_labels:
            kinds = [PaneKind.FOR_RULES, PaneKind.FINAL]
            components.append(FOR_RULES_ONLY)
        self._reader = PaneReader(self._store, Selection([self._segment], components, kinds))
        self._trailing = TrailingSpan(self._reader, self._store.schema, count)
        self._causes = CauseFinder(self._store, config, self._kinds, self._round)
        self._looks_back = self._how_far_back() if self._causes.has_fields else 0

    def _how_far_back(self) -> int:
        """How long before its span the rule reads for causes. That never holds up retention."""
        config, window = self._monitor, self._windows.length
        wanted = self._lasting + max(self._span, ADVISED_WINDOWS * window)
        if config.retention:
            lag = self._time_of(0) + config.grace_length
            wanted = min(wanted, parse_duration(config.retention) - self._span - lag)
        return max(wanted, 0) // window * window

    def _settings(self) -> list[Any]:
        return [self.config.metric, self.config.by]

    def _evaluate_next(self, until: int) -> int:
        state, start = self._state, self._reader.first_start(Window(self.cursor, until))
        if self.cursor < state.busy_before:
            has_records, start = start == self.cursor, self.cursor
        elif not (has_records := start is not None):
            return until
        assert start is not None
        end = self._windows.end_of(start)
        if has_records:
            state.busy_before = end + self._span + self._recovery + self._windows.length
        panes = {which.key: pane for which, pane in self._trailing.ending_at(end).items()}
        state.slices |= {key: _ThresholdSlice(start) for key in panes if key not in state.slices}
        has_expired = end - self._span < self._store.state.get(EXPIRED_BEFORE)
        if any(each.is_retired for each in state.slices.values()):
            for which in self._reader.at(start):
                state.slices[which.key].is_retired = False
        for key, each in list(state.slices.items()):
            each.value, each.count = self._measure(panes.get(key), each, end)
            # Coverage starts at 0 and climbs, for as long as labels take to come.
            each.is_cut_short = has_expired or (
                self._counts_labels and end - self._span < each.first
            )
            each.value = None if each.is_cut_short or each.is_retired else each.value
            if each.value is not None:
                self._evaluate(key, each, each.value, start)
            elif key not in panes and self._segment and each.alert.state == "ok":
                del state.slices[key]
        return end

    def _measure(
        self, pane: Pane | None, of: _ThresholdSlice, end: int
    ) -> tuple[float | None, int]:
        """The figure, if there is one to evaluate, and the events behind it."""
        if self._metric == "count":
            count = pane.labelled if pane else 0
            # The first window may have begun late, so it is in no span that is evaluated.
            is_whole = end - self._span > of.first
            is_above = self.config.above is not None and count > self.config.above
            return count if is_whole or is_above else None, count
        if pane is None:
            return None, 0
        count, value = self._figure(pane, end)
        if count < max(self.config.min_count or 0, 1) or math.isnan(value):
            return None, count
        # The order of a sum moves its last digits, and must not move an alert.
        return float(f"{min(max(value, -1e300), 1e300):.10g}"), count

    def _figure(self, pane: Pane, end: int) -> tuple[int, float]:
        if self._metric == REJECTED:
            outcomes = pane.distribution(RECORD_OUTCOME)
            count = int(outcomes.total_weight())
            return count, outcomes.weight_of(REJECTED) / max(count, 1)
        labelled = pane.metrics.get("count")
        if self._metric != COVERAGE:
            return int(labelled), pane.metrics.get(self._metric)
        if self._counts_labels:
            first = self._windows.number_of(end - self._span)
            labelled = pane.distribution(PREDICTION_WINDOW).weights_between([first - 0.5])[1]
        return pane.predictions, min(labelled / max(pane.predictions, 1), 1)

    def _evaluate(self, key: str, each: _ThresholdSlice, value: float, start: int) -> None:
        time, end = self._time_of(start), self._windows.end_of(start)
        if self._limit_passed(value):
            if each.alert.breach(time, self._lasting):
                first = (
                    end - self._span - self._lasting // self._windows.length * self._windows.length
                )
                spans = Window(end - self._span - self._looks_back, first), Window(first, end)
                is_fall = self.config.below is not None and value < self.config.below
                causes = self._causes.of_threshold(*spans, self._slice(key), is_fall=is_fall)
                self._open(key, time, self._sentence(each), value, causes)
        elif (resolved := each.alert.recover(time, self._recovery)) is not None:
            self._resolve(key, resolved)

    def _limit_passed(self, value: float) -> str | None:
        below, above = self.config.below, self.config.above
        if below is not None and value < below:
            return f"below {below:.10g}"
        return f"above {above:.10g}" if above is not None and value > above else None

    def _sentence(self, each: _ThresholdSlice) -> str:
        span, subject = format_duration(self._span), _SUBJECTS.get(self._metric, self._metric)
        events = counted(each.count, "event")
        if each.value is not None:
            behind = "" if self._metric == "count" else f" ({events})"
            passed = self._limit_passed(each.value)
            sentence = f"{subject} is {figure(each.value)} over {span}{behind}"
            return f"{sentence}, {passed}." if passed else f"{sentence}."
        if each.is_retired:
            return f"It has had no events for {format_duration(self._monitor.absence_length)}."
        if self._metric == "count" or each.is_cut_short:
            return f"Its first whole span of {span} is not over."
        if each.count < (least := max(self.config.min_count or 0, 1)):
            return f"The last {span} had {events}, and it needs {least:,}."
        return f"{subject} is undefined over the last {span} ({events})."

    def _statuses(self) -> Iterator[tuple[str, RuleStatus]]:
        for key, each in self._state.slices.items():
            state, detail = each.alert.state, self._sentence(each)
            if state == "ok" and each.value is None:
                state = "no data"
            elif state == "firing" and each.alert.turned is not None:
                detail += f" It resolves once that has lasted {format_duration(self._recovery)}."
            yield key, {"state": state, "value": each.value, "detail": detail}
