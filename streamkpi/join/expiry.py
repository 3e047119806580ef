"""The join's work between checkpoints: it folds matches into panes, and ends each window's wait.

A window ends in three steps, and a crash after any of them costs nothing:
1. Its rows leave the index, and those without a label take the default. It is now mature.
2. The rest of its matches are folded into its draft panes.
3. The drafts become final, and its rows are deleted.
"""

from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import NamedTuple

from streamkpi.join.matching import Join
from streamkpi.join.pending import Cohort
from streamkpi.join.rows import MOST_AT_ONCE
from streamkpi.state.feeds import Backlog, Feed
from streamkpi.state.panes import Changes
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, now

# A pane's delta is far larger than a match, so a few matches are left for readers to fold.
_FEWEST_FOLDED = 512
_MOST_COHORTS = 256


class _Mark(NamedTuple):
    """How things stood at an instant. It applies once the sources are read up to that instant."""

    taken_at: int
    event_time: int
    rows: dict[int, int]  # of each cohort whose wait was over, by start


class Upkeep:
    def __init__(self, store: Store, join: Join, feeds: Collection[Feed]) -> None:
        """`feeds` are those that are open at any time."""
        self._feeds = feeds
        self._config = config = store.config
        self._join, self._cohorts = join, join.cohorts
        self._default = config.label_of("default")
        self._mark: _Mark | None = None
        times = store.progress("time")
        self.backlog = Backlog(config, times.get("label lag"))
        self.due_before: int = times.get("due", NO_TIME)
        self.mature_before: int = times.get("mature", NO_TIME)

    def labels_reached(self, time: int, changes: Changes) -> None:
        """Until there is a label, they stand at the first prediction's time."""
        self.backlog.labels_reached(time)
        changes.progress["time", "label lag"] = self.backlog.label_lag

    def advance(self, event_time: int | None, changes: Changes) -> None:
        """Finds the rows whose wait is over."""
        if event_time is None or self._config.wait_length is None:
            return
        self._apply_mark(changes)
        if not self._mark:
            self._mark = _Mark(now(), event_time, self._rows_before(self._open_from(event_time)))
            self._apply_mark(changes)

    def end_every_wait(self, changes: Changes) -> None:
        self._make_due(END_OF_TIME, self._rows_before(END_OF_TIME), changes)

    def expire(self, changes: Changes) -> bool:
        """Takes some windows one step further, if any is due. All else must have been saved."""
        due = [cohort for cohort in self._cohorts.by_start.values() if cohort.due]
        due.sort(key=attrgetter("start"))
        needed = self._join.verdicts.first_cohort
        if sweeping := [cohort for cohort in due if cohort.swept < cohort.due]:
            self._sweep(_some(sweeping, lambda cohort: cohort.due - cohort.swept), changes)
        elif ending := [each for each in due if each.swept == each.rows and each.start < needed]:
            self._end(_some(ending, attrgetter("unfolded")), changes)
        else:
            return False
        self._note_maturity(changes)
        return True

    def fold(self, changes: Changes) -> bool:
        """Folds the longest runs of matches, if any is worth it. All else must have been saved."""
        cohorts = self._cohorts.by_start.values()
        worthwhile = [cohort for cohort in cohorts if cohort.unfolded >= _FEWEST_FOLDED]
        worthwhile.sort(key=attrgetter("unfolded"), reverse=True)
        chosen = _some(worthwhile, attrgetter("unfolded"))
        self._join.format.fold_next(self._cohorts, chosen, changes.drafts)
        return bool(chosen)

    def _open_from(self, time: int) -> int:
        """The start of the first window whose wait is not over."""
        return int(self._config.start_of(time - (self._config.wait_length or 0)))

    def _rows_before(self, end: int) -> dict[int, int]:
        return {start: each.end for start, each in self._cohorts.by_start.items() if start < end}

    def _apply_mark(self, changes: Changes) -> None:
        if (mark := self._mark) and self.backlog.is_read_up_to(mark.taken_at, self._feeds):
            reached = min(mark.event_time, self.backlog.label_time(self._feeds))
            self._make_due(self._open_from(reached), mark.rows, changes)
            self._mark = None

    def _make_due(self, end: int, rows: dict[int, int], changes: Changes) -> None:
        for start, count in rows.items():
            if start < end and (cohort := self._cohorts.by_start.get(start)):
                cohort.due = count
                self._cohorts.changed(cohort)
        if end > self.due_before:
            changes.progress["time", "due"] = self.due_before = end
        self._note_maturity(changes)

    def _note_maturity(self, changes: Changes) -> None:
        unswept = (each.start for each in self._cohorts.by_start.values() if each.swept < each.due)
        if (end := min([self.due_before, *unswept])) > self.mature_before:
            changes.progress["time", "mature"] = self.mature_before = end

    def _sweep(self, cohorts: list[Cohort], changes: Changes) -> None:
        rows = [row for each in cohorts for row in self._cohorts.take_unswept(each, MOST_AT_ONCE)]
        unlabelled = self._join.release(rows)
        changes.outcomes["expired" if self._default is None else "labelled"] += len(unlabelled)
        for row in unlabelled if self._default is not None else ():
            cohort = self._cohorts.of_row(row)
            self._cohorts.add_match(cohort, row, self._default)
            changes.tallies[cohort.start, "defaulted"] += 1

    def _end(self, cohorts: list[Cohort], changes: Changes) -> None:
        self._join.format.fold_next(self._cohorts, cohorts, changes.drafts)
        for cohort in cohorts:
            if not cohort.unfolded:
                changes.finished.add(cohort.start)
                self._cohorts.remove(cohort)
                if self._mark:  # a late prediction may open another cohort there
                    self._mark.rows.pop(cohort.start, None)


def _some(cohorts: Iterable[Cohort], work: Callable[[Cohort], int]) -> list[Cohort]:
    """As many of the first as make a short step."""
    chosen: list[Cohort] = []
    total = 0
    for cohort in cohorts:
        if total >= MOST_AT_ONCE or len(chosen) == _MOST_COHORTS:
            break
        chosen.append(cohort)
        total += work(cohort)
    return chosen
