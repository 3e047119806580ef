cimport cython
from libc.stdint cimport uint64_t


cdef struct Bin:
    uint64_t lowest  # the keys of the least and greatest value seen here
    uint64_t highest  # 0 in an empty slot
    double[2] weights


cdef struct Table:
    Bin* slots  # open addressing, about half full at most
    int bits  # there are 2 ** bits slots
    int shift  # a bin holds the keys that agree in key >> shift
    Py_ssize_t size


@cython.final
cdef class Histogram:
    cdef Table table
    cdef Py_ssize_t limit
    cdef bint of_scores
    cdef bint busy
    cdef Histogram guard  # another, whose `busy` covers this one too

    cdef int refuse_if_busy(self) except -1
    cdef int insert(self, Bin entry) noexcept nogil
    cdef int settle(self) noexcept nogil
    cdef int tighten(self, Py_ssize_t limit) except -1
    cdef int rebuild(self, int bits, int shift) noexcept nogil
    cdef int copy_table(self, const Table* other) except -1
    cdef int make_room(self, Py_ssize_t count, int shift) except -1
    cdef int absorb(self, const Bin* entries, Py_ssize_t count) except -1
    cpdef merge(self, Histogram other)


cdef extern from *:
    """
    #if defined(__GNUC__)
    #define KPI_PREFETCH(address) __builtin_prefetch(address)
    #else
    #define KPI_PREFETCH(address)
    #endif
    """
    void KPI_PREFETCH(const void* address) nogil


cdef inline uint64_t home_of(const Table* table, uint64_t key) noexcept nogil:
    # Fibonacci hashing spreads a run of neighbouring bins with almost no collisions.
    return ((key >> table.shift) * 0x9E3779B97F4A7C15ULL) >> (64 - table.bits)


cdef inline void prefetch(Histogram histogram, uint64_t key) noexcept nogil:
    KPI_PREFETCH(&histogram.table.slots[home_of(&histogram.table, key)])


cdef inline Bin* slot_for(const Table* table, uint64_t key) noexcept nogil:
    """The slot that holds the key's bin, or the empty one where it belongs."""
    cdef uint64_t index = key >> table.shift
    cdef uint64_t at = home_of(table, key)
    while table.slots[at].highest >> table.shift != index and table.slots[at].highest:
        at = (at + 1) & ((1ULL << table.bits) - 1)
    return &table.slots[at]


cdef inline int record(Histogram histogram, uint64_t key, bint column, double weight) noexcept nogil:
    """Adds a positive weight. Returns -1 when memory runs out."""
    cdef Bin* slot = slot_for(&histogram.table, key)
    cdef Bin entry
    if slot.highest:
        slot.lowest = min(slot.lowest, key)
        slot.highest = max(slot.highest, key)
        slot.weights[column] += weight
        return 0
    entry.lowest = entry.highest = key
    entry.weights[column] = weight
    entry.weights[1 - column] = 0
    return histogram.insert(entry)
