from enum import IntFlag

import numpy as np
from numpy.typing import NDArray

class Kind(IntFlag):
    NOTHING = 0
    STRING = 1
    BOOLEAN = 2
    WHOLE = 4
    LONG_WHOLE = 8
    FRACTION = 16
    NESTED = 32

def scan(
    text: NDArray[np.uint8], offsets: NDArray[np.int64], keys: list[bytes]
) -> tuple[NDArray[np.bool_], NDArray[np.uint8], NDArray[np.int64]]: ...
def gather(
    text: NDArray[np.uint8], kinds: NDArray[np.uint8], spans: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
