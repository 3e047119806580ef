cimport cython

from streamkpi.accumulators.histogram cimport Histogram
from streamkpi.accumulators.runs cimport Run


@cython.final
cdef class FieldSketch:
    cdef readonly Histogram numbers
    cdef readonly dict categories

    cdef int add_category(self, str name, double first, double second) except -1
    cdef int pool(self) except -1
    cpdef merge(self, FieldSketch other)


@cython.final
cdef class SketchTable:
    cdef readonly dict sketches
    cdef Py_ssize_t bins

    cpdef FieldSketch sketch(self, str field)


cdef Run sorted_run(Histogram histogram) except *
