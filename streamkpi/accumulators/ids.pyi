from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Data: TypeAlias = NDArray[np.uint8]
_Edges: TypeAlias = NDArray[np.int64]

def keys(data: _Data, starts: _Edges, stops: _Edges) -> NDArray[np.bytes_]: ...
def may_change(data: _Data, starts: _Edges, stops: _Edges) -> NDArray[np.bool_]: ...
def concatenated(
    columns: list[tuple[_Data, _Edges, _Edges]], marks: list[bytes]
) -> tuple[_Data, _Edges, NDArray[np.bool_]]: ...
