# The tokens of JSON. Each function reads only from `at` up to `end`, and gives NULL for odd text.

from libc.math cimport INFINITY, NAN, fma
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod
from libc.string cimport memchr, memcmp, memcpy

cdef extern from *:
    """
    #if defined(__GNUC__) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    #define READS_WORDS 1
    #define first_marked(marks) (__builtin_ctzll(marks) >> 3)
    #else
    #define READS_WORDS 0
    #define first_marked(marks) 0
    #endif
    #define each_byte(value) (0x0101010101010101ULL * (value))
    """
    const bint READS_WORDS  # whether eight bytes are tested at a time
    int first_marked(uint64_t marks) nogil
    uint64_t each_byte(int value) nogil

ctypedef const unsigned char* Text

cdef enum:
    DEEPEST = 64
    LONGEST_NUMBER = 100
    EXACT_DIGITS = 19  # that 64 bits hold
    EXACT_POWERS = 22  # of ten, that a float holds

cdef double[EXACT_POWERS + 1] POWERS = [float(10 ** <object>n) for n in range(EXACT_POWERS + 1)]


cdef inline uint64_t word_at(Text at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word


cdef inline Text after_space(Text at, Text end) noexcept nogil:
    while at < end and at[0] <= c" " and at[0] in b" \t\r\n":
        at += 1
    return at


cdef inline Text after_colon(Text at, Text end) noexcept nogil:
    at = after_space(at, end)
    return after_space(at + 1, end) if at < end and at[0] == c":" else <Text>NULL


cdef inline Text after_word(Text at, Text end, const char* word, Py_ssize_t size) noexcept nogil:
    return at + size if end - at >= size and memcmp(at, word, size) == 0 else <Text>NULL


cdef inline Text plain_end(Text at, Text end) noexcept nogil:
    """The first quote, backslash, control character or byte past ASCII."""
    cdef uint64_t word, marks
    while READS_WORDS and end - at >= 8:
        word = word_at(at)
        # A borrow marks only bytes after one that is rightly marked.
        marks = (word ^ each_byte(c'"')) - each_byte(1) | (word ^ each_byte(c"\\")) - each_byte(1)
        marks = (marks | word - each_byte(c" ") | word) & each_byte(0x80)
        if marks:
            return at + first_marked(marks)
        at += 8
    while at < end and at[0] != c'"' and at[0] != c"\\" and c" " <= at[0] < 0x80:
        at += 1
    return at


cdef inline Text string_end(Text at, Text end, bint* has_escapes) noexcept nogil:
    """From after the opening quote to after the closing one."""
    at = plain_end(at, end)
    return at + 1 if at < end and at[0] == c'"' else special_string_end(at, end, has_escapes)


cdef Text special_string_end(Text at, Text end, bint* has_escapes) noexcept nogil:
    cdef int code
    while at < end and at[0] != c'"':
        if at[0] == c"\\":
            has_escapes[0] = True
            at = escape_end(at, end, &code)
        else:
            at = utf8_end(at, end)
        if not at:
            return NULL
        at = plain_end(at, end)
    return at + 1 if at < end else <Text>NULL


cdef inline Text utf8_end(Text at, Text end) noexcept nogil:
    """Of one character past ASCII. Overlong forms and surrogates are no UTF-8."""
    cdef int place, size = 2 + (at[0] >= 0xE0) + (at[0] >= 0xF0)
    cdef int least = 0xA0 if at[0] == 0xE0 else 0x90 if at[0] == 0xF0 else 0x80
    cdef int most = 0x9F if at[0] == 0xED else 0x8F if at[0] == 0xF4 else 0xBF
    if not 0xC2 <= at[0] <= 0xF4 or end - at < size or not least <= at[1] <= most:
        return NULL
    for place in range(2, size):
        if at[place] & 0xC0 != 0x80:
            return NULL
    return at + size


cdef Text escape_end(Text at, Text end, int* code) noexcept nogil:
    """Also gives the character's code. Half of a surrogate pair is odd."""
    cdef const char* letters = b'"\\/bfnrt'
    cdef const char* meanings = b'"\\/\b\f\n\r\t'
    cdef const char* letter = <const char*>memchr(letters, at[1], 8) if end - at >= 2 else NULL
    cdef int low
    if letter:
        code[0] = meanings[letter - letters]
        return at + 2
    code[0] = code_at(at, end)
    if not 0xD800 <= code[0] < 0xE000:
        return at + 6 if code[0] >= 0 else <Text>NULL
    low = code_at(at + 6, end)
    if code[0] >= 0xDC00 or not 0xDC00 <= low < 0xE000:
        return NULL
    code[0] = 0x10000 + (code[0] - 0xD800 << 10) + low - 0xDC00
    return at + 12


cdef inline int code_at(Text at, Text end) noexcept nogil:
    """Of a backslash, a u and four hex digits. -1 for any other text."""
    cdef int code = 0, place
    if end - at < 6 or at[0] != c"\\" or at[1] != c"u":
        return -1
    for place in range(2, 6):
        if c"0" <= at[place] <= c"9":
            code = 16 * code + at[place] - c"0"
        elif c"a" <= at[place] | 32 <= c"f":
            code = 16 * code + (at[place] | 32) - c"a" + 10
        else:
            return -1
    return code


cdef Py_ssize_t unescape(Text at, Text end, uint8_t* target) noexcept nogil:
    """Writes a checked string's content as UTF-8, which is never longer. Returns its size."""
    cdef uint8_t* first = target
    cdef Text escape
    cdef int code = 0, more
    while escape := <Text>memchr(at, c"\\", end - at):
        memcpy(target, at, escape - at)
        target += escape - at
        at = escape_end(escape, end, &code)
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        target[0] = (0xFF80 >> more if more else 0) | code >> 6 * more
        target += 1
        while more:
            more -= 1
            target[0] = 0x80 | code >> 6 * more & 63
            target += 1
    memcpy(target, at, end - at)
    return target - first + (end - at)


cdef inline uint64_t non_digits(uint64_t word) noexcept nogil:
    return (word + each_byte(0x7F - c"9") | word - each_byte(c"0")) & each_byte(0x80)


cdef inline Text digits_end(Text at, Text end) noexcept nogil:
    cdef uint64_t marks
    while READS_WORDS and end - at >= 8:
        if marks := non_digits(word_at(at)):
            return at + first_marked(marks)
        at += 8
    while at < end and c"0" <= at[0] <= c"9":
        at += 1
    return at


cdef inline Text number_end(Text at, Text end) noexcept nogil:
    """NaN and Infinity are numbers, since Python writes them. `at` is before `end`."""
    cdef Text start = at, first = at + (at[0] == c"-")
    at = digits_end(first, end)
    if at == first:
        at = after_word(start, end, b"NaN", 3)
        return at if at else after_word(first, end, b"Infinity", 8)
    if first[0] == c"0" and at > first + 1:
        return NULL
    if at < end and at[0] == c".":
        first = at + 1
        at = digits_end(first, end)
    if at > first and at < end and at[0] | 32 == c"e":
        first = at + 1 + <int>(at + 1 < end and at[1] in b"+-")
        at = digits_end(first, end)
    return at if at > first and at - start <= LONGEST_NUMBER else <Text>NULL


cdef inline Text add_digits(Text at, Text end, uint64_t* number) noexcept nogil:
    """Appends the digits to the number, which may wrap around. Returns their end."""
    cdef uint64_t word, total = number[0]
    while READS_WORDS and end - at >= 8 and not non_digits(word := word_at(at)):
        word -= each_byte(c"0")
        word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFULL
        word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFULL
        total = total * 100_000_000ULL + ((word * 10_000 + (word >> 32)) & 0xFFFFFFFFULL)
        at += 8
    while at < end and c"0" <= at[0] <= c"9":
        total = total * 10 + (at[0] - c"0")
        at += 1
    number[0] = total
    return at


cdef inline double fraction_of(Text first, Text at, Text end, uint64_t digits) noexcept nogil:
    """A checked number without its sign, rounded as Python would. `digits` are those up to `at`."""
    cdef Py_ssize_t count = at - first, power = 0
    cdef Text last = at, lead = first
    cdef double high, scale, rough, rest
    if not count:
        return NAN if at[0] == c"N" else INFINITY
    if at[0] == c".":
        last = add_digits(at + 1, end, &digits)
        power = at + 1 - last
        count -= power
    if last < end:
        power += exponent_of(last + 1, end)
    while count > EXACT_DIGITS and lead[0] in b"0.":
        count -= lead[0] == c"0"
        lead += 1
    if count > EXACT_DIGITS or not -EXACT_POWERS <= power <= 0:
        return slow_fraction_of(first, last, power)
    high, scale = <double>digits, POWERS[-power]
    rough = high / scale
    if digits <= 1ULL << 53:
        return rough
    # The division's remainder is exact. Adding its share rounds rightly, unless that is near a tie.
    rest = (fma(-rough, scale, high) + <int64_t>(digits - <uint64_t>high)) / scale
    if rough + rest * (1 - 1e-9) == rough + rest * (1 + 1e-9):
        return rough + rest
    return slow_fraction_of(first, last, power)


cdef inline Py_ssize_t exponent_of(Text at, Text end) noexcept nogil:
    cdef Py_ssize_t sign = -1 if at[0] == c"-" else 1, exponent = 0
    at += at[0] in b"+-"
    while at < end:
        exponent = min(10 * exponent + at[0] - c"0", 9999)
        at += 1
    return sign * exponent


cdef double slow_fraction_of(Text at, Text end, Py_ssize_t power) noexcept nogil:
    """It leaves the point out, since `strtod` expects that of the locale."""
    cdef char[LONGEST_NUMBER + 16] text
    cdef int size = 0
    while at < end:
        text[size] = at[0]
        size += at[0] != c"."
        at += 1
    snprintf(text + size, 16, b"e%d", <int>power)
    return strtod(text, NULL)
