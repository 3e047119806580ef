"""A rule that evaluates window after window, and does so again where late records change them.

It reads them again from an earlier snapshot, in a copy of itself, so that the present is watched
meanwhile. Once the copy has caught up, its state and its alerts replace the rule's. So they come
out the same in whatever order the records came.
"""

from abc import abstractmethod
from copy import deepcopy
from typing import Self

import msgspec

from streamkpi.config.patterns import is_pattern
from streamkpi.config.rules import RuleConfig
from streamkpi.query.reader import PaneReader
from streamkpi.rules.revision import AlertDraft
from streamkpi.rules.rule import Rule, RuleContext, RuleRecord, S
from streamkpi.rules.snapshots import Snapshot, SnapshotMark, Snapshots
from streamkpi.state.alerts import Alert
from streamkpi.state.checkpoint import Delta
from streamkpi.state.windows import Window
from streamkpi.times import DAY, END_OF_TIME, format_duration

_OLDEST_NEWS = 7 * DAY  # a backfill of anything older pages nobody


class WindowRule(Rule[S]):
    _reader: PaneReader

    def __init__(self, config: RuleConfig, context: RuleContext, stored: RuleRecord | None) -> None:
        self._snapshots = Snapshots(context.store, config.name, stored.snapshots if stored else [])
        self._copy: WindowRule[S] | None = None
        self._copied = Snapshot(None, [])
        super().__init__(config, context, stored)
        settings = repr(msgspec.structs.replace(config, severity=None))
        settings += repr(self._monitor.features) if any(map(is_pattern, config.watched)) else ""
        if self._record.snapshots_of != settings:  # new limits must not rewrite the past
            self._snapshots.marks, self._record.snapshots_of = [], settings

    @property
    def rereads_from(self) -> int:
        """The start of the first window that it is about to read again."""
        return self._copy.reads_from() if self._copy else END_OF_TIME

    def step(self, until: int) -> bool:
        if (first := self.cursor) >= until:
            return False
        if not self._monitor.is_report and self._snapshots.is_due(first, until):
            self._record.state = self._state
            firing = deepcopy(self._alerts.firing(self.config.name))
            snapshot = Snapshot(msgspec.to_builtins(self._record), firing)
            self._snapshots.add(SnapshotMark(first, self.reads_from()), snapshot)
        super().step(until)
        if self._segment:
            self._retire_absent(Window(first, self.cursor))
        return True

    def rereader(self) -> "WindowRule[S] | None":
        """The copy of it that reads windows again. One is made if any has changed."""
        record = self._record
        if self._copy is None and record.late_from < self.cursor:
            self._copy = self._copy_before(record.late_from)
            if self._copy is None:
                record.late_from, self._is_unsaved = END_OF_TIME, True
        return self._copy

    def reread(self, until: int, closed_before: int) -> bool:
        """Has its `rereader` evaluate one more window. False if there is nothing to do."""
        if self._copy is None:
            return False
        if self._copy.cursor < min(self.cursor, closed_before):
            return self._copy.step(until)
        self._take_over(self._copy)
        return True

    def note_caught_up(self) -> None:
        if not self._record.has_caught_up and self._record.late_from == END_OF_TIME:
            self._record.has_caught_up = self._is_unsaved = True

    def rewind(self, start: int) -> None:
        if self._snapshots.marks and self._snapshots.marks[0].cursor <= start:
            self.note_change(start)

    def restart(self, since: int, time: int, closed_by: str) -> None:
        settings = self._record.snapshots_of
        super().restart(since, time, closed_by)
        self._snapshots.marks, self._record.snapshots_of, self._copy = [], settings, None

    def stage(self, delta: Delta) -> None:
        kinds = self._reader.selection.kinds
        starts = [key.start for key in delta.panes if key.kind in kinds]
        starts += delta.finalised if self.timeline == "mature" else ()
        self.note_change(min(starts, default=END_OF_TIME))
        self._record.snapshots = self._snapshots.marks
        self._snapshots.stage(delta)
        super().stage(delta)

    def note_change(self, start: int) -> None:
        if start < min(self.cursor, self._record.late_from):
            self._record.late_from, self._is_unsaved = start, True
        if self._copy:
            self._copy.note_change(start)

    def _copy_before(self, start: int) -> "WindowRule[S] | None":
        if not (found := self._snapshots.before(start)):
            return None
        self._copied, marks = found
        record = msgspec.convert(self._copied.record, RuleRecord)
        record.snapshots, record.late_from = marks, END_OF_TIME
        record.snapshots_of = self._record.snapshots_of
        draft = AlertDraft(deepcopy(self._copied.firing))
        return type(self)(self.config, self._context._replace(draft=draft), record)

    def _take_over(self, copy: Self) -> None:
        old, draft = self._record, copy._alerts
        assert isinstance(draft, AlertDraft)
        first = self._time_of(self._copied.record["cursor"])
        inherited = {alert.id for alert in self._copied.firing}

        def is_replaced(alert: Alert) -> bool:
            is_later = alert.run == old.run and alert.opened >= first
            return alert.name == self.config.name and (is_later or alert.id in inherited)

        news_since = self._time_of(self.cursor) - _OLDEST_NEWS if old.has_caught_up else END_OF_TIME
        self._registry.revise(is_replaced, draft.alerts, news_since)
        self._record, self._state = copy._record, copy._state
        self._snapshots.take_over(copy._snapshots)
        self._record.has_caught_up = old.has_caught_up
        self._copy, self._is_unsaved = None, True
        self._prepare()  # what it has cached of the windows is out of date

    def _retire_absent(self, span: Window) -> None:
        """Closes the alerts of the slices that have had no events for long, while others have."""
        record, length = self._record, self._monitor.absence_length
        unsettled = self._unsettled()
        since = {key: record.absent_since[key] for key in unsettled if key in record.absent_since}
        fresh = {key: span.end for key in unsettled if key not in since}
        windows = self._store.panes.keys_by_window(span, self._segment) if since else {}
        for start, keys in windows.items():
            has_resumed = start - record.last_flow >= length
            record.last_flow = end = self._windows.end_of(start)
            for key in list(since):
                since[key] = end if key in keys else start if has_resumed else since[key]
                if end - since[key] >= length:
                    del since[key]
                    self._close_absent(key, self._time_of(start))
        record.absent_since = since | fresh
        if fresh and not since:
            record.last_flow = span.end

    def _close_absent(self, key: str, time: int) -> None:
        name, length = self.config.name, format_duration(self._monitor.absence_length)
        for alert in self._alerts.firing(name):
            if alert.firing_key.slice == key:
                self._alerts.resolve(
                    alert.firing_key, time, f"{length} without events for this value"
                )
        self._retire(key)

    @abstractmethod
    def reads_from(self) -> int:
        """The start of the first window that its next evaluation depends on."""

    @abstractmethod
    def _unsettled(self) -> list[str]:
        """The keys of the slices that are pending or firing, and that an absence would settle."""

    @abstractmethod
    def _retire(self, key: str) -> None:
        """Forgets that a slice was pending or firing."""
