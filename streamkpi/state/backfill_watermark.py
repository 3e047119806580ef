"""The watermark of a backfill. It stands still until the files are read, and then follows them.

The store's own event time may be far ahead, and would end every wait in the files at once.
"""

from collections import defaultdict

from streamkpi.config.rules import Timeline
from streamkpi.config.schema import Config, Side
from streamkpi.ingest.source import Batch
from streamkpi.state.backfills import Backfills
from streamkpi.state.checkpoint import Delta, StateReader
from streamkpi.state.clock import ARRIVALS, CLOCKS, StreamClock
from streamkpi.state.maturity import due_before
from streamkpi.state.watermark import Watermark
from streamkpi.times import NO_TIME


class BackfillWatermark(Watermark):
    def __init__(self, config: Config, state: StateReader) -> None:
        super().__init__(config, state)
        self.backfills, self.is_finished = Backfills(), False
        self._files: dict[Side, set[str]] = defaultdict(set)  # as partitions

    def note_files(self, side: Side, batch: Batch) -> None:
        # A batch that only reports progress has no partition, and nor have a monitor's own records.
        self._files[side] |= {batch.partition, *batch.behind} - {""}

    @property
    def label_timeline(self) -> tuple[int, bool]:
        """For the rules, an old label counts in its own window, and never in the present one."""
        return NO_TIME, True

    def due_before(self) -> int:
        """Waits end as in a report on the files, but never in a window that a monitor feeds."""
        if not (self.is_finished and "labels" in self._files):
            return NO_TIME
        clock = self._clock_of_files()
        if (reached := clock.furthest("predictions")) == NO_TIME:
            return NO_TIME
        until = min(max(reached, clock.label_time()), self.wall_clock.now())
        return min(due_before(self._config, until), self.backfills.live_from)

    def labels_due_before(self) -> int:
        """No label expires, since its prediction may be in the next backfill's files."""
        return NO_TIME

    def advance(self, timeline: Timeline, latest_label: int | None, *, settle: bool) -> None:
        """Where a monitor has run, only its sources can tell that a window is complete."""
        lacks_labels = timeline == "labels" and "labels" not in self._files
        if not self.is_finished or self.backfills.has_live_data or lacks_labels:
            return
        if (reached := self.clock.furthest("predictions")) == NO_TIME:
            return
        if latest_label is not None:
            reached = max(reached, min(latest_label, self.clock.furthest("labels")))
        progress = self.timelines[timeline]
        progress.reach(reached)
        progress.close(self._windows.start_of(reached - self._config.grace_length))

    def stage(self, delta: Delta) -> None:
        super().stage(delta)
        if self.backfills.has_live_data:  # or the monitor would take its labels to be further on
            for state in (ARRIVALS, CLOCKS["labels"], CLOCKS["accepted labels"]):
                delta.state.pop(state, None)

    def _clock_of_files(self) -> StreamClock:
        files = self._files["predictions"] | self._files["labels"]
        return StreamClock(
            {
                followed: {name: clock for name, clock in clocks.items() if name in files}
                for followed, clocks in self.clock.partitions.items()
            }
        )
