from libc.stdint cimport uint64_t


cdef inline uint64_t mixed(uint64_t digest, uint64_t word) noexcept nogil:
    """SplitMix64's step. For either argument alone, no two values give the same result."""
    digest = (digest ^ word) + 0x9E3779B97F4A7C15ULL
    digest = (digest ^ (digest >> 30)) * 0xBF58476D1CE4E5B9ULL
    digest = (digest ^ (digest >> 27)) * 0x94D049BB133111EBULL
    return digest ^ (digest >> 31)
