# A stream of bits, the lowest first, and columns of numbers in it.
#
# Whole numbers are in Exp-Golomb codes: with the order k, one of about k bits takes k + 2.

from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy

from streamkpi.accumulators.packing cimport read_word, write_word
from streamkpi.accumulators.sorting cimport bit_length

cdef enum:
    AT_ONCE = 56  # the bits that one word holds, wherever in a byte they start
    MOST_BYTES = 17  # of one number
    RECENT_BITS = 11


cdef struct Writer:
    unsigned char* at  # its owner keeps a word of room beyond what is written
    uint64_t held  # the bits of the last byte, which is not full
    int count
    uint64_t* recent  # 2 ** RECENT_BITS floats by their hash, at first 0


cdef struct Reader:
    const unsigned char* data
    uint64_t size
    uint64_t at  # in bits. Past the end, all are 0
    uint64_t* recent  # as the writer had them


cdef inline uint64_t low_bits(uint64_t word, int count) noexcept nogil:
    """Fewer than 64."""
    return word & ((1ULL << count) - 1)


cdef inline int trailing_zeros(uint64_t word) noexcept nogil:
    return bit_length(word & -word) - 1


cdef inline void put(Writer* out, uint64_t bits, int count) noexcept:
    """At most AT_ONCE."""
    out.held |= bits << out.count
    out.count += count
    write_word(out.at, out.held)
    out.at += out.count >> 3
    out.held >>= out.count & ~7
    out.count &= 7


cdef inline void put_many(Writer* out, uint64_t bits, int count) noexcept:
    """At most 64."""
    put(out, low_bits(bits, count // 2), count // 2)
    put(out, bits >> count // 2, count - count // 2)


cdef inline uint64_t peek(const Reader* source) noexcept:
    """At least AT_ONCE bits."""
    cdef uint64_t byte = source.at >> 3, word = 0, at
    if byte + 8 <= source.size:
        return read_word(source.data + byte) >> (source.at & 7)
    for at in range(byte, source.size):
        word |= <uint64_t>source.data[at] << 8 * (at - byte)
    return word >> (source.at & 7)


cdef inline uint64_t take(Reader* source, int count) noexcept:
    cdef uint64_t bits = low_bits(peek(source), count)
    source.at += count
    return bits


cdef inline uint64_t take_many(Reader* source, int count) noexcept:
    cdef uint64_t first = take(source, count // 2)
    return first | take(source, count - count // 2) << count // 2


cdef inline uint64_t bits_left(const Reader* source) noexcept:
    return 8 * source.size - min(source.at, 8 * source.size)


cdef inline void put_number(Writer* out, uint64_t number, int order) noexcept:
    """How many bits it has beyond `order`, in unary, and then its bits but for a leading 1."""
    cdef int more = bit_length(number >> order)
    cdef int count = order + more - (more > 0)
    if more + 1 + count <= AT_ONCE:
        put(out, (low_bits(number, count) << 1 | 1) << more, more + 1 + count)
    else:
        put_many(out, 0, more)
        put(out, 1, 1)
        put_many(out, low_bits(number, count), count)


cdef inline uint64_t take_number(Reader* source, int order) noexcept:
    cdef uint64_t word = peek(source)
    cdef int more = trailing_zeros(word | 1ULL << AT_ONCE)
    cdef int count = order + more - (more > 0)
    if more + 1 + count <= AT_ONCE:
        source.at += more + 1 + count
        return low_bits(word >> more + 1, count) | <uint64_t>(more > 0) << count
    source.at += more
    while not take(source, 1) and order + more <= 64:
        more += 1
    if order + more > 64:  # no number is so long, so the stream counts as cut short
        source.at = 8 * source.size + 1
        return 0
    count = order + more - (more > 0)
    return take_many(source, count) | <uint64_t>(more > 0) << count


cdef inline void put_numbers(Writer* out, const uint64_t* numbers, Py_ssize_t count) noexcept:
    """The least, and unless all are equal, how far above it each is."""
    cdef uint64_t least = UINT64_MAX, most = 0, lengths = 0
    cdef Py_ssize_t at
    cdef Writer own
    cdef int order
    if not count:
        return
    for at in range(count):
        least, most = min(least, numbers[at]), max(most, numbers[at])
    put(out, bit_length(least), 7)
    put_many(out, least, bit_length(least))
    put(out, least < most, 1)
    if least < most:
        for at in range(count):
            lengths += bit_length(numbers[at] - least)
        order = lengths // count  # under 64, since one of them is 0
        put(out, order, 6)
        own = out[0]  # a copy stays in registers
        for at in range(count):
            put_number(&own, numbers[at] - least, order)
        out[0] = own


cdef inline void take_numbers(Reader* source, uint64_t* numbers, Py_ssize_t count) noexcept:
    if not count:
        return
    cdef int length = take(source, 7)
    cdef uint64_t least = take_many(source, min(length, 64))
    cdef bint differ = take(source, 1)
    cdef int order = take(source, 6) if differ else 0
    cdef Reader own = source[0]
    cdef Py_ssize_t at
    for at in range(count):
        numbers[at] = least + take_number(&own, order) if differ else least
    source[0] = own


cdef inline uint64_t place_of(uint64_t word) noexcept:
    return word * 0x9E3779B97F4A7C15ULL >> 64 - RECENT_BITS


cdef inline void put_weights(
    Writer* out, const double* weights, Py_ssize_t count, uint64_t* spare
) noexcept:
    """An event has the same loss in every field, so a float that has come before is referred to."""
    cdef Py_ssize_t at = 0
    cdef uint64_t word
    while at < count and 0 <= weights[at] < 2.0 ** 53 and weights[at] == <int64_t>weights[at]:
        spare[at] = <int64_t>weights[at]
        at += 1
    put(out, at == count, 1)
    if at == count:
        put_numbers(out, spare, count)
        return
    for at in range(count):
        memcpy(&word, weights + at, 8)
        if out.recent[place_of(word)] == word:
            put(out, place_of(word) << 1 | 1, RECENT_BITS + 1)
        else:
            put(out, 0, 1)
            put_many(out, word, 64)
            out.recent[place_of(word)] = word


cdef inline void take_weights(
    Reader* source, double* weights, Py_ssize_t count, uint64_t* spare
) noexcept:
    cdef Py_ssize_t at
    cdef uint64_t word
    if take(source, 1):
        take_numbers(source, spare, count)
        for at in range(count):
            weights[at] = <int64_t>spare[at]
        return
    for at in range(count):
        if take(source, 1):
            word = source.recent[take(source, RECENT_BITS)]
        else:
            word = take_many(source, 64)
            source.recent[place_of(word)] = word
        memcpy(weights + at, &word, 8)
