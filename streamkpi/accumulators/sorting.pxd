# Sorts keys without the GIL, which NumPy's sorts need to start, and in time linear in their number.

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cdef extern from *:
    """
    #if defined(_MSC_VER)
    #include <intrin.h>
    static inline int kpi_bit_length(unsigned long long word) {
        unsigned long top;
        return _BitScanReverse64(&top, word) ? (int)top + 1 : 0;
    }
    #else
    #define kpi_bit_length(word) ((word) ? 64 - __builtin_clzll(word) : 0)
    #endif
    """
    int bit_length "kpi_bit_length"(uint64_t word) noexcept nogil

cdef enum:
    FEW = 24  # keys, which insertion sorts fastest
    MOST_BUCKET_BITS = 15


cdef struct Keyed:
    uint64_t key
    Py_ssize_t row


cdef struct Sampled:
    uint64_t key  # the hash of a value's key
    double weight


ctypedef fused Item:
    Keyed
    Sampled


cdef inline int sort_keys(Item* items, Py_ssize_t count) noexcept nogil:
    """Stable. Returns -1 when memory runs out."""
    cdef Item item
    cdef Item* spare
    cdef Py_ssize_t at, to
    if count > FEW:
        spare = <Item*>malloc(count * sizeof(Item) + (sizeof(uint32_t) << bucket_bits(count)))
        if spare == NULL:
            return -1
        distribute(items, count, spare, <uint32_t*>(spare + count))
        free(spare)
    for at in range(1, count):
        if items[at].key < items[at - 1].key:
            item, to = items[at], at
            while to and item.key < items[to - 1].key:
                items[to] = items[to - 1]
                to -= 1
            items[to] = item
    return 0


cdef inline int bucket_bits(Py_ssize_t count) noexcept nogil:
    return min(bit_length(count) + 1, MOST_BUCKET_BITS)


cdef inline void distribute(
    Item* items, Py_ssize_t count, Item* spare, uint32_t* starts
) noexcept nogil:
    """Into even buckets, and likewise each crowded one, until every key is near its place."""
    cdef uint64_t least = items[0].key, most = least, bucket
    cdef uint32_t total = 0, size
    cdef Py_ssize_t at, stop
    for at in range(count):
        least, most = min(least, items[at].key), max(most, items[at].key)
    if least == most:
        return
    cdef int drop = max(bit_length(most - least) - bucket_bits(count), 0)
    cdef Py_ssize_t buckets = ((most - least) >> drop) + 1
    memset(starts, 0, buckets * sizeof(uint32_t))
    for at in range(count):
        starts[(items[at].key - least) >> drop] += 1
    for at in range(buckets):
        size = starts[at]
        starts[at] = total
        total += size
    for at in range(count):
        bucket = (items[at].key - least) >> drop
        spare[starts[bucket]] = items[at]
        starts[bucket] += 1
    memcpy(items, spare, count * sizeof(Item))
    at = 0
    while at + FEW < count:
        bucket, stop = (items[at].key - least) >> drop, at + 1
        if (items[at + FEW].key - least) >> drop == bucket:
            while stop < count and (items[stop].key - least) >> drop == bucket:
                stop += 1
            distribute(items + at, stop - at, spare, starts)
        at = stop
