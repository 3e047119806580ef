import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.classes import ClassAccumulator
from streamkpi.accumulators.histogram import Histogram

TOTALS: dict[str, int]

class MulticlassAccumulator(ClassAccumulator):
    def __init__(self, bins: int) -> None: ...
    def update(
        self,
        y_true: object,
        y_pred: object = None,
        *,
        y_score: object = None,
        weight: object = 1.0,
        prior: object = None,
    ) -> None: ...
    def _scored_classes(self) -> list[tuple[str, float, float, bool, float, float]]: ...
    def _class_histograms(self) -> dict[str, Histogram]: ...
    def _histogram_for(self, name: str) -> Histogram: ...
    def _pairs(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]: ...
    def _add_pairs(
        self,
        truths: NDArray[np.int64],
        predictions: NDArray[np.int64],
        weights: NDArray[np.float64],
    ) -> None: ...
