# Reads untrusted bytes within their bounds, and builds Arrow's binary columns. It is included and
# not cimported, since Cython cannot find this folder under its package's name.

import numpy as np
import pyarrow as pa

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

ctypedef const uint8_t* Bytes


cdef struct Cursor:
    Bytes at
    Bytes end
    bint has_failed  # it stays set, and reads then give nothing, so callers check once


cdef struct Span:
    Bytes start
    int64_t size  # negative for null


cdef struct BinaryColumn:
    int64_t count
    int64_t size
    # All NULL in a first pass, which only measures.
    uint8_t* validity
    int64_t* offsets
    uint8_t* data


cdef inline void fail(Cursor* cursor) noexcept nogil:
    cursor.at, cursor.has_failed = cursor.end, True


cdef inline uint64_t read_varint(Cursor* cursor) noexcept nogil:
    cdef uint64_t value = 0
    cdef int shift = 0
    cdef uint8_t byte
    while cursor.at < cursor.end and shift < 64:
        byte = cursor.at[0]
        cursor.at += 1
        if shift == 63 and byte > 1:
            break
        value |= <uint64_t>(byte & 127) << shift
        if byte < 128:
            return value
        shift += 7
    fail(cursor)
    return 0


cdef inline int64_t read_zigzag(Cursor* cursor) noexcept nogil:
    cdef uint64_t value = read_varint(cursor)
    return <int64_t>(value >> 1) ^ -<int64_t>(value & 1)


cdef inline Span read_span(Cursor* cursor, int64_t size) noexcept nogil:
    """Null if the size is negative. Also null, and a failure, if so much is not left."""
    cdef Bytes start = cursor.at
    if size > cursor.end - start:
        fail(cursor)
        return Span(start, -1)
    cursor.at += max(size, 0)
    return Span(start, size)


cdef inline void append(BinaryColumn* column, Span value) noexcept nogil:
    if value.size >= 0:
        if column.offsets:
            column.validity[column.count >> 3] |= 1 << (column.count & 7)
            memcpy(column.data + column.size, value.start, value.size)
        column.size += value.size
    column.count += 1
    if column.offsets:
        column.offsets[column.count] = column.size


cdef inline object allocate(BinaryColumn* column):
    """Makes room for what was measured, and starts again. Returns the buffers, in Arrow's order."""
    buffers = (
        np.zeros((column.count + 7) // 8, np.uint8),
        np.zeros(column.count + 1, np.int64),
        np.empty(column.size, np.uint8),
    )
    column.count = column.size = 0
    column.validity, column.offsets = <uint8_t*>address(buffers[0]), <int64_t*>address(buffers[1])
    column.data = <uint8_t*>address(buffers[2])
    return buffers


cdef inline void* address(object array) except? NULL:
    return <void*><size_t>array.__array_interface__["data"][0]


cdef inline object to_arrow(object kind, object buffers):
    return pa.Array.from_buffers(kind, len(buffers[1]) - 1, list(map(pa.py_buffer, buffers)))
