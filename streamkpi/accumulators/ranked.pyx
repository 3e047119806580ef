"""The latest scores in order, so that their ROC AUC takes one pass."""

from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport NAN
from libc.stdint cimport int64_t


cdef struct Scored:
    double score
    int64_t number
    double negative
    double positive


cdef class RankedWindow:
    cdef Scored* events  # by rising score
    cdef Py_ssize_t count

    def __dealloc__(self):
        PyMem_Free(self.events)

    def slide(self, list arrivals not None, int64_t oldest):
        """Drops the events numbered below `oldest`, and adds (score, number, truth, weight)s."""
        cdef double score, weight
        cdef int64_t number
        cdef bint truth
        cdef Py_ssize_t at, kept = 0
        # As C values first, so that no Python code runs while the events are moved.
        cdef RankedWindow new = RankedWindow()
        ordered = sorted(arrivals)
        new.reserve(len(ordered))
        for score, number, truth, weight in ordered:
            new.events[new.count] = Scored(score, number, weight * (not truth), weight * truth)
            new.count += 1

        self.reserve(self.count + new.count)
        for at in range(self.count):
            self.events[kept] = self.events[at]
            kept += self.events[at].number >= oldest
        self.count = kept + new.count
        while new.count:
            at = kept + new.count - 1
            if kept and self.events[kept - 1].score > new.events[new.count - 1].score:
                kept -= 1
                self.events[at] = self.events[kept]
            else:
                new.count -= 1
                self.events[at] = new.events[new.count]

    def roc_auc(self):
        cdef double negatives = 0, positives = 0, below = 0, tied = 0, tied_positives = 0, area = 0
        cdef Py_ssize_t at
        for at in range(self.count):
            negatives += self.events[at].negative
            positives += self.events[at].positive
        if not (negatives and positives):
            return NAN
        for at in range(self.count):
            tied += self.events[at].negative
            tied_positives += self.events[at].positive
            if at + 1 == self.count or self.events[at + 1].score != self.events[at].score:
                area += tied_positives / positives * (below + tied / 2)
                below += tied
                tied = tied_positives = 0
        return min(area / negatives, 1.0)

    cdef int reserve(self, Py_ssize_t count) except -1:
        cdef Scored* grown = <Scored*>PyMem_Realloc(self.events, count * sizeof(Scored))
        if grown == NULL:
            raise MemoryError
        self.events = grown
        return 0
