"""Drift detection for library users, one event at a time."""

import math
import numbers
from decimal import Decimal
from functools import cache
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from river.base import DriftAndWarningDetector

from streamkpi.accumulators.bets import Bets
from streamkpi.errors import InvalidEvent, shown, suggestion
from streamkpi.metrics import envelope
from streamkpi.metrics.values import read_number

_KINDS = ("errors", "losses", "scores")
_TASK = "drift"

# The detector tests by betting: each bet is a likelihood ratio for one size of change.
# A saved state has an entry for each bet, so changing these changes the format.
_ODDS = (1.1, 1.2, 1.45, 2.0, 4.0, 16.0)
_TILTS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_CUTS = tuple(NormalDist().cdf(quarters / 4) for quarters in range(-12, 13))


# River's `clone` gives a fresh detector only if it is one of River's own, and else a used copy.
class DriftDetector(Bets, DriftAndWarningDetector):  # type: ignore[misc]
    """Detects a change in a stream of independent events, within a budget of false alarms.

    `kind` is "errors" (0 or 1; a rise), "losses" (any numbers; a rise) or "scores" (any numbers;
    a change of level or spread, either way). `false_alarm_every` is the mean number of events
    between false alarms. `seed` breaks ties between losses or scores.

    >>> detector = DriftDetector()
    >>> for at, wrong in enumerate([0, 0, 0, 0, 1] * 200 + [1] * 100):
    ...     detector.update(wrong)
    ...     if detector.drift_detected:
    ...         print(at)
    1009
    """

    _settings: dict[str, Any]

    def __init__(
        self, kind: str = "errors", false_alarm_every: float = 1_000_000, seed: int = 0
    ) -> None:
        if not isinstance(kind, str) or kind not in _KINDS:
            raise ValueError(f"kind cannot be {shown(kind)}: {suggestion(kind, _KINDS)}")
        every: Any = false_alarm_every
        if not isinstance(every, numbers.Real) or not 10 <= every <= 10**18:  # type: ignore[operator]
            raise ValueError(
                f"false_alarm_every must be a number of events from 10 to 1e18, got {shown(every)}"
            )
        is_whole = isinstance(seed, numbers.Integral) and not isinstance(seed, bool)
        if not (is_whole and 0 <= seed < 2**64):
            raise ValueError(f"seed must be a whole number from 0 to 2**64 - 1, got {shown(seed)}")
        events = round(false_alarm_every)
        self._settings = {"kind": str(kind), "false_alarm_every": events, "seed": int(seed)}
        if kind == "errors":
            self._bet_on_errors(_ODDS)
            tilts = tuple(map(math.log, _ODDS))
        else:
            self._bet_on_ranks(_CUTS, _payouts(kind))
            tilts = _TILTS * (2 if kind == "losses" else 4)
        # Without a change, a bet's wealth exceeds k / (tilt² / 2) stakes about 1 / k of the time.
        # Scaling by that keeps the small tilts, whose wealth is always high, from always warning.
        level = math.cbrt(events) / 2
        self._start(1 / events, [events * tilt**2 / 2 / level for tilt in tilts], int(seed))

    # River reads the arguments back by name.
    kind = property(lambda self: self._settings["kind"])
    false_alarm_every = property(lambda self: self._settings["false_alarm_every"])
    seed = property(lambda self: self._settings["seed"])

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """A detector with the same arguments. It has seen nothing, unless `include_attributes`."""
        clone: Self = type(self)(**{**self._settings, **(new_params or {})})
        if include_attributes:
            if clone._settings != self._settings:
                raise ValueError("a detector's state cannot be kept under other arguments")
            clone.__setstate__(self.__getstate__())
        return clone

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        return f"{type(self).__name__}({arguments})"

    __str__ = __repr__  # River's would give the name alone

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self.__getstate__()

    def __getstate__(self) -> bytes:
        return envelope.seal(envelope.Contents(_TASK, self._settings, *self.dump()))

    def __setstate__(self, data: bytes) -> None:
        task, settings, wealth, ranks = envelope.unseal(data)
        if task != _TASK:
            raise ValueError(f"these bytes are not a drift detector's, but of the task {task!r}")
        DriftDetector.__init__(self, **settings)
        self._load(wealth, ranks)

    def _read_value(self, x: object) -> float:
        value = read_number("x", x) if isinstance(x, numbers.Real | Decimal) else None
        if value is None:
            raise InvalidEvent(f"x must be a number, got {shown(x)}")
        if self.kind == "errors" and value not in (0, 1):
            raise InvalidEvent(
                f"x must be 0 or 1, got {shown(x)}: for other numbers, use the kind "
                "'losses' or 'scores'"
            )
        return value


@cache
def _payouts(kind: str) -> NDArray[np.float64]:
    """What each bet pays in each cell of ranks. Every bet is fair if the ranks are uniform."""
    edges = np.array([0, *_CUTS, 1])
    middles = (edges[:-1] + edges[1:]) / 2
    level = np.array([NormalDist().inv_cdf(middle) for middle in middles])
    spread = (level**2 - 1) / np.sqrt(2)
    directions = (
        [level, -np.log1p(-middles)] if kind == "losses" else [level, -level, spread, -spread]
    )
    payouts = np.exp(
        np.column_stack([tilt * direction for direction in directions for tilt in _TILTS])
    )
    fair: NDArray[np.float64] = payouts / (np.diff(edges) @ payouts)
    return fair
