"""What ties a store to a Spark checkpoint, and what the driver tells the executors."""

from typing import Any

import msgspec

from streamkpi.config.schema import Side
from streamkpi.engine.ingestor import Cutoffs, IngestState
from streamkpi.join.rows import RowLayout
from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.state.thresholds import Thresholds
from streamkpi.times import NO_TIME


class BatchContext(msgspec.Struct, kw_only=True):
    """How the store stands before one batch. With the same context, a batch has the same effect."""

    batch: int
    ingest: IngestState
    needs_times: bool
    closed_before: int
    expired_before: int = NO_TIME
    skipped_files: list[str] = []
    resumed_files: dict[str, Any] = {}  # the position up to which each repeats another file
    # For the join:
    row_layout: RowLayout
    thresholds: Thresholds = Thresholds()
    labels_keep_up: bool = False
    evicted_before: int = NO_TIME  # the rows of earlier windows have left it
    due_before: int = NO_TIME  # and these may, once the sources have been read to their ends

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
    watermark: int = NO_TIME
    evicted_before: int = NO_TIME
    latest_label: int = NO_TIME

    @property
    def is_bound(self) -> bool:
        """Whether the store is incomplete without its checkpoint."""
        return self.needs_checkpoint and self.batch >= 0


DRIVER = ValueState(MapState[DriverState]("spark", DriverState), "driver", DriverState())
