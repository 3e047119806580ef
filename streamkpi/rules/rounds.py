"""Rules step together, a window each, so what several of them need is worked out once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


class Round:
    """In one round each rule takes at most one step, and the store does not change."""

    def __init__(self) -> None:
        self.rules: Sequence[object] = ()
        self._results: dict[Hashable, Any] = {}

    @contextmanager
    def of(self, rules: Sequence[object]) -> Iterator[None]:
        self.rules = rules
        try:
            yield
        finally:
            self.rules, self._results = (), {}

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result is shared by all that give this key, so none may change it."""
        if len(self.rules) < 2:
            return compute()
        if key not in self._results:
            self._results[key] = compute()
        result: T = self._results[key]
        return result
