from collections.abc import Callable
from typing import TypedDict, type_check_only

from streamkpi.accumulators.accumulator import Accumulator
from streamkpi.accumulators.labels import KnownLabels

@type_check_only
class BinaryTotals(TypedDict):
    events: int
    unscored: int
    improbable: int
    log_loss: float
    squared_error: float
    absolute_error: float
    probable_weight: float

class BinaryAccumulator(Accumulator):
    _known_truths: KnownLabels
    _known_predictions: KnownLabels
    def __init__(
        self, threshold: float, bins: int, of_confusion: dict[str, Callable[..., float]]
    ) -> None: ...
    def update(
        self, y_true: object, y_score: object = None, *, y_pred: object = None, weight: object = 1.0
    ) -> None: ...
    def confusion_cells(self) -> tuple[float, float, float, float]: ...
    def totals(self) -> BinaryTotals: ...
    def deciles(self) -> list[tuple[float, float, float]]: ...
