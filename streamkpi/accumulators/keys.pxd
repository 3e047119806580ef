# Order-preserving maps from floats to 64-bit keys, and back. No float has the key 0.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #define KPI_SIGN_BIT 0x8000000000000000ULL
    #define KPI_HALF_KEY 0xBFE0000000000000ULL
    #define KPI_BINADE   0x0010000000000000ULL
    """
    const uint64_t SIGN_BIT "KPI_SIGN_BIT"
    const uint64_t HALF_KEY "KPI_HALF_KEY"  # value_key(0.5)
    const uint64_t BINADE "KPI_BINADE"  # the keys between one power of two and the next


cdef inline uint64_t value_key(double value) noexcept nogil:
    cdef uint64_t bits
    value += 0.0  # turns -0.0 into 0.0
    memcpy(&bits, &value, 8)
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | SIGN_BIT)


cdef inline double key_value(uint64_t key) noexcept nogil:
    cdef double value
    cdef uint64_t bits = key ^ SIGN_BIT if key & SIGN_BIT else ~key
    memcpy(&value, &bits, 8)
    return value


cdef inline uint64_t score_key(double score) noexcept nogil:
    """As value_key, but as fine near 1 as near 0: (0.5, 1) is the mirror image of (0, 0.5).

    The mirror takes 53 binades where there was one, which is why scores end at 1e290.
    """
    if score >= 1:
        return value_key(score) + 52 * BINADE
    # A mask, not a branch: which side of 0.5 a score falls on cannot be predicted.
    cdef uint64_t mirrored = -<uint64_t>(score > 0.5)
    return (value_key(score) & ~mirrored) | ((2 * HALF_KEY - value_key(1 - score)) & mirrored)


cdef inline double key_score(uint64_t key) noexcept nogil:
    if key <= HALF_KEY:
        return key_value(key)
    if key < HALF_KEY + 53 * BINADE:
        return 1 - key_value(2 * HALF_KEY - key)
    return key_value(key - 52 * BINADE)
