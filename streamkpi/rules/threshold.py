"""A rule that holds a metric, over a trailing span, against limits."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.alerts.alert_state import AlertState
from streamkpi.analysis.sentences import figure
from streamkpi.config.rules import ADVISED_WINDOWS, COVERAGE, REJECTED
from streamkpi.errors import counted
from streamkpi.rules.causes import Causes
from streamkpi.rules.rule import Rule, Status
from streamkpi.rules.trailing import TrailingSpan, Windows
from streamkpi.state.panes import OVERALL, Extra, Kind, Pane
from streamkpi.times import NO_TIME, format_duration, parse_duration

# The profiles in the rules' own panes.
FATES = "fates"
PREDICTED_IN = "predicted in"  # for each first label, the number of its prediction's window

_SUBJECTS = {COVERAGE: "The share of predictions with a label", REJECTED: "The share of rejects"}


class _Slice(msgspec.Struct, array_like=True):
    first: int  # the start of its first window
    life: AlertState = msgspec.field(default_factory=AlertState)
    reading: float | None = None
    count: int = 0
    is_cut_short: bool = False


class _State(msgspec.Struct):
    slices: dict[str, _Slice] = {}
    busy_before: int = NO_TIME  # from here on, a window without records changes nothing


class ThresholdRule(Rule[_State]):
    _STATE = _State

    @property
    def judges_absence(self) -> bool:
        return self._metric in ("count", COVERAGE, REJECTED)

    def needs_from(self) -> int:
        return max(self.cursor - self._span - self._looks_back, NO_TIME)

    def _prepare(self) -> None:
        keys, window = self.keys, self._window
        self._metric = keys.metric or ""
        count = -(-parse_duration(keys.over) // window) if keys.over else 1
        self._span = count * window
        self._lasting = parse_duration(keys.lasting) if keys.lasting else 0
        # A trailing figure crosses its limit slowly, and several times. That is one episode.
        self._recovery = max(self._lasting, count // 4 * window)
        self._counts_labels = self._metric == COVERAGE and self.timeline == "labels"
        kinds = [Kind.FOR_RULES] if self._metric == REJECTED else self._kinds()
        kinds += [Kind.FINAL] * self._counts_labels
        extras = Extra.PROFILES if self._counts_labels or self._metric == REJECTED else Extra.NONE
        self._windows = Windows(self._store, self._field, kinds, extras)
        self._trailing = TrailingSpan(self._windows, count)
        self._causes = Causes(self._store, keys, self._kinds())
        self._looks_back = self._how_far_back() if self._causes.are_possible else 0

    def _how_far_back(self) -> int:
        """Before its span, for causes. It must not keep a window from expiring."""
        config, window = self._config, self._window
        wanted = self._lasting + max(self._span, ADVISED_WINDOWS * window)
        if config.retention:
            lag = self._time_of(0) + config.grace_length
            wanted = min(wanted, parse_duration(config.retention) - self._span - lag)
        return max(wanted, 0) // window * window

    def _meaning(self) -> list[Any]:
        return [self.keys.metric, self.keys.by]

    def _read_next(self, until: int) -> int:
        state, start = self._state, self._windows.first(self.cursor, until)
        if self.cursor < state.busy_before:
            has_records, start = start == self.cursor, self.cursor
        elif not (has_records := start is not None):
            return until
        assert start is not None
        end = start + self._window
        if has_records:
            state.busy_before = end + self._span + self._recovery + self._window
        panes = self._trailing.ending_at(end)
        state.slices |= {value: _Slice(start) for value in panes if value not in state.slices}
        has_expired = end - self._span < self._store.expired_before()
        for value, each in list(state.slices.items()):
            each.reading, each.count = self._measure(panes.get(value), each, end)
            # Coverage starts at 0 and climbs, for as long as labels take to come.
            each.is_cut_short = has_expired or (
                self._counts_labels and end - self._span < each.first
            )
            each.reading = None if each.is_cut_short else each.reading
            if each.reading is not None:
                self._judge(value, each, each.reading, start)
            elif value not in panes and value != OVERALL and each.life.state == "ok":
                del state.slices[value]
        return end

    def _measure(self, pane: Pane | None, of: _Slice, end: int) -> tuple[float | None, int]:
        """The figure, if there is one to judge, and the events behind it."""
        if self._metric == "count":
            count = int(pane.metrics.get("count")) if pane else 0
            # The first window may have begun late, so it is in no span that is judged.
            is_whole = end - self._span > of.first
            is_above = self.keys.above is not None and count > self.keys.above
            return count if is_whole or is_above else None, count
        if pane is None:
            return None, 0
        count, reading = self._figure(pane, end)
        if count < max(self.keys.min_count or 0, 1) or math.isnan(reading):
            return None, count
        # The order of a sum moves its last digits, and must not move an alert.
        return float(f"{min(max(reading, -1e300), 1e300):.10g}"), count

    def _figure(self, pane: Pane, end: int) -> tuple[int, float]:
        if self._metric == REJECTED:
            fates = pane.profile(FATES).categories
            return fates.total(), fates[REJECTED] / max(fates.total(), 1)
        labelled = pane.metrics.get("count")
        if self._metric != COVERAGE:
            return int(labelled), pane.metrics.get(self._metric)
        if self._counts_labels:
            windows = pane.profile(PREDICTED_IN).numbers()
            labelled = windows.count - windows.up_to([(end - self._span) // self._window - 0.5])[0]
        return pane.predictions, min(labelled / max(pane.predictions, 1), 1)

    def _judge(self, value: str, each: _Slice, reading: float, start: int) -> None:
        time, end = self._time_of(start), start + self._window
        if self._limit_passed(reading):
            if each.life.breach(time, self._lasting):
                first = end - self._span - self._lasting // self._window * self._window
                earlier = end - self._span - self._looks_back, first
                is_fall = self.keys.below is not None and reading < self.keys.below
                causes = self._causes.of_threshold(earlier, (first, end), value, is_fall=is_fall)
                self._open(value, time, self._sentence(each), reading, causes)
        elif (resolved := each.life.recover(time, self._recovery)) is not None:
            self._resolve(value, resolved)

    def _limit_passed(self, reading: float) -> str | None:
        below, above = self.keys.below, self.keys.above
        if below is not None and reading < below:
            return f"below {below:.10g}"
        return f"above {above:.10g}" if above is not None and reading > above else None

    def _sentence(self, each: _Slice) -> str:
        span, subject = format_duration(self._span), _SUBJECTS.get(self._metric, self._metric)
        events = counted(each.count, "event")
        if each.reading is not None:
            behind = "" if self._metric == "count" else f" ({events})"
            passed = self._limit_passed(each.reading)
            sentence = f"{subject} is {figure(each.reading)} over {span}{behind}"
            return f"{sentence}, {passed}." if passed else f"{sentence}."
        if self._metric == "count" or each.is_cut_short:
            return f"Its first whole span of {span} is not over."
        if each.count < (least := max(self.keys.min_count or 0, 1)):
            return f"The last {span} had {events}, and it needs {least:,}."
        return f"{subject} is undefined over the last {span} ({events})."

    def _statuses(self) -> Iterator[tuple[str, Status]]:
        for value, each in self._state.slices.items():
            state, detail = each.life.state, self._sentence(each)
            if state == "ok" and each.reading is None:
                state = "no data"
            elif state == "firing" and each.life.turned is not None:
                detail += f" It resolves once that has lasted {format_duration(self._recovery)}."
            yield value, {"state": state, "value": each.reading, "detail": detail}
