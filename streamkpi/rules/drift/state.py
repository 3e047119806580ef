"""What a drift or quality rule saves: a series for each loss or field, in each slice."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from streamkpi.alerts.cusum import Level
from streamkpi.alerts.drift_state import DriftState
from streamkpi.alerts.grouping import FieldGroup
from streamkpi.alerts.surges import Surges
from streamkpi.rules.drift.learning import Learning
from streamkpi.state.windows import Window
from streamkpi.times import NO_TIME

# Where a series has its limits from: its own first windows, reference data, or the other slices.
Basis = Literal["own", "reference", "peers"]

_WIDER, _FEWEST_EVENTS = 0.4, 20  # for a fault to have spread: a share of the events, and events


class Episode(msgspec.Struct, array_like=True):
    """The reading that has opened an alert."""

    at: int  # among the series' readings
    level: Level  # since it rose
    latest: float | None = None  # once a window has followed
    told: float = 0  # the level that its alert gave
    spread: Level = Level()  # the last windows, if a fault was far commoner in each than that

    @classmethod
    def of(cls, drift: DriftState, at: int) -> "Episode":
        """The last windows that rose, unless they are too few to have been the evidence."""
        cusum = drift.cusums[at]
        level = cusum.recent if cusum.recent.windows > 2 else cusum.episode
        return cls(at, level, told=level.mean)

    def add(self, events: float, reading: float) -> None:
        if self.latest is None:  # the fault may have begun inside the windows that showed it
            self.told = max(self.told, reading)
        self.level, self.latest = self.level.plus(events, reading), reading
        is_spread = reading >= max(2 * self.told, self.told + _WIDER)
        self.spread = self.spread.plus(events, reading) if is_spread else Level()

    @property
    def has_spread(self) -> bool:
        return self.spread.windows > 2 and self.spread.events >= _FEWEST_EVENTS


class SeriesState(msgspec.Struct, array_like=True):
    drift: DriftState | None = None  # None while it has no limits
    baseline: Window | None = None  # its own
    windows: int = 0  # in that
    last: int = NO_TIME  # the start of the last window that it had
    detector_since: int = NO_TIME  # River's detector has been given the windows from here on
    learning: Learning | None = None  # None once its limits are final
    basis: Basis = "own"
    events: float = 0  # behind its limits
    target_scale: float = 0
    refits: int = 0  # how often live windows have narrowed a reference's limits
    episode: Episode | None = None
    surges: Surges | None = None

    @property
    def is_firing(self) -> bool:
        return bool(self.drift and self.drift.alert.opened is not None)


class DriftRuleState(msgspec.Struct):
    """Series and groups are by the key of each slice, and the series then by field."""

    series: dict[str, dict[str, SeriesState]] = {}
    groups: dict[str, list[FieldGroup]] = {}
    has_no_field: bool = False  # its patterns matched none in the last window
    is_premature: bool = False  # the stream's labels were no fair sample yet in the last window

    def each(self) -> Iterator[SeriesState]:
        return (series for fields in self.series.values() for series in fields.values())
