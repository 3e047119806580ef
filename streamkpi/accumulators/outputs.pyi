import numpy as np
from numpy.typing import NDArray

def sum_outputs(
    numbers: NDArray[np.float64] | None, decisions: NDArray[np.int8] | None, threshold: float
) -> tuple[int, int, float]: ...
