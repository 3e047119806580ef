"""Leaves out the zero bytes, which are most of a float64 that holds a count.

The result has the length (u32), and then for every eight bytes a bitmap and those that are not 0.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from streamkpi.accumulators.packing cimport read_half, write_word


def without_zeros(bytes data not None):
    cdef const unsigned char* source = data
    cdef Py_ssize_t at, size = len(data)
    cdef bytes room = PyBytes_FromStringAndSize(NULL, size + size // 8 + 8)
    cdef unsigned char* start = <unsigned char*>PyBytes_AS_STRING(room)
    cdef unsigned char* out = start + 4
    cdef unsigned char* bitmap = out
    write_word(start, size)
    for at in range(size):
        if at % 8 == 0:
            bitmap = out
            bitmap[0] = 0
            out += 1
        bitmap[0] |= <int>(source[at] != 0) << at % 8
        out[0] = source[at]
        out += source[at] != 0
    return room[: out - start]


def with_zeros(bytes data not None):
    """What `without_zeros` was given, and whatever follows its result in `data`."""
    cdef const unsigned char* source = data
    cdef Py_ssize_t at, taken = 4, end = len(data)
    if end < 4 or read_half(source) > <size_t>(8 * end):
        raise ValueError("the sums are cut short")
    cdef Py_ssize_t size = read_half(source)
    cdef bytes whole = PyBytes_FromStringAndSize(NULL, size)
    cdef unsigned char* out = <unsigned char*>PyBytes_AS_STRING(whole)
    cdef int bitmap = 0
    for at in range(size):
        # Python ends bytes with a 0, so the one after the last can be read.
        if at % 8 == 0:
            bitmap = source[min(taken, end)]
            taken += 1
        out[at] = source[min(taken, end)] & -(bitmap & 1)
        taken += bitmap & 1
        bitmap >>= 1
    if taken > end:
        raise ValueError("the sums are cut short")
    return whole, data[taken:]
