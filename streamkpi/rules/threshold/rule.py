"""A rule that compares a metric, over a trailing span, with fixed limits."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.alerts.alert_state import AlertState
from streamkpi.analysis.causes.sentences import figure
from streamkpi.config.format_options import zone_named
from streamkpi.config.rules import ADVISED_WINDOWS
from streamkpi.errors import counted
from streamkpi.query.reader import PaneReader
from streamkpi.rules.causes import CauseFinder
from streamkpi.rules.threshold.measures import measure_for
from streamkpi.rules.threshold.skew import SkewGuard
from streamkpi.rules.threshold.trailing import TrailingSpan
from streamkpi.rules.window_rule import WindowRule
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.clock import EXPIRED_BEFORE
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Window
from streamkpi.store.pane_table import Selection
from streamkpi.times import NO_TIME, format_duration, in_words, parse_duration


class _ThresholdSlice(msgspec.Struct, array_like=True):
    first: int  # the start of its first window
    alert: AlertState = msgspec.field(default_factory=AlertState)
    value: float | None = None
    count: int = 0
    is_cut_short: bool = False
    is_retired: bool = False  # it has had no events for long, though the span still holds some
    lacks: str | None = None  # what the rule has yet to learn


class _ThresholdRuleState(msgspec.Struct):
    slices: dict[str, _ThresholdSlice] = {}
    busy_before: int = NO_TIME  # from here on, a window without records changes nothing


class ThresholdRule(WindowRule[_ThresholdRuleState]):
    STATE = _ThresholdRuleState

    @property
    def needs_no_labels(self) -> bool:
        return self._measure.needs_no_labels

    @property
    def is_count(self) -> bool:
        return self._measure.is_count

    @property
    def needs_whole_windows(self) -> bool:
        """Whether a window that is cut short could set it off."""
        return self.is_count or (self._measure.is_total and self.config.below is not None)

    def restart(self, since: int, time: int, closed_by: str) -> None:
        super().restart(since, time, closed_by)
        self._prepare()  # what it has cached may be of another baseline

    def needs_from(self) -> int:
        return max(self._windows.before(self.cursor, self._span + self._looks_back), NO_TIME)

    def reads_from(self) -> int:
        return max(self._windows.before(self.cursor, self._span), NO_TIME)

    def _unsettled(self) -> list[str]:
        if not self._fewest:  # it judges that very absence
            return []
        return [key for key, each in self._state.slices.items() if each.alert.state != "ok"]

    def _retire(self, key: str) -> None:
        each = self._state.slices[key]
        each.alert, each.value, each.is_retired = AlertState(), None, True
        self._state.busy_before = max(self._state.busy_before, self.cursor + 1)

    def _prepare(self) -> None:
        config, window = self.config, self._windows.length
        self._measure = measure = measure_for(config, self._store, self._baselines)
        count = self._windows.count_in(parse_duration(config.over)) if config.over else 1
        self._span = count * window
        self._lasting = parse_duration(config.lasting) if config.lasting else 0
        # A trailing figure crosses its limit slowly, and several times. That is one episode.
        self._recovery = max(self._lasting, count // 4 * window)
        selection = Selection([self._segment], measure.components, measure.kinds or self._kinds)
        self._reader = PaneReader(self._store, selection)
        self._trailing = TrailingSpan(self._reader, self._store.schema, count)
        mix = None if measure.is_total or measure.needs_no_labels else self._label_mix
        self._guard = mix and SkewGuard(config, self._store, mix, self._reader, measure)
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
        return [self.config.metric, self.config.by, *self.config.watched, *self._measure.settings]

    def _evaluate_next(self, until: int) -> int:
        state, start = self._state, self._reader.first_start(Window(self.cursor, until))
        if self.cursor < state.busy_before:
            has_records, start = start == self.cursor, self.cursor
        elif not (has_records := start is not None):
            return until
        assert start is not None
        end = self._windows.end_of(start)
        if has_records:
            state.busy_before = (
                end + self._span + self._recovery + self._windows.length + self._windows.slack
            )
        panes = {which.key: pane for which, pane in self._trailing.ending_at(end).items()}
        state.slices |= {key: _ThresholdSlice(start) for key in panes if key not in state.slices}
        span = Window(self._windows.before(end, self._span), end)
        has_expired = span.start < self._store.state.get(EXPIRED_BEFORE)
        if any(each.is_retired for each in state.slices.values()):
            for which in self._reader.at(start):
                state.slices[which.key].is_retired = False
        lacks = self._measure.lacks(span)
        for key, each in list(state.slices.items()):
            each.lacks = lacks
            if lacks and each.alert.opened is not None:
                self._alerts.resolve(self._identity(key), self._time_of(start), "a new baseline")
                each.alert = AlertState()
            pane = panes.get(key)
            each.value, each.count = (None, 0) if lacks else self._read(pane, span)
            each.is_cut_short = has_expired or self._is_cut_short(each, pane, span)
            each.value = None if each.is_cut_short or each.is_retired else each.value
            if self._guard and pane and each.value is not None and each.alert.opened is None:
                each.lacks = self._guard.objection(self._slice(key), pane, span, each.value)
                each.value = None if each.lacks else each.value
            if each.value is not None:
                self._evaluate(key, each, each.value, start)
            # A sum of no events is 0 for ever, which only `below` has a use for.
            is_idle = each.value is None or not self.needs_whole_windows
            if is_idle and key not in panes and self._segment and each.alert.state == "ok":
                del state.slices[key]
        return end

    def _is_cut_short(self, each: _ThresholdSlice, pane: Pane | None, span: Window) -> bool:
        if not self._measure.is_total:
            return self._measure.needs_whole_span and span.start < each.first
        # The first window may have begun late. A part of a total can only be too high.
        is_whole = span.start > each.first or not self.needs_whole_windows
        is_whole &= not (pane and self._measure.is_partial(pane))
        above = math.inf if self.config.above is None else self.config.above
        return not (is_whole or (each.value is not None and each.value > above))

    @property
    def _fewest(self) -> int:
        """The events that it needs. Without any, a total is 0."""
        return max(self.config.min_count or 0, 0 if self._measure.is_total else 1)

    def _read(self, pane: Pane | None, span: Window) -> tuple[float | None, int]:
        """The figure, if there is one, and the events behind it."""
        nothing = 0, 0 if self._measure.is_total else math.nan
        count, value = self._measure.read(pane, span) if pane else nothing
        if self.is_count:
            return count, count
        if count < self._fewest or math.isnan(value):
            return None, count
        # The order of a sum moves its last digits, and must not move an alert.
        return float(f"{min(max(value, -1e300), 1e300):.10g}"), count

    def _evaluate(self, key: str, each: _ThresholdSlice, value: float, start: int) -> None:
        time, end = self._time_of(start), self._windows.end_of(start)
        windows = self._windows
        if self.config.limit_passed(value):
            if each.alert.breach(time, self._at_least(self._lasting)):
                lasted = self._lasting // windows.length * windows.length
                first = windows.before(end, self._span + lasted)
                earliest = windows.before(end, self._span + self._looks_back)
                spans = Window(earliest, first), Window(first, end)
                is_fall = self.config.below is not None and value < self.config.below
                causes = self._causes.between(*spans, self._slice(key), is_fall=is_fall)
                summary, fields = self._sentence(each), self.config.watched
                self._open(key, time, summary, value=value, causes=causes, fields=fields)
        elif (resolved := each.alert.recover(time, self._at_least(self._recovery))) is not None:
            self._resolve(key, resolved)

    def _at_least(self, duration: int) -> int:
        """Two days are two windows, even if one of them has 23 hours."""
        return max(duration - self._windows.slack, min(duration, 1))

    def _sentence(self, each: _ThresholdSlice) -> str:
        span, subject = self._windows.format(self._span), self._measure.subject
        events = counted(each.count, "event")
        if each.value is not None:
            behind = "" if self.is_count else f" ({events})"
            passed = self.config.limit_passed(each.value)
            sentence = f"{subject} is {figure(each.value)} over {span}{behind}"
            return f"{sentence}, {passed}." if passed else f"{sentence}."
        if each.lacks:
            return each.lacks
        if each.is_retired:
            return f"It has had no events for {format_duration(self._monitor.absence_length)}."
        if self.is_count or each.is_cut_short:
            return f"Its first whole span of {span} is not over."
        if each.count < (least := self._fewest):
            return f"The last {span} had {events}, and it needs {least:,}."
        return f"{subject} is undefined over the last {span} ({events})."

    def _statuses(self) -> Iterator[tuple[str, RuleStatus]]:
        for key, each in self._state.slices.items():
            state, detail = each.alert.state, self._sentence(each)
            if state == "ok" and each.value is None:
                state = "learning" if each.lacks else "no data"
            elif (opened := each.alert.opened) is not None:
                since = in_words(opened, zone_named(self._monitor.shown_zone))
                detail = f"Firing since {since}. {detail}"
                if each.alert.turned is not None:
                    detail += (
                        f" It resolves once that has lasted {format_duration(self._recovery)}."
                    )
            yield key, {"state": state, "value": each.value, "detail": detail}
