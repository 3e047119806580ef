# cython: boundscheck=True
"""The sums of exactly the latest events.

Nothing is ever subtracted, so an outlier leaves no residue. Each time the window has been replaced
whole, the sums of each of its tails are saved. A reading then adds the tail that is still in the
window to the sums of the events that have come since.
"""

from collections import deque
from itertools import islice


cdef class RecentSums:
    """Subclasses supply `_sums_only`, a new accumulator, and `_get_binned`, for other metrics."""

    cdef readonly object _events  # (args, kwargs), oldest first
    cdef readonly long long _taken
    cdef readonly Py_ssize_t _size
    cdef object keep, newer, view
    cdef dict formulas
    cdef frozenset of_totals
    cdef list tails
    cdef Py_ssize_t older, stride, most_bytes  # `older` events are covered by the tails
    cdef long long viewed

    def __init__(self, Py_ssize_t size, keep, Py_ssize_t most_bytes):
        """`keep` copies an argument that the caller might change. The tails take `most_bytes`."""
        self._events, self._size, self.keep, self.most_bytes = deque(), size, keep, max(most_bytes, 1)
        self.newer = self._sums_only()
        task = self.newer.task
        self.formulas = task.formulas
        self.of_totals = frozenset([x.name for x in task.metrics.values() if not x.needs_classes])
        self.save_tails()

    def update(self, *args, **kwargs):
        """Takes the arguments of the accumulator's `update`. An invalid event takes no place."""
        self.newer.update(*args, **kwargs)
        for value in args:
            if not is_immutable(value):
                args = tuple([self.keep(each) for each in args])
                break
        if kwargs:
            kwargs = {name: self.keep(value) for name, value in kwargs.items()}
        self._events.append((args, kwargs))
        self._taken += 1
        if self._taken > self._size:
            self._events.popleft()
            self.older -= 1
            if self.older < 0:
                self.save_tails()

    def get(self, name):
        """One metric. NaN where it is undefined."""
        formula = self.formulas.get(name)
        if formula is None:
            return self._get_binned(name)
        if self.viewed == self._taken:
            return formula(self.view)
        tail = self.tails[self.older // self.stride]
        if self.stride == 1 and name in self.of_totals:
            self.view._restore_totals(tail, self.newer)
        else:
            self.view._restore(tail, self.newer)
            if self.older % self.stride:
                for args, kwargs in islice(self._events, self.older % self.stride):
                    self.view.update(*args, **kwargs)
            self.viewed = self._taken
        return formula(self.view)

    cdef save_tails(self):
        cdef Py_ssize_t count = 0
        # A long window, or many classes, saves only every few tails and replays the rest.
        self.stride = len(self._events) * len(self.newer._snapshot()) // self.most_bytes + 1
        self.view = self._sums_only()
        update, snapshot = self.view.update, self.view._snapshot
        self.tails = [snapshot()]
        for args, kwargs in reversed(self._events):
            update(*args, **kwargs)
            count += 1
            if count % self.stride == 0:
                self.tails.append(snapshot())
        self.older = count
        self.newer = self._sums_only()
        self.viewed = -1


cdef inline bint is_immutable(value) noexcept:
    return value is None or isinstance(value, (int, float, str))
