"""What every task's state has: a block of sums, a histogram, and ways to merge and save both."""

from types import MethodDescriptorType

import numpy as np

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyTypeObject

cdef extern from "Python.h":
    ctypedef struct PyMethodDef
    ctypedef struct PyMethodDescrObject:
        PyMethodDef* d_method
    object PyDescr_NewMethod(PyTypeObject* owner, PyMethodDef* method)

LARGEST_NUMBER = LARGEST
_STORED_DOUBLE = np.dtype("<f8")


def adopt(type owner not None, str name):
    """Makes a compiled method the class's own. CPython calls an inherited one the slow way."""
    method = getattr(owner, name, None)
    if type(method) is MethodDescriptorType and issubclass(owner, method.__objclass__):
        own = PyDescr_NewMethod(<PyTypeObject*>owner, (<PyMethodDescrObject*>method).d_method)
        setattr(owner, name, own)


cdef class Accumulator:
    """Subclasses keep their sums in one struct of doubles, and fill in the hooks."""

    def __cinit__(self):
        # Never None, even where __init__ is skipped: compiled code does not check.
        self.histogram = Histogram(2, False)

    def __init__(self, Py_ssize_t bins, bint of_scores):
        cdef Histogram fresh = Histogram(bins, of_scores, True)
        self.histogram.refuse_if_busy()
        self.histogram = fresh

    def __sizeof__(self):
        return type(self).__basicsize__ + self.histogram.__sizeof__()

    cdef Py_ssize_t sums_size(self) noexcept:
        return 0

    cdef void copy_sums(self, void* target) noexcept:
        pass

    cdef void clear_sums(self) noexcept:
        pass

    cdef void merge_sums(self, const void* sums) noexcept:
        pass

    cdef int step_rows(self, const void* columns, Py_ssize_t count) noexcept nogil:
        return 0

    cdef int run_rows(self, const void* columns, Py_ssize_t count) except -1:
        cdef int status
        self.histogram.refuse_if_busy()
        if count < FEWEST_ROWS_WITHOUT_GIL:
            status = self.step_rows(columns, count)
        else:
            self.histogram.busy = True
            with nogil:
                status = self.step_rows(columns, count)
            self.histogram.busy = False
        if status < 0:
            raise MemoryError
        return 0

    def _merge(self, Accumulator other not None):
        if other.sums_size() != self.sums_size():
            raise TypeError("the accumulators are of different tasks")
        cdef bytes sums = Accumulator._snapshot(other)
        self.histogram.merge(other.histogram)
        self.merge_sums(PyBytes_AS_STRING(sums))

    def _snapshot(self):
        """The sums alone, for `_restore`."""
        sums = PyBytes_FromStringAndSize(NULL, self.sums_size())
        self.histogram.refuse_if_busy()
        self.copy_sums(PyBytes_AS_STRING(sums))
        return sums

    def _restore(self, bytes snapshot not None, Accumulator more not None):
        """Sets the sums to a snapshot's plus another accumulator's. The histogram is left stale."""
        cdef bytes added = more._snapshot()
        if not len(snapshot) == len(added) == self.sums_size():
            raise ValueError("the snapshot is of another accumulator")
        self.histogram.refuse_if_busy()
        self.clear_sums()
        self.merge_sums(PyBytes_AS_STRING(snapshot))
        self.merge_sums(PyBytes_AS_STRING(added))

    def dump(self):
        """The sums and the histogram as bytes, apart: many readers need only the sums."""
        sums = np.frombuffer(self._snapshot()).astype(_STORED_DOUBLE)
        return sums.tobytes(), self.histogram.dump()

    def merge_dump(self, bytes sums not None, bytes histogram not None):
        if len(sums) != self.sums_size():
            raise ValueError("the sums have the wrong length")
        cdef const double[::1] native = np.frombuffer(sums, _STORED_DOUBLE).astype(np.float64)
        self.histogram.merge_dump(histogram)
        self.histogram.refuse_if_busy()
        self.merge_sums(&native[0])
