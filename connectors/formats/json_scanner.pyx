"""Finds some keys' values in JSON objects, without the GIL and without a Python object for each.

It vouches only for what it is sure of. Any other record is odd, and is for a full parser to judge.
"""

import numpy as np

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr, memcmp, memcpy

ctypedef const unsigned char* Text

# A column's kinds are or-ed together.
cpdef enum Kind:
    NOTHING = 0
    STRING = 1
    BOOLEAN = 2
    WHOLE = 4
    LONG_WHOLE = 8  # a float would round it
    FRACTION = 16
    NESTED = 32

cdef enum:
    DEEPEST = 32
    MOST_GUESSES = 64


cdef struct Found:
    Text end  # NULL if the text is odd
    Kind kind


def scan(const uint8_t[::1] text not None, const int64_t[::1] offsets not None, list keys not None):
    """Each record lies between two of the `offsets`. The keys are bytes.

    Returns which records are odd, and by key and record, each value's kind and its span.
    """
    cdef Py_ssize_t row, count = offsets.shape[0] - 1, width = len(keys)
    for row in range(count):
        if not 0 <= offsets[row] <= offsets[row + 1] <= text.shape[0]:
            raise ValueError("the offsets are out of order")
    odd, kinds = np.zeros(count, np.uint8), np.zeros((width, count), np.uint8)
    spans = np.empty((width, count, 2), np.int64)
    cdef Scanner scanner = Scanner(text, keys, kinds, spans)
    cdef uint8_t[::1] is_odd = odd
    with nogil:
        for row in range(count):
            is_odd[row] = not scanner.read(row, offsets[row], offsets[row + 1])
    kinds[:, odd.view(np.bool_)] = NOTHING
    return odd.view(np.bool_), kinds, spans


def gather(const uint8_t[::1] text not None, const uint8_t[::1] kinds not None, const int64_t[:, ::1] spans not None):
    """One key's values, as `scan` found them in this text: the offsets and the data of an Arrow
    array of text. A string's escapes are undone.
    """
    cdef Py_ssize_t row, size = 0, count = min(kinds.shape[0], spans.shape[0])
    cdef Text start = &text[0]
    for row in range(count):
        size += spans[row, 1] - spans[row, 0] if kinds[row] else 0
    offsets, data = np.zeros(count + 1, np.int64), np.empty(size + 1, np.uint8)
    cdef int64_t[::1] stops = offsets
    cdef uint8_t[::1] target = data
    with nogil:
        for row in range(count):
            stops[row + 1] = stops[row]
            if kinds[row]:
                stops[row + 1] += unescape(start + spans[row, 0], start + spans[row, 1], &target[stops[row]])
    return offsets, data


cdef class Scanner:
    cdef const uint8_t[::1] text
    cdef bytes names
    cdef int64_t[::1] name_ends
    cdef uint8_t[:, ::1] kinds
    cdef int64_t[:, :, ::1] spans
    cdef Py_ssize_t[MOST_GUESSES] guesses  # the key that each place in a record held last
    cdef Text start, first_name

    def __cinit__(self, text, list keys, kinds, spans):
        self.text, self.names, self.kinds, self.spans = text, b"".join(keys), kinds, spans
        self.name_ends = np.cumsum([0, *map(len, keys)], dtype=np.int64)
        self.start, self.first_name = &self.text[0], self.names

    cdef inline bint read(self, Py_ssize_t row, int64_t first, int64_t last) noexcept nogil:
        cdef Text end = self.start + last, at = after_space(self.start + first, end), name
        cdef Py_ssize_t key, place = 0
        cdef Found value
        if at == end or at[0] != c"{":
            return False
        while True:
            name = after_space(at + 1, end)
            if name == end or name[0] != c'"':
                return False
            at = plain_end(name + 1, end)
            if at == end or at[0] != c'"':
                return False
            key = self.key_of(name + 1, at - name - 1, place % MOST_GUESSES)
            if not (at := after_colon(at + 1, end)):
                return False
            value = value_end(at, end, 1)
            if not value.end:
                return False
            if key >= 0:  # of two alike, the last stands, as in other parsers
                self.kinds[key, row] = value.kind
                self.spans[key, row, 0] = at - self.start + (value.kind == STRING)
                self.spans[key, row, 1] = value.end - self.start - (value.kind == STRING)
            at, place = after_space(value.end, end), place + 1
            if at == end or at[0] != c",":
                return at != end and at[0] == c"}" and after_space(at + 1, end) == end

    cdef inline Py_ssize_t key_of(self, Text name, Py_ssize_t size, Py_ssize_t place) noexcept nogil:
        cdef Py_ssize_t key = self.guesses[place], tried
        for tried in range(self.kinds.shape[0]):
            if self.name_ends[key + 1] - self.name_ends[key] == size:
                if memcmp(self.first_name + self.name_ends[key], name, size) == 0:
                    self.guesses[place] = key
                    return key
            key = key + 1 if key + 1 < self.kinds.shape[0] else 0
        return -1


cdef inline Text after_space(Text at, Text end) noexcept nogil:
    while at < end and at[0] <= c" " and at[0] in b" \t\r\n":
        at += 1
    return at


