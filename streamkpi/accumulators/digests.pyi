from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def of_texts(texts: list[str]) -> NDArray[np.uint64]: ...
def of_spans(
    data: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> NDArray[np.uint64]: ...
def combined(columns: Sequence[NDArray[np.uint64]]) -> NDArray[np.uint64]: ...
