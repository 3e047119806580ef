"""What is stored of the reading: where to resume, what was missed, and the monitor's health."""

from typing import Any

import msgspec

from streamkpi.config.schema import Side
from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.times import SECOND, now

_SILENT_TOO_LONG = 60 * SECOND

# The outcomes that `Health` counts.
OUTCOMES = (
    *("labelled", "unlabelled", "rejected", "filtered"),
    *("expired", "duplicate", "corrected", "unmatched", "matched"),
)


class Gap(msgspec.Struct):
    """Records that a source has lost, and that the user chose to carry on without."""

    accepted: int
    missed: str


class Lag(msgspec.Struct):
    behind: int | None  # None if the source does not say
    unit: str
    is_unavailable: bool


class Health(msgspec.Struct, frozen=True):
    """Times are the wall clock's. Counts are since the store was made, whatever has expired."""

    saved_at: int | None = None
    changed_at: int | None = None  # of the last checkpoint that held more than this health
    last_prediction_at: int | None = None
    last_event: int | None = None  # the latest of the predictions' own times
    is_open: bool = False
    lags: dict[str, Lag] = {}
    sums: dict[str, int] = {}
    # A label out of order can turn a repeat into a correction, but a counter must never fall.
    outcomes: dict[str, int] = {}
    failure: str | None = None  # the error that stopped the last run

    @property
    def is_running(self) -> bool:
        """A monitor that was killed has had no chance to close."""
        return self.is_open and now() - (self.saved_at or 0) < _SILENT_TOO_LONG

    @property
    def predictions(self) -> int:
        return self.sums.get("predictions", 0)

    @property
    def pending(self) -> int:
        ended = ("labelled", "unlabelled", "expired")
        return self.predictions - sum(self.sums.get(outcome, 0) for outcome in ended)

    @property
    def early_labels(self) -> int:
        return self.sums.get("early", 0)


# By partition, in a form that only its source knows.
POSITIONS: dict[Side, MapState[Any]] = {
    "predictions": MapState("position", Any, max),
    "labels": MapState("label position", Any, max),
}
GAPS: MapState[Gap] = MapState("gap", Gap)
SAMPLE_IDS: MapState[str] = MapState("sample", str)  # an id of each side, for when none match
HEALTH = ValueState(MapState[Health]("health", Health), "monitor", Health())
