# Bit-packing: whole numbers in blocks, each with only as many bits as its largest needs.
#
# A block starts with that width (u8). If all its numbers end in zero bits, as the gaps between
# float32 values do, the width has HAS_ZEROS set, and the next byte counts those bits.

from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from streamkpi.accumulators.sorting cimport bit_length

cdef enum:
    PACKED_BLOCK = 32
    HAS_ZEROS = 128


cdef struct Unread:
    const unsigned char* at
    const unsigned char* end


cdef inline Py_ssize_t most_packed(Py_ssize_t count) noexcept nogil:
    """The room that `pack` needs."""
    return 8 * count + 2 * (count // PACKED_BLOCK + 1) + 8


cdef inline unsigned char* pack(
    const uint64_t* numbers, Py_ssize_t count, unsigned char* out
) noexcept nogil:
    """Returns the end of what it wrote."""
    cdef Py_ssize_t first = 0
    while first < count:
        out = pack_block(numbers + first, min(count - first, PACKED_BLOCK), out)
        first += PACKED_BLOCK
    return out


cdef inline bint unpack(Unread* data, uint64_t* numbers, Py_ssize_t count) noexcept nogil:
    """False if the data does not hold that many."""
    cdef Py_ssize_t first = 0
    while first < count:
        if not unpack_block(data, numbers + first, min(count - first, PACKED_BLOCK)):
            return False
        first += PACKED_BLOCK
    return True


cdef inline unsigned char* pack_block(
    const uint64_t* numbers, int count, unsigned char* out
) noexcept nogil:
    cdef uint64_t bits = 0, word = 0, number
    cdef int at, used = 0
    for at in range(count):
        bits |= numbers[at]
    cdef int zeros = bit_length(bits & -bits) - 1 if bits else 0
    cdef int width = bit_length(bits) - zeros
    out[0], out[1] = width | (HAS_ZEROS if zeros else 0), zeros
    out += 2 if zeros else 1
    for at in range(count if width else 0):
        number = numbers[at] >> zeros
        word |= number << used
        write_word(out, word)
        used += width
        # A full word is left behind, and the bits that did not fit start the next.
        word = number >> 1 >> ((width + 63 - used) & 63) if used >= 64 else word
        out += 8 * (used >> 6)
        used &= 63
    write_word(out, word)
    return out + (used + 7) // 8


cdef inline bint unpack_block(Unread* data, uint64_t* numbers, int count) noexcept nogil:
    cdef unsigned char[8 * PACKED_BLOCK + 16] padded
    cdef int at, width, zeros = 0
    if not take_byte(data, &width) or (width & HAS_ZEROS and not take_byte(data, &zeros)):
        return False
    width &= HAS_ZEROS - 1
    cdef int size = (width * count + 7) // 8
    if width + zeros > 64 or size > data.end - data.at:
        return False
    cdef const unsigned char* source = data.at
    data.at += size
    if not width:
        memset(numbers, 0, 8 * count)
        return True
    if data.end - data.at < 16:  # whole words are read, which may reach past the block
        memset(padded, 0, sizeof(padded))
        source = <const unsigned char*>memcpy(padded, source, size)
    cdef uint64_t number, mask = ~0ULL >> (64 - width)
    cdef unsigned int bit
    for at in range(count):
        bit = at * width
        number = read_word(source + bit // 8) >> bit % 8
        if width > 57:
            number |= <uint64_t>source[bit // 8 + 8] << 1 << (63 - bit % 8)
        numbers[at] = (number & mask) << zeros
    return True


cdef inline bint take_byte(Unread* data, int* value) noexcept nogil:
    if data.at == data.end:
        return False
    value[0] = data.at[0]
    data.at += 1
    return True


# Little-endian on any machine. Compilers make one move of each.

cdef inline void write_word(unsigned char* at, uint64_t word) noexcept nogil:
    at[0], at[1], at[2], at[3] = word, word >> 8, word >> 16, word >> 24
    at[4], at[5], at[6], at[7] = word >> 32, word >> 40, word >> 48, word >> 56


cdef inline uint64_t read_half(const unsigned char* at) noexcept nogil:
    return at[0] | <uint64_t>at[1] << 8 | <uint64_t>at[2] << 16 | <uint64_t>at[3] << 24


cdef inline uint64_t read_word(const unsigned char* at) noexcept nogil:
    return read_half(at) | read_half(at + 4) << 32
