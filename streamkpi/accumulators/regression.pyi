from typing import TypedDict, type_check_only

from streamkpi.accumulators.accumulator import Accumulator

@type_check_only
class RegressionTotals(TypedDict):
    events: int
    zero_targets: int
    without_logarithm: int
    fractional_weights: int
    max_error: float
    weight: float
    target_deviations: float
    error: float
    absolute_error: float
    squared_error: float
    squared_log_error: float
    relative_error: float
    relative_weight: float
    symmetric_error: float
    absolute_target: float

class RegressionAccumulator(Accumulator):
    def __init__(self, bins: int) -> None: ...
    def update(self, y_true: object, y_pred: object, *, weight: object = 1.0) -> None: ...
    def totals(self) -> RegressionTotals: ...
