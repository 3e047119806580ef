"""Works on whole columns of ids, in UTF-8: row i is `data` from starts[i] to stops[i]."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from streamkpi.accumulators.texts cimport check_spans

import numpy as np

cdef enum:
    KEY_SIZE = 16
    BLOCK_SIZE = 64
    LANES = 32  # texts that are hashed side by side, so that the compiler uses vector instructions

# BLAKE2s, as RFC 7693 defines it.
cdef uint32_t[8] IV = [
    0x6A09E667U, 0xBB67AE85U, 0x3C6EF372U, 0xA54FF53AU,
    0x510E527FU, 0x9B05688CU, 0x1F83D9ABU, 0x5BE0CD19U,
]
cdef uint64_t[10] SIGMA = [  # each round's order of the sixteen words, a hexadecimal digit each
    0x0123456789ABCDEFULL, 0xEA489FD61C02B753ULL, 0xB8C052FDAE367194ULL, 0x7931DCBE265A40F8ULL,
    0x905724AFE1BC683DULL, 0x2C6A0B834D75FE19ULL, 0xC51FED4A0763928BULL, 0xDB7EC13950F4862AULL,
    0x6FE9B308C2D714A5ULL, 0xA2847615FB9E3CD0ULL,
]


cdef struct Hashes:
    uint32_t v[16][LANES]
    uint32_t m[16][LANES]
    uint32_t h[8][LANES]


cdef inline uint32_t _rotated(uint32_t word, int bits) noexcept nogil:
    return word >> bits | word << (32 - bits)


cdef inline void _mix(
    Hashes* s, int ia, int ib, int ic, int id, uint64_t order, int step
) noexcept nogil:
    cdef uint32_t a, b, c, d
    cdef int lane, x = order >> (60 - 8 * step) & 15, y = order >> (56 - 8 * step) & 15
    for lane in range(LANES):
        a, b, c, d = s.v[ia][lane], s.v[ib][lane], s.v[ic][lane], s.v[id][lane]
        a += b + s.m[x][lane]
        d = _rotated(d ^ a, 16)
        c += d
        b = _rotated(b ^ c, 12)
        a += b + s.m[y][lane]
        d = _rotated(d ^ a, 8)
        c += d
        b = _rotated(b ^ c, 7)
        s.v[ia][lane], s.v[ib][lane], s.v[ic][lane], s.v[id][lane] = a, b, c, d


cdef void _compress(Hashes* s) noexcept nogil:
    cdef int at, lane
    for at in range(10):
        _mix(s, 0, 4, 8, 12, SIGMA[at], 0)
        _mix(s, 1, 5, 9, 13, SIGMA[at], 1)
        _mix(s, 2, 6, 10, 14, SIGMA[at], 2)
        _mix(s, 3, 7, 11, 15, SIGMA[at], 3)
        _mix(s, 0, 5, 10, 15, SIGMA[at], 4)
        _mix(s, 1, 6, 11, 12, SIGMA[at], 5)
        _mix(s, 2, 7, 8, 13, SIGMA[at], 6)
        _mix(s, 3, 4, 9, 14, SIGMA[at], 7)
    for at in range(8):
        for lane in range(LANES):
            s.h[at][lane] ^= s.v[at][lane] ^ s.v[at + 8][lane]


cdef void _hash(const uint8_t** texts, int64_t* sizes, uint8_t** out, int count) noexcept nogil:
    """The 16-byte digests of up to LANES texts, none of them empty."""
    cdef Hashes s
    cdef uint8_t[BLOCK_SIZE] block
    cdef const uint8_t* word
    cdef int64_t done = 0, end, longest = 0
    cdef int at, lane
    memset(&s, 0, sizeof(s))
    for lane in range(count):
        longest = max(longest, sizes[lane])
        for at in range(8):
            s.h[at][lane] = IV[at]
        s.h[0][lane] ^= 0x01010000 | KEY_SIZE
    while done < longest:
        memcpy(s.v, s.h, sizeof(s.h))
        for lane in range(count):
            if done >= sizes[lane]:
                continue
            end = min(done + BLOCK_SIZE, sizes[lane])
            memset(block, 0, BLOCK_SIZE)
            memcpy(block, texts[lane] + done, end - done)
            for at in range(16):
                word = &block[4 * at]
                s.m[at][lane] = word[0] | word[1] << 8 | word[2] << 16 | <uint32_t> word[3] << 24
            for at in range(8):
                s.v[8 + at][lane] = IV[at]
            s.v[12][lane] ^= <uint32_t> end
            s.v[13][lane] ^= <uint32_t> (end >> 32)
            if end == sizes[lane]:
                s.v[14][lane] = ~IV[6]
        _compress(&s)
        for lane in range(count):
            if done < sizes[lane] <= done + BLOCK_SIZE:
                for at in range(KEY_SIZE):
                    out[lane][at] = <uint8_t> (s.h[at // 4][lane] >> 8 * (at % 4))
        done += BLOCK_SIZE


def keys(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] stops):
    """16 bytes for each text: itself if it is shorter, padded with zeros, or else its digest.

    They are stored, so this must never change.
    """
    check_spans(data, starts, stops)
    result = np.zeros(starts.shape[0] * KEY_SIZE, np.uint8)
    cdef uint8_t[::1] out = result
    cdef const uint8_t* texts[LANES]
    cdef uint8_t* places[LANES]
    cdef int64_t[LANES] sizes
    cdef Py_ssize_t row, size
    cdef int count = 0
    with nogil:
        for row in range(starts.shape[0]):
            size = stops[row] - starts[row]
            if size == 0:
                continue
            if size < KEY_SIZE and data[stops[row] - 1] != 0:
                memcpy(&out[row * KEY_SIZE], &data[starts[row]], size)
                continue
            texts[count], sizes[count] = &data[starts[row]], size
            places[count] = &out[row * KEY_SIZE]
            count += 1
            if count == LANES:
                _hash(texts, sizes, places, count)
                count = 0
        _hash(texts, sizes, places, count)
    return result.view("S16")


cdef inline bint _is_digit(uint8_t byte) noexcept nogil:
    return 48 <= byte <= 57


cdef inline bint _may_be_space(uint8_t lead) noexcept nogil:
    """By the first byte of a character."""
    return lead <= 32 or lead == 0xC2 or 0xE1 <= lead <= 0xE3


cdef bint _is_word(const uint8_t* text, Py_ssize_t size, const char* word) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(size):
        if text[at] | 32 != <uint8_t> word[at]:
            return False
    return word[size] == 0


cdef bint _may_change(const uint8_t* text, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t last = size - 1
    while last > 0 and text[last] & 0xC0 == 0x80:
        last -= 1
    if size == 0 or _may_be_space(text[0]) or _may_be_space(text[last]):
        return True
    if _is_word(text, size, "true") or _is_word(text, size, "false") or _is_word(text, size, "-0"):
        return True
    if size > 10 and text[4] == c'-' and text[7] == c'-' and _is_digit(text[0]):  # a time
        return True
    while last > 0 and text[last] == c'0':
        last -= 1
    return text[last] == c'.'


def may_change(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] stops):
    """Which texts may not be in the standard form of an id, as " a", "7.0" and "True" are not."""
    check_spans(data, starts, stops)
    result = np.zeros(starts.shape[0], np.uint8)
    cdef uint8_t[::1] out = result
    cdef Py_ssize_t row
    with nogil:
        for row in range(starts.shape[0]):
            out[row] = _may_change(&data[starts[row]], stops[row] - starts[row])
    return result.view(np.bool_)


def concatenated(list columns, list marks):
    """Each row's texts as one, with a mark before each and the last mark after them.

    Returns the data, its edges, and which rows have a byte that a Python literal would escape.
    """
    cdef const uint8_t[::1] data, mark
    cdef const int64_t[::1] starts, stops
    cdef Py_ssize_t row, at, place
    cdef uint8_t byte
    if len(marks) != len(columns) + 1:
        raise ValueError("there must be one mark more than there are columns")
    for data, starts, stops in columns:
        check_spans(data, starts, stops)
    sizes = np.sum([each[2] - each[1] for each in columns], axis=0) + sum(map(len, marks))
    edges = np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))
    joined, escaped = np.empty(edges[len(sizes)], np.uint8), np.zeros(len(sizes), np.uint8)
    cdef uint8_t[::1] out = joined, is_escaped = escaped
    cdef int64_t[::1] ends = edges[: len(sizes)].copy()
    for place, mark in enumerate(marks):
        for row in range(ends.shape[0]):
            memcpy(&out[ends[row]], &mark[0], mark.shape[0])
            ends[row] += mark.shape[0]
        if place == len(columns):
            break
        data, starts, stops = columns[place]
        for row in range(ends.shape[0]):
            for at in range(starts[row], stops[row]):
                byte = out[ends[row] + at - starts[row]] = data[at]
                is_escaped[row] |= byte < 32 or byte > 126 or byte == c'\'' or byte == c'\\'
            ends[row] += stops[row] - starts[row]
    return joined, edges, escaped.view(np.bool_)
