from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport NAN

from streamkpi.accumulators.histogram cimport Histogram

cdef extern from *:
    """
    #include <float.h>
    #define KPI_LARGEST 1e290
    #define KPI_CLIP DBL_EPSILON
    """
    const double LARGEST "KPI_LARGEST"
    const double CLIP "KPI_CLIP"  # 2 ** -52

cdef enum:
    # Taking the GIL back can cost a thread 5 ms, which a short array does not repay.
    FEWEST_ROWS_WITHOUT_GIL = 2048


cdef class Accumulator:
    cdef readonly Histogram histogram

    cdef Py_ssize_t sums_size(self) noexcept
    cdef void copy_sums(self, void* target) noexcept
    cdef void clear_sums(self) noexcept
    cdef void merge_sums(self, const void* sums) noexcept
    cdef int step_rows(self, const void* columns, Py_ssize_t count) noexcept nogil
    cdef int run_rows(self, const void* columns, Py_ssize_t count) except -1


cdef inline double plain_number(object value) noexcept:
    """A float or an int as a double. NaN sends anything else down the slow path."""
    cdef int overflow
    cdef long long whole
    if isinstance(value, float):
        return PyFloat_AS_DOUBLE(value)
    if type(value) is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        return NAN if overflow else <double>whole
    return NAN


cdef inline double clipped(double probability) noexcept nogil:
    """Kept off 0 and 1, as log loss takes it."""
    return min(max(probability, CLIP), 1 - CLIP)
