# A column of texts: row i is the bytes of `data` from starts[i] to stops[i].

from libc.stdint cimport int64_t, uint8_t


cdef inline int check_spans(
    const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] stops
) except -1:
    cdef Py_ssize_t row
    if starts.shape[0] != stops.shape[0]:
        raise ValueError("each text needs a start and a stop")
    for row in range(starts.shape[0]):
        if not 0 <= starts[row] <= stops[row] <= data.shape[0]:
            raise ValueError("a text lies outside its buffer")
    return 0
