"""Doubly linked lists in an array: links[node] has the node before it, and the one after it."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

import numpy as np

cdef uint32_t END = 0xFFFFFFFFU  # the hash index's ABSENT


@cython.boundscheck(True)
def link(uint32_t[:, ::1] links, const uint32_t[::1] nodes, const uint32_t[::1] lasts):
    """Puts each node after the last of its list."""
    cdef Py_ssize_t row
    for row in range(nodes.shape[0]):
        links[nodes[row], 0], links[nodes[row], 1] = lasts[row], END
        if lasts[row] != END:
            links[lasts[row], 1] = nodes[row]


@cython.boundscheck(True)
def unlink(uint32_t[:, ::1] links, const uint32_t[::1] nodes):
    """Takes each node out in turn, and returns the one that was then before it."""
    result = np.empty(nodes.shape[0], np.uint32)
    cdef uint32_t[::1] out = result
    cdef uint32_t before, after
    cdef Py_ssize_t row
    for row in range(nodes.shape[0]):
        before, after = links[nodes[row], 0], links[nodes[row], 1]
        out[row] = before
        if before != END:
            links[before, 1] = after
        if after != END:
            links[after, 0] = before
    return result


@cython.boundscheck(True)
def walk(const uint32_t[:, ::1] links, const uint32_t[::1] lasts):
    """The nodes of each list from its last one back, and the edges between the lists."""
    edges = np.zeros(lasts.shape[0] + 1, np.int64)
    cdef int64_t[::1] ends = edges
    cdef uint32_t node
    cdef Py_ssize_t row, at
    for row in range(lasts.shape[0]):
        node, ends[row + 1] = lasts[row], ends[row]
        while node != END:
            node = links[node, 0]
            ends[row + 1] += 1
    result = np.empty(ends[lasts.shape[0]], np.uint32)
    cdef uint32_t[::1] out = result
    for row in range(lasts.shape[0]):
        node = lasts[row]
        for at in range(ends[row], ends[row + 1]):
            out[at], node = node, links[node, 0]
    return result, edges
