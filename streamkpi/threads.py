"""Shares work that releases the GIL between two cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import call
from typing import Any, TypeVar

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


def use_while_reading(use: Callable[[T], object], items: Iterator[T]) -> None:
    """Uses the items in order, each while the next is read. No item may be None."""
    item: Any = next(items, None)
    while item is not None:
        steps: list[Callable[[], Any]] = [partial(next, items, None), partial(use, item)]
        item, _ = map_on_two_threads(call, steps)
