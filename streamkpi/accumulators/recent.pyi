from collections import deque
from collections.abc import Callable
from typing import Any

class RecentSums:
    _events: deque[tuple[tuple[Any, ...], dict[str, Any]]]
    _taken: int
    _size: int
    def __init__(self, size: int, keep: Callable[[object], object], most_bytes: int) -> None: ...
    def update(self, *args: Any, **kwargs: Any) -> None: ...
    def get(self, name: str) -> float: ...
