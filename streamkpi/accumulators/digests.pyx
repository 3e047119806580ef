"""64-bit digests of texts and numbers. They are stored, so the functions must never change."""

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t

from streamkpi.accumulators.mixing cimport mixed
from streamkpi.accumulators.texts cimport check_spans

import numpy as np


cdef uint64_t _of_bytes(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t digest = mixed(0, size), word = 0
    cdef Py_ssize_t at
    for at in range(size):
        word = word << 8 | data[at]
        if at % 8 == 7:
            digest, word = mixed(digest, word), 0
    return mixed(digest, word)


def of_texts(list texts):
    digests = np.empty(len(texts), np.uint64)
    cdef uint64_t[::1] out = digests
    cdef Py_ssize_t row, size
    cdef const char* data
    cdef bytes encoded
    for row, text in enumerate(texts):
        try:
            data = PyUnicode_AsUTF8AndSize(text, &size)
        except UnicodeEncodeError:
            encoded = text.encode(errors="surrogatepass")
            data, size = encoded, len(encoded)
        out[row] = _of_bytes(<const uint8_t*> data, size)
    return digests


def of_spans(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] stops):
    """The same for texts in UTF-8: row i is `data` from starts[i] to stops[i]."""
    check_spans(data, starts, stops)
    digests = np.empty(starts.shape[0], np.uint64)
    cdef uint64_t[::1] out = digests
    cdef Py_ssize_t row
    with nogil:
        for row in range(out.shape[0]):
            out[row] = _of_bytes(&data[starts[row]], stops[row] - starts[row])
    return digests


def combined(columns):
    """One digest for each row of some columns of uint64, which depends on their order."""
    digests = np.zeros(len(columns[0]), np.uint64)
    cdef uint64_t[::1] out = digests
    cdef const uint64_t[:] words
    cdef Py_ssize_t row
    for words in columns:
        if words.shape[0] != out.shape[0]:
            raise ValueError("the columns must be equally long")
        with nogil:
            for row in range(out.shape[0]):
                out[row] = mixed(out[row], words[row])
    return digests
