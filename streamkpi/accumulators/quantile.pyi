from collections.abc import Sequence
from typing import TypedDict, type_check_only

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.accumulator import Accumulator

@type_check_only
class QuantileTotals(TypedDict):
    events: int
    crossed: int
    weight: float
    loss: float
    absolute_target: float
    median_weight: float
    median_error: float
    squared_median_error: float
    interval_weight: float
    covered: float
    width: float
    squared_width: float

@type_check_only
class LevelTotals(TypedDict):
    events: int
    weight: float
    under: float
    over: float
    below: float
    interval_weight: float
    covered: float
    width: float
    outside: float

def central_pairs(levels: Sequence[float]) -> list[tuple[int, int]]: ...

class QuantileAccumulator(Accumulator):
    def __init__(self, levels: Sequence[float] | None) -> None: ...
    def update(self, y_true: object, y_pred: object, *, weight: object = 1.0) -> None: ...
    def _use_levels(self, levels: tuple[float, ...]) -> None: ...
    def _add_forecasts(
        self,
        truth: NDArray[np.float64],
        columns: Sequence[NDArray[np.float64]],
        weight: NDArray[np.float64] | None,
    ) -> bool: ...
    def totals(self) -> QuantileTotals: ...
    def level_totals(self) -> dict[float, LevelTotals]: ...
