"""Tells a few bad records from a source that needs a setting, such as `date_order` or a registry.

An *odd* record is one that a setting would make readable, and a *run* is a series of them. They are
rejected once a usable record follows. Until then they are held, and the saved position stays before
them. So if a run grows long enough to stop the source, a restart with the setting reads them all.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from streamkpi.errors import counted
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.source import Batch, ReadRequest
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.times import now

LONGEST_RUN = 1000
# Nothing may follow for a long time, so this many of a run are rejected after a short wait.
_FEW, _SECONDS_TO_WAIT = 20, 5
_MOST_HELD_ROWS = 100_000  # with other models' records in between
_NOTHING_USABLE = -1  # saved in place of a count, until the source has given a usable record


@dataclass
class _Held:
    """One partition's records, from the first odd one on."""

    cause: Exception
    since: float = field(default_factory=time.monotonic)
    batches: list[Batch] = field(default_factory=list)
    odd: int = 0
    arrival: int = 0  # of the last odd one


class UnreadableRuns:
    """Screens the decoded batches of one read. It holds only those that can be rewound."""

    def __init__(
        self,
        request: ReadRequest,
        name: str = "",
        reconsider: Callable[[Batch], Batch] = lambda batch: batch,
        *,
        is_topic: bool = False,
    ) -> None:
        """`reconsider` gives held records a last chance before they are rejected."""
        self._reconsider = reconsider
        self._request, self._is_topic, self._key = request, is_topic, f"unreadable:{name}"
        self._is_one_off = request.config.is_report or bool(request.sample_projection)
        self._saved = request.positions.get(self._key, 0)
        self.rejected = max(self._saved, 0)  # of the current run
        self.has_usable = bool(request.positions) and self._saved != _NOTHING_USABLE
        self.cause: Exception | None = None  # of the run's first record
        self._held: dict[str, _Held] = {}
        self._held_rows = 0
        self._usable_at = 0  # the latest arrival of a usable record
        self._status = Batch()  # the latest that was passed on

    def screen(self, batch: Batch) -> Iterator[Batch]:
        if batch.size and batch.arrival is not None:
            latest = batch.arrival[self._usable_in(batch)].max(initial=self._usable_at)
            self._usable_at = min(int(latest), now())
        if self._request.accept_gap:
            self.rejected, self.has_usable = 0, True
        elif batch.size and (batch.fixable or self._held or self.rejected or not self.has_usable):
            yield from self._split(batch)
            return
        elif self._held and self._is_topic:
            batch = self._without_held_positions(batch)
        else:  # a file that was moved or copied, whose new position is past the held records
            yield from self._reject([name for name in self._held if name in batch.positions])
        yield self._passed(batch)

    def settle(self, *, has_ended: bool = False) -> Iterator[Batch]:
        """Decides on the records that nothing has followed."""
        held = self._held.values()
        if has_ended and self.cause and not self.has_usable and (held or self._is_one_off):
            raise self.cause
        if not held:
            return
        odd, first = sum(each.odd for each in held), next(iter(held))
        if self._held_rows > _MOST_HELD_ROWS:
            yield from self._reject(list(self._held))
        elif has_ended or time.monotonic() - first.since > _SECONDS_TO_WAIT:
            # A backlog's partitions are read in any order, so what followed may have come first.
            if ended := [x for x, each in self._held.items() if each.arrival < self._usable_at]:
                yield from self._reject(ended, is_broken=True)
                yield from self.settle(has_ended=has_ended)
            elif self.has_usable and self.rejected + odd <= _FEW:
                yield from self._reject(list(self._held))
            else:
                self._request.warn(
                    f"{first.cause}. Leaving {counted(odd, 'such record')} unread until that is "
                    "put right, or a usable record follows.",
                    about=str(first.cause),
                )

    def _split(self, batch: Batch) -> Iterator[Batch]:
        """Passes the batch on up to its last run, or up to the first that is too long."""
        records = np.arange(batch.size) if batch.records is None else batch.records
        is_usable = self._usable_in(batch)
        usable = records[is_usable]
        odd = np.setdiff1d(records[list(batch.fixable)], usable)
        # Run 0 goes on from earlier batches, and run N follows the Nth usable row.
        runs = np.searchsorted(usable, odd)
        ended = self._ended_by(batch, is_usable) if len(usable) else []
        lengths = np.bincount(runs, minlength=len(usable) + 1)
        has_grown = lengths > 0
        lengths[0] += self.rejected
        for name, held in self._held.items():
            if name == batch.partition or name not in ended:
                lengths[0 if name == batch.partition else -1] += held.odd
        too_long = np.flatnonzero(has_grown & (lengths >= LONGEST_RUN))
        if last := too_long[0] if len(too_long) else len(usable):
            yield from self._reject(ended, is_broken=True)
        is_odd = np.isin(records, odd[runs == last])
        count = int(np.count_nonzero(runs == last))
        self.cause = self.cause or (_cause_in(batch, is_odd) if count else None)
        if batch.rewind and not self._is_one_off and (count or batch.partition in self._held):
            batch = self._hold(batch, records, is_odd, count)
            if len(too_long):
                behind = batch.behind | {batch.partition}
                yield self._passed(replace(batch, behind=behind, drained_at=None))
        else:
            self.rejected += count
        if len(too_long) and self.cause:
            raise stop_for(self.cause, can_resume=not self._is_one_off)
        yield self._passed(batch)

    def _usable_in(self, batch: Batch) -> Mask:
        is_readable = rows_matching(batch, self._request.projection.where)
        return is_readable if batch.inconclusive is None else is_readable & ~batch.inconclusive

    def _ended_by(self, batch: Batch, is_usable: Mask) -> list[str]:
        """Kafka's time orders the records of different partitions. Files count as they are read."""
        latest = np.inf if batch.arrival is None else batch.arrival[is_usable].max()
        held = self._held.items()
        return [name for name, each in held if name == batch.partition or each.arrival < latest]

    def _hold(self, batch: Batch, records: NDArray[np.intp], is_odd: Mask, count: int) -> Batch:
        """Returns the rows before the held ones."""
        assert batch.rewind
        cut = 0
        if batch.partition not in self._held:
            cut, self._held[batch.partition] = int(is_odd.argmax()), _Held(_cause_in(batch, is_odd))
        held = self._held[batch.partition]
        held.batches.append(_rows_of(batch, cut, batch.size))
        held.odd += count
        if batch.arrival is not None:
            held.arrival = int(batch.arrival[is_odd].max(initial=held.arrival))
        self._held_rows += batch.size - cut
        positions = batch.rewind(batch.positions, int(records[cut])) if cut else {}
        return replace(_rows_of(batch, 0, cut), positions=positions)

    def _reject(self, partitions: list[str], *, is_broken: bool = False) -> Iterator[Batch]:
        """With `is_broken`, a usable record has broken the run."""
        taken, status = [self._held.pop(name) for name in partitions], self._status
        self.rejected += sum(held.odd for held in taken)
        if is_broken:
            self.rejected, self.has_usable = 0, True
            self.cause = next((held.cause for held in self._held.values()), None)
        for held in taken:
            for batch in map(self._reconsider, held.batches):
                self._held_rows -= batch.size
                batch = replace(batch, done=status.done, total=status.total, drained_at=None)
                yield self._passed(replace(batch, behind=status.behind, gaps=()))

    def _without_held_positions(self, batch: Batch) -> Batch:
        """A topic's positions also move past transaction markers. Those wait their turn."""
        positions = dict(batch.positions)
        for name, held in self._held.items():
            last = held.batches[-1]
            keys = [key for key in positions if f"{key}:".startswith(f"{name}:")]
            own = {key: positions.pop(key) for key in keys}
            held.batches[-1] = replace(last, positions={**last.positions, **own}) if own else last
        return replace(batch, positions=positions)

    def _passed(self, batch: Batch) -> Batch:
        """Saves the run's length with the positions, so that a restart does not break it."""
        state = _NOTHING_USABLE if self._held and not self.has_usable else self.rejected
        if state != self._saved and batch.rewind:
            self._saved = state
            batch = replace(batch, positions={**batch.positions, self._key: state or None})
        self._status = batch
        return batch


def stop_for(cause: Exception, *, can_resume: bool = True) -> Exception:
    advice = (
        ". To reject such records and carry on instead, run once with --accept-gap "
        "(accept_gap=True in Python)"
    )
    text = f"{LONGEST_RUN:,} records in a row cannot be read. {cause}"
    return type(cause)(text + advice * can_resume)


def _cause_in(batch: Batch, rows: Mask) -> Exception:
    row = min(row for row in batch.fixable if rows[row])
    return batch.fixable[row](f"{batch.place(row)}: {batch.decode_errors[row]}")


def _rows_of(batch: Batch, start: int, end: int) -> Batch:
    return batch if end - start == batch.size else batch.take(np.arange(start, end))
