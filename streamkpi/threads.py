"""Shares work that releases the GIL between two cores."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_on_two_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """As `map`. No two items may change the same state."""
    left = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def take_turns() -> None:
        with suppress(IndexError):
            while not errors:
                at, item = left.popleft()
                try:
                    results[at] = work(item)
                except BaseException as error:
                    errors[at] = error

    # Not an executor, which refuses work at exit, when the last checkpoint may be written.
    helper = threading.Thread(target=take_turns, name="streamkpi-helper", daemon=True)
    if len(items) > 1:
        with suppress(RuntimeError):  # no thread can start, so this one does it all
            helper.start()
    take_turns()
    if helper.ident:
        helper.join()
    if errors:
        raise errors[min(errors)]
    return [results[at] for at in range(len(items))]
