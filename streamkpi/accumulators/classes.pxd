cimport cython
from cpython.exc cimport PyErr_Clear
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint64_t

from streamkpi.accumulators.accumulator cimport Accumulator
from streamkpi.accumulators.labels cimport UNKNOWN, PyDict_GetItemWithError
from streamkpi.accumulators.sums cimport Sum

# The sums that both class tasks start with. Their order is part of the stored format.
cdef enum:
    EVENTS
    WEIGHT
    CORRECT
    COMMON_TOTALS

cdef enum:
    SEEN  # in the truth or the predictions, whatever the weight
    TRUE_POSITIVES
    FALSE_POSITIVES
    FALSE_NEGATIVES
    COMMON_COLUMNS


# The classes that one event lists, with a value each where the event gives values.
cdef struct Entries:
    Py_ssize_t count
    const int32_t* ids
    const int32_t* codes  # indexes into `ids`; NULL where those are in order
    const double* values


cdef class ClassAccumulator(Accumulator):
    cdef readonly list _names
    cdef readonly dict _ids  # by name, and by any other spelling that has been read
    cdef Sum* sums  # `total_count` totals, then `width` sums for each class
    cdef uint64_t* marks  # by class: the latest `serial` that listed it
    cdef uint64_t serial
    cdef Py_ssize_t total_count, width, count, capacity

    cdef int lay_out(self, Py_ssize_t total_count, Py_ssize_t width) except -1
    cdef int intern(self, str name) except -1
    cdef bint mark_once(self, Entries entries) noexcept nogil
    cdef int add_sums_of(self, ClassAccumulator other) except -1


@cython.final
cdef class Gathered:
    cdef Entries entries
    cdef int32_t* ids
    cdef double* values

    cdef int reserve(self, Py_ssize_t count) except -1


@cython.final
cdef class BoundRows:
    cdef const int64_t[::1] starts, stops
    cdef const int32_t[::1] codes
    cdef const double[::1] values
    cdef int32_t[::1] ids
    cdef bint has_codes, has_values
    cdef list used


cdef inline Sum* sums_of(ClassAccumulator self, int32_t class_id) noexcept nogil:
    return self.sums + self.total_count + class_id * self.width


cdef inline int32_t class_at(Entries entries, Py_ssize_t at) noexcept nogil:
    return entries.ids[entries.codes[at] if entries.codes else at]


cdef inline Entries entries_at(BoundRows rows, Py_ssize_t row) noexcept nogil:
    cdef int64_t start = rows.starts[row]
    cdef Entries entries = Entries(rows.stops[row] - start, &rows.ids[0], NULL, NULL)
    if rows.has_codes:
        entries.codes = &rows.codes[start]
    if rows.has_values:
        entries.values = &rows.values[start]
    return entries


cdef inline int32_t known_id(ClassAccumulator self, object label) noexcept:
    cdef PyObject* found = PyDict_GetItemWithError(self._ids, label)
    if found == NULL:
        PyErr_Clear()  # it may be unhashable: the slow path says why it is no label
        return UNKNOWN
    return <object>found