cdef inline Text after_colon(Text at, Text end) noexcept nogil:
    at = after_space(at, end)
    return after_space(at + 1, end) if at < end and at[0] == c":" else <Text>NULL


cdef inline Text plain_end(Text at, Text end) noexcept nogil:
    """The first quote, backslash or control character."""
    while at < end and at[0] != c'"' and at[0] != c"\\" and at[0] >= c" ":
        at += 1
    return at


cdef inline Text digits_end(Text at, Text end) noexcept nogil:
    while at < end and c"0" <= at[0] <= c"9":
        at += 1
    return at


cdef inline Found value_end(Text at, Text end, int depth) noexcept nogil:
    if at == end:
        return Found(NULL, NOTHING)
    if at[0] == c'"':
        return Found(string_end(at + 1, end), STRING)
    if at[0] == c"-" or c"0" <= at[0] <= c"9":
        return number_end(at, end)
    if at[0] == c"{" or at[0] == c"[":
        return Found(nested_end(at, end, depth + 1), NESTED)
    if end - at >= 5 and memcmp(at, b"false", 5) == 0:
        return Found(at + 5, BOOLEAN)
    if end - at >= 4 and memcmp(at, b"true", 4) == 0:
        return Found(at + 4, BOOLEAN)
    if end - at >= 4 and memcmp(at, b"null", 4) == 0:
        return Found(at + 4, NOTHING)
    return Found(NULL, NOTHING)


cdef inline Text string_end(Text at, Text end) noexcept nogil:
    while True:
        at = plain_end(at, end)
        if at < end and at[0] == c'"':
            return at + 1
        if end - at < 2 or at[0] != c"\\":
            return NULL
        if at[1] in b'"\\/bfnrt':
            at += 2
        elif at[1] == c"u" and end - at >= 6 and code_at(at + 2) >= 0:
            at += 6
        else:
            return NULL


cdef inline int code_at(Text at) noexcept nogil:
    """Of four hex digits. -1 if they are not, or are half of a surrogate pair."""
    cdef int code = 0, place
    for place in range(4):
        if c"0" <= at[place] <= c"9":
            code = 16 * code + at[place] - c"0"
        elif c"a" <= at[place] | 32 <= c"f":
            code = 16 * code + (at[place] | 32) - c"a" + 10
        else:
            return -1
    return -1 if 0xD800 <= code < 0xE000 else code


cdef inline Found number_end(Text at, Text end) noexcept nogil:
    cdef Text first = at + (at[0] == c"-")
    at = digits_end(first, end)
    if at == first or (first[0] == c"0" and at > first + 1):
        return Found(NULL, NOTHING)
    cdef Kind kind = WHOLE if at - first <= 15 else LONG_WHOLE
    if at < end and at[0] == c".":
        first, kind = at + 1, FRACTION
        at = digits_end(first, end)
    if at > first and at < end and at[0] | 32 == c"e":
        first, kind = at + 1 + <int>(at + 1 < end and at[1] in b"+-"), FRACTION
        at = digits_end(first, end)
    return Found(at, kind) if at > first else Found(NULL, NOTHING)


cdef Text nested_end(Text at, Text end, int depth) noexcept nogil:
    cdef bint is_object = at[0] == c"{"
    cdef unsigned char closer = c"}" if is_object else c"]"
    if depth > DEEPEST:
        return NULL
    at = after_space(at + 1, end)
    if at < end and at[0] == closer:
        return at + 1
    while True:
        if is_object:
            if at == end or at[0] != c'"' or not (at := string_end(at + 1, end)):
                return NULL
            if not (at := after_colon(at, end)):
                return NULL
        if not (at := value_end(at, end, depth).end):
            return NULL
        at = after_space(at, end)
        if at == end or at[0] != c",":
            return at + 1 if at < end and at[0] == closer else <Text>NULL
        at = after_space(at + 1, end)


cdef inline Py_ssize_t unescape(Text at, Text end, uint8_t* target) noexcept nogil:
    """Writes UTF-8, which is never longer. Returns its size."""
    cdef uint8_t* first = target
    cdef Text escape
    cdef int code
    while escape := <Text>memchr(at, c"\\", end - at):
        memcpy(target, at, escape - at)
        target += escape - at
        at = escape + (6 if escape[1] == c"u" else 2)
        code = code_at(escape + 2) if escape[1] == c"u" else escaped(escape[1])
        if code < 0x80:
            target[0] = code
        elif code < 0x800:
            target[0], target[1] = 0xC0 | code >> 6, 0x80 | code & 63
        else:
            target[0], target[1], target[2] = 0xE0 | code >> 12, 0x80 | code >> 6 & 63, 0x80 | code & 63
        target += 1 + (code >= 0x80) + (code >= 0x800)
    memcpy(target, at, end - at)
    return target - first + (end - at)


cdef inline int escaped(unsigned char letter) noexcept nogil:
    cdef const char* letters = b"bfnrt"
    cdef const char* controls = b"\b\f\n\r\t"
    cdef const char* found = <const char*>memchr(letters, letter, 5)
    return controls[found - letters] if found else letter
