from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

class UnreadableBatch(ValueError): ...

class RecordBatches:
    next_offset: int
    leader_epoch: int
    legacy_size: int
    def __init__(
        self, data: bytes, offset: int, aborted: Iterable[tuple[int, int]], check_crcs: bool
    ) -> None: ...
    def __len__(self) -> int: ...
    def first_offset(self, batch: int) -> int: ...
    def end_of_run(self, first: int, most_records: int) -> int: ...
    def read(
        self, first: int, end: int, decompress: Callable[[str, NDArray[np.uint8]], Any]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], Any, Any, Any]: ...
