from typing import Any

import numpy as np
from numpy.typing import NDArray

OUTCOMES: tuple[str, ...]
LABEL: np.dtype[np.void]
PREDICTION: np.dtype[np.void]
LOGGED: np.dtype[np.void]
COUNTS: np.dtype[np.void]

class Groups:
    @property
    def records(self) -> NDArray[Any]: ...
    @property
    def edges(self) -> NDArray[np.int64]: ...
    def __init__(
        self,
        records: NDArray[Any],
        edges: NDArray[np.int64],
        starts: NDArray[np.int64] | None = None,
    ) -> None: ...

class HistoryUpdate:
    def __init__(
        self, span: int, serves_many: bool, timeline: tuple[int, bool] | None = None
    ) -> None: ...
    def run(
        self, known: Groups, new: Groups, predictions: Groups
    ) -> tuple[NDArray[Any], NDArray[np.int64]]: ...
    def set_uneven(self, starts: NDArray[np.int64], excess: NDArray[np.int64]) -> None: ...
    def outcomes(self) -> NDArray[Any]: ...
    def log(self) -> NDArray[Any]: ...
