"""What every rule has: a place on its timeline, a state that is saved, and alerts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from streamkpi.analysis.causes import Cause
from streamkpi.config.rules import RuleConfig
from streamkpi.rules.registry import Book
from streamkpi.state.panes import OVERALL, Changes, Kind
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

RULE, STATUS = "rule", "rule status"

State = TypeVar("State", bound=msgspec.Struct)
Status = dict[str, Any]


class Place(msgspec.Struct):
    meaning: list[Any]  # the settings that its state depends on
    cursor: int = NO_TIME  # it has read the windows that start before this
    origin: int = NO_TIME  # and began here
    run: int = 0
    recorded_before: int = NO_TIME  # by an earlier run


class Rule(ABC, Generic[State]):
    _KIND: ClassVar[str] = RULE
    _STATE: type[State]

    def __init__(self, keys: RuleConfig, store: Store, book: Book, stored: Any) -> None:
        self.keys, self.timeline = keys, keys.timeline(store.config)
        self._store, self._config, self._book = store, store.config, book
        self._window = store.config.window_length or 1
        self._field = keys.by or OVERALL
        self._prepare()
        meaning = msgspec.json.decode(msgspec.json.encode([self.timeline, *self._meaning()]))
        self._place, self._state = Place(meaning), self._STATE()
        self._is_unsaved = True
        if stored:
            self._place = msgspec.convert(stored["place"], Place)
            if self._place.meaning == meaning:
                self._state = msgspec.convert(stored["state"], self._STATE)
            elif not self._adapt(stored, meaning):
                self.restart(self._place.origin, self.cursor, "a change to the rule")
            self._place.meaning = meaning

    @property
    def cursor(self) -> int:
        return self._place.cursor

    @property
    def judges_absence(self) -> bool:
        """Whether it has something to say of windows that hold no label."""
        return False

    def step(self, until: int) -> bool:
        """Reads one more of the windows that start before `until`. False if none is left."""
        if self.cursor >= until:
            return False
        self._place.cursor, self._is_unsaved = self._read_next(until), True
        return True

    def restart(self, since: int, time: int, closed_by: str) -> None:
        """Closes its alerts at `time`, and begins afresh with the windows from `since` on."""
        self._close_alerts(time, closed_by)
        old = self._place
        self._place = Place(old.meaning, since, since, old.run + 1, old.cursor)
        self._state, self._is_unsaved = self._STATE(), True

    def stage(self, changes: Changes) -> None:
        if self._is_unsaved:
            saved = msgspec.to_builtins({"place": self._place, "state": self._state})
            changes.progress[self._KIND, self.keys.name] = saved
            self._stage_status(changes)
            self._is_unsaved = False

    def needs_from(self) -> int:
        """The start of the first window that it may yet read."""
        return self.cursor

    def _adapt(self, stored: Any, meaning: list[Any]) -> bool:
        """Takes over the state that other settings made. False if it must start afresh."""
        return False

    def _stage_status(self, changes: Changes) -> None:
        changes.progress[STATUS, self.keys.name] = [
            {"segment": {self._field: value} if self._field and value else {}} | status
            for value, status in sorted(self._statuses(), key=lambda item: item[0])
        ] or [{"segment": {}, "state": "no data", "detail": "It has read no window yet."}]

    def _close_alerts(self, time: int, closed_by: str) -> None:
        self._book.close_all(self.keys.name, time, closed_by)

    def _kinds(self) -> list[Kind]:
        if self.timeline == "mature":
            return [Kind.FINAL, Kind.LATE]
        return [Kind.FOR_RULES if self.timeline == "labels" else Kind.FINAL]

    def _time_of(self, start: int) -> int:
        """When a window's verdict holds: at its end, or else once it is mature."""
        wait = self._config.wait_length if self.timeline == "mature" else None
        return start + self._window + (wait or 0)

    def _open(
        self, value: str, time: int, summary: str, reading: float | None, causes: list[Cause]
    ) -> None:
        self._book.open(self.keys, value, time, summary, reading, self._place.run, causes)

    def _resolve(self, value: str, time: int) -> None:
        is_known = time < self._time_of(self._place.recorded_before)
        (self._book.withdraw if is_known else self._book.resolve)(self.keys.name, value, time)

    @abstractmethod
    def _prepare(self) -> None:
        """Works out what the keys mean."""

    @abstractmethod
    def _meaning(self) -> list[Any]: ...

    @abstractmethod
    def _read_next(self, until: int) -> int:
        """Returns the new cursor."""

    @abstractmethod
    def _statuses(self) -> Iterator[tuple[str, Status]]: ...
