cimport cython
from cpython.exc cimport PyErr_Clear
from cpython.object cimport PyObject

cdef extern from "Python.h":
    PyObject* PyDict_GetItemWithError(object mapping, object key)

cdef enum:
    UNKNOWN = -2


@cython.final
cdef class KnownLabels:
    cdef dict by_value
    cdef object positive, negative  # the latest of each, found by identity


cdef inline int look_up(KnownLabels known, object label) noexcept:
    """1 for the positive class, 0 for the negative, or UNKNOWN."""
    cdef int positive = label is known.positive
    # A sum, not `or`: which class comes next cannot be predicted.
    if positive + <int>(label is known.negative):
        return positive
    cdef PyObject* found = PyDict_GetItemWithError(known.by_value, label)
    if found == NULL:
        PyErr_Clear()  # it may be unhashable: the slow path says why it is no label
        return UNKNOWN
    return <object>found is True
