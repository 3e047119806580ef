"""A rule for a stream that has stopped: by the wall clock now, and by timestamps in the past."""

from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.alerts.sessions import Session, with_times
from streamkpi.config.format_options import zone_named
from streamkpi.rules.registry import new_alert
from streamkpi.rules.rule import Rule
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.windows import OVERALL
from streamkpi.times import (
    END_OF_TIME,
    NO_TIME,
    Times,
    are_credible,
    in_words,
    now,
    parse_duration,
)


class _SilenceRuleState(msgspec.Struct):
    last_seen_at: int = msgspec.field(default_factory=now)  # by the wall clock
    sessions: list[Session] = []  # the last, and any whose gap a backlog may yet fill
    opened: int | None = None
    known_before: int = NO_TIME  # a gap that began before this has had its alert


class SilenceRule(Rule[_SilenceRuleState]):
    STATE = _SilenceRuleState

    def needs_from(self) -> int:
        return END_OF_TIME

    def on_predictions(self, times: Times) -> None:
        state = self._state
        if state.opened is not None:
            lasted = max(now() - state.last_seen_at - self._pause, 0)
            self._registry.resolve(self._identity(OVERALL.key), state.opened + lasted)
        state.last_seen_at, state.opened, self._is_unsaved = now(), None, True
        if len(times := times[are_credible(times, now()) & (times >= self.cursor)]):
            state.sessions = with_times(state.sessions, times, self._pause)

    def check_wall_clock(self, *, is_listening: bool) -> None:
        state = self._state
        # After a restart, the events of the time between are first to be read.
        since = state.last_seen_at if is_listening else max(state.last_seen_at, self._started_at)
        if state.opened is not None or now() - since < self._pause:
            return
        last = state.sessions[-1][1] if state.sessions else state.last_seen_at
        state.opened, state.known_before, self._is_unsaved = last + self._pause, last + 1, True
        self._open(OVERALL.key, state.opened, self._summary(last))

    def _prepare(self) -> None:
        self._pause = parse_duration(self.config.silence or "")
        self._started_at = now()

    def _settings(self) -> list[Any]:
        return ["silence"]

    def _evaluate_next(self, until: int) -> int:
        state = self._state
        while len(state.sessions) > 1 and state.sessions[1][0] < until:
            last, first = state.sessions.pop(0)[1], state.sessions[0][0]
            if last >= state.known_before and first - last > self._pause:
                about = self._monitor, self.config, OVERALL
                self._registry.end(
                    new_alert(*about, last + self._pause, self._summary(last)), first
                )
        return until

    def _in_words(self, time: int) -> str:
        return in_words(time, zone_named(self._monitor.shown_zone))

    def _summary(self, last: int) -> str:
        return f"No usable prediction came for {self.config.silence} after {self._in_words(last)}."

    def _statuses(self) -> Iterator[tuple[str, RuleStatus]]:
        state = self._state
        if state.opened is not None:
            detail = self._summary(state.opened - self._pause)
            yield OVERALL.key, {"state": "firing", "detail": detail}
        elif state.sessions:
            last = self._in_words(state.sessions[-1][1])
            yield OVERALL.key, {"state": "ok", "detail": f"The latest prediction is from {last}."}
