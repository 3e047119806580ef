from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Nodes: TypeAlias = NDArray[np.uint32]

def link(links: _Nodes, nodes: _Nodes, lasts: _Nodes) -> None: ...
def unlink(links: _Nodes, nodes: _Nodes) -> _Nodes: ...
def walk(links: _Nodes, lasts: _Nodes) -> tuple[_Nodes, NDArray[np.int64]]: ...
