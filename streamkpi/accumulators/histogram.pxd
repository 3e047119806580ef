cimport cython
from libc.stdint cimport int8_t, uint64_t

from streamkpi.accumulators.runs cimport Bin, Run
from streamkpi.accumulators.samples cimport MULTIPLIER, Sample, offer


cdef struct Table:
    Bin* slots  # open addressing, about half full at most
    int bits  # there are 2 ** bits slots
    int shift
    Py_ssize_t size


# Values to add. Any that is NaN or weighs nothing is passed over.
cdef struct Rows:
    const double* values
    const double* less  # taken from each value; this and the rest may be NULL
    const double* weights
    const int8_t* columns
    bint column  # of every value, without `columns`


@cython.final
cdef class Histogram:
    cdef Run run  # the bins are either here,
    cdef Table table  # or here
    cdef Sample[2] samples  # of each column
    cdef Py_ssize_t limit
    cdef int costly_copies  # of the run
    cdef bint of_scores
    cdef bint busy
    cdef Histogram guard  # another, whose `busy` covers this one too

    cdef int refuse_if_busy(self) except -1
    cdef int insert(self, Bin entry) noexcept nogil
    cdef int add_rows(self, Rows rows, Py_ssize_t count) noexcept nogil
    cdef int tighten(self, Py_ssize_t limit) except -1
    cpdef merge(self, Histogram other)


cdef inline uint64_t home_of(const Table* table, uint64_t key) noexcept nogil:
    # Fibonacci hashing spreads a run of neighbouring bins with almost no collisions.
    return ((key >> table.shift) * 0x9E3779B97F4A7C15ULL) >> (64 - table.bits)


cdef inline Bin* slot_for(const Table* table, uint64_t key) noexcept nogil:
    """The slot that holds the key's bin, or the empty one where it belongs."""
    cdef uint64_t index = key >> table.shift
    cdef uint64_t at = home_of(table, key)
    while table.slots[at].highest >> table.shift != index and table.slots[at].highest:
        at = (at + 1) & ((1ULL << table.bits) - 1)
    return &table.slots[at]


cdef inline Bin bin_of(uint64_t key, bint column, double weight) noexcept nogil:
    cdef Bin entry
    entry.lowest = entry.highest = key
    entry.weights[0], entry.weights[1] = weight * (1 - column), weight * column
    return entry


cdef inline bint add_to_bin(
    const Table* table, uint64_t key, bint column, double weight
) noexcept nogil:
    """False if the key has no bin yet."""
    cdef Bin* slot = slot_for(table, key)
    if not slot.highest:
        return False
    slot.lowest = min(slot.lowest, key)
    slot.highest = max(slot.highest, key)
    slot.weights[column] += weight
    return True


cdef inline int record(Histogram histogram, uint64_t key, bint column, double weight) noexcept nogil:
    """Adds a positive weight. Returns -1 when memory runs out."""
    if not add_to_bin(&histogram.table, key, column, weight):
        if histogram.insert(bin_of(key, column, weight)) < 0:
            return -1
    return offer(&histogram.samples[column], key * MULTIPLIER, weight)
