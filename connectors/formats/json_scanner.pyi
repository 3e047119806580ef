from collections.abc import Callable
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

NONE: int
NO_ITEM: int
EVERY_ITEM: int

class Kind(IntFlag):
    NOTHING = 0
    STRING = 1
    BOOLEAN = 2
    WHOLE = 4
    LONG_WHOLE = 8
    FRACTION = 16
    SEVERAL = 32
    LIST = 64
    MAPPING = 128

class Mode(IntFlag):
    PLAIN = 0
    COMPOUND = 1
    MEMBERS = 2
    PLAIN_MEMBERS = 3

class Verdict(IntFlag):
    READ = 0
    ODD = 1
    READ_AS_ARRAY = 2

class Scanner:
    def __init__(
        self,
        shapes: NDArray[np.int32],
        keys: list[tuple[int, bytes, int, int]],
        steps: NDArray[np.int32],
        routes: NDArray[np.int32],
        fields: NDArray[np.int32],
        passes: Callable[[int, bytes], bool],
    ) -> None: ...
    def scan(
        self, text: NDArray[np.uint8], offsets: NDArray[np.int64], is_wanted: NDArray[np.uint8]
    ) -> tuple[NDArray[np.uint8], list[Any]]: ...
