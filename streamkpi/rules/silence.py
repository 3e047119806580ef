"""A rule for a stream that has stopped: by the wall clock now, and by timestamps in the past."""

from collections.abc import Iterator
from typing import Any

import msgspec

from streamkpi.alerts.activity import Stretch, with_times
from streamkpi.rules.rule import Rule, Status
from streamkpi.state.clock import are_credible
from streamkpi.state.panes import OVERALL
from streamkpi.times import (
    END_OF_TIME,
    NO_TIME,
    Times,
    format_time,
    now,
    parse_duration,
)


class _State(msgspec.Struct):
    heard_at: int = msgspec.field(default_factory=now)  # by the wall clock
    stretches: list[Stretch] = []  # the last, and any whose gap a backlog may yet fill
    opened: int | None = None
    known_before: int = NO_TIME  # a gap that began before this has had its alert


class SilenceRule(Rule[_State]):
    _STATE = _State

    def needs_from(self) -> int:
        return END_OF_TIME

    def hear(self, times: Times) -> None:
        state = self._state
        if state.opened is not None:
            lasted = max(now() - state.heard_at - self._pause, 0)
            self._book.resolve(self.keys.name, OVERALL, state.opened + lasted)
        state.heard_at, state.opened, self._is_unsaved = now(), None, True
        if len(times := times[are_credible(times, now()) & (times >= self.cursor)]):
            state.stretches = with_times(state.stretches, times, self._pause)

    def listen(self, *, is_listening: bool) -> None:
        state = self._state
        # After a restart, the events of the time between are first to be read.
        since = state.heard_at if is_listening else max(state.heard_at, self._started_at)
        if state.opened is not None or now() - since < self._pause:
            return
        last = state.stretches[-1][1] if state.stretches else state.heard_at
        state.opened, state.known_before, self._is_unsaved = last + self._pause, last + 1, True
        self._open(OVERALL, state.opened, self._summary(last), None, [])

    def _prepare(self) -> None:
        self._pause = parse_duration(self.keys.silence or "")
        self._started_at = now()

    def _meaning(self) -> list[Any]:
        return ["silence"]

    def _read_next(self, until: int) -> int:
        state = self._state
        while len(state.stretches) > 1 and state.stretches[1][0] < until:
            last, first = state.stretches.pop(0)[1], state.stretches[0][0]
            if last >= state.known_before and first - last > self._pause:
                self._book.record(self.keys, last + self._pause, first, self._summary(last))
        return until

    def _summary(self, last: int) -> str:
        return f"No usable prediction came for {self.keys.silence} after {format_time(last)}."

    def _statuses(self) -> Iterator[tuple[str, Status]]:
        state = self._state
        if state.opened is not None:
            yield OVERALL, {"state": "firing", "detail": self._summary(state.opened - self._pause)}
        elif state.stretches:
            last = format_time(state.stretches[-1][1])
            yield OVERALL, {"state": "ok", "detail": f"The latest prediction is from {last}."}
