"""The hash by which events are sampled. A row's values add up, and a missing one adds nothing.

Each function takes a few microseconds, so it keeps the GIL, which would be slow to get back.
"""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from streamkpi.accumulators.mixing cimport mixed
from streamkpi.accumulators.texts cimport check_spans

import numpy as np

ctypedef fused number:
    int8_t
    int32_t
    int64_t
    double


cdef class RowHashes:
    cdef uint64_t[::1] _sums

    def __init__(self, Py_ssize_t size):
        self._sums = np.zeros(size, np.uint64)

    cdef void _check(self, Py_ssize_t size) except *:
        if size != self._sums.shape[0]:
            raise ValueError("the columns must be equally long")

    def add_numbers(self, uint64_t salt, const number[:] values):
        """NaN is missing, and so is a whole number of -1."""
        cdef uint64_t[::1] sums = self._sums
        cdef Py_ssize_t row
        cdef double value
        cdef uint64_t word
        self._check(values.shape[0])
        for row in range(values.shape[0]):
            if number is double:
                value = values[row] + 0.0  # which makes -0.0 zero
                memcpy(&word, &value, 8)
                sums[row] += mixed(salt, word) if value == value else 0
            else:
                sums[row] += mixed(salt, <uint64_t> values[row]) if values[row] != -1 else 0

    def add_names(self, uint64_t salt, const uint64_t[::1] names, const int64_t[:] codes):
        """Each row has one of the names, which are given as digests. A digest of 0 is missing."""
        cdef uint64_t[::1] sums = self._sums, salted = np.empty(names.shape[0], np.uint64)
        cdef Py_ssize_t at
        self._check(codes.shape[0])
        for at in range(names.shape[0]):
            salted[at] = mixed(salt, names[at]) if names[at] else 0
        for at in range(codes.shape[0]):
            if not 0 <= codes[at] < names.shape[0]:
                raise ValueError("a code has no name")
            sums[at] += salted[codes[at]]

    def add_lists(
        self,
        uint64_t salt,
        const uint64_t[::1] names,
        const int32_t[:] codes,
        const int64_t[:] starts,
        const int64_t[:] stops,
    ):
        """Likewise, where row i has the codes from starts[i] to stops[i]."""
        cdef uint64_t[::1] sums = self._sums
        cdef Py_ssize_t row, at
        self._check(starts.shape[0])
        self._check(stops.shape[0])
        for row in range(starts.shape[0]):
            for at in range(starts[row], stops[row]):
                if not (0 <= at < codes.shape[0] and 0 <= codes[at] < names.shape[0]):
                    raise ValueError("a code has no name")
                sums[row] += mixed(salt, names[codes[at]]) if names[codes[at]] else 0

    def add_texts(
        self, const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] stops
    ):
        cdef uint64_t[::1] sums = self._sums
        cdef Py_ssize_t row, at
        cdef uint64_t digest, word
        check_spans(data, starts, stops)
        self._check(starts.shape[0])
        for row in range(starts.shape[0]):
            at, digest = starts[row], stops[row] - starts[row]
            while at + 8 <= stops[row]:
                memcpy(&word, &data[at], 8)
                at, digest = at + 8, mixed(digest, word)
            word = 0
            while at < stops[row]:
                at, word = at + 1, word << 8 | data[at]
            sums[row] += mixed(digest, word)

    def result(self):
        hashes = np.empty(self._sums.shape[0], np.uint64)
        cdef uint64_t[::1] out = hashes, sums = self._sums
        cdef Py_ssize_t row
        for row in range(out.shape[0]):
            out[row] = mixed(0, sums[row])
        return hashes
