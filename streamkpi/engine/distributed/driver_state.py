"""What ties a store to a Spark checkpoint."""

from typing import Any

import msgspec

from streamkpi.engine.distributed.executor import Brief
from streamkpi.ingest.source import Side
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

SPARK = "spark", "standing"  # its kind and name among the store's progress


class Standing(msgspec.Struct, frozen=True):
    token: str = ""  # the checkpoint holds the same
    sources: dict[Side, str] = {}
    # The checkpoint alone has the waiting rows, or the names of the files that were read.
    needs_checkpoint: bool = False
    batch: int = -1  # the last that is counted
    plan: str | None = None  # a digest of Spark's record of what that batch holds
    brief: Brief | None = None  # of that batch
    positions: dict[str, Any] = {}  # if the store's differ, one process has read on since
    watermark: int = NO_TIME
    evicted_before: int = NO_TIME
    latest_label: int = NO_TIME

    @classmethod
    def of(cls, store: Store) -> "Standing":
        return msgspec.convert(store.progress(SPARK[0]).get(SPARK[1], {}), cls)

    @property
    def is_bound(self) -> bool:
        """Whether the store is incomplete without its checkpoint."""
        return self.needs_checkpoint and self.batch >= 0
