"""What a store remembers of its backfills."""

import msgspec

from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.times import END_OF_TIME, NO_TIME


class Backfills(msgspec.Struct, frozen=True):
    last_at: int = NO_TIME  # by the wall clock
    predictions: int = 0  # in the store by then: any more have come from a monitor
    live_from: int = END_OF_TIME  # the first window that a monitor's sources may yet add to

    @property
    def has_live_data(self) -> bool:
        return self.live_from != END_OF_TIME


BACKFILLS = ValueState(MapState[Backfills]("backfill", Backfills), "all", Backfills())
