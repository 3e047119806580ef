"""What ties a store to a Spark checkpoint, and what the driver tells the executors."""

from typing import Any

import msgspec

from streamkpi.config.schema import Side
from streamkpi.engine.ingestor import Cutoffs, IngestState
from streamkpi.join.format1.rows import RowLayout
from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.state.thresholds import Thresholds
from streamkpi.times import END_OF_TIME, NO_TIME


class Released(msgspec.Struct, frozen=True):
    """A checkpoint of the first release, whose waiting rows the first batch takes over."""

    batch: int  # the last that the store has counted
    evicted_before: int  # the rows of earlier windows have left it
    layout: RowLayout = msgspec.field(default_factory=lambda: RowLayout([], []))
    last_window: int = NO_TIME
    whole: set[int] = set()  # the windows whose provisional panes it has every row and label of


class JoinProgress(msgspec.Struct, frozen=True):
    """The progress of some buckets after a batch. Each number is the start of a window."""

    first_pending: int = END_OF_TIME
    first_unswept: int = END_OF_TIME  # with a prediction that still waits
    first_label: int = END_OF_TIME  # with a label that waits
    first_logged: int = END_OF_TIME  # of label time, in the match log
    last_logged: int = NO_TIME
    corrected: set[int] = set()  # their provisional panes have a label that no longer stands
    # Windows whose wait is over: those that a bucket is done with, and those that one is not.
    swept: set[int] = set()
    held: set[int] = set()

    def beside(self, other: "JoinProgress") -> "JoinProgress":
        return JoinProgress(
            min(self.first_pending, other.first_pending),
            min(self.first_unswept, other.first_unswept),
            min(self.first_label, other.first_label),
            min(self.first_logged, other.first_logged),
            max(self.last_logged, other.last_logged),
            self.corrected | other.corrected,
            self.swept | other.swept,
            self.held | other.held,
        )


class JoinContext(msgspec.Struct, frozen=True):
    token: str = ""  # the store's
    buckets: list[int] = []
    released: Released | None = None
    labels_keep_up: bool = False
    # These waits are over once the batch has read the sources to their ends.
    due_before: int = NO_TIME
    labels_due_before: int = NO_TIME
    discarded: set[int] = set()  # the windows that every bucket aggregates afresh
    finalised: set[int] = set()  # and those whose rows every bucket deletes


class BatchContext(msgspec.Struct, kw_only=True):
    """How the store stands before one batch. With the same context, a batch has the same effect."""

    batch: int
    ingest: IngestState
    needs_times: bool
    closed_before: int
    expired_before: int = NO_TIME
    skipped_files: list[str] = []
    resumed_files: dict[str, Any] = {}  # the position up to which each repeats another file
    thresholds: Thresholds = Thresholds()
    join: JoinContext = JoinContext()

    @property
    def cutoffs(self) -> Cutoffs:
        return Cutoffs(self.closed_before, self.expired_before)


class DriverState(msgspec.Struct, frozen=True):
    token: str = ""  # the checkpoint holds the same
    sources: dict[Side, str] = {}
    # The checkpoint alone has the waiting rows, or the names of the files that were read.
    needs_checkpoint: bool = False
    batch: int = -1  # the last that is counted
    offsets_digest: str | None = None  # of Spark's record of what that batch holds
    context: BatchContext | None = None  # of that batch
    positions: dict[str, Any] = {}  # if the store's differ, one process has read on since
    buckets: list[int] = []  # for each of the join's, the key that Spark knows it by
    join: JoinProgress = JoinProgress()
    custom_metrics: set[str] = set()  # the keys of those in the provisional panes
    released: Released | None = None

    @property
    def is_bound(self) -> bool:
        """Whether the store is incomplete without its checkpoint."""
        return self.needs_checkpoint and (self.batch >= 0 or self.released is not None)


DRIVER = ValueState(MapState[DriverState]("spark", DriverState), "driver", DriverState())
