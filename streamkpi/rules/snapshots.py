"""A rule's earlier states, from which it reads its windows again when late records come."""

from typing import Any, NamedTuple, Self

import msgspec

from streamkpi.state.alerts import Alert
from streamkpi.state.checkpoint import Delta, MapState, ValueState
from streamkpi.state.clock import EXPIRED_BEFORE
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, parse_duration


class Snapshot(msgspec.Struct):
    record: Any
    firing: list[Alert]


class SnapshotMark(NamedTuple):
    cursor: int
    reads_from: int  # it is of no use once this window has expired


class Snapshots:
    """The older they are, the further apart. So there are few, and none is far from a window."""

    def __init__(self, store: Store, rule: str, marks: list[SnapshotMark]) -> None:
        self._store, self._state = store, MapState[Any](f"snapshot {rule}", Snapshot)
        self.marks = list(marks)  # the oldest first
        self._stored = {mark.cursor for mark in marks}
        self._unsaved: dict[int, Snapshot] = {}
        retention = store.config.retention
        self._widest = parse_duration(retention) // 8 if retention else END_OF_TIME

    def is_due(self, cursor: int, until: int) -> bool:
        """In a backlog, only those are taken that would still be kept at its end."""
        gap = max(min((until - cursor) // 2, self._widest), 1)
        return not self.marks or cursor - self.marks[-1].cursor >= gap

    def add(self, mark: SnapshotMark, snapshot: Snapshot) -> None:
        self._unsaved[mark.cursor] = snapshot
        marks = [*self._usable(), mark]
        for at in range(len(marks) - 2, 0, -1):
            older, newer = marks[at - 1].cursor, marks[at + 1].cursor
            if newer - older <= min(mark.cursor - newer, self._widest):
                del marks[at]
        self.marks = marks

    def before(self, start: int) -> tuple[Snapshot, list[SnapshotMark]] | None:
        """The last one that has not read this window, or else the first, and the marks up to it."""
        if not (usable := self._usable()):
            return None
        marks = [mark for mark in usable if mark.cursor <= start] or usable[:1]
        cursor = marks[-1].cursor
        stored = ValueState(self._state, str(cursor), None)
        return self._unsaved.get(cursor) or self._store.state.get(stored), marks

    def take_over(self, other: Self) -> None:
        """The other's replace these, but for old ones that have been dropped here meanwhile."""
        kept = {mark.cursor for mark in self.marks} | other._unsaved.keys()
        self._unsaved |= other._unsaved
        self.marks = [mark for mark in other.marks if mark.cursor in kept]

    def stage(self, delta: Delta) -> None:
        kept = {mark.cursor for mark in self.marks}
        for cursor in (self._stored - kept) | (kept & self._unsaved.keys()):
            delta.put(self._state, str(cursor), self._unsaved[cursor] if cursor in kept else None)
        self._stored, self._unsaved = kept, {}

    def _usable(self) -> list[SnapshotMark]:
        expired_before = self._store.state.get(EXPIRED_BEFORE)
        return [mark for mark in self.marks if mark.reads_from >= expired_before]
