import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.classes import ClassAccumulator

TOTALS: dict[str, int]

class MultilabelAccumulator(ClassAccumulator):
    def update(self, y_true: object, y_pred: object, *, weight: object = 1.0) -> None: ...
    def _add_rows(
        self, truth: object, prediction: object, weight: NDArray[np.float64] | None
    ) -> None: ...
